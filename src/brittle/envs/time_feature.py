"""The RL Zoo's TimeFeatureWrapper, which shows an agent how much of its episode is left."""

from dataclasses import dataclass
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from brittle.errors import InputError

_KEY = "observation"  # the part of a Dict that gets the feature


def _widened(space: gym.Space[Any] | None) -> gym.spaces.Box:
    if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
        raise InputError(
            f"TimeFeatureWrapper needs observations that are a flat Box, or a Dict with one named {_KEY!r}. "
            "Check --env and --wrapper."
        )
    low = np.append(space.low, 0).astype(space.dtype)
    high = np.append(space.high, 1).astype(space.dtype)
    return gym.spaces.Box(low, high, dtype=low.dtype.type)


class TimeFeatureWrapper(gym.ObservationWrapper[Any, Any, Any]):
    """Adds a last feature that falls from 1 to 0 at the registered time limit, or at `max_steps` where there is none.

    The limit is read once, so a step cap that is set later leaves it alone. In `test_mode` the feature stays at 1.
    """

    def __init__(self, env: gym.Env[Any, Any], max_steps: int = 1000, test_mode: bool = False) -> None:
        super().__init__(env)
        space = env.observation_space
        if isinstance(space, gym.spaces.Dict):
            box = _widened(space.spaces.get(_KEY))
            self.observation_space = gym.spaces.Dict(list({**space.spaces, _KEY: box}.items()))
        else:
            box = _widened(space)
            self.observation_space = box
        self._feature_type = box.dtype
        self._horizon = (env.spec and env.spec.max_episode_steps) or max_steps
        self._is_constant = test_mode
        self._age = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._age = 0
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self._age += 1
        return super().step(action)

    def observation(self, observation: Any) -> Any:
        left = np.array(1 if self._is_constant else 1 - self._age / self._horizon, self._feature_type)
        if isinstance(observation, dict):
            return {**observation, _KEY: np.append(observation[_KEY], left)}
        return np.append(observation, left)


REFERENCE = f"{__name__}:{TimeFeatureWrapper.__name__}"  # for --wrapper


@dataclass(frozen=True)
class TimeFeature:
    """The wrapper as an agent's file names it. Unlike the user's wrappers, brittle applies it by itself."""

    max_steps: int = 1000
    test_mode: bool = False

    def __call__(self, env: gym.Env[Any, Any]) -> TimeFeatureWrapper:
        return TimeFeatureWrapper(env, self.max_steps, self.test_mode)

    def __str__(self) -> str:
        return f"{REFERENCE}(max_steps={self.max_steps}, test_mode={self.test_mode})"
