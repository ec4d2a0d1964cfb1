"""Files that other libraries wrote, beside those libraries' own actions (tests/fixtures/make_libraries.py)."""

import json
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from onnx_models import Stage

import brittle
from brittle import InputError
from brittle.demos.load import load_demonstrations
from brittle.envs.source import open_env

LIBRARIES = Path(__file__).parent / "fixtures" / "libraries"
AGENTS = sorted(path.stem for path in LIBRARIES.glob("*.*.npz"))


def case(name):
    """The environment, its observations, the library's actions, and brittle's options."""
    with np.load(LIBRARIES / f"{name}.npz") as file:
        seen, actions, bound = file["observations"], file["actions"], float(file["bound"])
        options = json.loads(file["options"].item())
    space = gym.spaces.Box(0, 255, seen.shape[1:], np.uint8) if seen.ndim > 2 else gym.spaces.Box(-9, 9, (4,))
    if len(widths := options.pop("widths", ())) > 1:
        space = gym.spaces.Tuple([gym.spaces.Box(-9, 9, (width,)) for width in widths])
        seen = list(zip(*np.split(seen, np.cumsum(widths)[:-1], axis=1), strict=True))
    played = gym.spaces.Box(-bound, bound, (2,)) if actions.ndim > 1 else gym.spaces.Discrete(3)
    return partial(Stage, space, played), seen, actions, options


@pytest.mark.parametrize("name", AGENTS)
def test_each_is_a_white_box_that_acts_as_its_library_does(name, tmp_path):
    env, observations, actions, options = case(name)
    agent = brittle.load_agent(LIBRARIES / name, env, **options)
    assert agent.white_box, agent.origin.notes
    brittle.save_agent(agent, tmp_path / "stored")
    for one in (agent, brittle.load_agent(tmp_path / "stored", env)):
        np.testing.assert_allclose(list(map(one.new_episode(), observations)), actions, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "left_out", "message"),
    [
        ("keras2-lambda.h5", "acting", "Lambda, which is code.*--acting"),
        ("keras3-unscaled.h5", "pixels", "--pixels raw or --pixels unit"),
        ("keras3-plain.weights.h5", "activation", "--activation"),
        ("rllib-gaussian.onnx", "head", "--head gaussian.*--head squashed"),
        ("rllib-gaussian.onnx", "action_units", "--action-units unit.*--action-units env"),
    ],
)
def test_what_the_file_leaves_open_is_asked_for(name, left_out, message):
    env, _, _, options = case(name)
    with pytest.raises(InputError, match=message):
        brittle.load_agent(LIBRARIES / name, env, **options | {left_out: None})


def test_rsl_rls_deviation_is_sampled_with():
    env, observations, _, options = case("rsl_rl.pt")
    agent = brittle.load_agent(LIBRARIES / "rsl_rl.pt", env, **options)
    assert agent.outputs == "gaussian"
    np.testing.assert_allclose(agent.network(observations)[:, 2:], 0, atol=1e-6)  # its deviations start at 1


@pytest.mark.parametrize("name", ["imitation", "imitation/state.json"])
def test_the_folder_that_imitation_saves(name):
    demos = load_demonstrations(LIBRARIES / name, open_env("CartPole-v1"))
    with np.load(LIBRARIES / "imitation.npz") as expected:
        np.testing.assert_array_equal(demos.observations, expected["observations"])
        np.testing.assert_array_equal(demos.actions, expected["actions"])
    assert (demos.episodes, demos.terminals, demos.has_successor.all()) == (3, 3, True)
