"""Frame stacks, laid out as Stable-Baselines3's VecFrameStack lays them out."""

from collections import deque
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from brittle.envs.spaces import channels_first
from brittle.errors import InputError

NEW_STACK = "brittle_new_stack"  # true in the `info` of a step whose frame has none before it


class FrameStack(gym.ObservationWrapper[Any, Any, Any]):
    """The last `count` observations, oldest first, joined along the channels. Zeros stand before an episode."""

    def __init__(self, env: gym.Env[Any, Any], count: int) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, gym.spaces.Box):
            raise InputError(f"A frame stack needs Box observations, not {space}. Leave out --frame-stack.")
        self._axis = 0 if channels_first(space.shape) else -1
        self._blank = [np.zeros_like(space.low)] * count
        self._frames = deque(self._blank, maxlen=count)
        low, high = (np.concatenate([bound] * count, self._axis) for bound in (space.low, space.high))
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
        return np.concatenate(self._frames, self._axis)
