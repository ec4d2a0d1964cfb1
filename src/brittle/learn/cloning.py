"""Behaviour cloning: the cross-entropy of discrete actions, or regression on Box actions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from brittle import host
from brittle.agents.action_units import scaled_to_bounds
from brittle.demos.base import Demonstrations
from brittle.envs.actions import Actions, BoxActions
from brittle.networks import Inputs, Network, new_network
from brittle.networks.distributions import Categorical

FEWEST_UPDATES = 1000
_BATCH = 64
_UPDATES_A_DEMONSTRATION = 5  # more did not raise the agreement on unseen states
_SMALLEST_PADDING = 8192  # so that a search over the number of demonstrations compiles once
_QUADRATIC_ERRORS = 0.1  # larger ones count linearly, so that a jump in the policy does not blur the rest


class _Watched(NamedTuple):
    obs: Array
    actions: Array  # Box actions run from -1 to 1
    masks: Array | None


def regression_loss(outputs: Array, actions: Array) -> Array:
    """For each number of a Box action, from -1 to 1. One at its bound was clipped, and the copy's will be."""
    beyond = (jnp.abs(actions) >= 1) & (outputs * actions > 1)
    errors = jnp.where(beyond, 0, outputs - actions)
    return jnp.asarray(optax.huber_loss(errors, delta=_QUADRATIC_ERRORS)) / _QUADRATIC_ERRORS


def _loss(network: Network, watched: _Watched) -> Array:
    outputs = network(watched.obs)
    if watched.actions.ndim == 1:
        return -Categorical.from_logits(outputs, watched.masks).log_prob(watched.actions).mean()
    return regression_loss(outputs, watched.actions).mean()


def _fit(network: Network, watched: _Watched, batches: Array, updates: int) -> Network:
    """On the first `updates` of the `batches`, which hold row numbers."""
    falling = optax.linear_schedule(1e-3 if network.inputs.image else 3e-3, 0, 1)
    optimiser = optax.adam(lambda count: falling(count / updates))

    def loss(parameters: Array, rows: Any) -> Array:
        return _loss(network.with_parameters(parameters), host.rows_of(watched, rows))

    def one_update(index: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        parameters, state = carry
        change, state = optimiser.update(jax.grad(loss)(parameters, batches[index]), state)
        return parameters + jnp.asarray(change), state

    start = network.parameters()
    return network.with_parameters(jax.lax.fori_loop(0, updates, one_update, (start, optimiser.init(start)))[0])


def clone_behaviour(
    demos: Demonstrations, inputs: Inputs, actions: Actions, seed: int, most_updates: int, updates: int | None = None
) -> Network:
    """By default, few demonstrations are learned in fewer updates than many."""
    updates = updates or min(most_updates, max(FEWEST_UPDATES, _UPDATES_A_DEMONSTRATION * len(demos)))
    batches = np.random.default_rng([seed, 1]).integers(len(demos), size=(updates, _BATCH), dtype=np.int32)
    taken = actions.to_unit(demos.actions).round(6) if isinstance(actions, BoxActions) else demos.actions
    columns = host.narrowed(demos.observations), taken.astype(actions.dtype), demos.masks
    padded = jax.tree.map(lambda column: host.padded(column, 0 if inputs.image else _SMALLEST_PADDING), columns)
    with host.numerics(large=host.is_large(demos.observations)):
        network = new_network(inputs, [0.1] * actions.size, seed)
        fitted = host.jit(_fit, brief=False)(
            network, *jax.device_put((_Watched(*padded), host.padded(batches, most_updates))), updates=updates
        )
        return scaled_to_bounds(fitted, actions) if isinstance(actions, BoxActions) else fitted
