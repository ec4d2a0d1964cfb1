"""Behaviour cloning: the cross-entropy of the watched actions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from brittle import host
from brittle.demos.base import Demonstrations
from brittle.networks import Inputs, Network, new_network
from brittle.networks.distributions import Categorical

_BATCH = 64
_FEWEST_UPDATES = 1000
_UPDATES_A_DEMONSTRATION = 5  # more did not raise the agreement on unseen states
_SMALLEST_PADDING = 8192  # so that a search over the number of demonstrations compiles once


def _fit(network: Network, obs: Array, actions: Array, batches: Array, updates: int) -> Network:
    """On the first `updates` of the `batches`, which hold row numbers."""
    falling = optax.linear_schedule(1e-3 if network.inputs.image else 3e-3, 0, 1)
    optimiser = optax.adam(lambda count: falling(count / updates))

    def loss(parameters: Array, rows: Array) -> Array:
        policy = Categorical.from_logits(network.with_parameters(parameters)(obs[rows]))
        return -policy.log_prob(actions[rows]).mean()

    def one_update(index: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        parameters, state = carry
        change, state = optimiser.update(jax.grad(loss)(parameters, batches[index]), state)
        return parameters + jnp.asarray(change), state

    start = network.parameters()
    return network.with_parameters(jax.lax.fori_loop(0, updates, one_update, (start, optimiser.init(start)))[0])


@host.numerics()
def clone_behaviour(demos: Demonstrations, inputs: Inputs, n_actions: int, seed: int, updates: int) -> Network:
    """`updates` is the most that it takes. Few demonstrations are learned in fewer."""
    needed = min(updates, max(_FEWEST_UPDATES, _UPDATES_A_DEMONSTRATION * len(demos)))
    batches = np.random.default_rng([seed, 1]).integers(len(demos), size=(needed, _BATCH), dtype=np.int32)
    length = 0 if inputs.image else _SMALLEST_PADDING
    obs = host.padded(host.narrowed(demos.observations), length)
    actions = host.padded(demos.actions.astype(np.int32), length)
    network = new_network(inputs, [0.1] * n_actions, seed)
    return host.jit(_fit, brief=False)(
        network, *jax.device_put((obs, actions, host.padded(batches, updates))), updates=needed
    )
