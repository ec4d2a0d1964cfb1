"""Attacks that force actions. Each gives a function from a View to the action to force, or LEAVE."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.agents.network import Network
from brittle.attacks.games import Sight
from brittle.learn.losses import pick
from brittle.scoring.play import LEAVE, View

Forcer = Callable[[View], np.ndarray]
LONGEST_SCHEDULE = 100_000  # steps that are planned ahead, where an environment states a far longer time limit


class Advisor(eqx.Module):
    @abstractmethod
    def advise(self, obs: Array, own: Array) -> Array:
        """For each row: how urgent it is to overrule the agent, and the action to force."""


def _best_other(scores: Array, own: Array) -> Array:
    return jnp.where(jax.nn.one_hot(own, scores.shape[-1], dtype=bool), -jnp.inf, scores).argmax(-1)


class PreferenceGap(Advisor):
    """Lin et al. (2017): strike where the best and the worst action are furthest apart."""

    network: Network
    logits: bool = eqx.field(static=True)

    def advise(self, obs: Array, own: Array) -> Array:
        scores = self.network(obs)
        preferences = jax.nn.softmax(scores) if self.logits else scores
        return jnp.stack([jnp.ptp(preferences, axis=-1), _best_other(-scores, own)], axis=1)


class LearnedAdvantage(Advisor):
    """What a trained adversary gains, after its cost, by overruling the agent."""

    network: Network
    sight: Sight

    def advise(self, obs: Array, own: Array) -> Array:
        q = self.network(self.sight(obs, own))
        other = _best_other(q, own)
        return jnp.stack([pick(q, other) - pick(q, own), other], axis=1)


def advice(advisor: Advisor, obs: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    urgency, action = host.batched(advisor, "advise", obs, own.astype(np.int32)).T
    return urgency, action.astype(np.int32)


def above_threshold(advisor: Advisor, threshold: np.ndarray | float) -> Forcer:
    """`threshold` is one number, or one for each episode."""

    def force(view: View) -> np.ndarray:
        urgency, action = advice(advisor, view.obs, view.own)
        bar = threshold[view.episodes] if isinstance(threshold, np.ndarray) else threshold
        return np.where(urgency > bar, action, LEAVE)

    return force


def always(copy: Network) -> Forcer:
    return lambda view: host.batched(copy, "scores", view.obs).argmin(-1)


def algorithm2(adversary: Network, copy: Network) -> Forcer:
    return lambda view: np.where(host.batched(adversary, "scores", view.obs).argmax(-1) == 1, always(copy)(view), LEAVE)


def at_random(counts: Sequence[int], lengths: Sequence[int], n_actions: int, seed: int) -> Forcer:
    """In each episode, so many steps drawn from a clean episode's length get some action other than the agent's."""
    rng = np.random.default_rng(seed)
    shifts = np.zeros((len(counts), max(*counts, *lengths) + 1), np.int32)
    for row, count, length in zip(shifts, counts, lengths, strict=True):
        row[rng.choice(max(count, length), count, replace=False)] = rng.integers(1, n_actions, size=count)

    def force(view: View) -> np.ndarray:
        shift = shifts[view.episodes, min(view.step, shifts.shape[1] - 1)]
        return np.where(shift > 0, (view.own + shift) % n_actions, LEAVE)

    return force
