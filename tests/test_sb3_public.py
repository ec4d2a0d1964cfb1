"""The RL Zoo's agents with Box actions."""

import json

import numpy as np
import pytest

import brittle
from brittle import InputError
from brittle.envs.source import open_env
from brittle.envs.strides import could_be_a_step

pytest.importorskip("mujoco", reason="needs the mujoco extra")


def test_public_agents_act_and_score_as_listed(real, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where MuJoCo writes its warnings
    for entry in json.loads((real / "continuous.json").read_text()):
        path = real / entry["agent"]
        with np.load(real / entry["expected"]) as expected:
            for agent in (brittle.load_agent(path), brittle.load_agent(path, entry["env"])):
                np.testing.assert_allclose(agent.act(expected["observations"]), expected["actions"], atol=0.002)
        # Long episodes are chaotic, so rounding draws new ones from the same distribution.
        tolerance = 0.01 * abs(entry["mean_return"]) + entry["std_return"]
        evaluation = brittle.evaluate(path, entry["env"], episodes=10, episode_seed=0)
        assert evaluation.mean == pytest.approx(entry["mean_return"], abs=tolerance), entry


def test_a_retired_id_names_its_nearest_successor():
    with pytest.raises(InputError, match=r"Hopper-v3 is retired\. Use --env Hopper-v4"):
        open_env("Hopper-v3")


def test_a_runners_steps_are_not_taken_for_normalisation(real):
    source = open_env("Hopper-v4")
    act = brittle.load_agent(real / "zoo/trpo/Hopper-v3_1", source).new_episode()
    env = source.make()
    rows = [env.reset(seed=0)[0]]
    for _ in range(600):
        rows.append(env.step(act(rows[-1]))[0])
    before = np.array(rows[:-1])
    after = np.array(rows[1:])
    assert not could_be_a_step(before, after, source)
    assert could_be_a_step(before, after, source, act)
    assert not could_be_a_step(after[-1:], ((after - after.mean(0)) / after.std(0))[-1:], source, act)
