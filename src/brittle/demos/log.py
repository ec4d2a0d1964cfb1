"""What a reader finds in a file, checked against an environment."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from brittle.demos.names import FLAGS, plain
from brittle.envs.actions import BoxActions
from brittle.envs.source import EnvSource
from brittle.envs.spaces import Spaces, channels_first
from brittle.errors import InputError


@dataclass(frozen=True, eq=False)
class Log:
    """One row a step, in the file's order. None stands for what the file does not say."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray | None = None
    next_observations: np.ndarray | None = None
    done: np.ndarray | None = None  # an episode ends at this step, for whatever reason
    terminated: np.ndarray | None = None  # only where the file tells terminal states from time limits
    truncated: np.ndarray | None = None
    starts: np.ndarray | None = None
    workers: tuple[np.ndarray, ...] = ()  # each row's environment; of an array's two axes, either may count them
    worker_names: np.ndarray | None = None  # as the file has them
    probabilities: np.ndarray | None = None  # of each action, or of the one taken; only for a fleet
    probability_names: tuple[str, ...] = ()  # what tells their columns apart
    episode: np.ndarray | None = None
    step: np.ndarray | None = None
    step_is_time: bool = False  # in ticks of the log's own, which need not be the environment's steps
    clocks: tuple[np.ndarray, ...] = ()  # times and row numbers, which may give the order
    masks: np.ndarray | None = None  # the legal actions, read only for a masked environment
    stated_box: BoxActions | None = None  # this and the next: where the file names the actions' space
    stated_discrete: bool = False
    feature_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def flagged(self) -> np.ndarray:
        """The steps that are marked as ending an episode."""
        marks = [mark for mark in (self.done, self.terminated, self.truncated) if mark is not None]
        return np.any(marks, axis=0) if marks else np.zeros(len(self.actions), bool)

    @property
    def has_flags(self) -> bool:
        return any(mark is not None for mark in (self.done, self.terminated, self.truncated))

    def select(self, rows: np.ndarray) -> "Log":
        columns: dict[str, Any] = {name: one[rows] for name, one in vars(self).items() if isinstance(one, np.ndarray)}
        workers = tuple(worker[rows] for worker in self.workers)
        return replace(self, **columns, workers=workers, clocks=tuple(clock[rows] for clock in self.clocks))


def read_flags(roles: dict[str, list[str]], read: Callable[[str], np.ndarray]) -> dict[str, Any]:
    """A log's fields for the ends of episodes."""
    flags = {role: np.any([read(name) for name in roles[role]], axis=0) for role in FLAGS if role in roles}
    if "not_done" in flags:
        flags["terminal"] = flags.get("terminal", False) | ~flags["not_done"]
    if "terminal" in flags:
        # Some libraries count time limits as terminal, and those keep no other mark of an end.
        role = "terminated" if "done" in flags else "done"
        flags[role] = flags.get(role, False) | flags["terminal"]
    return {"starts": flags.get("start")} | {role: flags.get(role) for role in ("done", "terminated", "truncated")}


def _distinct(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label, counted as they appear, and each label as a number: NaN where it is none."""
    if column.dtype.kind in "biuf" and np.isfinite(column).all():
        labels, firsts, codes = np.unique(column, return_index=True, return_inverse=True)
        order = firsts.argsort()
        return order.argsort()[codes], labels[order].astype(float)
    import pandas as pd  # slow to import, and needed only for text and gaps

    codes, labels = pd.factorize(column)
    return codes, np.asarray(pd.to_numeric(labels, errors="coerce"), float)


def read_labels(columns: list[np.ndarray]) -> np.ndarray:
    """One number for each combination of labels: in their own order if they count, and else as they appear."""
    combined = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes, numbers = _distinct(column)
        if np.ptp(numbers) < 10 * len(numbers):
            codes = np.unique(numbers, return_inverse=True)[1][codes]
        combined = np.unique(combined * len(numbers) + codes, return_inverse=True)[1]
    return combined


def read_workers(columns: dict[str, np.ndarray]) -> dict[str, Any]:
    """A log's fields for its environments. Of several columns, `worker` or else the first names who ran them."""
    if not columns:
        return {}
    owner = max(columns, key=lambda name: plain(name).startswith(("worker", "actor")))
    return {"workers": (read_labels(list(columns.values())),), "worker_names": columns[owner]}


def read_counters(steps: list[np.ndarray], clocks: list[np.ndarray]) -> dict[str, Any]:
    """A log's fields for its order. Of several step counters, the one that restarts most often is the step."""
    if not steps:
        return {"clocks": tuple(clocks)}
    step, *others = sorted(steps, key=lambda counter: len(np.unique(counter)))
    if not (step % 1).any():
        return {"step": step.astype(np.int64), "clocks": (*others, *clocks)}
    gaps = np.diff(np.unique(step.round(6)))
    ticks = (step - step.min()) / (np.median(gaps) if len(gaps) else 1)
    if np.abs(ticks - ticks.round()).max() > 0.25:
        return {"clocks": (step, *others, *clocks)}
    return {"step": ticks.round().astype(np.int64), "step_is_time": True, "clocks": (*others, *clocks)}


def _observations(values: np.ndarray, spaces: Spaces, env: str) -> np.ndarray:
    if values.ndim == 4 and channels_first(values.shape[1:]) != channels_first(spaces.shape):
        moved = np.moveaxis(values, 1, -1) if channels_first(values.shape[1:]) else np.moveaxis(values, -1, 1)
        values = moved if moved.shape[1:] == spaces.shape else values
    if values[0].size != math.prod(spaces.shape) or (
        values.ndim > 2 and len(spaces.shape) > 1 and values.shape[1:] != spaces.shape
    ):
        raise InputError(
            f"The observations have the shape {values.shape[1:]}, but {env}'s have {spaces.shape}. Check --env."
        )
    values = values.reshape(len(values), *spaces.shape)
    if not (finite := np.isfinite(values).reshape(len(values), -1).all(1)).all():
        raise InputError(f"The observation of step {finite.argmin() + 1} is NaN or infinite.")
    if spaces.dtype.kind in "iu" and values.dtype.kind == "f" and (values % 1).any():
        raise InputError(f"{env} shows whole numbers, but the log has fractions. Give raw observations.")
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
    return values.astype(spaces.dtype, copy=False)


def step_count(log: Log) -> int:
    count = len(log.actions)
    if not count:
        raise InputError("The log holds no steps.")
    if any(isinstance(column, np.ndarray) and len(column) != count for column in vars(log).values()):
        raise InputError("The log's arrays have different lengths.")
    return count


def checked(log: Log, source: EnvSource) -> Log:
    """With observations as the environment shows them."""
    spaces = source.spaces
    count = step_count(log)
    rewards = None if log.rewards is None else log.rewards.reshape(count).astype(np.float32)
    if rewards is not None and not np.isfinite(rewards).all():
        raise InputError(f"The reward of step {np.isfinite(rewards).argmin() + 1} is NaN or infinite.")
    following = log.next_observations
    return replace(
        log,
        observations=_observations(log.observations, spaces, source.name),
        rewards=rewards,
        next_observations=None if following is None else _observations(following, spaces, source.name),
    )
