"""Bounded changes to an observation that follow a network's gradient.

Losses are margins between scores. A cross-entropy's gradient has the same sign, but vanishes on an agent that is sure.
"""

from typing import Any, final

import jax
import jax.numpy as jnp
from jax import Array

from brittle import host
from brittle.disturbances.bounds import ErrorBound
from brittle.networks import Network
from brittle.pytrees import Module

AWAY = -1  # as a target: any action but the network's own
PGD_STEPS = (1.0, 1.0, 0.5, 0.5, 0.25, 0.125)  # in bounds: the first two can cross the whole box


def _split(scores: Array, action: Array) -> tuple[Array, Array]:
    """An action's score, and the scores with that one struck out."""
    chosen = jax.nn.one_hot(action, scores.shape[-1], dtype=bool)
    return jnp.sum(scores * chosen, axis=-1), jnp.where(chosen, -jnp.inf, scores)


@host.compiled
def slope_of(network: Network, obs: Array) -> Array:
    """The direction in which the network's own choice loses favour."""

    def loss(x: Array) -> Array:
        scores = network(x)
        own, others = _split(scores, scores.argmax(-1))
        return jnp.sum(jax.nn.logsumexp(others, axis=-1) - own)

    return jax.grad(loss)(obs.astype(jnp.float32))


@final
class PGD(Module):
    """Madry et al. (2018)."""

    network: Network
    bound: ErrorBound

    @host.compiled
    def change(self, obs: Array, target: Array, start: Array) -> Array:
        """The iterate at which the target's margin is highest. `start`, from -1 to 1, places the first."""
        true = obs.astype(jnp.float32)
        is_away = target == AWAY
        action = jnp.where(is_away, self.network(true).argmax(-1), target)

        def objective(change: Array) -> tuple[Array, Array]:
            own, others = _split(self.network(true + change), action)
            margins = jnp.where(is_away, -1.0, 1.0) * (own - others.max(-1))
            return margins.sum(), margins

        def iterate(carry: Any, step: Array) -> tuple[Any, None]:
            change, best, best_margin = carry
            gradient, margin = jax.grad(objective, has_aux=True)(change)
            onward = self.bound.project(true, change + step * self.bound.size * jnp.sign(gradient))
            return (onward, host.where_rows(margin > best_margin, change, best), jnp.maximum(margin, best_margin)), None

        first = self.bound.project(true, start * self.bound.size)
        carry = (first, first, jnp.full(len(obs), -jnp.inf, jnp.float32))
        return jax.lax.scan(iterate, carry, jnp.array([*PGD_STEPS, 0.0], jnp.float32))[0][1]
