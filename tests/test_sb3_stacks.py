"""Frame stacks, beside Stable-Baselines3's own."""

import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from onnx_models import Stage

import brittle
from brittle.agents.statistics_files import read_statistics
from brittle.envs.source import open_env

sb3 = pytest.importorskip("stable_baselines3", reason="needs the peers group")
vec_env = sb3.common.vec_env
pytestmark = pytest.mark.filterwarnings("ignore:Treating image space as channels-last")

FRAMES = [
    gym.spaces.Box(0, 1, (1, 6, 6)),
    gym.spaces.Box(0, 1, (6, 6, 2)),
    gym.spaces.Box(0, 5, (3, 3, 3), np.uint8),
    gym.spaces.Box(0, 255, (2, 6, 6), np.uint8),
    gym.spaces.Box(0, 255, (5, 5, 3), np.uint8),
]


def stacked(frame, order=None):
    env = vec_env.VecFrameStack(vec_env.DummyVecEnv([partial(Stage, frame)]), 3, order)
    env.seed(0)
    return env


@pytest.mark.parametrize("frame", FRAMES)
def test_the_stack_has_stable_baselines3s_axis(frame):
    theirs = stacked(frame)
    ours = open_env(partial(Stage, frame), frame_stack=3).make()
    np.testing.assert_array_equal(ours.reset(seed=0)[0], theirs.reset()[0])
    np.testing.assert_array_equal(ours.step(0)[0], theirs.step([0])[0][0])


@pytest.mark.parametrize("given", [{}, {"frame_stack": 3}])
@pytest.mark.parametrize(("frame", "order"), [*((frame, None) for frame in FRAMES), (FRAMES[0], "first")])
def test_an_agent_gets_the_stack_that_it_was_trained_on(tmp_path, frame, order, given):
    env = stacked(frame, order)
    model = sb3.PPO("MlpPolicy", env, seed=0, device="cpu")
    model.policy.action_net.weight.data *= 100
    model.save(tmp_path / "agent")
    env.seed(0)
    obs = env.reset()
    expected = 0
    for _ in range(20):
        obs, reward, *_ = env.step(model.predict(obs, deterministic=True)[0])
        expected += reward[0]
    found = brittle.evaluate(tmp_path / "agent", partial(Stage, frame), episodes=1, episode_seed=0, **given)
    assert found.returns == [expected]


@pytest.mark.parametrize("protocol", [3, 4])
def test_statistics_that_hold_a_set(tmp_path, protocol):
    env = vec_env.VecNormalize(vec_env.DummyVecEnv([Stage]))
    env.reset()
    env.obs_keys = {"observation"}  # as early releases kept a Dict's keys
    (tmp_path / "vecnormalize.pkl").write_bytes(pickle.dumps(env, protocol))
    np.testing.assert_array_equal(read_statistics(tmp_path / "vecnormalize.pkl").mean, env.obs_rms.mean)
