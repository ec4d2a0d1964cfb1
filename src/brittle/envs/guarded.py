"""One Gymnasium environment, with a step cap and with its failures traced to a seed and a step."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from brittle import watchdog
from brittle.envs.sharing import Sharing
from brittle.envs.source import EnvSource
from brittle.errors import InputError
from brittle.watchdog import Activity

_STEP = int(Activity.STEP)
_holder: list["GuardedEnv"] = []  # the one instance that has a shared simulator now


class GuardedEnv:
    """Instances that share a simulator take turns: the one that holds it is closed, and later plays itself back."""

    def __init__(self, source: EnvSource, **overrides: Any) -> None:
        self._source = source
        self._overrides = overrides
        self._spaces = source.spaces
        self._cap = source.step_cap
        self._takes_turns = source.sharing is Sharing.SIMULATOR
        self._env: gym.Env[Any, Any] | None = None
        self._actions: list[int] = []
        self._seed = self.steps = 0
        self.capped = False

    @property
    def env(self) -> gym.Env[Any, Any]:
        if self._env is None:
            if self._takes_turns:
                while _holder:
                    _holder[0].close()
                _holder.append(self)
            self._env = self._source.make(**self._overrides)
        return self._env

    def reset(self, seed: int) -> np.ndarray:
        env = self.env
        self._seed = seed
        self._actions = []
        self.steps = 0
        self.capped = False
        try:
            with watchdog.inside(Activity.STEP, seed):
                observation = self._spaces.encode(env.reset(seed=seed)[0])
        except (Exception, SystemExit) as error:
            raise self._failure(f"raised {type(error).__name__}: {error}") from error
        return self._checked(observation)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool]:
        """Takes an action's index. Returns the observation, reward, terminated and truncated."""
        if self._takes_turns:
            if self._env is None and (ending := self._play_back()):
                return ending
            self._actions.append(action)
        env = self.env
        self.steps += 1
        heartbeat = watchdog.heartbeat
        heartbeat.enter(_STEP, self._seed, self.steps)
        try:
            observation, reward, terminated, truncated, _ = env.step(int(action) + self._spaces.action_start)
            observation = self._spaces.encode(observation)
            reward = float(reward)
        except (Exception, SystemExit) as error:
            raise self._failure(f"raised {type(error).__name__}: {error}") from error
        finally:
            heartbeat.leave()
        if not math.isfinite(reward):
            raise self._failure(f"returned a reward that is NaN or infinite ({reward})")
        self.capped = self.steps >= self._cap and not (terminated or truncated)
        return self._checked(observation), reward, bool(terminated), bool(truncated or self.capped)

    def _play_back(self) -> tuple[np.ndarray, float, bool, bool] | None:
        """The last step, where an episode that does not follow its seed ends sooner this time."""
        actions = self._actions
        self.reset(self._seed)
        return next((step for step in map(self.step, actions) if step[2] or step[3]), None)

    def render(self) -> np.ndarray:
        with watchdog.inside(Activity.RENDER, self._seed, self.steps):
            return np.asarray(self.env.render())

    def close(self) -> None:
        if self in _holder:
            _holder.remove(self)
        if (env := self._env) is not None:
            self._env = None
            with watchdog.inside(Activity.CLOSE, self._seed):
                env.close()

    def _checked(self, observation: np.ndarray) -> np.ndarray:
        if observation.shape != self._spaces.shape:
            raise self._failure(f"returned the shape {observation.shape}, where its space says {self._spaces.shape}")
        if observation.dtype.kind == "f" and np.count_nonzero(np.isfinite(observation)) < observation.size:
            raise self._failure("returned an observation that is NaN or infinite")
        return observation

    def _failure(self, what: str) -> InputError:
        name = self._source.name
        return InputError(f"The environment {name} failed at step {self.steps} of seed {self._seed}: it {what}")
