"""Which features a sensor attack may change, and by how much at a size of 1."""

from typing import Any, Literal

import numpy as np

from brittle.errors import InputError
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline

_MOST_STATED = 1024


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
