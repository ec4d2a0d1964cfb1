"""Agents with Box actions, memory or masks, against the libraries that made them."""

import io
import json
import zipfile
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from test_agents import rezipped
from toys import Noise

import brittle
from brittle import InputError
from brittle.envs.sharing import Sharing

torch = pytest.importorskip("torch", reason="needs the peers group")
sb3 = pytest.importorskip("stable_baselines3", reason="needs the peers group")
contrib = pytest.importorskip("sb3_contrib", reason="needs the peers group")

LOW = np.array([[-3, 0.1234567], [1, -0.5]], np.float32)
HIGH = np.array([[2, 0.7654321], [4, 0.5]], np.float32)
CNN = {"features_extractor_kwargs": {"features_dim": 8}}
SDE = {"use_sde": True}


@pytest.fixture(autouse=True)
def independent_instances(monkeypatch):
    """These environments share nothing, and finding that out would be most of each test's work."""
    monkeypatch.setattr("brittle.envs.source.sharing_of", lambda make: Sharing.NOTHING)
    monkeypatch.setattr("brittle.envs.source.forgets_at_reset", lambda make: True)


class Levers(Noise):
    """Box actions with two axes and uneven bounds. The reward depends on each number."""

    def __init__(self, kind="vector", low=LOW, high=HIGH):
        super().__init__(kind)
        self.action_space = gym.spaces.Box(low, high)

    def step(self, action):
        assert action.shape == self.action_space.shape
        self.steps += 1
        return self._observe(), float(np.ravel(action) @ np.arange(1, 5)), self.steps >= self.length, False, {}


class Gated(Noise):
    """One action is illegal at each step."""

    def action_masks(self):
        return np.arange(3) != self.steps % 3

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


def scrambled(algorithm, env, policy=None, *, use_sde=False, spread=1.5, **options):
    kind = getattr(sb3, algorithm, None) or getattr(contrib, algorithm)
    space = env.observation_space
    inputs = "MultiInput" if isinstance(space, gym.spaces.Dict) else "Cnn" if CNN.keys() <= options.keys() else "Mlp"
    arguments = SDE.copy() if use_sde else {}
    if issubclass(kind, sb3.common.off_policy_algorithm.OffPolicyAlgorithm):
        arguments["buffer_size"] = 10
    if algorithm == "RecurrentPPO":
        inputs += "Lstm"
        options = {"lstm_hidden_size": 5} | options
    if policy is None:
        options = {"net_arch": [8, 6]} | options
    model = kind(policy or f"{inputs}Policy", env, policy_kwargs=options, seed=0, device="cpu", **arguments)
    for weights in model.policy.parameters():
        torch.nn.init.normal_(weights, std=spread / weights[0].numel() ** 0.5 if weights.ndim > 1 else 0.3)
    return model


def library_episode(model, env, seed):
    """The observations, masks and actions, and the return."""
    observation, _ = env.reset(seed=seed)
    state = None
    steps = []
    total = 0
    for _ in range(env.length):
        masks = {"action_masks": env.action_masks()} if isinstance(env, Gated) else {}
        action, state = model.predict(observation, state, deterministic=True, **masks)
        steps.append((observation, masks.get("action_masks"), action))
        observation, reward, *_ = env.step(action)
        total += reward
    return steps, total


def assert_plays_as(model, make, folder, path=None):
    """From its zip, live, and after `save_agent`."""
    if path is None:
        path = folder / "agent.zip"
        model.save(path)
    episodes, returns = zip(*(library_episode(model, make(), seed) for seed in range(6)), strict=True)
    assert len({action.tobytes() for steps in episodes for *_, action in steps}) > 1
    brittle.save_agent(brittle.load_agent(path), folder / "saved")
    for given in (path, model, folder / "saved"):
        agent = brittle.load_agent(given, make)
        for steps in episodes:
            act = agent.new_episode()
            for observation, mask, action in steps:
                np.testing.assert_allclose(act(observation, mask), action, atol=1e-4)
    np.testing.assert_allclose(brittle.evaluate(path, make, episodes=6, episode_seed=0).returns, returns, atol=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "kind", "options"),
    [
        ("PPO", "vector", {}),
        ("PPO", "vector", SDE | {"full_std": False}),
        ("PPO", "dict", SDE | {"squash_output": True, "use_expln": True}),
        ("PPO", "image", CNN | {"share_features_extractor": False}),
        ("A2C", "discrete", {"net_arch": []}),
        ("TRPO", "matrix", {"activation_fn": torch.nn.ELU}),
        ("SAC", "vector", {}),
        ("SAC", "vector", SDE | {"spread": 3}),
        ("SAC", "vector", SDE | {"clip_mean": np.float32(0.4)}),
        ("SAC", "dict", SDE | {"clip_mean": 0, "spread": 3}),
        ("SAC", "image", CNN | {"share_features_extractor": True}),
        ("TQC", "multi", {"net_arch": {"pi": [], "qf": [4]}}),
        ("TQC", "vector", SDE | {"activation_fn": torch.nn.Tanh}),
        ("TD3", "dict", {}),
        ("TD3", "image", CNN),
        ("DDPG", "thumbnail", {"net_arch": []}),
        ("ARS", "vector", {}),
        ("ARS", "vector", {"net_arch": []}),
        ("ARS", "vector", {"with_bias": False, "squash_output": False}),
        ("ARS", "vector", {"policy": "LinearPolicy"}),
        ("ARS", "vector", {"policy": "LinearPolicy", "with_bias": True, "squash_output": True}),
        ("RecurrentPPO", "vector", {"n_lstm_layers": 3}),
        ("RecurrentPPO", "dict", SDE | {"squash_output": True, "enable_critic_lstm": False}),
        ("RecurrentPPO", "image", CNN | {"shared_lstm": True, "enable_critic_lstm": False}),
        ("RecurrentPPO", "thumbnail", {"lstm_kwargs": {"bias": False, "dropout": 0.5}, "n_lstm_layers": 2}),
    ],
)
def test_box_actions_are_the_librarys(tmp_path, algorithm, kind, options):
    assert_plays_as(scrambled(algorithm, Levers(kind), **options), partial(Levers, kind), tmp_path)


