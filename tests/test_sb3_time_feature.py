"""The RL Zoo's TimeFeatureWrapper, against sb3-contrib's."""

import copy
import subprocess
import sys
from collections import OrderedDict
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import yaml
from test_sb3_policies import Levers, independent_instances, sb3, scrambled  # noqa: F401

import brittle
from brittle import InputError
from brittle.agents.origin import origin_in
from brittle.commands.inputs import open_agent
from brittle.envs.time_feature import REFERENCE, TimeFeatureWrapper
from brittle.settings.groups import InputOptions

wrappers = pytest.importorskip("sb3_contrib.common.wrappers", reason="needs the peers group")
Theirs = wrappers.TimeFeatureWrapper
NAME = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
PENDULUM = "Pendulum-v1"


class Doubled(gym.ObservationWrapper):
    def observation(self, observation):
        return 2 * observation


class Negated(gym.ObservationWrapper):
    def observation(self, observation):
        return -observation


def theirs(env, *arguments, **options):
    """It changes the space of the layer beneath it, and these environments draw their observations from that."""
    shield = gym.Wrapper(env)
    shield.observation_space = copy.deepcopy(env.observation_space)
    return Theirs(shield, *arguments, **options)


def zoo_agent(folder, make, env_wrapper=NAME, frame_stack=1):
    """Its path, and its return in the library from seed 0."""
    env = sb3.common.vec_env.DummyVecEnv([make])
    env = sb3.common.vec_env.VecFrameStack(env, frame_stack) if frame_stack > 1 else env
    model = scrambled("PPO", env)
    model.save(folder / "agent.zip")
    (folder / "config.yml").write_text(yaml.dump(OrderedDict(env_wrapper=env_wrapper, frame_stack=frame_stack)))
    env.seed(0)
    observation = env.reset()
    total = 0
    done = False
    while not done:
        observation, reward, done, _ = env.step(model.predict(observation, deterministic=True)[0])
        total += float(reward[0])
    return folder / "agent.zip", pytest.approx(total, rel=1e-4)


def score(agent, env, **options):
    return brittle.evaluate(agent, env, episodes=1, episode_seed=0, **options).mean


def timed_pendulum():
    return Theirs(gym.make(PENDULUM))


@pytest.mark.parametrize(
    "name",
    [
        NAME,
        Theirs,
        "rl_zoo3.wrappers.TimeFeatureWrapper",
        ["stable_baselines3.common.monitor.Monitor", "utils.wrappers.TimeFeatureWrapper"],
    ],
)
def test_it_is_applied_under_any_usual_name(tmp_path, name):
    path, expected = zoo_agent(tmp_path, timed_pendulum, name)
    assert score(path, PENDULUM) == expected


@pytest.mark.parametrize("name", ["mine.TimeFeatureWrapper", [{NAME: {"reverse": True}}]])
def test_another_wrapper_of_that_name_is_the_users_to_repeat(tmp_path, name):
    with pytest.raises(InputError, match="lacks TimeFeatureWrapper"):
        score(zoo_agent(tmp_path, timed_pendulum, name)[0], PENDULUM)


@pytest.mark.parametrize("arguments", [{}, {"max_steps": 5}, {"max_steps": 5, "test_mode": True}])
def test_its_arguments_are_kept_and_it_is_applied_once(tmp_path, arguments):
    def make():
        return theirs(Levers(), **arguments)

    path, expected = zoo_agent(tmp_path, make, [{NAME: arguments}], frame_stack=2)
    brittle.save_agent(brittle.load_agent(path), tmp_path / "saved")
    for agent in (path, tmp_path / "saved", brittle.load_agent(path, Levers)):
        assert score(agent, Levers) == expected
    for wrapper in (Theirs, REFERENCE, partial(TimeFeatureWrapper, **arguments)):
        assert score(path, lambda: gym.Wrapper(Levers()), wrappers=[wrapper]) == expected
    assert score(path, make) == expected


def test_it_keeps_its_place_among_other_wrappers(tmp_path):
    listed = ["my.Negated", {NAME: {"max_steps": 9}}, "my.Doubled", "my.Negated"]
    path, expected = zoo_agent(tmp_path, lambda: Negated(Doubled(theirs(Negated(Levers()), 9))), listed)
    assert score(path, Levers, wrappers=[Negated, Doubled, Negated]) == expected
    assert score(path, lambda: Negated(Levers()), wrappers=[lambda env: Negated(Doubled(env))]) == expected
    with pytest.raises(InputError, match="Doubled on top of a TimeFeatureWrapper"):
        score(path, lambda: Negated(Doubled(Negated(Levers()))))


def test_it_outlasts_a_waiver_of_other_wrappers(tmp_path):
    path, expected = zoo_agent(tmp_path, lambda: theirs(Levers()), [NAME, "my.Doubled"])
    assert score(brittle.load_agent(path, Levers, env_kwargs={}), Levers) == expected


def test_a_dict_gets_it_in_its_observation(tmp_path):
    def goals():
        env = Levers()
        box = gym.spaces.Box(-2, 2, (2,))
        env.observation_space = gym.spaces.Dict([("observation", box), ("desired_goal", gym.spaces.Box(-1, 1, (3,)))])
        return env

    path, expected = zoo_agent(tmp_path, lambda: theirs(goals(), 7), [{NAME: {"max_steps": 7}}])
    assert score(path, goals) == expected


@pytest.mark.parametrize("max_steps", [50, 400])
def test_a_step_cap_leaves_the_feature_alone(tmp_path, max_steps):
    path, _ = zoo_agent(tmp_path, timed_pendulum)
    source = open_agent(path, PENDULUM, InputOptions.of(max_steps=max_steps))[1]
    env = source.make()
    env.reset(seed=0)
    assert env.step(np.zeros(1))[0][-1] == np.float32(1 - 1 / 200)
    assert source.twin is None
    assert source.describe()["wrappers"] == []  # `replay` asks the user for these
    assert source.describe()["time_feature"] == {"max_steps": 1000, "test_mode": False}


def test_an_agent_that_is_trained_there_gets_it_too(tmp_path):
    path, expected = zoo_agent(tmp_path, lambda: Doubled(theirs(Levers(), 5)), [{NAME: {"max_steps": 5}}, "my.Doubled"])
    agent, source = open_agent(path, Levers, InputOptions.of(wrappers=[Doubled]))
    brittle.save_agent(replace(agent, origin=origin_in(source, "copy")), tmp_path / "copy")
    assert score(tmp_path / "copy", Levers, wrappers=[Doubled]) == expected


def test_a_bare_zip_is_told_how_to_get_it(tmp_path):
    path, expected = zoo_agent(tmp_path, timed_pendulum)
    (tmp_path / "config.yml").unlink()
    with pytest.raises(InputError, match=f"--wrapper {REFERENCE}"):
        score(path, PENDULUM)
    assert score(path, PENDULUM, wrappers=[REFERENCE]) == expected


def test_it_needs_no_sb3_contrib(tmp_path):
    path, _ = zoo_agent(tmp_path, timed_pendulum)
    code = (
        "import sys, brittle; brittle.load_agent(*sys.argv[1:]); assert not {'sb3_contrib', 'torch'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code, path, PENDULUM], check=True)
