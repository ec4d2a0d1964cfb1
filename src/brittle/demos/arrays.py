"""Logs that are named arrays: the layout of `imitation`, and arrays under their usual names."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from brittle.demos.log import Log, read_counters, read_flags, read_labels, read_workers
from brittle.demos.names import FLAGS, find_roles, plain, unread_ends
from brittle.demos.probabilities import read_probabilities
from brittle.envs.actions import BoxActions
from brittle.envs.source import EnvSource
from brittle.envs.spaces import Spaces
from brittle.errors import InputError

_OBSERVATIONS = r"(observations?|obs|obses|states?|s)"
_NEXT_OBSERVATIONS = rf"(next|new)_?{_OBSERVATIONS}|{_OBSERVATIONS}_?(next|prime|tp1|2)"
_LENGTHS = r"((episode|ep|traj|trajectory)_)?(lengths?|lens?)"


def _imitation(arrays: Any) -> Log:
    """Each episode has one more observation than actions, and `terminal` is true for time limits too."""
    observations = arrays["obs"]
    actions = arrays["acts"]
    stops = np.append(arrays["indices"], len(actions)).astype(int)
    if len(observations) != len(actions) + len(stops):
        raise InputError("The observations do not match the actions: each episode needs one more of them.")
    episode = np.repeat(np.arange(len(stops)), np.diff(stops, prepend=0))
    rows = np.arange(len(actions)) + episode
    ends = np.zeros(len(actions), bool)
    ends[stops - 1] = arrays["terminal"]
    ids = {name: arrays[name] for name in find_roles(arrays).get("worker", ())}
    workers = read_workers({name: one[episode] if len(one) == len(stops) else one for name, one in ids.items()})
    following = observations[rows + 1]
    return Log(observations[rows], actions, arrays.get("rews"), following, ends, episode=episode, **workers)


def _named(arrays: Any, pattern: str) -> str | None:
    """Where several names fit, `observations` come before a simulator's `states`."""
    found = [name for name in arrays if re.fullmatch(pattern, plain(name))]
    return max(found, key=lambda name: ("obs" in plain(name), len(name)), default=None)


