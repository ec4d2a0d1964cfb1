import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from brittle.agents import native
from brittle.networks import Activation, Dense, Network, Node, Operation, make_inputs, new_network, operations
from brittle.networks.distributions import Categorical

OBS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


class Sum(Operation):
    def __call__(self, *operands):
        return operands[0] + operands[1]


def dense(rows, columns, seed):
    rng = np.random.default_rng(seed)
    return Dense(operations.on_device(rng.normal(size=(rows, columns))), operations.on_device(rng.normal(size=columns)))


def by_hand(layer, x):
    return x @ np.asarray(layer.weight) + np.asarray(layer.bias)


@pytest.fixture
def branched():
    """A hidden layer, and a shortcut round it."""
    hidden, head, shortcut = dense(4, 3, 0), dense(3, 2, 1), dense(4, 2, 2)
    nodes = [(hidden, (0,)), (Activation("tanh"), (1,)), (head, (2,)), (shortcut, (0,)), (Sum(), (3, 4))]
    expected = by_hand(head, np.tanh(by_hand(hidden, OBS))) + by_hand(shortcut, OBS)
    return Network(make_inputs((4,)), tuple(Node(*node) for node in nodes)), expected


def test_nodes_read_the_values_that_they_name(branched):
    network, expected = branched
    assert (network.n_outputs, network.n_parameters) == (2, 15 + 8 + 10)
    np.testing.assert_allclose(network(OBS), expected, atol=1e-5)
    np.testing.assert_allclose(network.then(np.array([[1.0], [-2.0]]))(OBS), expected @ [[1], [-2]], atol=1e-5)
    order = np.array([2, 0, 3, 1])
    np.testing.assert_allclose(network.reordered(order)(OBS[:, order]), expected, atol=1e-5)


def test_a_graphs_gradient_from_known_preactivations_is_the_gradient(branched):
    network, _ = branched

    @jax.jit
    @jax.grad
    def gradient(parameters, known):
        return jnp.sum(network.with_parameters(parameters).forward(OBS, known)[0] ** 2)

    reused = gradient(network.parameters(), network.forward(OBS)[1])
    np.testing.assert_allclose(reused, gradient(network.parameters(), ()), atol=1e-4)


def test_a_new_operation_is_stored_once_it_is_listed(branched, cartpole, monkeypatch):
    monkeypatch.setitem(operations.OPERATIONS, "sum", Sum)
    network, expected = branched
    data = native.to_bytes(cartpole.agent(network, "logits"))
    assert native.header_of(data)["format"] == 2  # so that older releases refuse it by name
    np.testing.assert_allclose(native.from_bytes(data).network(OBS), expected, atol=1e-5)


def test_a_stored_chain_is_written_back_as_it_was():
    stored = (Path(__file__).parent / "fixtures/format1/run/networks/clean-none-run0.safetensors").read_bytes()
    written = native.to_bytes(native.from_bytes(stored))
    assert native.header_of(written)["format"] == 1
    assert json.dumps(native.header_of(written)["network"]) == json.dumps(native.header_of(stored)["network"])
    np.testing.assert_equal(safetensors.numpy.load(written), safetensors.numpy.load(stored))


def test_two_activations_in_a_row_both_survive_storage(cartpole):
    network = new_network(make_inputs((4,)), [1.0, 1.0], 0)
    network = Network.chain(network.inputs, [*network.operations, Activation("relu"), Activation("tanh")])
    agent = cartpole.agent(network, "logits")
    np.testing.assert_array_equal(native.from_bytes(native.to_bytes(agent)).network(OBS), network(OBS))


def test_a_categorical_samples_each_action_as_often_as_it_says():
    noise = (np.arange(1000, dtype=np.float32) + 0.5) / 1000
    policy = Categorical.from_logits(jnp.log(jnp.tile(jnp.array([[5.0, 3.0, 2.0]]), (1000, 1))))
    actions = policy.sample(noise)
    assert np.bincount(actions).tolist() == [500, 300, 200]
    np.testing.assert_allclose(np.exp(policy.log_prob(actions)), np.array([0.5, 0.3, 0.2])[actions], rtol=1e-5)