@pytest.mark.parametrize(
    ("algorithm", "make", "options"),
    [
        ("ARS", Noise, {}),
        ("ARS", Noise, {"policy": "LinearPolicy"}),
        ("RecurrentPPO", Noise, {"n_lstm_layers": 2, "spread": 3}),
        ("RecurrentPPO", partial(Noise, "discrete"), {"net_arch": [], "spread": 3}),
        ("MaskablePPO", Gated, {}),
        ("MaskablePPO", partial(Gated, "dict"), {}),
        ("MaskablePPO", partial(Gated, "image"), CNN),
    ],
)
def test_discrete_actions_are_the_librarys(tmp_path, algorithm, make, options):
    assert_plays_as(scrambled(algorithm, make(), **options), make, tmp_path)


def test_a_recurrent_agent_reads_its_keys_in_any_order(tmp_path):
    def backwards():
        env = Levers("dict")
        env.observation_space = gym.spaces.Dict(list(env.observation_space.items())[::-1])
        return env

    assert_plays_as(scrambled("RecurrentPPO", Levers("dict"), n_lstm_layers=2), backwards, tmp_path)


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_samples_are_spread_as_the_librarys(algorithm):
    model = scrambled(algorithm, Levers(), spread=0.7)
    observations = np.tile(np.float32([1, -1, 0.5, 2]), (4000, 1))
    agent = brittle.load_agent(model, Levers, sampled=True)
    noise = np.random.default_rng(0).random((4000, 4), np.float32)
    own = agent.policy((), observations, None, noise)[1].action
    theirs = model.predict(observations)[0].reshape(-1, 4)
    np.testing.assert_allclose([own.mean(0), own.std(0)], [theirs.mean(0), theirs.std(0)], rtol=0.06, atol=0.05)


def with_weights(model, folder, weights):
    model.save(folder / "new.zip")
    buffer = io.BytesIO()
    torch.save(weights, buffer)
    return rezipped(folder / "new.zip", folder / "old.zip", **{"policy.pth": buffer.getvalue()})


def test_an_early_linear_policy_has_no_sequential(tmp_path):
    model = scrambled("ARS", Levers(), "LinearPolicy")
    path = with_weights(model, tmp_path, {"action_net.weight": model.policy.action_net[0].weight.data})
    assert_plays_as(model, Levers, tmp_path, path)


def test_weights_that_are_not_understood_are_refused(tmp_path):
    model = scrambled("SAC", Levers())
    path = with_weights(model, tmp_path, model.policy.state_dict() | {"actor.latent_pi.1.weight": torch.ones(8)})
    with pytest.raises(InputError, match=r"the weights actor\.latent_pi\.1\.weight"):
        brittle.load_agent(path)


def test_squashing_without_gsde_is_refused(tmp_path):
    scrambled("PPO", Levers()).save(tmp_path / "new.zip")
    with zipfile.ZipFile(tmp_path / "new.zip") as archive:
        data = json.loads(archive.read("data")) | {"policy_kwargs": {"squash_output": True}}
    with pytest.raises(InputError, match="squash_output without gSDE"):
        brittle.load_agent(rezipped(tmp_path / "new.zip", tmp_path / "old.zip", data=json.dumps(data)))


def with_spaces(**spaces):
    env = Noise()
    vars(env).update(spaces)
    return env


PICTURED = gym.spaces.Dict({"camera": gym.spaces.Box(0, 255, (1, 36, 36), np.uint8), "gear": gym.spaces.Discrete(2)})


@pytest.mark.parametrize(
    ("algorithm", "env", "options", "message"),
    [
        ("CrossQ", Levers(), {}, "CrossQ"),
        ("MaskablePPO", with_spaces(action_space=gym.spaces.MultiDiscrete([2, 3])), {}, "MultiDiscrete actions"),
        ("PPO", with_spaces(action_space=gym.spaces.MultiBinary(3)), {}, "MultiBinary actions"),
        ("PPO", with_spaces(observation_space=PICTURED), {}, "multi-input policy with an image"),
        ("RecurrentPPO", Noise(), {"lstm_kwargs": {"proj_size": 2}}, "LSTM with projections"),
        ("RecurrentPPO", Noise(), {"lstm_kwargs": {"bidirectional": True}}, "bidirectional"),
    ],
)
def test_what_cannot_be_rebuilt_is_refused_by_name(algorithm, env, options, message):
    with pytest.raises(InputError, match=message):
        brittle.load_agent(scrambled(algorithm, env, **options))


@pytest.mark.parametrize(
    ("algorithm", "own", "other", "message"),
    [
        ("SAC", Levers, Noise, "continuous actions.*3 discrete actions.*another kind"),
        ("PPO", Noise, Levers, "3 discrete actions.*continuous actions.*another kind"),
        ("SAC", Levers, partial(Levers, high=HIGH + 1), "other bounds"),
        ("MaskablePPO", Gated, Noise, "takes a mask"),
    ],
)
def test_an_agent_for_another_environment_is_refused(algorithm, own, other, message):
    with pytest.raises(InputError, match=message):
        brittle.evaluate(scrambled(algorithm, own()), other)
