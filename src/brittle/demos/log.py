"""What a reader finds in a file, and how that becomes demonstrations for an environment."""

import math
from dataclasses import dataclass

import numpy as np

from brittle.demos.base import Demonstrations
from brittle.envs.source import EnvSource
from brittle.envs.spaces import Spaces
from brittle.errors import InputError


@dataclass(frozen=True, eq=False)
class Log:
    """One row a step, with the environment's own actions. None stands for what the file does not say."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray | None = None
    next_observations: np.ndarray | None = None
    ends: np.ndarray | None = None  # an episode is known to end at this step, for whatever reason
    terminated: np.ndarray | None = None  # only where the file tells terminal states from time limits
    truncated: np.ndarray | None = None
    cuts: np.ndarray | None = None  # the log leaves an episode here, which need not have ended


def _observations(values: np.ndarray, spaces: Spaces, env: str) -> np.ndarray:
    if values[0].size != math.prod(spaces.shape) or (
        values.ndim > 2 and len(spaces.shape) > 1 and values.shape[1:] != spaces.shape
    ):
        raise InputError(
            f"The observations have the shape {values.shape[1:]}, but {env}'s have {spaces.shape}. Check --env."
        )
    values = values.reshape(len(values), *spaces.shape)
    if not (finite := np.isfinite(values).reshape(len(values), -1).all(1)).all():
        raise InputError(f"The observation of step {finite.argmin() + 1} is NaN or infinite.")
    if spaces.kind == "image":
        return values.astype(spaces.dtype, copy=False)
    # Environments do overstep their stated bounds, but rarely and by little.
    slack = np.where(spaces.categorical, 0, 0.25 * np.minimum(spaces.high.astype(float) - spaces.low, 1e30))
    outside = ((values < spaces.low - slack) | (values > spaces.high + slack)).reshape(len(values), -1)
    if outside.mean(0).max() > (0 if spaces.kind == "discrete" else 0.01):
        raise InputError(
            f"Feature {outside.mean(0).argmax()} of the observations lies far outside what {env} can show. "
            "Check --env and the order of the features, and give raw observations, not normalised ones."
        )
    return values.astype(spaces.dtype)


def _actions(values: np.ndarray, spaces: Spaces, env: str) -> np.ndarray:
    allowed = np.arange(spaces.n_actions) + spaces.action_start
    if values.size != len(values):
        raise InputError(f"Each action has the shape {values.shape[1:]}, but brittle needs one whole number.")
    if not (valid := np.isin(values.ravel(), allowed)).all():
        step = valid.argmin()
        raise InputError(
            f"Step {step + 1} has the action {values.ravel()[step]:g}, but {env}'s are {allowed[0]} to {allowed[-1]}."
        )
    return values.ravel().astype(np.int32) - spaces.action_start


def _terminal_states(ends: np.ndarray, last: np.ndarray, time_limit: int | None) -> np.ndarray:
    """The ends that are no time limit: neither the environment's, nor a greatest length that episodes share."""
    rows = np.flatnonzero(last)
    lengths = np.diff(rows, prepend=-1)
    longest = lengths == lengths.max(initial=0)
    timed_out = (lengths >= (time_limit or np.inf)) | (
        longest & (longest.sum() > max(1, len(rows) / 10)) & (lengths % 50 == 0)
    )
    terminated = np.zeros_like(ends)
    terminated[rows[~timed_out]] = True
    return terminated & ends


def demonstrations_from(log: Log, source: EnvSource) -> Demonstrations:
    spaces, count = source.spaces, len(log.actions)
    if not count:
        raise InputError("The demonstrations hold no steps.")
    if any(column is not None and len(column) != count for column in vars(log).values()):
        raise InputError("The demonstrations' arrays have different lengths.")
    observations, actions = (
        _observations(log.observations, spaces, source.name),
        _actions(log.actions, spaces, source.name),
    )
    rewards = None if log.rewards is None else log.rewards.reshape(count).astype(np.float32)
    if rewards is not None and not np.isfinite(rewards).all():
        raise InputError(f"The reward of step {np.isfinite(rewards).argmin() + 1} is NaN or infinite.")

    marks = [column.astype(bool) for column in (log.ends, log.terminated, log.truncated) if column is not None]
    ends = np.any(marks, axis=0) if marks else np.zeros(count, bool)
    last = ends if log.cuts is None else ends | log.cuts
    if log.next_observations is None:
        successors = np.roll(observations, -1, axis=0)
        has_successor = ~last & (np.arange(count) < count - 1) & bool(marks)
    else:
        successors, has_successor = _observations(log.next_observations, spaces, source.name), np.ones(count, bool)
    breaks = np.ones(count, bool)
    same = successors[:-1] == observations[1:]
    if spaces.kind == "vector":
        same = np.isclose(successors[:-1], observations[1:], rtol=1e-4, atol=1e-6)
    breaks[:-1] = ~same.all(tuple(range(1, same.ndim)))
    if not marks and breaks.mean() < 0.5:  # more breaks than that are shuffled steps, not episodes
        ends[:-1] = breaks[:-1]
    if log.terminated is not None:
        terminated = log.terminated.astype(bool)
    else:
        terminated = (
            ends & ~log.truncated.astype(bool)
            if log.truncated is not None
            else _terminal_states(ends, last | breaks, source.time_limit)
        )
    return Demonstrations(observations, actions, rewards, successors, terminated, last | breaks, has_successor)
