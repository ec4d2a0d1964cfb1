"""Which features a sensor attack may change, and by how much at a size of 1."""

from typing import Literal

import numpy as np

from brittle.errors import InputError
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline


def movable(audit: Audit) -> np.ndarray:
    spaces = audit.source.spaces
    settings = audit.settings
    free = ~spaces.categorical.ravel()
    if settings.feature_bounds:
        if len(settings.feature_bounds) != free.size:
            raise InputError(
                f"--feature-bounds has {len(settings.feature_bounds)} numbers; "
                f"give one for each of the {free.size} features."
            )
        free &= np.array(settings.feature_bounds) > 0
    if max(settings.fixed_features, default=-1) >= free.size:
        raise InputError(f"--fixed-features counts from 0, so give numbers up to {free.size - 1}.")
    free[list(settings.fixed_features)] = False
    return free.reshape(spaces.shape)


def obstacle(audit: Audit) -> str | None:
    if audit.source.spaces.categorical.all():
        return "The observations are discrete, so a small error in them has no meaning."
    return None if movable(audit).any() else "Every feature is fixed."


def units(audit: Audit) -> Literal["raw", "bounds", "spread"]:
    return "bounds" if audit.settings.feature_bounds else "raw" if audit.settings.epsilons else "spread"


def given_sizes(audit: Audit) -> list[float]:
    return sorted(set(audit.settings.epsilons or ([1.0] if audit.settings.feature_bounds else [])))


def unit_bound(audit: Audit, base: Baseline) -> np.ndarray:
    """Each feature's bound at ε = 1, in raw units."""
    free = movable(audit)
    sizes = {"raw": [1.0], "bounds": audit.settings.feature_bounds, "spread": base.spread}[units(audit)]
    return (free.ravel() * np.asarray(sizes)).reshape(free.shape)
