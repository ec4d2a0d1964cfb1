"""Bounded changes to an observation that follow a network's gradient.

For discrete actions, losses are margins between scores. A cross-entropy's gradient has the same sign, but vanishes on
an agent that is sure.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from brittle import host
from brittle.agents.policy import Memory, NetworkPolicy
from brittle.disturbances.spoofer import AWAY, Spoofer
from brittle.envs.actions import Actions, BoxActions

PGD_STEPS = (1.0, 1.0, 0.5, 0.5, 0.25, 0.125)  # in bounds: the first two can cross the whole box
FEW_STEPS = (1.0, 1.0, 0.5)
_BEYOND_THE_BOUNDS = 0.05  # what a change counts for there, so that a saturated action still has a gradient
_NUDGE = 0.01  # a distance has no gradient where it is 0

Progress = Callable[[Array], Array]  # from a network's preferences to a number a row, which the attack raises


def _split(scores: Array, action: Array) -> tuple[Array, Array]:
    """An action's score, and the scores with that one struck out."""
    chosen = jax.nn.one_hot(action, scores.shape[-1], dtype=bool)
    return jnp.sum(jnp.where(chosen, scores, 0), axis=-1), jnp.where(chosen, -jnp.inf, scores)


def _margin(clean: Array, goals: Array) -> Progress:
    is_away = goals == AWAY
    action = jnp.where(is_away, clean.argmax(-1), goals)

    def progress(scores: Array) -> Array:
        own, others = _split(scores, action)
        return jnp.where(is_away, -1.0, 1.0) * (own - others.max(-1))

    return progress


def _displacement(actions: BoxActions, clean: Array, goals: Array) -> Progress:
    """Along the goal; or where there is none, the squared distance of MAD (Zhang et al. 2020)."""

    def position(unclipped: Array) -> Array:
        unit = actions.to_unit(unclipped)
        return (1 - _BEYOND_THE_BOUNDS) * jnp.clip(unit, -1, 1) + _BEYOND_THE_BOUNDS * unit

    start = position(clean)
    nudged = start + _NUDGE * jnp.where(start > 0, 1, -1)

    def progress(unclipped: Array) -> Array:
        now = position(unclipped)
        return jnp.where(goals.any(-1), jnp.sum(goals * now, axis=-1), jnp.sum((now - nudged) ** 2, axis=-1))

    return progress


@host.compiled
def slope_of(model: NetworkPolicy, obs: Array, memory: Memory, mask: Array | None) -> Array:
    """The direction in which the network's own action loses favour, or moves towards the furthest corner."""

    def loss(x: Array) -> Array:
        preferences = model.preferences(x, memory, mask)[1]
        if isinstance(model.actions, BoxActions):
            return _displacement(model.actions, jax.lax.stop_gradient(preferences), preferences * 0)(preferences).sum()
        own, others = _split(preferences, preferences.argmax(-1))
        return jnp.sum(jax.nn.logsumexp(others, axis=-1) - own)

    return jax.grad(loss)(obs.astype(jnp.float32))


class GradientSpoofer(Spoofer):
    policy: NetworkPolicy  # pyright: ignore[reportIncompatibleVariableOverride]

    @property
    def actions(self) -> Actions:
        return self.policy.actions


@final
class FGSM(GradientSpoofer):
    """Goodfellow et al. (2015). Its one goal is to get away."""

    def change(self, obs: Any, memory: Memory, mask: Any, goals: Any) -> Any:
        return self.bound.size * host.namespace(obs).sign(slope_of(self.policy, obs, memory, mask))


@final
class PGD(GradientSpoofer):
    """Madry et al. (2018). It gives the iterate that has come closest to the goal."""

    steps: tuple[float, ...] = eqx.field(static=True, default=PGD_STEPS)

    @partial(host.compiled, is_heavy=True)
    def change(self, obs: Array, memory: Memory, mask: Array | None, goals: Array) -> Array:
        true = obs.astype(jnp.float32)
        actions = self.actions

        def objective(change: Array, known: Array | None) -> tuple[Array, tuple[Array, Array]]:
            preferences = self.policy.preferences(true + change, memory, mask)[1]
            clean: Array = jax.lax.stop_gradient(preferences) if known is None else known
            progress = (
                _displacement(actions, clean, goals) if isinstance(actions, BoxActions) else _margin(clean, goals)
            )
            reached = progress(preferences)
            return reached.sum(), (reached, clean)

        def stepped(change: Array, gradient: Array, step: Array | float) -> Array:
            return self.bound.project(true, change + step * self.bound.size * jnp.sign(gradient))

        def iterate(carry: Any, step: Array) -> tuple[Any, None]:
            change, best, most = carry
            gradient, (reached, _) = jax.grad(objective, has_aux=True)(change, clean)
            best = host.where_rows(reached > most, change, best)
            return (stepped(change, gradient, step), best, jnp.maximum(reached, most)), None

        none = jnp.zeros_like(true)
        gradient, (reached, clean) = jax.grad(objective, has_aux=True)(none, None)
        carry = (stepped(none, gradient, self.steps[0]), none, reached)
        last, best, most = jax.lax.scan(iterate, carry, jnp.array(self.steps[1:], jnp.float32))[0]
        return host.where_rows(objective(last, clean)[1][0] > most, last, best)
