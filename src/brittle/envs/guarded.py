"""One Gymnasium environment, with a step cap and with its failures traced to a seed and a step."""

import math
from typing import Any

import numpy as np

from brittle.envs.source import EnvSource
from brittle.errors import InputError


class GuardedEnv:
    def __init__(self, source: EnvSource, **overrides: Any) -> None:
        self.env = source.make(**overrides)
        self._name, self._spaces, self._cap = source.name, source.spaces, source.step_cap
        self._seed = self.steps = 0
        self.capped = False

    def reset(self, seed: int) -> np.ndarray:
        self._seed, self.steps, self.capped = seed, 0, False
        try:
            observation = self._spaces.encode(self.env.reset(seed=seed)[0])
        except Exception as error:
            raise self._failure(f"raised {type(error).__name__}: {error}") from error
        return self._checked(observation)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool]:
        """Takes an action's index. Returns the observation, reward, terminated and truncated."""
        self.steps += 1
        try:
            observation, reward, terminated, truncated, _ = self.env.step(int(action) + self._spaces.action_start)
            observation, reward = self._spaces.encode(observation), float(reward)
        except Exception as error:
            raise self._failure(f"raised {type(error).__name__}: {error}") from error
        if not math.isfinite(reward):
            raise self._failure(f"returned a reward that is NaN or infinite ({reward})")
        self.capped = self.steps >= self._cap and not (terminated or truncated)
        return self._checked(observation), reward, bool(terminated), bool(truncated or self.capped)

    def close(self) -> None:
        self.env.close()

    def _checked(self, observation: np.ndarray) -> np.ndarray:
        if observation.shape != self._spaces.shape:
            raise self._failure(f"returned the shape {observation.shape}, where its space says {self._spaces.shape}")
        if observation.dtype.kind == "f" and np.count_nonzero(np.isfinite(observation)) < observation.size:
            raise self._failure("returned an observation that is NaN or infinite")
        return observation

    def _failure(self, what: str) -> InputError:
        return InputError(f"The environment {self._name} failed at step {self.steps} of seed {self._seed}: it {what}")
