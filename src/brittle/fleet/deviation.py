"""How far each logged action is from an agent's. Workers are compared by it, so the agent need only resemble theirs."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy.special import softmax

from brittle.agents.base import Agent, NetworkAgent
from brittle.demos.links import changes
from brittle.envs.source import EnvSource
from brittle.errors import InputError
from brittle.fleet.reading import Reading
from brittle.fleet.watched import finite_or_zero
from brittle.fleet.world_model import LEAST_ERROR, size_of

_VALUES_AT_ONCE = 2**20


class _Rerun(gym.Env[Any, Any]):
    """It shows a log's observations, whatever is done."""

    def __init__(
        self, observations: np.ndarray, observation_space: gym.Space[Any], action_space: gym.Space[Any]
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self._observations = observations

    def _shown(self) -> Any:
        return self._observations[self.np_random.integers(len(self._observations))]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._shown(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self._shown(), 0.0, False, False, {}


def stand_in(reading: Reading) -> EnvSource:
    """An environment with the log's spaces, for the files and functions that do not state their own."""
    log = reading.log
    if log.actions.dtype.kind in "USO":
        raise InputError(
            "The log's actions are words, which an agent does not know. Log their numbers, or omit --agent."
        )
    seen = finite_or_zero(log.observations[:: 1 + log.observations.size // _VALUES_AT_ONCE])
    taken = finite_or_zero(log.actions).reshape(len(log.actions), -1)
    if seen.dtype == np.uint8 and seen.ndim > 2:
        observations = gym.spaces.Box(0, 255, seen.shape[1:], np.uint8)
    elif seen[0].size == 1 and seen.dtype.kind in "iu" and seen.min() >= 0:
        observations = gym.spaces.Discrete(int(log.observations.max()) + 1)
        seen = seen.ravel()
    else:
        observations = gym.spaces.Box(-np.inf, np.inf, seen.shape[1:] or (1,), np.float64)
        seen = seen.reshape(len(seen), *observations.shape).astype(float)
    if reading.fleet.n_actions:
        start = min(int(taken.min()), 0)
        actions = gym.spaces.Discrete(max(int(taken.max()) + 1 - start, reading.fleet.n_actions), start=start)
    else:
        actions = gym.spaces.Box(taken.min(0).astype(np.float32), taken.max(0).astype(np.float32) + np.float32(1e-6))
    return EnvSource("the log", lambda: _Rerun(seen, observations, actions), max_steps=100)


def _choices(agent: Agent, reading: Reading) -> np.ndarray:
    """For each row: the agent's Box action, or its chance of each discrete one."""
    log = reading.log
    policy = agent.policy
    if log.observations[0].size != np.prod(agent.obs_shape):
        raise InputError(
            f"{agent.origin.name} takes observations of shape {agent.obs_shape}, and the log's have "
            f"{log.observations.shape[1:]}. Check --agent and --feature-columns."
        )
    if agent.takes_mask and log.masks is None:
        raise InputError(f"{agent.origin.name} needs the legal actions. Log them as `action_mask`, or omit --agent.")
    shape = log.observations.shape[1:] if agent.accepts(log.observations.shape[1:]) else agent.obs_shape
    count = len(log.actions)
    last = reading.fleet.steps.ended | changes(reading.fleet.worker) if policy.has_memory else np.ones(count, bool)
    stops = np.flatnonzero(last) + 1
    starts = np.append(0, stops[:-1])
    width = min(len(starts), 128 if policy.has_memory else max(_VALUES_AT_ONCE // log.observations[0].size // 16, 16))
    found = np.zeros((count, agent.actions.size), np.float32)
    for episodes in np.resize(np.argsort(stops - starts), (-(-len(starts) // width), width)):
        memory = None
        for step in range((stops - starts)[episodes].max()):
            rows = np.minimum(starts[episodes] + step, stops[episodes] - 1)
            obs = finite_or_zero(log.observations[rows]).reshape(width, *shape)
            mask = log.masks[rows].astype(bool) if agent.takes_mask and log.masks is not None else None
            memory = policy.init(obs) if memory is None else memory
            if isinstance(agent, NetworkAgent) and agent.outputs == "logits":
                memory, logits = agent.model.preferences(obs, memory, mask)
                choice = softmax(logits, axis=1)
            else:
                memory, decision = policy(memory, obs, mask, np.full((width, *agent.actions.shape), 0.5, np.float32))
                choice = decision.mode if agent.actions.shape else np.eye(agent.actions.size)[decision.mode]
            going = starts[episodes] + step < stops[episodes]
            found[rows[going]] = np.asarray(choice).reshape(width, -1)[going]
    return found


def surprise(chance: np.ndarray) -> np.ndarray:
    """Of an action that had this chance. It is bounded, so that no one step decides."""
    return -np.log(chance + 0.02)


def deviation(agent: Agent, reading: Reading) -> np.ndarray:
    """Columns of scores, on the world model's scale."""
    taken = finite_or_zero(reading.log.actions).reshape(len(reading.log.actions), -1)
    size = agent.actions.size
    known = np.asarray(agent.actions.to_env(np.arange(size))) if not agent.actions.shape else None
    if taken.shape[1] != size if known is None else taken.shape[1] > 1 or np.isin(taken, known).mean() < 0.5:
        raise InputError(f"{agent.origin.name} has {agent.actions}, which the log's actions are not. Check --agent.")
    choices = _choices(agent, reading)
    if known is not None:
        chosen = taken == known
        chance = (choices * chosen).sum(1, keepdims=True)
        return np.concatenate([surprise(chance), 2 * (chosen - choices)], axis=1, dtype=np.float32)
    miss = taken - choices
    typical = np.median(np.abs(miss), 0) + LEAST_ERROR * (np.abs(choices - choices.mean(0)).mean(0) + 1e-6)
    standard = (miss / typical).astype(np.float32)
    signed = standard.clip(-3, 3)
    return np.concatenate([signed, -signed, np.asarray(size_of(standard))], axis=1)
