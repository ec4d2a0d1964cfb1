"""One Gymnasium environment, with a step cap and with its failures traced to a seed and a step."""

import copy
import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress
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
        self._shape = source.spaces.shape
        self._flattened = source.spaces.flattened
        self._masks = source.spaces.masks
        self._is_masked = source.is_masked
        self._cap = source.step_cap
        self._takes_turns = source.sharing is Sharing.SIMULATOR
        self._env: gym.Env[Any, Any] | None = None
        self._actions: list[Any] = []
        self._seed = self.steps = 0
        self.mask: np.ndarray | None = None  # the legal actions now, even where they are only a hint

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
        try:
            with watchdog.inside(Activity.STEP, seed):
                observation, info = env.reset(seed=seed)
                observation = self._spaces.encode(observation)
                self.mask = self._masks and self._masks.read(env, info)
        except (Exception, SystemExit) as error:
            raise self._failure(f"raised {type(error).__name__}: {error}") from error
        if observation.shape != self._shape:
            raise self._wrong_shape(observation)
        self.check_finite([self], observation[None])
        if self._masks:
            self._check_mask(over=False)
        return observation

    def random_action(self, rng: np.random.Generator) -> Any:
        """As a policy gives it, and legal. Stored runs know a function by its answers in states that these lead to."""
        actions = self._spaces.actions
        if self._spaces.is_continuous:
            return actions.uniform(rng.random((1, *actions.shape)))[0]
        legal = range(actions.size) if self.mask is None else np.flatnonzero(self.mask)
        return legal[rng.integers(len(legal))]

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool]:
        """Takes an action as a policy gives it. Returns the observation, reward, terminated and truncated."""
        obs = np.empty((1, *self._shape), self._spaces.dtype)
        reward, terminated, truncated, _ = self.step_into(obs, 0, self._spaces.actions.to_env(action))
        self.check_finite([self], obs)
        return obs[0, ...], reward, terminated, truncated

    def step_into(self, batch: np.ndarray, row: int, action: Any) -> tuple[float, bool, bool, bool]:
        """The fast form, for the environment's own action. It writes the observation, which `check_finite` must see.

        Returns the reward, terminated, truncated, and whether the step cap was the cause of that.
        """
        if self._takes_turns:
            if self._env is None and (ending := self._play_back(batch, row)):
                return ending
            self._actions.append(copy.copy(action))
        env = self._env or self.env
        self.steps += 1
        heartbeat = watchdog.heartbeat
        heartbeat.enter(_STEP, self._seed, self.steps)
        try:
            observation, reward, terminated, truncated, info = env.step(action)
            if self._flattened or type(observation) is not np.ndarray:
                observation = self._spaces.encode(observation)
            reward = float(reward)
            if self._masks and not terminated:
                self.mask = self._read_mask(env, info, needed=self._is_masked and not truncated)
        except (Exception, SystemExit) as error:
            raise self._failure(f"raised {type(error).__name__}: {error}") from error
        finally:
            heartbeat.leave()
        if observation.shape != self._shape:
            raise self._wrong_shape(observation)
        if not math.isfinite(reward):
            raise self._failure(f"returned a reward that is NaN or infinite ({reward})")
        batch[row] = observation
        capped = self.steps >= self._cap and not (terminated or truncated)
        if self._masks:
            self._check_mask(over=terminated or truncated or capped)
        return reward, bool(terminated), bool(truncated or capped), capped

    def _read_mask(self, env: gym.Env[Any, Any], info: Any, *, needed: bool) -> np.ndarray | None:
        assert self._masks is not None
        with nullcontext() if needed else suppress(Exception):
            return self._masks.read(env, info)
        return None

    def _check_mask(self, *, over: bool) -> None:
        """A hint that makes no sense, and whatever follows the last step, leave every action open."""
        count = self._spaces.n_actions
        if self.mask is not None and self.mask.size == count and self.mask.any():
            return
        if self.mask is None or over or not self._is_masked:
            self.mask = np.ones(count, bool)
        elif self.mask.size != count:
            raise self._failure(f"gave a mask of {self.mask.size} entries for its {count} actions")
        else:
            raise self._failure("gave a mask with no legal action, and the episode has not ended")

    def _play_back(self, batch: np.ndarray, row: int) -> tuple[float, bool, bool, bool] | None:
        """The last step, where an episode that does not follow its seed ends sooner this time."""
        actions = self._actions
        self.reset(self._seed)
        steps = (self.step_into(batch, row, action) for action in actions)
        return next((step for step in steps if step[1] or step[2]), None)

    @staticmethod
    def check_finite(envs: Sequence["GuardedEnv"], batch: np.ndarray) -> None:
        if batch.dtype.kind == "f" and np.count_nonzero(finite := np.isfinite(batch)) < batch.size:
            row = finite.reshape(len(batch), -1).all(1).argmin()
            raise envs[int(row)]._failure("returned an observation that is NaN or infinite")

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

    def _wrong_shape(self, observation: np.ndarray) -> InputError:
        return self._failure(f"returned the shape {observation.shape}, where its space says {self._shape}")

    def _failure(self, what: str) -> InputError:
        name = self._source.name
        return InputError(f"The environment {name} failed at step {self.steps} of seed {self._seed}: it {what}")
