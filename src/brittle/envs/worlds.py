"""Where a rollout's episodes take place: in Gymnasium, or on a twin."""

import functools
import uuid
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, final

import gymnasium as gym
import numpy as np

from brittle.envs.actions import Actions
from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.envs.twins import Twin


class Transition(NamedTuple):
    obs: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    capped: np.ndarray  # truncated by brittle's step cap, not by the environment


class World(ABC):
    actions: Actions
    width: int  # how many episodes it holds at once

    @abstractmethod
    def reset(self, seeds: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def step(self, rows: np.ndarray, actions: np.ndarray) -> Transition:
        """`rows` are positions among the seeds of the last reset."""

    def masks(self, rows: np.ndarray) -> np.ndarray | None:
        """The actions that are legal now, where play must keep to them."""
        return None

    def close(self) -> None:  # noqa: B027 - most hold nothing
        pass


class BranchingWorld(World):
    @abstractmethod
    def branch(self, parents: np.ndarray) -> None:
        """Row i becomes a copy of the row `parents[i]`."""


_idle: list[dict[uuid.UUID, list[GuardedEnv]]] = []


@contextmanager
def reusing_envs() -> Iterator[None]:
    """Within this, the instances that one world has finished with serve the next."""
    _idle.append(defaultdict(list))
    try:
        yield
    finally:
        for env in (env for envs in _idle.pop().values() for env in envs):
            env.close()


class GymnasiumWorld(World):
    def __init__(self, source: EnvSource) -> None:
        self.actions = source.spaces.actions
        self.width = source.width
        self._source = source
        self._spare = _idle[-1][source.token] if _idle and source.is_reusable else None
        self._envs: list[GuardedEnv] = []

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        if not self._source.is_reusable:
            self.close()
        while len(self._envs) < len(seeds):
            self._envs.append(self._spare.pop() if self._spare else GuardedEnv(self._source))
        return np.stack([env.reset(seed) for env, seed in zip(self._envs, seeds.tolist(), strict=False)])

    def step(self, rows: np.ndarray, actions: np.ndarray) -> Transition:
        spaces = self._source.spaces
        envs = [self._envs[row] for row in rows.tolist()]
        obs = np.empty((len(envs), *spaces.shape), spaces.dtype)
        outcomes = [
            env.step_into(obs, row, action)
            for row, (env, action) in enumerate(zip(envs, self.actions.to_env(actions), strict=True))
        ]
        GuardedEnv.check_finite(envs, obs)
        reward, terminated, truncated, capped = zip(*outcomes, strict=True)
        return Transition(obs, np.array(reward), *np.array([terminated, truncated, capped], bool))

    def masks(self, rows: np.ndarray) -> np.ndarray | None:
        return np.array([self._envs[row].mask for row in rows.tolist()]) if self._source.is_masked else None

    def close(self) -> None:
        while self._envs:
            if self._spare is None:
                self._envs.pop().close()
            else:
                self._spare.append(self._envs.pop())


@functools.cache
def _original(twin: Twin) -> gym.Env[np.ndarray, int]:
    return gym.envs.registration.load_env_creator(twin.entry_point)()  # pyright: ignore[reportAttributeAccessIssue]


@functools.lru_cache(4096)
def _first_state(twin: Twin, seed: int) -> np.ndarray:
    _original(twin).reset(seed=seed)
    return np.array(_original(twin).get_wrapper_attr("state"), np.float64)


@final
class TwinWorld(BranchingWorld):
    """From Gymnasium's own first states, and in its double precision."""

    width = 8192

    def __init__(self, source: EnvSource) -> None:
        assert source.twin is not None
        self.actions = source.spaces.actions
        self._twin = source.twin

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        distinct, which = np.unique(seeds, return_inverse=True)
        self._states = np.stack([_first_state(self._twin, seed) for seed in distinct.tolist()])[which]
        self._steps = 0
        return self._twin.observe(np, self._states)

    def branch(self, parents: np.ndarray) -> None:
        self._states = self._states[parents]

    def step(self, rows: np.ndarray, actions: np.ndarray) -> Transition:
        states, reward, terminated = self._twin.step(np, self._states[rows], actions)
        self._states[rows] = states
        self._steps += 1
        truncated = np.full(len(rows), self._steps >= self._twin.time_limit)
        return Transition(self._twin.observe(np, states), reward, terminated, truncated, np.zeros(len(rows), bool))


def fastest_world(source: EnvSource) -> World:
    """For choices, such as of a checkpoint or a threshold. A score that is reported never comes from a twin."""
    return TwinWorld(source) if source.twin else GymnasiumWorld(source)
