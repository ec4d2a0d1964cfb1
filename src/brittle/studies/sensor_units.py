"""Which features a sensor attack may change, and by how much at a size of 1."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from brittle.errors import InputError
from brittle.report.words import figure, plural, some_of
from brittle.studies import severity
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline

_MOST_STATED = 1024
_MOST_NAMED = 3


def fixed(audit: Audit) -> np.ndarray:
    """The features that the user has put out of reach."""
    spaces = audit.source.spaces
    settings = audit.settings
    found = np.zeros(spaces.low.size, bool)
    if settings.feature_bounds:
        if len(settings.feature_bounds) != found.size:
            raise InputError(
                f"--feature-bounds has {len(settings.feature_bounds)} numbers; "
                f"give one for each of the {found.size} features."
            )
        found = np.array(settings.feature_bounds) == 0
    if max(settings.fixed_features, default=-1) >= found.size:
        raise InputError(f"--fixed-features counts from 0, so give numbers up to {found.size - 1}.")
    found[list(settings.fixed_features)] = True
    return found.reshape(spaces.shape)


def movable(audit: Audit) -> np.ndarray:
    return np.asarray(~audit.source.spaces.categorical & ~fixed(audit))


def obstacle(audit: Audit) -> str | None:
    if audit.source.spaces.categorical.all():
        return "The observations are discrete, so a small error in them has no meaning."
    return None if movable(audit).any() else "Every feature is fixed."


def units(audit: Audit) -> Literal["raw", "bounds", "spread"]:
    return "bounds" if audit.settings.feature_bounds else "raw" if audit.settings.epsilons else "spread"


def given_sizes(audit: Audit) -> list[float]:
    return sorted(set(audit.settings.epsilons or ([1.0] if audit.settings.feature_bounds else [])))


def stated(unit: np.ndarray) -> list[Any] | float:
    """For results.json, which has no room for a large image."""
    return unit.tolist() if unit.size <= _MOST_STATED else float(unit.max())


def unit_bound(audit: Audit, base: Baseline) -> np.ndarray:
    """Each feature's bound at ε = 1, in raw units."""
    free = movable(audit)
    sizes = {"raw": [1.0], "bounds": audit.settings.feature_bounds, "spread": base.spread}[units(audit)]
    return (free.ravel() * np.asarray(sizes)).reshape(free.shape)


def frame_unit(audit: Audit, base: Baseline) -> np.ndarray:
    """The same, in a single frame."""
    return audit.source.stacking.newest(unit_bound(audit, base))


def common_size(audit: Audit, base: Baseline) -> float:
    """The largest that the user gave, which is taken for the real sensors' error; or else a small one."""
    unit = unit_bound(audit, base).ravel()
    spreads = np.broadcast_to(base.spread, unit.size)[unit > 0] / unit[unit > 0]
    usual = float(np.median(spreads)) if spreads.size else 0
    return max(given_sizes(audit), default=0) or severity.COMMON_ERROR * usual or 1.0


def named_units(audit: Audit, base: Baseline, leading: Sequence[int] = ()) -> dict[str, float]:
    """Each movable sensor's raw error at a size of 1, with the `leading` features first. One name serves equal ones."""
    unit = frame_unit(audit, base).ravel()
    sensors = [sensor for sensor in audit.sensors if unit[sensor.feature]]
    if not sensors:
        return {"a pixel": float(unit.max())}
    if len(sensors) > 1 and len({unit[sensor.feature] for sensor in sensors}) == 1:
        return {"each reading": float(unit.max())}
    sensors.sort(key=lambda sensor: leading.index(sensor.feature) if sensor.feature in leading else len(leading))
    return {sensor.name: float(unit[sensor.feature]) for sensor in sensors}


def in_raw_units(size: float, named: dict[str, float]) -> str:
    """As in "±0.2 in speed and ±3 in angle". Of many, only the first are named."""
    amounts = [f"±{figure(size * unit)} in {name}" for name, unit in named.items()]
    if len(amounts) > _MOST_NAMED + 1:
        amounts[_MOST_NAMED:] = [f"in proportion in {plural(len(amounts) - _MOST_NAMED, 'other reading')}"]
    return some_of(amounts)


def share_of(size: float, whole: float) -> str:
    """Of an error that has just been given in raw units."""
    return f"{min(size / whole, 0.99):.0%} of that"
