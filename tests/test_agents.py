import io
import json
import pickle
import shutil
import zipfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import safetensors.numpy
from toys import Noise, balance

import brittle
from brittle import InputError
from brittle.agents import native
from brittle.agents.crop import defend
from brittle.agents.unpickle import read_pickle, read_torch
from brittle.runs.payload import pack

AGENTS = Path(__file__).parent / "fixtures" / "agents"
TOYS = Path(__file__).parent / "toys.py"


def assert_acts_as_expected(agent, name):
    with np.load(AGENTS / f"{name}.expected.npz") as file:
        expected = dict(file)
    actions = expected.pop("actions")
    assert len(set(actions)) > 1
    np.testing.assert_array_equal(agent.act(expected.get("observations", expected)), actions)


def rezipped(source, target, **members):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in ({name: old.read(name) for name in old.namelist()} | members).items():
            new.writestr(name, content)
    return target


@pytest.mark.parametrize(
    ("path", "kind", "options"),
    [
        *(
            (name, "vector", {})
            for name in ("dqn-linear", "dqn-elu", "qrdqn", "trpo-gelu", "a2c-split", "ppo-compiled")
        ),
        *((f"ppo-{kind}.zip", kind, {}) for kind in ("matrix", "discrete", "multi", "thumbnail")),
        ("ppo-stacked", "vector", {"frame_stack": 3}),
        ("ppo-cnn", "image", {}),
        ("dqn-cnn", "image", {}),
        ("normalised/rl_model_128_steps", "vector", {}),
        ("rewards-only", "vector", {}),
        ("dict/model.zip", "dict", {}),
    ],
)
def test_stable_baselines_layouts_act_as_the_library_does(path, kind, options):
    agent = brittle.load_agent(AGENTS / path, partial(Noise, kind), **options)
    assert_acts_as_expected(agent, path.split("/")[0].removesuffix(".zip"))
    assert len(brittle.evaluate(AGENTS / path, partial(Noise, kind), episodes=2, **options).returns) == 2


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"activation": "Tanh"}) for name in ("ppo.cleanrl_model", "legacy.pt", "checkpoint.pth")),
        *((f"{name}.onnx", {}) for name in ("scores", "actions-batch-1", "no-batch-axis", "several")),
        ("whole-module.pt", {}),
        ("ambiguous.onnx", {"output": "scores"}),
    ],
)
def test_state_dicts_and_onnx_act_as_pytorch_does(name, options):
    assert_acts_as_expected(brittle.load_agent(AGENTS / name, Noise, **options), "plain")


def test_a_safetensors_state_dict_is_ordered_by_number_not_by_name(tmp_path):
    weights = read_torch((AGENTS / "checkpoint.pth").read_bytes())["model_state_dict"]
    assert "10.weight" in weights
    safetensors.numpy.save_file({name: array.copy() for name, array in weights.items()}, tmp_path / "mlp.safetensors")
    assert_acts_as_expected(brittle.load_agent(tmp_path / "mlp.safetensors", Noise, activation="tanh"), "plain")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("custom-extractor.zip", "features extractor.*ONNX"),
        ("prelu.zip", "PReLU.*ONNX"),
        ("continuous.zip", "continuous actions.*another kind"),
        ("ppo.cleanrl_model", "--activation"),
        ("ambiguous.onnx", "--output"),
        ("ppo-stacked.zip", "--frame-stack"),
        ("ppo-discrete.zip", "does not fit"),
        ("absent.zip", "No such file"),
        ("plain.expected.npz", "a log, and no agent"),
    ],
)
def test_what_cannot_be_read_exactly_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        brittle.load_agent(AGENTS / name, Noise)


@pytest.mark.parametrize("name", ["dqn-elu.zip", "legacy.pt", "scores.onnx"])
def test_a_truncated_file_is_refused(name, tmp_path):
    content = (AGENTS / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) - 40])
    with pytest.raises(InputError, match="corrupt"):
        brittle.load_agent(tmp_path / name, Noise, activation="tanh")


