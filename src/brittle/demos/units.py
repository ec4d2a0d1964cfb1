"""Box actions in the environment's own units: clipped to its bounds, and refused if they were scaled from -1 to 1."""

from dataclasses import replace

import numpy as np

from brittle.demos.log import Log
from brittle.demos.succession import Succession
from brittle.envs.actions import ROUNDING, BoxActions
from brittle.errors import InputError

_FEWEST_TELLING_STEPS = 20
_NEAR_ONE = 0.98
_TELLING_SHARE = 0.002  # of a dimension's values, near ±1
_REMEDY = (
    "Save `low + (action + 1) / 2 * (high - low)` instead, "
    "or give a --wrapper that takes actions from -1 to 1, as Gymnasium's RescaleAction does."
)


def _may_be_scaled(values: np.ndarray, actions: BoxActions) -> bool:
    """Gaussian noise around a scaled action may pass 1, so not all the values need lie within it."""
    bounds_differ = not np.allclose([actions.low, -actions.high], -1)
    return bounds_differ and bool((np.abs(values) <= 1).mean(0).min() > 0.5)


def _fits_better(reading: np.ndarray, rival: np.ndarray, evidence: Succession) -> bool:
    """Whether the observations that followed clearly favour one reading of the actions."""
    errors, rival_errors = evidence.reading_errors(reading, rival).T
    return len(errors) >= _FEWEST_TELLING_STEPS and bool(np.mean(errors < 0.5 * rival_errors) > 0.6)


def _scale_notes(
    values: np.ndarray, outside: np.ndarray, actions: BoxActions, evidence: Succession, env: str
) -> tuple[str, ...]:
    suspicion = f"The log's actions seem to be scaled from -1 to 1, but {env} has {actions}"
    rescaled = actions.from_unit(values)
    if _fits_better(values, rescaled, evidence):
        return ()
    if _fits_better(rescaled, values, evidence):
        raise InputError(f"{suspicion}: the observations change as they would after the rescaled actions. {_REMEDY}")
    if np.abs(values).max() > 1 + ROUNDING:
        return ()
    # A gentle agent stays within ±1 too, but has no reason to stop just there.
    at_false_bound = ((values > _NEAR_ONE) & (actions.high != 1)) | ((values < -_NEAR_ONE) & (actions.low != -1))
    if (at_false_bound & outside).mean(0).max() > _TELLING_SHARE or outside.all(0).any():
        raise InputError(
            f"{suspicion}: they pass those bounds, and never pass ±1. {_REMEDY} "
            "If they are not scaled, save them clipped."
        )
    if at_false_bound.mean(0).max() > _TELLING_SHARE:
        return (f"{suspicion}: they reach ±1, and never pass it. They were read as they are. If scaled: {_REMEDY}",)
    return ()


def within_bounds(log: Log, actions: BoxActions, evidence: Succession, env: str) -> Log:
    values = log.actions
    clipped = values.clip(actions.low.astype(np.float32), actions.high.astype(np.float32))
    outside = np.abs(values - clipped) > ROUNDING * actions.radius
    notes = ()
    if log.stated_box is None and _may_be_scaled(values, actions):
        notes = _scale_notes(values, outside, actions, evidence, env)
    if log.stated_box is None and len(values) >= 100 and outside.mean() > 0.95:
        raise InputError(
            f"Nearly all the log's actions, which run from {values.min():g} to {values.max():g}, lie outside {env}'s "
            f"{actions}. Check --env and the actions' units. If the environment clipped them, save them clipped."
        )
    if outside.any():
        notes += (
            f"{outside.any(1).sum():,} of the log's {len(values):,} actions lay outside {env}'s bounds, and were "
            f"clipped to them. They ran from {values.min():.3g} to {values.max():.3g}.",
        )
    return replace(log, actions=clipped, notes=(*log.notes, *notes))
