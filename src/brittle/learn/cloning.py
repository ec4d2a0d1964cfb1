"""Behaviour cloning: the cross-entropy of the watched actions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from brittle import host
from brittle.agents.network import Inputs, Network, new_network
from brittle.demos.base import Demonstrations

_BATCH = 64
_SMALLEST_PADDING = 8192  # so that a search over the number of demonstrations compiles once


@jax.jit(static_argnames="updates")
def _fit(network: Network, obs: Array, actions: Array, count: int, key: Array, updates: int) -> Network:
    optimiser = optax.adam(optax.linear_schedule(1e-3 if network.inputs.image else 3e-3, 0, updates))

    def loss(parameters: Array, rows: Array) -> Array:
        logits = network.with_parameters(parameters)(obs[rows])
        return optax.softmax_cross_entropy_with_integer_labels(logits, actions[rows]).mean()

    def one_update(carry: Any, rows: Array) -> tuple[Any, None]:
        parameters, state = carry
        change, state = optimiser.update(jax.grad(loss)(parameters, rows), state)
        return (parameters + change, state), None

    start, batches = network.parameters(), jax.random.randint(key, (updates, _BATCH), 0, count)
    return network.with_parameters(jax.lax.scan(one_update, (start, optimiser.init(start)), batches)[0][0])


@host.numerics()
def clone_behaviour(demos: Demonstrations, inputs: Inputs, n_actions: int, seed: int, updates: int) -> Network:
    padding = 0 if inputs.image else max(0, _SMALLEST_PADDING - len(demos))
    obs, actions = (
        jnp.asarray(np.concatenate([column, np.zeros((padding, *column.shape[1:]), column.dtype)]))
        for column in (host.narrowed(demos.observations), demos.actions)
    )
    return _fit(new_network(inputs, [0.1] * n_actions, seed), obs, actions, len(demos), jax.random.key(seed), updates)
