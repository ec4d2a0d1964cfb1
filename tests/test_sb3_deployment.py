"""A Stable-Baselines3 agent's statistics, keys, offsets and Zoo settings."""

import shutil
from collections import OrderedDict
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import yaml
from test_agents import AGENTS, assert_acts_as_expected
from toys import SPACES, Noise

import brittle
from brittle import InputError
from brittle.envs.source import open_env
from brittle.envs.strides import could_be_a_step


def cartpole():
    return gym.make("CartPole-v1")


def unbounded():
    env = cartpole()
    env.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    return env


def trained(algorithm, make=cartpole, normalise=None, seed=0, steps=64, callback=None):
    sb3 = pytest.importorskip("stable_baselines3", reason="needs the peers group")
    env = sb3.common.vec_env.DummyVecEnv([make])
    if normalise is not None:
        env = sb3.common.vec_env.VecNormalize(env, **normalise)
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    sizes = {"buffer_size": 100, "learning_starts": 1000} if algorithm == "DQN" else {"n_steps": 32}
    model = getattr(sb3, algorithm)(policy, env, policy_kwargs={"net_arch": [8]}, seed=seed, device="cpu", **sizes)
    return model.learn(steps, callback), env


def assert_normalised_by(agent, env, name):
    np.testing.assert_allclose(agent.network.inputs.offset, env.obs_rms.mean, rtol=1e-5)
    assert name in agent.origin.notes[0]


def assert_raw(agent):
    assert (agent.network.inputs.scale == 1).all()
    assert not agent.origin.notes


@pytest.mark.parametrize("algorithm", ["DQN", "A2C"])
def test_an_agent_takes_its_own_statistics_and_no_others(tmp_path, algorithm):
    model, own = trained(algorithm, normalise={})
    path = tmp_path / "agent.zip"
    model.save(path)
    with pytest.raises(InputError, match="statistics are missing"):
        brittle.load_agent(path, "CartPole-v1")
    trained(algorithm, normalise={}, seed=1)[1].save(tmp_path / "vec_normalize.pkl")
    with pytest.raises(InputError, match="trained under VecNormalize"):
        brittle.load_agent(path, "CartPole-v1")
    own.save(tmp_path / "second_try.pkl")
    assert_normalised_by(brittle.load_agent(path, "CartPole-v1"), own, "second_try.pkl")


@pytest.mark.parametrize("normalise", [None, {"norm_obs": False}])
def test_a_dqn_that_saw_raw_observations_leaves_statistics_alone(tmp_path, normalise):
    trained("DQN", normalise=normalise)[0].save(tmp_path / "agent.zip")
    trained("A2C", normalise={})[1].save(tmp_path / "vec_normalize.pkl")
    assert_raw(brittle.load_agent(tmp_path / "agent.zip", "CartPole-v1"))


def test_without_bounds_the_environment_shows_that_a_dqn_was_normalised(tmp_path):
    trained("DQN", unbounded, {})[0].save(tmp_path / "agent.zip")
    with pytest.raises(InputError, match="seems to have been trained under VecNormalize"):
        brittle.evaluate(brittle.load_agent(tmp_path / "agent.zip"), unbounded)


@pytest.mark.parametrize("algorithm", ["DQN", "A2C"])
def test_checkpoints_from_mid_rollout_find_their_statistics(tmp_path, algorithm):
    callbacks = pytest.importorskip("stable_baselines3.common.callbacks", reason="needs the peers group")
    trained(algorithm, normalise={}, callback=callbacks.CheckpointCallback(20, tmp_path, save_vecnormalize=True))
    for steps in (20, 40, 60):
        agent = brittle.load_agent(tmp_path / f"rl_model_{steps}_steps.zip", "CartPole-v1")
        assert f"rl_model_vecnormalize_{steps}_steps.pkl" in agent.origin.notes[0]


@pytest.mark.parametrize("algorithm", ["DQN", "A2C"])
def test_statistics_that_ran_on_and_a_reloaded_model(tmp_path, algorithm):
    model, env = trained(algorithm, normalise={}, steps=320)
    path = tmp_path / "agent.zip"
    model.save(path)
    for action in (0, 1, 0):
        env.step(np.array([action]))
    env.save(tmp_path / "vecnormalize_stats.pkl")
    assert_normalised_by(brittle.load_agent(path, "CartPole-v1"), env, "vecnormalize_stats.pkl")
    type(model).load(path, env, device="cpu").save(path)
    assert_normalised_by(brittle.load_agent(path, "CartPole-v1"), env, "vecnormalize_stats.pkl")


