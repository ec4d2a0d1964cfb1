"""NumPy archives: what `record` writes, and the layouts of `imitation` and Stable Baselines 2."""

from pathlib import Path
from typing import Any

import numpy as np

from brittle.demos.base import Demonstrations
from brittle.demos.log import Log
from brittle.errors import InputError, check_format
from brittle.runs.files import replacing

FORMAT = 1


def write_npz(demos: Demonstrations, action_start: int, path: Path) -> None:
    assert demos.rewards is not None
    with replacing(path) as file:
        np.savez_compressed(
            file,
            format=FORMAT,
            observations=demos.observations,
            actions=demos.actions + action_start,
            rewards=demos.rewards,
            next_observations=demos.next_observations,
            terminated=demos.terminated,
            truncated=demos.last & ~demos.terminated,
        )


def _imitation(arrays: Any) -> Log:
    """Each episode has one more observation than actions, and `terminal` is true for time limits too."""
    observations, actions = arrays["obs"], arrays["acts"]
    stops = np.append(arrays["indices"], len(actions)).astype(int)
    if len(observations) != len(actions) + len(stops):
        raise InputError("The observations do not match the actions: each episode needs one more of them.")
    rows = np.arange(len(actions)) + np.repeat(np.arange(len(stops)), np.diff(stops, prepend=0))
    ends = np.zeros(len(actions), bool)
    ends[stops - 1] = arrays["terminal"]
    return Log(observations[rows], actions, arrays.get("rews"), observations[rows + 1], ends)


def read_npz(path: Path) -> Log:
    with np.load(path, allow_pickle=False) as arrays:
        names = set(arrays)
        check_format(path, arrays.get("format", FORMAT), FORMAT)
        if {"obs", "acts", "indices"} <= names:
            return _imitation(arrays)
        if {"obs", "actions", "episode_starts"} <= names:
            ends = np.append(arrays["episode_starts"].ravel()[1:], False)
            return Log(arrays["obs"], arrays["actions"], arrays.get("rewards"), ends=ends)
        if {"observations", "actions"} <= names:
            optional = ("rewards", "next_observations", "dones", "terminated", "truncated")
            return Log(arrays["observations"], arrays["actions"], *map(arrays.get, optional))
    raise InputError(f"{path} holds {', '.join(sorted(names)[:8])}; brittle needs `observations` and `actions`.")
