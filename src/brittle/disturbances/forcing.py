"""Attacks that force actions."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.agents.policy import Memory, NetworkPolicy, scores_of
from brittle.disturbances.base import Disturbance, Override, State
from brittle.envs.actions import Actions, BoxActions
from brittle.networks import Inputs, Network
from brittle.networks.distributions import masked
from brittle.pytrees import Module

LONGEST_SCHEDULE = 100_000  # steps that are planned ahead, where an environment states a far longer time limit


@final
class Commanded(Disturbance):
    """Its state ends with the Override itself, which an adversary in training sets at each step."""

    def actuate(self, state: State, obs: Any, mask: Any, action: Any, noise: Any) -> tuple[State, Override]:
        return state, state[-1]


@final
class Scheduled(Disturbance):
    """Each episode has a code for each step: a candidate's index, or their number plus an action to force."""

    codes: np.ndarray
    actions: Actions = eqx.field(static=True)

    def init(self, obs: Any, episodes: Any) -> State:
        return episodes, np.zeros(len(obs), int)

    def actuate(self, state: State, obs: Any, mask: Any, action: Any, noise: Any) -> tuple[State, Override | None]:
        episodes, steps = state
        onward = (episodes, steps + 1)
        if steps[0] >= self.codes.shape[1]:
            return onward, None
        code = self.codes[episodes, steps[0]]
        count = self.actions.n_candidates
        constants = np.asarray(self.actions.constants())[np.maximum(code - count, 0)]
        forced = host.where_rows(code < count, self.actions.candidate(action, code, mask), constants)
        return onward, Override(forced, self.actions.distance(forced, action) > 0)


def at_random(counts: Sequence[int], lengths: Sequence[int], actions: Actions, seed: int) -> Scheduled:
    """In each episode, so many steps drawn from a clean episode's length get some action other than the agent's."""
    rng = np.random.default_rng(seed)
    codes = np.zeros((len(counts), max(*counts, *lengths)), np.int32)
    for row, count, length in zip(codes, counts, lengths, strict=True):
        row[rng.choice(max(count, length), count, replace=False)] = rng.integers(1, actions.n_candidates, size=count)
    return Scheduled(codes, actions)


class Advice(NamedTuple):
    urgency: Any  # of overruling the agent; minus infinity where nothing else is legal
    action: Any


class Advisor(Module):
    def init(self, obs: np.ndarray) -> Memory:
        return ()

    @abstractmethod
    def advise(self, memory: Memory, obs: np.ndarray, mask: Any, own: np.ndarray) -> tuple[Memory, Advice]: ...


def _others(scores: np.ndarray, own: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """With the agent's own choice and the illegal ones struck out."""
    others = np.arange(scores.shape[1]) != own[:, None]
    return np.where(others if mask is None else others & mask, scores, -np.inf)


def worst_action(scores: Any, mask: Any) -> Any:
    return masked(-scores, mask).argmax(-1)


@final
class PreferenceGap(Advisor):
    """Lin et al. (2017): strike where the best and the worst action are furthest apart."""

    model: NetworkPolicy

    def init(self, obs: np.ndarray) -> Memory:
        return self.model.init(obs)

    def advise(self, memory: Memory, obs: np.ndarray, mask: Any, own: np.ndarray) -> tuple[Memory, Advice]:
        memory, scores = self.model.preferences(obs, memory, mask)
        preferences = masked(scores, mask)
        if self.model.outputs == "logits":
            weights = np.exp(preferences - preferences.max(1, keepdims=True))
            preferences = weights / weights.sum(1, keepdims=True)
        gap = preferences.max(-1) + masked(-preferences, mask).max(-1)
        harm = _others(-scores, own, mask)
        return memory, Advice(np.where(harm.max(-1) > -np.inf, gap, -np.inf), harm.argmax(-1))


@final
class AdversaryInputs(Module):
    """What a timing adversary sees: the observation and, unless it is an image, the agent's next action."""

    inputs: Inputs
    actions: Actions = eqx.field(static=True)

    def __call__(self, obs: Array, own: Array) -> Array:
        if self.inputs.image:
            return obs
        actions = self.actions
        intended = actions.to_unit(own) if isinstance(actions, BoxActions) else jax.nn.one_hot(own, actions.size)
        return jnp.concatenate([self.inputs(obs), intended], axis=1)


@final
class LearnedAdvantage(Advisor):
    """What a trained adversary gains, after its cost, by overruling the agent."""

    network: Network
    seen: AdversaryInputs

    @host.compiled
    def _values(self, obs: Array, own: Array) -> Array:
        return self.network(self.seen(obs, own))

    def advise(self, memory: Memory, obs: np.ndarray, mask: Any, own: np.ndarray) -> tuple[Memory, Advice]:
        actions = self.seen.actions
        q = self._values(obs, own.astype(actions.dtype))
        leaving = actions.own_choice(own)
        others = _others(q, leaving, mask)
        return memory, Advice(others.max(-1) - q[np.arange(len(q)), leaving], actions.chosen(own, others.argmax(-1)))


@final
class AboveThreshold(Disturbance):
    advisor: Advisor
    threshold: Any  # one number, or one for each episode

    def init(self, obs: Any, episodes: Any) -> State:
        thresholds = self.threshold[episodes] if np.ndim(self.threshold) else np.full(len(obs), self.threshold)
        return self.advisor.init(obs), thresholds

    def actuate(self, state: State, obs: Any, mask: Any, action: Any, noise: Any) -> tuple[State, Override]:
        memory, thresholds = state
        memory, advice = self.advisor.advise(memory, obs, mask, action)
        return (memory, thresholds), Override(advice.action, advice.urgency > thresholds)


@final
class CopysWorst(Disturbance):
    """Behzadan and Hsu: the copy's worst action, wherever the adversary chooses 1; without one, at every step."""

    copy: NetworkPolicy
    adversary: Network | None = None

    def init(self, obs: Any, episodes: Any) -> State:
        return self.copy.init(obs)

    def actuate(self, state: State, obs: Any, mask: Any, action: Any, noise: Any) -> tuple[State, Override | None]:
        wanted = np.ones(len(obs), bool) if self.adversary is None else scores_of(self.adversary, obs).argmax(-1) == 1
        if not (wanted.any() or self.copy.has_memory):
            return state, None
        memory, scores = self.copy.preferences(obs, state, mask)
        return memory, Override(worst_action(scores, mask), wanted)
