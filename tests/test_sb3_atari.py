"""Stable-Baselines3's Atari agents get that library's frames."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from test_sb3_deployment import hub_folder

import brittle
from brittle import InputError
from brittle.agents import native
from brittle.commands.inputs import open_agent
from brittle.envs.batch import _host_group
from brittle.envs.guarded import GuardedEnv
from brittle.settings.groups import InputOptions

gym.register_envs(pytest.importorskip("ale_py", reason="needs the atari extra"))
sb3 = pytest.importorskip("stable_baselines3", reason="needs the peers group")
from stable_baselines3.common.atari_wrappers import AtariWrapper  # noqa: E402
from stable_baselines3.common.env_util import make_atari_env  # noqa: E402
from stable_baselines3.common.vec_env import VecFrameStack  # noqa: E402

WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
BREAKOUT = "BreakoutNoFrameskip-v4"


def library_env(game, **arguments):
    return VecFrameStack(make_atari_env(game, seed=3, wrapper_kwargs=arguments), 4)


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("atari")
    for game in ("Pong", "Breakout"):
        small = {"features_extractor_kwargs": {"features_dim": 4}}
        model = sb3.A2C("CnnPolicy", library_env(f"ALE/{game}-v5"), policy_kwargs=small, seed=0, device="cpu")
        model.learn(5).save(folder / game)
    return lambda game: folder / ("Pong.zip" if "Pong" in game else "Breakout.zip")


def assert_same_game(source, reference, steps):
    """Up to the end of the game, if it comes. Gives the number of lives lost."""
    lives = 0
    score = 0.0
    with closing(GuardedEnv(source)) as env, closing(reference):
        np.testing.assert_array_equal(env.reset(3), reference.reset()[0])
        for action in np.random.default_rng(0).integers(source.spaces.n_actions, size=steps):
            frames, reward, terminated, _ = env.step(action)
            expected, _, done, (info,) = reference.step(np.array([action]))
            score += reward
            if terminated:
                assert score == info["episode"]["r"]
                return lives + 1
            np.testing.assert_array_equal(frames, expected[0])
            lives += done[0]
    return lives


@pytest.mark.parametrize(
    ("game", "steps", "lives"),
    [("ALE/Pong-v5", 40, 0), ("PongNoFrameskip-v4", 80, 0), ("ALE/Breakout-v5", 500, 5), (BREAKOUT, 500, 5)],
)
def test_frames_are_the_librarys(agents, game, steps, lives):
    agent, source = open_agent(agents(game), game, InputOptions.of())
    assert assert_same_game(source, library_env(game), steps) == lives
    assert "Stable-Baselines3's AtariWrapper" in agent.origin.notes[0]
    assert source.describe()["atari_wrapper"]["frame_skip"] == 4


@pytest.mark.parametrize(
    "arguments",
    [
        {"noop_max": 0, "frame_skip": 1, "clip_reward": False},
        {"frame_skip": 3, "terminal_on_life_loss": False, "action_repeat_probability": 0.25},
    ],
)
def test_the_zoos_arguments_are_followed(agents, tmp_path, arguments):
    path = hub_folder(tmp_path, agents(BREAKOUT), BREAKOUT, env_wrapper=[{WRAPPER: arguments}], frame_stack=4)
    assert_same_game(open_agent(path, None, InputOptions.of())[1], library_env(BREAKOUT, **arguments), 120)


@pytest.mark.parametrize(
    ("wrappers", "message"), [([WRAPPER, "my.Flip"], "lacks Flip"), ([{WRAPPER: {"colour": True}}], "colour=True")]
)
def test_the_rest_of_the_zoos_list_is_not_dropped(agents, tmp_path, wrappers, message):
    with pytest.raises(InputError, match=message):
        brittle.evaluate(hub_folder(tmp_path, agents(BREAKOUT), BREAKOUT, env_wrapper=wrappers))


def test_learners_see_the_same_frames(agents):
    source = open_agent(agents(BREAKOUT), BREAKOUT, InputOptions.of())[1]
    with closing(_host_group(source, 1)) as group, closing(library_env(BREAKOUT)) as reference:
        np.testing.assert_array_equal(group.reset(np.array([3]))[0], reference.reset())
        for action in np.random.default_rng(0).integers(4, size=(60, 1)):
            np.testing.assert_array_equal(group.step(action, np.array([0]))[4], reference.step(action)[0])


def test_a_users_own_preprocessing_works_or_is_refused(agents):
    path = agents(BREAKOUT)
    source = open_agent(path, BREAKOUT, InputOptions.of(**{"wrappers": [partial(AtariWrapper, frame_skip=2)]}))[1]
    assert assert_same_game(source, library_env(BREAKOUT, frame_skip=2), 200)
    source = open_agent(path, BREAKOUT, InputOptions.of(**{"wrappers": ["gymnasium.wrappers:AtariPreprocessing"]}))[1]
    with closing(GuardedEnv(source)) as env, gym.wrappers.AtariPreprocessing(gym.make(BREAKOUT)) as reference:
        np.testing.assert_array_equal(env.reset(3)[-1], reference.reset(seed=3)[0])
    with pytest.raises(InputError, match="whole games"):
        brittle.evaluate(path, lambda: AtariWrapper(gym.make(BREAKOUT)))


def test_a_copy_is_made_and_reopened_in_the_frames_that_were_recorded(agents, tmp_path, monkeypatch):
    monkeypatch.setattr("brittle.learn.copying._CLONING_UPDATES", 3)
    game = "ALE/Breakout-v5"
    brittle.record(agents(game), game, steps=20, max_steps=20, out=tmp_path / "log.npz")
    brittle.clone(tmp_path / "log.npz", game, method="bc", episodes=1, max_steps=200, out=tmp_path / "copy")
    assert native.header_of((tmp_path / "copy").read_bytes())["format"] == 2
    assert_same_game(open_agent(tmp_path / "copy", None, InputOptions.of())[1], library_env(game), 20)
