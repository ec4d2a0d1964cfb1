"""The equations, each on one transition or one trajectory. `vmap` batches them."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from brittle.networks.products import pick


def double_q_target(r_t: Array, discount_t: Array, q_t_target: Array, a_t: Array) -> Array:
    """van Hasselt et al. (2016): the target network values the action `a_t` that the online network chose."""
    return jax.lax.stop_gradient(r_t + discount_t * q_t_target[a_t])


def td_loss(q_tm1: Array, a_tm1: Array, target: Array) -> Array:
    return jnp.asarray(optax.huber_loss(pick(q_tm1, a_tm1), target))


def n_step_return(r_t: Array, terminated_t: Array, last_t: Array, gamma: float) -> tuple[Array, Array, Array]:
    """Over n consecutive steps: the discounted reward, the discount to bootstrap with, and the final step used.

    The sum stops at the first step that is `last`. Only a terminal state stops the bootstrap.
    """
    offsets = jnp.arange(len(r_t))
    final = jnp.min(jnp.where(last_t, offsets, len(r_t) - 1))
    reward = jnp.sum(jnp.where(offsets <= final, gamma**offsets * r_t, 0))
    return reward, jnp.sum(jnp.where((offsets == final) & ~terminated_t, gamma ** (offsets + 1), 0)), final


def large_margin_loss(q_tm1: Array, a_expert: Array, margin: float) -> Array:
    """Hester et al. (2018): max over a of [Q(s, a) + l(a_E, a)], minus Q(s, a_E)."""
    return jnp.max(q_tm1 + margin * (jnp.arange(len(q_tm1)) != a_expert)) - pick(q_tm1, a_expert)


def advantages(v_tm1: Array, r_t: Array, discount_t: Array, v_t: Array, last_t: Array, gae_lambda: float) -> Array:
    """Generalised advantages (Schulman et al. 2016) along the first axis. At λ = 1 they are n-step advantages."""

    def backwards(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = step[0] + step[1] * later
        return advantage, advantage

    errors = r_t + discount_t * v_t - v_tm1
    carried = gae_lambda * discount_t * ~last_t
    return jax.lax.scan(backwards, jnp.zeros_like(errors[0]), (errors, carried), reverse=True, unroll=5)[1]


def clipped_surrogate_loss(ratio: Array, advantage: Array, clip: float) -> Array:
    """Schulman et al. (2017), equation 7, negated."""
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)
