"""The attacker's simulator: it starts from an episode's first state, and draws all later noise for itself."""

import math
import time
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from brittle import reachable
from brittle.agents.base import BlackBox
from brittle.envs.guarded import GuardedEnv
from brittle.envs.sharing import Sharing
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
    if isinstance(holder, reachable.Generator):
        reachable.reseed(holder, int(rng.integers(2**32)))
    elif depth:
        parts = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
        for part in holder[:16] if isinstance(holder, list | tuple) else list(parts.values()):
            if not isinstance(part, int | float | str | np.ndarray | None):
                _forget_the_future(part, rng, seen, 3 if isinstance(part, gym.Env) else depth - 1)


def _forget_sticky_actions(game: Any, rng: np.random.Generator) -> None:
    """The emulator has a generator of its own, which only loading the game reseeds."""
    if game.ale.getFloat("repeat_action_probability"):
        state = game.ale.cloneState()
        game.seed_game(int(rng.integers(2**31)))
        game.load_game()
        game.ale.restoreState(state)


class _GymnasiumWorlds:
    affordable_seconds = 5e-4  # a step

    def __init__(self, source: EnvSource, rng: np.random.Generator) -> None:
        self.width = source.width
        self._envs = [GuardedEnv(source) for _ in range(self.width)]
        self._rng = rng
        self._is_atari = source.is_atari
        # Generators that the environment's code reaches in other ways than through an instance.
        self._common = reachable.generators(self._envs[0].env) if source.sharing is not Sharing.NOTHING else []

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        observations = []
        for env, seed in zip(self._envs, seeds.tolist(), strict=False):
            observations.append(env.reset(seed))
            _forget_the_future(env.env, self._rng, set())
            if self._is_atari:
                _forget_sticky_actions(env.env.unwrapped, self._rng)
        for generator in self._common:
            reachable.reseed(generator, int(self._rng.integers(2**32)))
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
    affordable_seconds = 2e-5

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

    def step_cost(self, seed: int, steps: int) -> float:
        """As a share of what is affordable, in plays of this length, counting the reset and the agent's answer.

        It is rounded up to a power of 4, so that the noise of a timing seldom changes a result.
        """
        rows = max(2, self.width // 16)
        costs = []
        for _ in range(3):  # the first builds environments and compiles
            started = time.perf_counter()
            futures = self.run(np.full(rows, seed), np.zeros((rows, steps), np.int16))
            costs.append((time.perf_counter() - started) / futures.lengths.sum())
        return 4.0 ** math.ceil(math.log(min(costs) / self._worlds.affordable_seconds, 4))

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
