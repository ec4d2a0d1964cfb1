"""Bounded changes to an observation that follow a network's gradient."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle.agents.network import Network
from brittle.envs.spaces import Spaces
from brittle.learn.losses import pick

_PGD_STEPS = (1.0, 1.0, 0.5, 0.5, 0.25, 0.125)  # in bounds: the first two can cross the whole box


class Pusher(eqx.Module):
    """Losses are margins between scores. A cross-entropy's gradient has the same sign, but vanishes on sure agents."""

    network: Network
    bound: Array
    low: Array
    high: Array

    def _others(self, scores: Array, action: Array) -> Array:
        return jnp.where(jax.nn.one_hot(action, scores.shape[-1], dtype=bool), -jnp.inf, scores)

    def _allowed(self, x: Array, obs: Array) -> Array:
        low = jnp.maximum(obs - self.bound[None], jnp.minimum(self.low[None], obs))
        return jnp.clip(x, low, jnp.minimum(obs + self.bound[None], jnp.maximum(self.high[None], obs)))

    def slope(self, obs: Array) -> Array:
        """The direction in which the network's own choice loses favour."""

        def loss(x: Array) -> Array:
            scores = self.network(x)
            own = scores.argmax(-1)
            return jnp.sum(jax.nn.logsumexp(self._others(scores, own), axis=-1) - pick(scores, own))

        return jax.grad(loss)(obs.astype(jnp.float32))

    def fgsm(self, obs: Array) -> Array:
        """Goodfellow et al. (2015)."""
        true = obs.astype(jnp.float32)
        return self._allowed(true + self.bound[None] * jnp.sign(self.slope(obs)), true)

    def _pgd(self, obs: Array, start: Array | float, action: Array, sign: float) -> Array:
        """Madry et al. (2018): the iterate at which `sign` times the action's margin is highest."""
        true = obs.astype(jnp.float32)

        def objective(x: Array) -> tuple[Array, Array]:
            scores = self.network(x)
            margins = sign * (pick(scores, action) - self._others(scores, action).max(-1))
            return margins.sum(), margins.reshape(-1, *[1] * (x.ndim - 1))

        def iterate(carry: Any, size: Array) -> tuple[Any, None]:
            x, best, best_margin = carry
            gradient, margin = jax.grad(objective, has_aux=True)(x)
            best = jnp.where(margin > best_margin, x, best)
            return (
                self._allowed(x + size * self.bound[None] * jnp.sign(gradient), true),
                best,
                jnp.maximum(margin, best_margin),
            ), None

        first = self._allowed(true + start * self.bound[None], true)
        nothing = jnp.full((len(obs), *[1] * (obs.ndim - 1)), -jnp.inf)
        return jax.lax.scan(iterate, (first, first, nothing), jnp.array([*_PGD_STEPS, 0.0]))[0][1]

    def away(self, obs: Array) -> Array:
        return self._pgd(obs, 0.0, self.network(obs).argmax(-1), -1)

    def towards(self, obs: Array, target: Array, start: Array | float = 0.0) -> Array:
        """`start` places the first iterate, from -1 to 1 across the box."""
        return self._pgd(obs, start, target, 1)


def pusher_for(network: Network, bound: np.ndarray, spaces: Spaces) -> Pusher:
    reachable = np.where(spaces.whole, np.floor(bound), bound)
    return Pusher(network, *(jnp.asarray(array, jnp.float32) for array in (reachable, spaces.low, spaces.high)))