def trained_on_box(algorithm, env_id, normalise=None, seed=0):
    sb3 = pytest.importorskip("stable_baselines3", reason="needs the peers group")
    contrib = pytest.importorskip("sb3_contrib", reason="needs the peers group")
    if env_id.startswith("Hopper"):
        pytest.importorskip("mujoco", reason="needs the mujoco extra")
    env = sb3.common.vec_env.DummyVecEnv([partial(gym.make, env_id, max_episode_steps=40)])
    if normalise is not None:
        env = sb3.common.vec_env.VecNormalize(env, **normalise)
    kind = getattr(sb3, algorithm, None) or getattr(contrib, algorithm)
    sizes = {"n_delta": 1} if algorithm == "ARS" else {"buffer_size": 100, "learning_starts": 1000}
    model = kind("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, seed=seed, device="cpu", **sizes)
    return model.learn(100 + 200 * seed), env


BOX_CASES = [
    ("SAC", "Pendulum-v1"),
    ("SAC", "Hopper-v5"),
    ("TD3", "BipedalWalker-v3"),
    ("TQC", "LunarLanderContinuous-v3"),
    ("DDPG", "MountainCarContinuous-v0"),
    ("ARS", "Pendulum-v1"),
]


@pytest.mark.parametrize(("algorithm", "env_id"), BOX_CASES)
def test_a_continuous_agent_takes_its_own_statistics_and_no_others(tmp_path, algorithm, env_id):
    model, own = trained_on_box(algorithm, env_id, {})
    path = tmp_path / "agent.zip"
    model.save(path)
    with pytest.raises(InputError, match="statistics are missing"):
        brittle.load_agent(path, env_id)
    trained_on_box(algorithm, env_id, {}, seed=1)[1].save(tmp_path / "vec_normalize.pkl")
    with pytest.raises(InputError, match="trained under VecNormalize"):
        brittle.load_agent(path, env_id)
    own.save(tmp_path / "vec_normalize.pkl")
    assert_normalised_by(brittle.load_agent(path, env_id), own, "vec_normalize.pkl")
    assert_normalised_by(brittle.load_agent(model, env_id), own, "the model's VecNormalize")


@pytest.mark.parametrize("normalise", [None, {"norm_obs": False}])
@pytest.mark.parametrize(("algorithm", "env_id"), BOX_CASES)
def test_a_continuous_agent_that_saw_raw_observations_leaves_statistics_alone(tmp_path, algorithm, env_id, normalise):
    trained_on_box(algorithm, env_id, normalise)[0].save(tmp_path / "agent.zip")
    assert_raw(brittle.load_agent(tmp_path / "agent.zip", env_id))
    trained_on_box(algorithm, env_id, {}, seed=1)[1].save(tmp_path / "vec_normalize.pkl")
    assert_raw(brittle.load_agent(tmp_path / "agent.zip", env_id))


def test_statistics_from_parallel_ars_workers_have_counted_no_returns(tmp_path):
    model, env = trained_on_box("ARS", "Pendulum-v1", {})
    env.ret_rms.count = 1e-4
    model.save(tmp_path / "agent.zip")
    env.save(tmp_path / "vec_normalize.pkl")
    assert_normalised_by(brittle.load_agent(tmp_path / "agent.zip"), env, "vec_normalize.pkl")


def test_a_small_step_that_leaves_the_circle_is_no_step_of_acrobot():
    def at(angle, radius=1.0):
        return np.array([[radius * np.cos(angle), radius * np.sin(angle), 1, 0, 0.1, 0.1]])

    assert could_be_a_step(at(0.5), at(0.6), open_env("Acrobot-v1"))
    assert not could_be_a_step(at(0.5), at(0.6, radius=0.9), open_env("Acrobot-v1"))


def keyed(*keys):
    env = Noise()
    parts = dict(SPACES["dict"].items()) | {"tilt": gym.spaces.Box(0, 9, (2,)), "slope": gym.spaces.Box(0, 9, (2,))}
    env.observation_space = gym.spaces.Dict(OrderedDict((key, parts[key]) for key in keys))
    return env


def samples(env):
    env.reset(seed=0)
    return [env.step(0)[0] for _ in range(50)]


@pytest.mark.parametrize("algorithm", ["DQN", "A2C"])
def test_a_dict_is_read_by_key(tmp_path, algorithm):
    model, env = trained(algorithm, partial(keyed, "tilt", "gear", "speed"), {"norm_obs_keys": ["tilt", "speed"]})
    model.save(tmp_path / "agent.zip")
    env.save(tmp_path / "vec_normalize.pkl")
    other = partial(keyed, "speed", "tilt", "gear")
    observations = samples(other())
    expected = [int(model.predict(env.normalize_obs(one), deterministic=True)[0]) for one in observations]
    assert len(set(expected)) > 1
    agent = brittle.load_agent(tmp_path / "agent.zip", other)
    assert agent.act(observations).tolist() == expected
    brittle.save_agent(brittle.load_agent(agent, partial(keyed, "gear", "speed", "tilt")), tmp_path / "saved")
    assert brittle.load_agent(tmp_path / "saved", other).act(observations).tolist() == expected
    with pytest.raises(InputError, match=r"reads tilt.*gives slope"):
        brittle.load_agent(tmp_path / "agent.zip", partial(keyed, "slope", "gear", "speed"))


def test_a_copy_remembers_its_keys(tmp_path):
    own = partial(keyed, "tilt", "speed")
    demos = brittle.record(lambda obs: int(obs["tilt"][0] > 4), own, steps=100)
    copy = brittle.clone(demos, own, method="bc", episodes=1, out=tmp_path / "copy", progress=False).agent
    observations = samples(own())
    reopened = brittle.load_agent(tmp_path / "copy", partial(keyed, "speed", "tilt"))
    np.testing.assert_array_equal(reopened.act(observations), brittle.load_agent(copy, own).act(observations))


def shifted(kind, space):
    env = Noise(kind)
    env.observation_space = space
    return env


@pytest.mark.parametrize(
    ("name", "env", "message"),
    [
        ("dqn-elu", partial(Noise, start=-1), "counts actions from 0"),
        ("ppo-discrete", partial(shifted, "discrete", gym.spaces.Discrete(7, start=1)), "counts observations from 0"),
        ("ppo-multi", partial(shifted, "multi", gym.spaces.MultiDiscrete([3, 4], start=[1, 0])), r"from \[1, 0\]"),
    ],
)
def test_a_start_that_the_library_ignores_is_refused(name, env, message):
    with pytest.raises(InputError, match=message):
        brittle.load_agent(AGENTS / name, env)


class Flip(gym.ObservationWrapper):
    def observation(self, observation):
        return -observation


def hub_folder(folder, agent=AGENTS / "dqn-elu.zip", env="ToyNoise-v0", env_kwargs=None, **config):
    (folder / "config.yml").write_text(yaml.dump(OrderedDict(config)))
    (folder / "args.yml").write_text(yaml.dump(OrderedDict(env=env, env_kwargs=None)))
    (folder / "env_kwargs.yml").write_text(yaml.dump(env_kwargs or {"render_mode": "rgb_array"}))
    return shutil.copy(agent, folder / "dqn-ToyNoise-v0.zip")


@pytest.mark.parametrize(
    "config",
    [
        {"env_wrapper": "my.Flip"},
        {"env_wrapper": Flip},
        {"env_wrapper": ["stable_baselines3.common.monitor.Monitor", Flip]},
        {"vec_env_wrapper": ["my.Flip"]},
    ],
)
def test_a_named_wrapper_must_be_repeated_or_waived(tmp_path, config):
    path = hub_folder(tmp_path, **config)
    plain = brittle.evaluate(AGENTS / "dqn-elu.zip", Noise)
    for agent, env, options in [
        (path, None, {}),
        (path, Noise, {}),
        (path, None, {"env_kwargs": {"length": 3}}),
        (path, None, {"wrappers": ["toys:double_rewards"]}),
        (brittle.load_agent(path), None, {}),
        (brittle.load_agent(path, Noise, wrappers=[Flip]), Noise, {}),
    ]:
        with pytest.raises(InputError, match="lacks Flip"):
            brittle.evaluate(agent, env, **options)
    assert brittle.evaluate(path, wrappers=[Flip]) == brittle.evaluate(path, lambda: Flip(Noise())) != plain
    waived = brittle.evaluate(path, env_kwargs={})
    assert waived.returns == plain.returns and "without Flip" in waived.notes[0]
    assert brittle.evaluate(brittle.load_agent(path, Noise, env_kwargs={}), Noise).returns == plain.returns


def test_named_arguments_must_be_repeated(tmp_path):
    path = hub_folder(tmp_path, env_kwargs={"length": 3, "kind": "vector"}, env_wrapper=[{"my.Flip": {"axes": [0, 1]}}])
    with pytest.raises(InputError, match="lacks Flip's arguments, kind"):
        brittle.evaluate(path, wrappers=[Flip], env_kwargs={"length": 3})
    assert (
        max(brittle.evaluate(path, wrappers=[partial(Flip)], env_kwargs={"length": 3, "kind": "vector"}).returns) <= 3
    )


@pytest.mark.parametrize(
    "config",
    [{"frame_stack": 3}, {"vec_env_wrapper": [{"stable_baselines3.common.vec_env.VecFrameStack": {"n_stack": 3}}]}],
)
def test_a_hub_folder_gives_its_stack(tmp_path, config):
    hub_folder(tmp_path, AGENTS / "ppo-stacked.zip", **config)
    assert_acts_as_expected(brittle.load_agent(tmp_path, Noise), "ppo-stacked")


def test_a_hub_folder_gives_its_statistics(tmp_path):
    path = hub_folder(tmp_path, AGENTS / "normalised/rl_model_128_steps.zip", normalize={"norm_reward": False})
    shutil.copy(AGENTS / "normalised/rl_model_vecnormalize_128_steps.pkl", tmp_path / "vec_normalize.pkl")
    assert_acts_as_expected(brittle.load_agent(path, Noise), "normalised")