def test_missing_statistics_are_refused_until_the_user_says_what_to_do(tmp_path):
    path = shutil.copy(AGENTS / "normalised/rl_model_128_steps.zip", tmp_path)
    statistics = AGENTS / "normalised/rl_model_vecnormalize_128_steps.pkl"
    shutil.copy(AGENTS / "rewards-only/vecnormalize.pkl", tmp_path / "rl_model_vecnormalize_256_steps.pkl")  # another's
    with pytest.raises(InputError, match=r"VecNormalize.*--no-vecnormalize"):
        brittle.load_agent(path, Noise)
    assert_acts_as_expected(brittle.load_agent(path, Noise, vecnormalize=statistics), "normalised")
    with pytest.raises(AssertionError):
        assert_acts_as_expected(brittle.load_agent(path, Noise, no_vecnormalize=True), "normalised")
    with pytest.raises(InputError, match=r"shape \(5,\)"):
        brittle.load_agent(path, Noise, vecnormalize=AGENTS / "dict/vec_normalize.pkl")


def test_another_agents_statistics_are_not_applied(tmp_path):
    path = shutil.copy(AGENTS / "not-normalised.zip", tmp_path)
    shutil.copy(AGENTS / "normalised/rl_model_vecnormalize_128_steps.pkl", tmp_path / "vecnormalize.pkl")
    assert (brittle.load_agent(path, Noise).network.inputs.scale == 1).all()


def zoo_folder(tmp_path, **config):
    run = tmp_path / "ToyNoise-v0_1"
    (run / "ToyNoise-v0").mkdir(parents=True)
    pairs = "\n".join(f"  - - {key}\n    - {value}" for key, value in config.items())
    (run / "ToyNoise-v0/config.yml").write_text(f"!!python/object/apply:collections.OrderedDict\n- {pairs.strip()}\n")
    shutil.copy(AGENTS / "dqn-elu.zip", run / "ToyNoise-v0.zip")
    shutil.copy(AGENTS / "dqn-linear.zip", run / "best_model.zip")
    return run


def test_a_zoo_folder_names_its_environment(tmp_path):
    assert brittle.evaluate(zoo_folder(tmp_path, normalize="false")) == brittle.evaluate(AGENTS / "dqn-elu.zip", Noise)


@pytest.mark.parametrize(
    ("config", "message"), [({"normalize": "true"}, "VecNormalize"), ({"env_wrapper": "my.Flip"}, "my.Flip")]
)
def test_a_zoo_folder_says_what_the_agent_needs(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        brittle.evaluate(zoo_folder(tmp_path, **config))


def test_a_transposed_array_is_read_in_its_own_order():
    frames = np.arange(24).reshape(2, 3, 4).transpose(2, 0, 1)
    np.testing.assert_array_equal(read_pickle(pickle.dumps(frames, protocol=5)), frames)


class CreatesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("place", ["zip", "statistics", "state dict", "npz"])
def test_opening_a_file_never_runs_its_code(tmp_path, place):
    marker, path = tmp_path / "marker", tmp_path / "file"
    payload = pickle.dumps(CreatesFile(marker))
    path.write_bytes(payload)
    with pytest.raises(InputError, match=r"would run|allow_pickle"):
        if place == "zip":
            brittle.load_agent(rezipped(AGENTS / "qrdqn.zip", path, **{"policy.pth": payload}))
        elif place == "statistics":
            brittle.load_agent(AGENTS / "qrdqn.zip", vecnormalize=path)
        elif place == "state dict":
            brittle.load_agent(path)
        else:
            np.savez(tmp_path / "log.npz", observations=np.array([CreatesFile(marker)]), actions=[0])
            brittle.clone(tmp_path / "log.npz", Noise)
    assert not marker.exists()
    pickle.loads(payload).close()  # the control: the payload does work
    assert marker.exists()


def test_oversized_files_are_refused_unread(tmp_path):
    with (tmp_path / "sparse.zip").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(InputError, match="past the limit"):
        brittle.load_agent(tmp_path / "sparse.zip")
    inner = io.BytesIO()
    with zipfile.ZipFile(inner, "w") as archive:
        archive.writestr("archive/data.pkl", b"")
        archive.infolist()[0].file_size = 2**31 - 2
    with pytest.raises(InputError, match=r"unpacked.*past the limit"):
        brittle.load_agent(rezipped(AGENTS / "qrdqn.zip", tmp_path / "bomb.zip", **{"policy.pth": inner.getvalue()}))


@pytest.mark.parametrize(
    "function",
    [
        balance,
        lambda obs: int(balance(obs[None])[0]) if obs.ndim == 1 else 1 / 0,
        lambda obs: np.stack([1 - balance(obs), balance(obs)], axis=-1) * 0.5,
        lambda obs: (balance(obs), None),
        f"{TOYS}:balance",
        "toys:balance",
    ],
)
def test_functions_may_be_batched_or_not_and_give_actions_or_scores(function, cartpole):
    observations = cartpole.survey.observations[:4]  # as many rows as features
    np.testing.assert_array_equal(brittle.load_agent(function, "CartPole-v1").act(observations), balance(observations))


def test_a_function_gets_the_environments_own_observations_and_actions():
    observations = [(3, np.zeros(2)), (1, np.zeros(2))]
    agent = brittle.load_agent(lambda obs: 7 if obs[0] > 2 else 5, partial(Noise, "tuple", start=5))
    assert agent.act(observations).tolist() == [7, 5]
    assert brittle.evaluate(lambda obs: 7, partial(Noise, "dict", start=5), episodes=2).returns == [8, 8]


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda obs: 2, "chose 2"), (lambda obs: obs.nothing, "AttributeError"), ("toys:nobody", "nothing named")],
)
def test_a_broken_function_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        brittle.load_agent(function, "CartPole-v1")


