"""Tables, in the forms that tabular learners are saved in."""

import pickle
from collections import defaultdict
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from onnx_models import Stage

import brittle
from brittle import InputError

VALUES = np.random.default_rng(0).normal(size=(6, 3))
STATES = partial(Stage, gym.spaces.Discrete(6, start=2), gym.spaces.Discrete(3, start=1))
PAIRS = partial(Stage, gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.Discrete(2)]), gym.spaces.Discrete(3))
ROWS = {np.int64(state + 2): row for state, row in enumerate(VALUES)}


@pytest.fixture(params=["npy", "pickle", "oldest pickle"])
def load(tmp_path, request):
    def load(table, env=STATES):
        path = tmp_path / ("table.npy" if request.param == "npy" else "table.pkl")
        if request.param == "npy":
            np.save(path, table)
        else:
            path.write_bytes(pickle.dumps(table, 0 if request.param == "oldest pickle" else 5))
        return brittle.load_agent(path, env)

    return load


@pytest.mark.parametrize(
    "table",
    [
        VALUES,
        VALUES.T,
        VALUES.tolist(),
        ROWS,
        {"q_table": VALUES, "epsilon": 0.1},
        {str(state): row.tolist() for state, row in ROWS.items()},
        defaultdict(partial(np.zeros, 3), ROWS),
        {state: dict(enumerate(row, 1)) for state, row in ROWS.items()},
        defaultdict(float, {(state, action): q for state, row in ROWS.items() for action, q in enumerate(row, 1)}),
    ],
)
def test_each_form_gives_the_same_values(load, table):
    agent = load(table)
    assert agent.outputs == "values"
    np.testing.assert_allclose(agent.scores(np.arange(2, 8)), VALUES, rtol=1e-6)
    np.testing.assert_array_equal(agent.act(np.arange(2, 8)), VALUES.argmax(1) + 1)


def test_states_of_several_parts_as_in_blackjack(load):
    states = list(np.ndindex(3, 2))
    for table in (VALUES.reshape(3, 2, 3), {(a, bool(b)): row for (a, b), row in zip(states, VALUES, strict=True)}):
        np.testing.assert_array_equal(load(table, PAIRS).act(states), VALUES.argmax(1))


def test_a_table_of_actions_or_of_probabilities(load):
    actions = VALUES.argmax(1) + 1
    for table in (actions, np.exp(VALUES) / np.exp(VALUES).sum(1, keepdims=True)):
        agent = load(table)
        assert agent.outputs == "logits"
        np.testing.assert_array_equal(agent.act(np.arange(2, 8)), actions)


def test_a_lead_that_single_precision_would_lose_is_kept(load):
    table = np.array([[1, 1 + 1e-12, 1], [0, 0, 1e-60], [0, 0, 0], [-np.inf, -5, -5], [-1e-60, 0, 0], [2, 2, 2 + 1e-9]])
    np.testing.assert_array_equal(load(table).act(np.arange(2, 8)), table.argmax(1) + 1)


@pytest.mark.parametrize(
    ("table", "env", "message"),
    [
        (VALUES[:5], STATES, r"shape \(5, 3\).*need \(6, 3\)"),
        ({0: VALUES[0]}, STATES, "entry 0"),
        (np.zeros((6, 6, 6, 6, 2)), "CartPole-v1", "how an observation of Box picks its row"),
        (np.where(VALUES > 1, np.nan, VALUES), STATES, "NaN"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(load, table, env, message):
    with pytest.raises(InputError, match=message):
        load(table, env)
