"""The attacker's simulator: it starts from an episode's first state, and draws all later noise for itself."""

import math
import time
from contextlib import closing
from typing import Any, final

import gymnasium as gym
import numpy as np

from brittle import reachable
from brittle.agents.policy import Decision, Memory, Policy
from brittle.disturbances.base import Attack
from brittle.disturbances.forcing import Scheduled
from brittle.envs.branching import become, changing_state
from brittle.envs.guarded import GuardedEnv
from brittle.envs.sharing import Sharing
from brittle.envs.source import EnvSource
from brittle.envs.worlds import BranchingWorld, GymnasiumWorld, TwinWorld
from brittle.scoring.episodes import Episodes
from brittle.scoring.rollout import rollout
from brittle.seeds import HELD_OUT

_TIMED_STEPS = 20
_AFFORDABLE_SECONDS = 5e-4  # a step
_AFFORDABLE_TWIN_SECONDS = 2e-5


def _generators_within(holder: Any, seen: set[int], depth: int = 3) -> list[reachable.Generator]:
    """Those that an environment and its wrappers hold. It runs at every reset, so it follows attributes alone."""
    if id(holder) in seen:
        return []
    seen.add(id(holder))
    if isinstance(holder, reachable.Generator):
        return [holder]
    parts = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
    return [
        generator
        for part in (holder[:16] if isinstance(holder, list | tuple) else list(parts.values()))
        if depth and not isinstance(part, (int, float, str, np.ndarray, type(None)))
        for generator in _generators_within(part, seen, 3 if isinstance(part, gym.Env) else depth - 1)
    ]


def _forget_sticky_actions(game: Any, rng: np.random.Generator) -> None:
    """The emulator has a generator of its own, which only loading the game reseeds."""
    if game.ale.getFloat("repeat_action_probability"):
        state = game.ale.cloneState()
        game.seed_game(int(rng.integers(2**31)))
        game.load_game()
        game.ale.restoreState(state)


@final
class _UnknownFuture(GymnasiumWorld, BranchingWorld):
    def __init__(self, source: EnvSource, rng: np.random.Generator) -> None:
        super().__init__(source)
        self._rng = rng

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        obs = super().reset(seeds)
        for env in (guarded.env for guarded in self._envs[: len(seeds)]):
            # Where instances share something, that may be a generator which no attribute leads to.
            alone = self._source.sharing is Sharing.NOTHING
            for generator in _generators_within(env, set()) if alone else reachable.generators(env):
                reachable.reseed(generator, int(self._rng.integers(2**32)))
            if self._source.is_atari:
                _forget_sticky_actions(env.unwrapped, self._rng)
        return obs

    def branch(self, parents: np.ndarray) -> None:
        """Only where `changing_state` has shown that it works. A row's first heir keeps its instance."""
        changing = changing_state(self._source)
        assert changing is not None
        wanted = set(parents.tolist())
        spare = [env for row, env in enumerate(self._envs) if row not in wanted]
        onward = []
        for parent in parents.tolist():
            env = self._envs[parent]
            if parent not in wanted:
                env = spare.pop() if spare else self._new_instance()
                become(env, self._envs[parent], changing)
            wanted.discard(parent)
            onward.append(env)
        self._envs = onward + spare

    def _new_instance(self) -> GuardedEnv:
        env = GuardedEnv(self._source)
        env.reset(HELD_OUT + int(self._rng.integers(HELD_OUT)))
        return env


def attackers_world(source: EnvSource, rng: np.random.Generator) -> BranchingWorld:
    return TwinWorld(source) if source.twin else _UnknownFuture(source, rng)


@final
class _AskedOnce(Policy):
    """Neighbouring schedules often stand in the same state, and need one query between them."""

    policy: Policy

    def __call__(self, memory: Memory, obs: np.ndarray, mask: None, noise: np.ndarray) -> tuple[Memory, Decision]:
        fresh = np.ones(len(obs), bool)
        fresh[1:] = (obs[1:] != obs[:-1]).any(1)
        asked = fresh.cumsum() - 1
        decision = self.policy(memory, obs[fresh], mask, noise[fresh])[1]
        return memory, Decision(decision.mode[asked], decision.action[asked])


class Simulator:
    def __init__(self, source: EnvSource, policy: Policy, seed: int, *, is_random: bool) -> None:
        self._rng, world_rng = np.random.default_rng(seed).spawn(2)
        self._world = attackers_world(source, world_rng)
        self._affordable = _AFFORDABLE_TWIN_SECONDS if source.twin else _AFFORDABLE_SECONDS
        self._policy = _AskedOnce(policy) if source.twin and not is_random and not policy.has_memory else policy
        self.actions = self._world.actions
        self.width = self._world.width

    def close(self) -> None:
        self._world.close()

    def step_cost(self, seed: int, steps: int) -> float:
        """As a share of what is affordable, in plays of this length, counting the reset and the agent's answer.

        It is rounded up to a power of 4, so that the noise of a timing seldom changes a result.
        """
        rows = max(2, self.width // 16)
        costs = []
        for _ in range(3):  # the first builds environments and compiles
            started = time.perf_counter()
            futures = self.run(np.full(rows, seed), np.zeros((rows, 0), np.int16), steps)
            costs.append((time.perf_counter() - started) / futures.lengths.sum())
        return 4.0 ** math.ceil(math.log(min(costs) / self._affordable, 4))

    def run(self, seeds: np.ndarray, schedules: np.ndarray, horizon: int | None = None) -> Episodes:
        """Play each schedule from its seed's first state."""
        attack = Attack(Scheduled(schedules, self.actions))
        return rollout(self._world, self._policy, [attack], seeds, horizon=horizon, own_noise=self._rng)[0]


def slowdown_of(source: EnvSource, policy: Policy, seed: int) -> int:
    """By how much a search must shrink, where steps or the agent's answers are slow."""
    with closing(Simulator(source, policy, seed, is_random=True)) as simulator:
        return math.ceil(simulator.step_cost(seed, min(source.step_cap, _TIMED_STEPS)))
