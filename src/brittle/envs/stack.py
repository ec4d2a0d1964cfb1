"""Frame stacks, laid out as Stable-Baselines3's VecFrameStack lays them out."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from brittle import host
from brittle.envs.spaces import channels_first
from brittle.errors import InputError

NEW_STACK = "brittle_new_stack"  # true in the `info` of a step whose frame has none before it


@dataclass(frozen=True)
class Stacking:
    """How single frames lie in an observation. Methods take a row for each episode."""

    count: int = 1
    axis: int = -1  # of one observation
    repeats_first: bool = False  # before an episode's start, where zeros would stand

    def frame_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.newest(np.empty(shape, bool)).shape

    def frames(self, obs: Any) -> Any:
        """With a second axis, from the oldest to the newest."""
        xp = host.namespace(obs)
        return obs[:, None] if self.count == 1 else xp.stack(xp.split(obs, self.count, self._batched_axis), axis=1)

    def joined(self, frames: Any) -> Any:
        if self.count == 1:
            return frames[:, 0]
        return host.namespace(frames).concatenate([frames[:, age] for age in range(self.count)], self._batched_axis)

    def newest(self, observation: np.ndarray) -> np.ndarray:
        """Of one observation, or of an array that has its shape."""
        return self.frames(np.asarray(observation)[None])[0, -1, ...]

    @property
    def _batched_axis(self) -> int:
        return self.axis if self.axis < 0 else self.axis + 1


def _usual_axis(space: gym.spaces.Box) -> int:
    """Stable-Baselines3 looks for channels only in pixels from 0 to 255."""
    holds_pixels = space.dtype == np.uint8 and not space.low.any() and (space.high == 255).all()
    return 0 if holds_pixels and channels_first(space.shape) else -1


class FrameStack(gym.ObservationWrapper[Any, Any, Any]):
    """The last `count` observations, oldest first, joined along one axis. Zeros stand before an episode."""

    def __init__(self, env: gym.Env[Any, Any], count: int, axis: int | None = None) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, gym.spaces.Box):
            raise InputError(f"A frame stack needs Box observations, not {space}. Leave out --frame-stack.")
        self.stacking = Stacking(count, _usual_axis(space) if axis is None else axis)
        self._blank = [np.zeros_like(space.low)] * count
        self._frames = deque(self._blank, maxlen=count)
        low, high = (np.concatenate([bound] * count, self.stacking.axis) for bound in (space.low, space.high))
        self.observation_space = gym.spaces.Box(low, high, dtype=low.dtype.type)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._frames.extend(self._blank)
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if NEW_STACK in (info or ()) and info[NEW_STACK]:
            self._frames.extend(self._blank)
        return self.observation(observation), reward, terminated, truncated, info

    def observation(self, observation: Any) -> np.ndarray:
        self._frames.append(np.array(observation))
        return np.concatenate(self._frames, self.stacking.axis)


def stacking_of(layers: Iterable[gym.Env[Any, Any]], space: gym.Space[Any]) -> Stacking:
    """That of brittle's stack, or of Gymnasium's where no later wrapper has done more to its shape than flatten it."""
    for layer in layers:
        if isinstance(layer, FrameStack):
            return layer.stacking
        if isinstance(layer, gym.wrappers.FrameStackObservation) and isinstance(space, gym.spaces.Box):
            stacked = layer.observation_space
            if isinstance(stacked, gym.spaces.Box) and space.shape in (stacked.shape, (stacked.low.size,)):
                return Stacking(layer.stack_size, 0, layer.padding_type == "reset")
    return Stacking()
