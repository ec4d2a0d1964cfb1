"""Stable-Baselines3's VecNormalize and spaces, from live objects or their unpickled states."""

from collections import OrderedDict
from typing import Any

import gymnasium as gym
import numpy as np

from brittle.agents.statistics import Statistics
from brittle.envs.layout import layout_of


def _attributes(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else vars(value)


def space_of(saved: Any) -> gym.Space[Any]:
    """As Stable-Baselines3 reads it: discrete values count from 0, whatever the space's `start`."""
    state = _attributes(saved)
    shape = tuple(state.get("_shape", state.get("shape")) or ())
    if "spaces" in state:
        return gym.spaces.Dict(OrderedDict((key, space_of(part)) for key, part in state["spaces"].items()))
    if "nvec" in state:
        return gym.spaces.MultiDiscrete(state["nvec"])
    if "n" in state:
        return gym.spaces.MultiBinary(shape) if shape else gym.spaces.Discrete(int(state["n"]))
    return gym.spaces.Box(np.asarray(state["low"], float), np.asarray(state["high"], float), shape, np.float64)


def flat_rows(batch: Any, space: gym.Space[Any]) -> np.ndarray:
    """A vector environment's observations, with a Dict flattened in the order of `space`."""
    if not isinstance(space, gym.spaces.Dict):
        return np.asarray(batch, float)
    count = len(next(iter(batch.values())))
    return np.array([gym.spaces.flatten(space, {key: batch[key][row] for key in space}) for row in range(count)], float)


def statistics_of(vecnormalize: Any, source: str) -> Statistics | None:
    """None where it leaves observations alone."""
    state = _attributes(vecnormalize)
    if not state["norm_obs"]:
        return None

    def columns(moments: Any) -> np.ndarray:
        mean, variance = (np.asarray(_attributes(moments)[name], float) for name in ("mean", "var"))
        return np.stack([mean, np.sqrt(variance + state["epsilon"]), np.full(mean.shape, state["clip_obs"])])

    space = space_of(state["observation_space"])
    if isinstance(space, gym.spaces.Dict):
        parts = [
            columns(state["obs_rms"][key]).reshape(3, -1)
            if key in (state.get("norm_obs_keys") or state["obs_rms"])
            else np.tile([[0], [1], [np.inf]], gym.spaces.flatdim(part))
            for key, part in space.items()
        ]
        table = np.concatenate(parts, axis=1)
    else:
        table = columns(state["obs_rms"])
    mean, deviation, clip = table
    return Statistics(mean, deviation, clip, source, layout_of(space))