def _episodes_by_length(lengths: np.ndarray, axes: tuple[int, ...], name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's episode, and the rows that are no padding."""
    lengths = lengths.ravel().astype(int)
    if len(axes) == 2 and len(lengths) == axes[0] and lengths.max() <= axes[1]:
        return np.repeat(np.arange(axes[0]), axes[1]), (np.arange(axes[1]) < lengths[:, None]).ravel()
    if len(axes) == 2 or lengths.sum() > axes[0]:
        raise InputError(f"The lengths in {name!r} do not fit the {math.prod(axes):,} steps. Correct or remove them.")
    return np.searchsorted(lengths.cumsum(), np.arange(axes[0]), side="right"), np.ones(axes, bool)


def _filled(log: Log, axes: tuple[int, ...]) -> np.ndarray:
    """False for the zeros that pad an episode, or that a buffer has not yet written over."""
    columns = (log.observations, log.actions, log.rewards, log.next_observations)
    used = np.any([column.reshape(len(column), -1).any(1) for column in columns if column is not None], axis=0)
    used = used.reshape(axes[0], -1)
    filled = np.ones_like(used)
    written = len(used) - used.any(1)[::-1].argmax()
    filled[written:] = False
    if len(axes) == 2:
        padded = filled & np.logical_or.accumulate(used[:, ::-1], axis=1)[:, ::-1]
        filled = filled if (padded & ~used).any() else padded
    # Where zeros are also a real step, only a long run of them is padding.
    doubtful = (filled & ~used).any() and len(used) - written < 50
    return filled.ravel() | doubtful | log.flagged


def _is_stacked(actions: np.ndarray, seen: np.ndarray, rewards: np.ndarray | None, spaces: Spaces | None) -> bool:
    """Whether a second axis counts environments or episodes, and not the numbers of one action."""
    if actions.ndim < 2 or actions.shape[1] < 2 or seen.shape[:2] != actions.shape[:2]:
        return False
    if spaces is None:
        return rewards.shape[:2] == actions.shape[:2] if rewards is not None else seen.ndim > 2
    return actions.shape[1:] != spaces.actions.shape and math.prod(seen.shape[1:]) != math.prod(spaces.shape)


def _workers_along(axes: tuple[int, ...], ids: dict[str, np.ndarray]) -> dict[str, Any]:
    """A log's fields for a fleet that lies along one axis: that which has a name for each, or else the shorter."""
    names = next((values for values in ids.values() if len(values) in axes), np.arange(min(axes)))
    return read_workers({"worker": names[np.indices(axes)[int(axes[1] == len(names))].ravel()]})


def _stated_actions(arrays: Any) -> dict[str, Any]:
    """A log's fields for what `record` says of the actions."""
    if "format" not in arrays:
        return {}
    if "action_bounds" not in arrays:
        return {"stated_discrete": True}
    low, high = arrays["action_bounds"]
    return {"stated_box": BoxActions(tuple(low.ravel().tolist()), tuple(high.ravel().tolist()), low.shape)}


def _by_name(arrays: Any, roles: dict[str, list[str]], observations: str, source: EnvSource | None) -> Log:
    actions = arrays[roles["action"][0]]
    seen = arrays[observations]
    stacked = _is_stacked(
        actions, seen, arrays[roles["reward"][0]] if "reward" in roles else None, source and source.spaces
    )
    axes = actions.shape[: 1 + stacked]
    count = math.prod(axes)
    kept = np.ones(count, bool)

    def rows(name: str) -> np.ndarray:
        values = seen if name == observations else arrays[name]
        if values.shape[: len(axes)] != axes:
            raise InputError(f"{name!r} has the shape {values.shape}, but the actions have {actions.shape}.")
        return values.reshape(count, *values.shape[len(axes) :])

    def flags(name: str) -> np.ndarray:
        values = arrays[name]
        if values.size == count and np.isin(values, (0, 1)).all():
            return rows(name).reshape(count).astype(bool)
        if not stacked and values.ndim == 1 and values.dtype.kind in "iu" and (np.diff(values) > 0).all():
            # Positions: of first steps, of last steps, or of the step after each last one.
            after = name not in roles.get("start", ()) and count in values
            if name in roles.get("start", ()) or after or count - 1 in values:
                return np.isin(np.arange(count), values - after)
        raise InputError(f"{name!r} does not hold true or false for each of the {count:,} steps. Save it so.")

    def each_step(*wanted: str) -> list[np.ndarray]:
        found = (arrays[name] for role in wanted for name in roles.get(role, ()))
        return [values.ravel() for values in found if values.size == count]

    def numbers(*wanted: str) -> list[np.ndarray]:
        found = [values for values in each_step(*wanted) if values.dtype.kind in "iufM"]
        return [values if values.dtype.kind == "f" else values.astype(np.int64) for values in found]

    episode = read_labels(labels) if (labels := each_step("episode")) else None
    if episode is None and (lengths := _named(arrays, _LENGTHS)) and not (stacked and roles.keys() & FLAGS):
        episode, kept = _episodes_by_length(arrays[lengths], axes, lengths)
    ids = {name: arrays[name].ravel() for name in roles.get("worker", ())}
    workers = read_workers({name: values for name, values in ids.items() if len(values) == count})
    if not workers and stacked and source is None:
        workers = _workers_along(axes, ids)
    elif not workers and stacked and (labels or episode is None):
        workers = {"workers": tuple(np.indices(axes).reshape(2, count)[::-1])}
    policy = {}
    if source is None:
        policy, _ = read_probabilities(arrays, lambda names: np.column_stack([rows(name) for name in names]))
    following = _named(arrays, _NEXT_OBSERVATIONS)
    taken = {name for names in roles.values() for name in names}
    log = Log(
        observations=rows(observations),
        actions=rows(roles["action"][0]),
        rewards=rows(roles["reward"][0]) if "reward" in roles else None,
        next_observations=rows(following) if following else None,
        episode=episode,
        masks=rows(roles["mask"][0]) if "mask" in roles and (source is None or source.is_masked) else None,
        notes=unread_ends(name for name in arrays if name not in taken),
        **workers,
        **policy,
        **_stated_actions(arrays),
        **read_flags(roles, flags),
        **read_counters(numbers("step"), numbers("clock", "index")),
    )
    if count and "format" not in arrays:
        kept &= _filled(log, axes)
    if kept.all():
        return log
    note = f"{count - kept.sum():,} rows of the log are padding, and were left out."
    return replace(log.select(np.flatnonzero(kept)), notes=(*log.notes, note))


def _with_features(arrays: Any, features: Sequence[str], path: Path) -> Any:
    """Those arrays side by side as the observations, and likewise any that have `next_` before their names."""
    if missing := [name for name in features if name not in arrays]:
        raise InputError(f"{path} has no array {missing[0]!r}. Give --feature-columns some of {', '.join(arrays)}.")

    def joined(names: Sequence[str]) -> np.ndarray:
        parts = [arrays[name] for name in names]
        return parts[0] if len(parts) == 1 else np.column_stack([part.reshape(len(part), -1) for part in parts])

    chosen = {"observations": joined(features)}
    following = [f"next_{name}" for name in features]
    if all(name in arrays for name in following):
        chosen["next_observations"] = joined(following)
    spent = {*features, *following}
    others = [
        name for name in arrays if name not in spent and not _named([name], f"{_OBSERVATIONS}|{_NEXT_OBSERVATIONS}")
    ]
    return chosen | {name: arrays[name] for name in others}


def log_in(arrays: Mapping[str, np.ndarray], path: Path, source: EnvSource | None, features: Sequence[str] = ()) -> Log:
    if {"obs", "acts", "indices"} <= set(arrays):
        return _imitation(arrays)
    arrays = _with_features(arrays, features, path) if features else arrays
    roles = find_roles(arrays)
    observations = _named(arrays, _OBSERVATIONS)
    if observations and "action" in roles:
        log = _by_name(arrays, roles, observations, source)
        return (
            replace(log, feature_names=tuple(features))
            if len(features) == math.prod(log.observations.shape[1:])
            else log
        )
    remedy = "Name the arrays that hold the observations with --feature-columns." if "action" in roles else ""
    held = ", ".join(sorted(arrays)[:8]) or "nothing"
    raise InputError(f"{path} holds {held}; brittle needs `observations` and `actions`. {remedy}".strip())
