"""State dicts of plain networks in an environment with Box actions."""

import io

import numpy as np
import pytest

from brittle import InputError
from brittle.agents.state_dict import Checkpoint
from brittle.agents.unpickle import read_torch
from brittle.envs.actions import BoxActions

torch = pytest.importorskip("torch", reason="needs the peers group")
nn = torch.nn

UNIT = BoxActions((-1.0, -1.0), (1.0, 1.0), (2,))
WIDE = BoxActions((-2.0, 0.0), (2.0, 6.0), (2,))
OBSERVATIONS = np.random.default_rng(0).normal(0, 3, (20, 3)).astype(np.float32)


def perceptron(*ending):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2), *ending)


def actions_of(module, activation, actions=UNIT, action_units=None):
    buffer = io.BytesIO()
    torch.save(module.state_dict(), buffer)
    checkpoint = Checkpoint(read_torch(buffer.getvalue()), "actor.pt", ordered=True)
    return checkpoint.agent(activation, None, actions=actions, action_units=action_units).act(OBSERVATIONS)


def outputs_of(module):
    return module(torch.as_tensor(OBSERVATIONS)).detach().numpy()


def test_a_sequential_shows_that_nothing_follows_its_last_layer():
    module = perceptron()
    np.testing.assert_allclose(actions_of(module, "relu"), outputs_of(module).clip(-1, 1), atol=1e-6)


@pytest.mark.parametrize("module", [perceptron(nn.Tanh()), nn.ModuleDict({"net": perceptron()})])
def test_a_last_tanh_is_never_guessed(module):
    with pytest.raises(InputError, match="--activation relu,tanh or --activation relu,identity"):
        actions_of(module, "relu")
    np.testing.assert_allclose(actions_of(module, "relu,tanh"), outputs_of(perceptron(nn.Tanh())), atol=1e-6)


def test_one_name_is_the_list_of_a_single_layer():
    module = nn.Sequential(perceptron()[0], nn.Tanh())
    actions = BoxActions((-1.0,) * 8, (1.0,) * 8, (8,))
    with pytest.raises(InputError, match="--activation tanh or --activation identity"):
        actions_of(module, None, actions)
    np.testing.assert_allclose(actions_of(module, "tanh", actions), outputs_of(module), atol=1e-6)


def test_the_units_of_a_tanh_are_never_guessed():
    module = perceptron(nn.Tanh())
    unit = outputs_of(module)
    with pytest.raises(InputError, match="--action-units"):
        actions_of(module, "relu,tanh", WIDE)
    np.testing.assert_allclose(actions_of(module, "relu,tanh", WIDE, "unit"), unit * [2, 3] + [0, 3], atol=1e-5)
    np.testing.assert_allclose(actions_of(module, "relu,tanh", WIDE, "env"), unit.clip([-2, 0]), atol=1e-6)


def test_means_with_deviations_are_refused():
    with pytest.raises(InputError, match="2 outputs"):
        actions_of(perceptron(), "relu", BoxActions((-1.0,), (1.0,), (1,)))
