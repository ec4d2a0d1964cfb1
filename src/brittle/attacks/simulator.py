"""The attacker's simulator: it starts from an episode's first state, and draws all later noise for itself."""

import random
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from brittle.agents.base import BlackBox
from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.scoring.play import LEAVE


def forced_action(code: np.ndarray, own: np.ndarray, n_actions: int) -> np.ndarray:
    """A schedule holds a code for each step: 0 leaves the agent alone, k < n shifts its action by k, n + a forces a."""
    action = np.where(code < n_actions, (own + code) % n_actions, code - n_actions)
    return np.where(action == own, LEAVE, action)


def _forget_the_future(holder: Any, rng: np.random.Generator, seen: set[int], depth: int = 3) -> None:
    """Reseed every random generator that an environment and its wrappers hold."""
    if id(holder) in seen:
        return
    seen.add(id(holder))
    if isinstance(holder, np.random.Generator):
        holder.bit_generator.state = type(holder.bit_generator)(rng.integers(2**32)).state
    elif isinstance(holder, np.random.RandomState | random.Random):
        holder.seed(int(rng.integers(2**32)))
    elif depth:
        parts = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
        for part in holder[:16] if isinstance(holder, list | tuple) else list(parts.values()):
            if not isinstance(part, int | float | str | np.ndarray | None):
                _forget_the_future(part, rng, seen, 3 if isinstance(part, gym.Env) else depth - 1)


class _GymnasiumWorlds:
    width = 128

    def __init__(self, source: EnvSource, rng: np.random.Generator) -> None:
        self._envs, self._rng = [GuardedEnv(source) for _ in range(self.width)], rng

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        observations = []
        for env, seed in zip(self._envs, seeds.tolist(), strict=False):
            observations.append(env.reset(seed))
            _forget_the_future(env.env, self._rng, set())
        return np.stack(observations)

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        steps = [self._envs[row].step(action) for row, action in zip(rows.tolist(), actions.tolist(), strict=True)]
        obs, rewards, terminated, truncated = map(np.array, zip(*steps, strict=True))
        return obs, rewards, terminated | truncated

    def close(self) -> None:
        for env in self._envs:
            env.close()


class _TwinWorlds:
    width = 8192

    def __init__(self, source: EnvSource) -> None:
        assert source.twin is not None
        self._twin, self._env = source.twin, source.make()

    def _start(self, seed: int) -> np.ndarray:
        self._env.reset(seed=seed)
        return np.array(self._env.get_wrapper_attr("state"), np.float64)

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        distinct, which = np.unique(seeds, return_inverse=True)
        self._states = np.stack([self._start(seed) for seed in distinct.tolist()])[which]
        return self._twin.observe(np, self._states)

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        states, rewards, terminated = self._twin.step(np, self._states[rows], actions)
        self._states[rows] = states
        return self._twin.observe(np, states), rewards, terminated

    def close(self) -> None:
        self._env.close()


class Futures(NamedTuple):
    returns: np.ndarray
    lengths: np.ndarray
    ended: np.ndarray
    last_obs: np.ndarray


class Simulator:
    def __init__(self, source: EnvSource, agent: BlackBox, seed: int) -> None:
        self._rng, self._agent, self._n_actions = np.random.default_rng(seed), agent, source.spaces.n_actions
        self._worlds = _TwinWorlds(source) if source.twin else _GymnasiumWorlds(source, self._rng)
        self.width, self._shares_prefixes = self._worlds.width, source.twin is not None and not agent.is_random

    def __enter__(self) -> "Simulator":
        return self

    def __exit__(self, *_: object) -> None:
        self._worlds.close()

    def run(self, seeds: np.ndarray, schedules: np.ndarray) -> Futures:
        """Play each schedule from its seed's first state, for as many steps as a schedule is long."""
        starts = range(0, len(seeds), self.width)
        parts = [
            self._run(seeds[start : start + self.width], schedules[start : start + self.width]) for start in starts
        ]
        return Futures(*map(np.concatenate, zip(*parts, strict=True)))

    def _run(self, seeds: np.ndarray, schedules: np.ndarray) -> Futures:
        obs, rows = self._worlds.reset(seeds), np.arange(len(seeds))
        futures = Futures(np.zeros(len(seeds)), np.zeros(len(seeds), int), np.zeros(len(seeds), bool), obs)
        for codes in schedules.T:
            current, fresh = obs[rows], np.ones(len(rows), bool)
            if self._shares_prefixes:  # neighbouring schedules often stand in the same state, and need one query
                fresh[1:] = (current[1:] != current[:-1]).any(1)
            own = self._agent.choose(current[fresh], self._rng.random(fresh.sum(), np.float32))[fresh.cumsum() - 1]
            forced = forced_action(codes[rows], own, self._n_actions)
            obs[rows], rewards, futures.ended[rows] = self._worlds.step(rows, np.where(forced == LEAVE, own, forced))
            futures.returns[rows] += rewards
            futures.lengths[rows] += 1
            rows = rows[~futures.ended[rows]]
            if not len(rows):
                break
        return futures
