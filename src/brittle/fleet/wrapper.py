"""The faults as a Gymnasium wrapper, for other people's trainers."""

import copy
from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from brittle.envs.spaces import spaces_of
from brittle.errors import InputError
from brittle.fleet.faults import FAULTS, FaultParameters, opposites_of
from brittle.settings.byzantine import REWARD_FACTOR


class FaultyEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Goes wrong at each step with probability `rate`, from its own step `start` until `stop`.

    A trainer that stores its own action records `intended`; one that stores `info["executed_action"]` records
    `executed`. `noise` is a standard deviation in raw units: one number, or one for each feature.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        fault: str = "opposite",
        rate: float = 1.0,
        *,
        opposites: Mapping[int, int] | None = None,
        stuck_action: int | None = None,
        noise: Any = 0.1,
        reward_factor: float = REWARD_FACTOR,
        start: int = 0,
        stop: float = np.inf,
        seed: int | None = None,
    ) -> None:
        super().__init__(env)
        usable = [name for name, known in FAULTS.items() if known.target != "gradient"]
        if fault not in usable or not 0 <= rate <= 1:
            raise InputError(f"Give a rate from 0 to 1, and a fault from {', '.join(usable)}.")
        spaces = spaces_of(env, "The environment")
        if spaces.is_continuous:
            raise InputError(f"FaultyEnv needs discrete actions, and the environment has {spaces.actions}.")
        self._fault = FAULTS[fault]
        self._rate = rate
        self._window = (start, stop)
        self._first = spaces.action_start
        if fault == "noisy-observations" and not isinstance(spaces.native, gym.spaces.Box):
            raise InputError("Noisy observations need a Box observation space.")
        if stuck_action is not None and stuck_action not in env.action_space:
            raise InputError(f"stuck_action {stuck_action} is not in {env.action_space}.")
        mirror = opposites_of(env, opposites) if fault == "opposite" else np.arange(spaces.n_actions)
        stuck = 0 if stuck_action is None else stuck_action - self._first
        self._details = FaultParameters(mirror, stuck, np.broadcast_to(noise, spaces.shape), 1.0, reward_factor)
        self._rng = np.random.default_rng(seed)
        self._steps = 0
        self._earlier: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        self._earlier = copy.deepcopy(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        active = self._window[0] <= self._steps < self._window[1] and self._rng.random() < self._rate
        self._steps += 1
        executed = int(action)
        fault = self._fault
        if active:
            executed = (
                int(fault.action(np, np.array([executed - self._first]), self._rng.random(1), self._details)[0])
                + self._first
            )
        observation, reward, terminated, truncated, info = self.env.step(executed)
        if fault.target == "observation":
            earlier = [self._earlier]
            self._earlier = copy.deepcopy(observation)
            batch = np.asarray(observation)[None]
            if active:
                observation = fault.observation(
                    np, batch, earlier, self._rng.standard_normal(batch.shape), self._details
                )[0]
        reward = fault.reward(float(reward), self._details) if active else reward
        return observation, reward, terminated, truncated, {**info, "executed_action": executed, "faulty": active}