def test_crop_admits_the_actions_within_omega(balancer, tmp_path):
    observations = np.repeat([[0, 0, 0, 0.1], [0, 0, 0, 1.0]], 500, axis=0)  # the gaps are 0.2 and 2
    brittle.save_agent(defend(balancer, balancer.network, 0.5), tmp_path / "defended")
    near, far = brittle.load_agent(tmp_path / "defended").act(observations, rng=0).reshape(2, -1)
    assert 0.4 < near.mean() < 0.6
    assert far.all()
    tied = np.zeros((100, 4))
    np.testing.assert_array_equal(defend(balancer, balancer.network, 0.0).act(tied), balancer.act(tied))


def test_a_newer_format_is_refused(balancer_file, tmp_path):
    with safetensors.safe_open(balancer_file, "np") as file:
        header = json.loads(file.metadata()["brittle"]) | {"format": native.FORMAT + 1}
    safetensors.numpy.save_file(
        safetensors.numpy.load_file(balancer_file), tmp_path / "new", {"brittle": json.dumps(header)}
    )
    with pytest.raises(InputError, match="newer brittle"):
        brittle.load_agent(tmp_path / "new")


def test_a_live_model():
    sb3 = pytest.importorskip("stable_baselines3", reason="needs the peers group")
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")]))
    model = sb3.A2C("MlpPolicy", env, seed=0, device="cpu").learn(200)
    observations = np.random.default_rng(0).normal(0, 0.2, (200, 4)).astype(np.float32)
    expected = model.predict(env.normalize_obs(observations), deterministic=True)[0]
    np.testing.assert_array_equal(brittle.load_agent(model, "CartPole-v1").act(observations), expected)


def test_public_agents_act_and_score_as_listed(real):
    for entry in json.loads((real / "agents.json").read_text()):
        agent = brittle.load_agent(real / entry["agent"], entry["env"])
        with np.load(real / entry["expected"]) as expected:
            assert (agent.act(expected["observations"]) == expected["actions"]).sum() >= 255, entry
        assert brittle.evaluate(agent, entry["env"]).mean == pytest.approx(entry["mean_return"], rel=0.03), entry


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("zoo/ppo/Hopper-v3_1/Hopper-v3.zip", "statistics are missing"),
        ("sb2-zoo/ppo2/CartPoleBulletEnv-v1.zip", "Stable Baselines 2"),
        ("imitation/lfs_pointer.npz", "LFS pointer"),
        ("zoo/ppo/LunarLander-v2_1", "LunarLander-v3"),
    ],
)
def test_public_files_that_must_be_refused(real, path, message):
    with pytest.raises(InputError, match=message):
        brittle.evaluate(real / path)


def test_an_onnx_models_external_weights_go_with_it(tmp_path):
    onnx = pytest.importorskip("onnx", reason="needs the peers group")
    model = onnx.load(AGENTS / "scores.onnx")
    onnx.save(model, tmp_path / "agent.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    (tmp_path / "notes").write_text("not named by the model")
    agent, observations = brittle.load_agent(tmp_path / "agent.onnx", "toys:Noise"), np.eye(4, dtype=np.float32)
    payload, expected = pack(agent), agent.act(observations)
    (tmp_path / "weights.bin").unlink()
    assert b"not named" not in payload.pickled
    np.testing.assert_array_equal(pickle.loads(payload.pickled).act(observations), expected)
