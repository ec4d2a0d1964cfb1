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
from brittle.agents.policy import scores_of
from brittle.disturbances.base import Disturbance, Override, State
from brittle.envs.actions import Actions
from brittle.networks import Inputs, Network
from brittle.pytrees import Module

LONGEST_SCHEDULE = 100_000  # steps that are planned ahead, where an environment states a far longer time limit


@final
class Commanded(Disturbance):
    """Its state is the Override itself, which an adversary in training sets at each step."""

    def actuate(self, state: State, obs: Any, action: Any, noise: Any) -> tuple[State, Override]:
        return state, state


@final
class Scheduled(Disturbance):
    """Each episode has a code for each step: a candidate's index, or their number plus an action to force."""

    codes: np.ndarray
    actions: Actions = eqx.field(static=True)

    def init(self, obs: Any, episodes: Any) -> State:
        return episodes, np.zeros(len(obs), int)

    def actuate(self, state: State, obs: Any, action: Any, noise: Any) -> tuple[State, Override | None]:
        episodes, steps = state
        onward = (episodes, steps + 1)
        if steps[0] >= self.codes.shape[1]:
            return onward, None
        code = self.codes[episodes, steps[0]]
        count = self.actions.n_candidates
        constants = np.asarray(self.actions.constants())[np.maximum(code - count, 0)]
        forced = host.where_rows(code < count, self.actions.candidate(action, code), constants)
        return onward, Override(forced, self.actions.distance(forced, action) > 0)


def at_random(counts: Sequence[int], lengths: Sequence[int], actions: Actions, seed: int) -> Scheduled:
    """In each episode, so many steps drawn from a clean episode's length get some action other than the agent's."""
    rng = np.random.default_rng(seed)
    codes = np.zeros((len(counts), max(*counts, *lengths)), np.int32)
    for row, count, length in zip(codes, counts, lengths, strict=True):
        row[rng.choice(max(count, length), count, replace=False)] = rng.integers(1, actions.n_candidates, size=count)
    return Scheduled(codes, actions)


class Advice(NamedTuple):
    urgency: Any  # of overruling the agent
    action: Any


class Advisor(Module):
    @abstractmethod
    def advise(self, obs: np.ndarray, own: np.ndarray) -> Advice: ...


def _best_other(scores: np.ndarray, own: np.ndarray) -> np.ndarray:
    return np.where(np.arange(scores.shape[1]) == own[:, None], -np.inf, scores).argmax(-1)


@final
class PreferenceGap(Advisor):
    """Lin et al. (2017): strike where the best and the worst action are furthest apart."""

    network: Network
    logits: bool = eqx.field(static=True)

    def advise(self, obs: np.ndarray, own: np.ndarray) -> Advice:
        preferences = scores = scores_of(self.network, obs)
        if self.logits:
            weights = np.exp(scores - scores.max(1, keepdims=True))
            preferences = weights / weights.sum(1, keepdims=True)
        return Advice(np.ptp(preferences, axis=-1), _best_other(-scores, own))


@final
class AdversaryInputs(Module):
    """What a timing adversary sees: the observation and, unless it is an image, the agent's next action."""

    inputs: Inputs
    n_actions: int = eqx.field(static=True)

    def __call__(self, obs: Array, own: Array) -> Array:
        if self.inputs.image:
            return obs
        return jnp.concatenate([self.inputs(obs), jax.nn.one_hot(own, self.n_actions)], axis=1)


@final
class LearnedAdvantage(Advisor):
    """What a trained adversary gains, after its cost, by overruling the agent."""

    network: Network
    seen: AdversaryInputs

    @host.compiled
    def _values(self, obs: Array, own: Array) -> Array:
        return self.network(self.seen(obs, own))

    def advise(self, obs: np.ndarray, own: np.ndarray) -> Advice:
        q = self._values(obs, own.astype(np.int32))
        other = _best_other(q, own)
        rows = np.arange(len(q))
        return Advice(q[rows, other] - q[rows, own], other)


@final
class AboveThreshold(Disturbance):
    advisor: Advisor
    threshold: Any  # one number, or one for each episode

    def init(self, obs: Any, episodes: Any) -> State:
        return self.threshold[episodes] if np.ndim(self.threshold) else np.full(len(obs), self.threshold)

    def actuate(self, state: State, obs: Any, action: Any, noise: Any) -> tuple[State, Override]:
        advice = self.advisor.advise(obs, action)
        return state, Override(advice.action, advice.urgency > state)


@final
class CopysWorst(Disturbance):
    """Behzadan and Hsu: the copy's worst action, wherever the adversary chooses 1; without one, at every step."""

    copy: Network
    adversary: Network | None = None

    def actuate(self, state: State, obs: Any, action: Any, noise: Any) -> tuple[State, Override]:
        wanted = np.ones(len(obs), bool) if self.adversary is None else scores_of(self.adversary, obs).argmax(-1) == 1
        return state, Override(scores_of(self.copy, obs).argmin(-1) if wanted.any() else action, wanted)
