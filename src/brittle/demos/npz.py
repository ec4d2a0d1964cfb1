"""NumPy archives, as `record` writes them."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from brittle.demos.arrays import log_in
from brittle.demos.base import Demonstrations
from brittle.demos.log import Log
from brittle.envs.actions import BoxActions
from brittle.envs.sb3_atari import AtariSettings
from brittle.envs.source import EnvSource
from brittle.errors import check_format
from brittle.runs.files import replacing

FORMAT = 2  # it adds Box actions and masks; an archive with neither keeps format 1, which older releases read


def write_npz(demos: Demonstrations, source: EnvSource, path: Path) -> None:
    assert demos.rewards is not None
    frames: dict[str, Any] = {"atari": json.dumps(asdict(source.atari))} if source.atari else {}
    actions = source.spaces.actions
    newer: dict[str, Any] = {} if demos.masks is None else {"action_masks": demos.masks}
    if isinstance(actions, BoxActions):
        newer["action_bounds"] = np.reshape([actions.lows, actions.highs], (2, *actions.env_shape))
    with replacing(path) as file:
        np.savez_compressed(
            file,
            format=FORMAT if newer else 1,
            observations=demos.observations,
            actions=demos.actions if source.spaces.is_continuous else demos.actions + source.spaces.action_start,
            rewards=demos.rewards,
            next_observations=demos.next_observations,
            terminated=demos.terminated,
            truncated=demos.last & ~demos.terminated,
            **frames,
            **newer,
        )


def recorded_frames(path: Path) -> AtariSettings | None:
    """Where `record` watched a game through Stable-Baselines3's preprocessing."""
    with np.load(path, allow_pickle=False) as arrays:
        return AtariSettings.of(json.loads(arrays["atari"].item())) if {"format", "atari"} <= {*arrays} else None


def read_npz(path: Path, source: EnvSource | None, features: Sequence[str]) -> Log:
    with np.load(path, allow_pickle=False) as arrays:
        check_format(path, arrays.get("format", FORMAT), FORMAT)
        return log_in(arrays, path, source, features)
