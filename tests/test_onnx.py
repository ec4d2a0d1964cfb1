"""ONNX models as agents."""

import pickle
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
from gymnasium import spaces
from onnx_models import VECTOR, Stage, load, model_of, weight_of

import brittle
from brittle import InputError
from brittle.agents import native
from brittle.agents.load import fit
from brittle.agents.onnx.reader import read_onnx
from brittle.agents.onnx.runtime import open_session
from brittle.agents.request import LoadOptions, Request
from brittle.agents.statistics import Statistics
from brittle.envs.layout import layout_of
from brittle.envs.source import open_env
from brittle.networks.onnx.program import OPERATORS
from brittle.runs.payload import pack

EXPORTS = sorted((Path(__file__).parent / "fixtures" / "onnx").glob("*.onnx"))
OBS = np.random.default_rng(0).uniform(-2, 2, (40, 4)).astype(np.float32)
MASKS = np.arange(3) != np.arange(40)[:, None] % 3
PICTURES = spaces.Box(0, 1, (12, 12, 2))
TORQUES = spaces.Box(0, 4, (3,))
PLAIN = "(float[N,4] obs) => (float[N,3] y)"
CHOICE = "(float[N,4] obs) => (int64[N] y)"
LINEAR = "z = MatMul(obs, w) "
UNKNOWN = "u = Shrink<lambd=0.0>(obs) z = MatMul(u, w) "  # the same function, by an operator that is not converted
EITHER_BOX = pytest.mark.parametrize("start", [LINEAR, UNKNOWN], ids=["white", "black"])


@pytest.fixture
def write(tmp_path):
    def written(signature, body, opset=20, **weights):
        path = tmp_path / "agent.onnx"
        onnx.save(model_of(signature, body, opset, w=(4, 3), **weights), path)
        return path

    return written


def logits(path):
    return OBS @ weight_of(path, "w")


def play(agent, masks=None):
    act = agent.new_episode()
    return np.array([act(obs, None if masks is None else masks[step]) for step, obs in enumerate(OBS)])


def deployed(path, observations):
    """The first output at each step. The fixtures list their states in one order on both sides."""
    session = open_session(path)
    first, *rest = session.get_inputs()
    shape, *shapes = ([size if isinstance(size, int) else 1 for size in port.shape] for port in (first, *rest))
    states = [np.zeros(sizes, np.float32) for sizes in shapes]
    for observation in observations:
        arranged = observation.transpose(2, 0, 1) if shape[1:] == [2, 12, 12] else observation
        feed = {port.name: state for port, state in zip(rest, states, strict=True)}
        answer, *states = session.run(None, feed | {first.name: np.resize(arranged, shape)})
        yield answer[0]


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_real_exports_convert_and_can_be_saved_and_scanned(path):
    space = PICTURES if "picture" in path.stem else spaces.Discrete(5) if "states" in path.stem else VECTOR
    agent = load(path, space)
    assert agent.white_box, agent.origin.notes
    space.seed(0)
    observations = np.array([space.sample() for _ in range(6)])
    network = pickle.loads(pickle.dumps(native.from_bytes(native.to_bytes(agent)))).network
    steps = observations[:, None]
    found = jax.lax.scan(lambda memory, obs: network.step(memory, obs), network.init(steps[0]), steps)[1][:, 0]
    expected = np.array(list(deployed(path, observations)))
    gives_probabilities = np.allclose(expected.sum(1), 1)
    np.testing.assert_allclose(jax.nn.softmax(found) if gives_probabilities else found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("signature", "ending"),
    [
        (PLAIN, "y = Softmax(z)"),
        (PLAIN, "l = LogSoftmax(z) y = Exp(l)"),
        (CHOICE, "p = Softmax(z) t = ReduceSum(p, last) q = Div(p, t) l = Log(q) y = ArgMax<axis=1, keepdims=0>(l)"),
        (CHOICE, "t = ReduceLogSumExp(z, last) l = Sub(z, t) a = ArgMax<axis=1>(l) y = Reshape(a, last)"),
        ("(float[1,4] obs) => (float[1,1] y)", "a = ArgMax<axis=1>(z) y = Cast<to=1>(a)"),
    ],
)
def test_actions_and_probabilities_are_traced_back_to_logits(write, signature, ending):
    path = write(signature, LINEAR + ending, last=[-1])
    np.testing.assert_allclose(load(path).scores(OBS), logits(path), atol=1e-5)


@pytest.mark.parametrize(
    ("opset", "ending"),
    [
        (20, "e = Exp(z) t = ReduceSum(e, last) y = Div(e, t)"),
        (20, "p = Softmax(z) y = Softmax(p)"),
        (11, "y = Softmax(z)"),
    ],
)
def test_sampling_follows_the_models_own_probabilities(write, opset, ending):
    path = write(PLAIN, LINEAR + ending, opset, last=[-1])
    found = jax.nn.softmax(load(path, sampled=True).scores(OBS))
    np.testing.assert_allclose(found, list(deployed(path, OBS)), atol=1e-5)


def test_the_gradient_is_that_of_the_weights(write):
    path = write(PLAIN, LINEAR + "y = Softmax(z)")
    network = load(path).network
    slopes = jax.jacrev(lambda obs: network(obs)[0])(100 * OBS[:1])[:, 0]
    np.testing.assert_allclose(slopes, weight_of(path, "w").T)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (UNKNOWN + "y = Identity(z)", "operator Shrink"),
        ("r = Round(obs) d = Sub(r, obs) s = Add(obs, d) y = MatMul(s, w)", "no gradient (at Round)"),
        ("i = Cast<to=7>(obs) f = Cast<to=1>(i) y = MatMul(f, w)", "no gradient (at Cast)"),
        ("c = Less(obs, zero) f = Where(c, zero, huge) y = MatMul(f, w)", "no gradient (at Where)"),
        ("s = Mul(obs, huge) t = Tanh(s) y = MatMul(t, w)", "gradient is zero"),
        ("r = Sqrt(obs) c = Less(obs, zero) f = Where(c, obs, r) y = MatMul(f, w)", "gradient is not finite"),
        (
            "q, s, o = DynamicQuantizeLinear(obs) f = DequantizeLinear(q, s, o) y = MatMul(f, w)",
            "DynamicQuantizeLinear",
        ),
        ("d = Cast<to=11>(obs) a = Add(d, far) b = Sin(a) f = Cast<to=1>(b) y = MatMul(f, w)", "scores differ"),
    ],
)
def test_what_cannot_be_converted_is_a_black_box_that_says_why(write, body, reason):
    path = write(PLAIN, body, zero=np.float32(0), huge=np.float32(1e9), far=np.float64(1e6))
    agent = load(path)
    assert agent.white_box is None
    assert reason in agent.origin.notes[-1]
    np.testing.assert_array_equal(agent.act(OBS), np.argmax(list(deployed(path, OBS)), 1))


def test_a_wrong_state_is_caught_at_load(write, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Sin", OPERATORS["Cos"])
    signature = "(float[1,4] obs, float[1,3] h_in) => (float[1,3] y, float[1,3] h_out)"
    agent = load(write(signature, LINEAR + "y = Add(z, h_in) h_out = Sin(y)"))
    assert "states differ" in agent.origin.notes[-1]


def test_a_model_that_draws_its_action_stays_a_black_box(write):
    agent = load(write("(float[N,4] obs) => (int32[N,1] y)", LINEAR + "y = Multinomial(z)"))
    assert agent.is_random and "random numbers" in agent.origin.notes[-1]


def test_an_operator_off_the_deciding_path_does_not_matter(write):
    body = LINEAR + "drawn = Multinomial(z) y = Identity(z)"
    assert load(write("(float[N,4] obs) => (int32[N,1] drawn, float[N,3] y)", body)).white_box


def test_a_model_that_mixes_its_batch_is_asked_one_observation_at_a_time(write):
    path = write(PLAIN, "m = ReduceMax(obs) s = Sub(obs, m) y = MatMul(s, w)")
    expected = (OBS - OBS.max(1, keepdims=True)) @ weight_of(path, "w")
    np.testing.assert_allclose(load(path).scores(OBS), expected, atol=1e-5)


@EITHER_BOX
def test_actions_count_from_the_spaces_start(write, start):
    path = write(CHOICE, start + "y = ArgMax<axis=1, keepdims=0>(z)")
    np.testing.assert_array_equal(load(path, actions=spaces.Discrete(3, start=-1)).act(OBS), logits(path).argmax(1) - 1)


@EITHER_BOX
def test_statistics_are_applied(write, tmp_path, start):
    path = write(PLAIN, start + "y = Identity(z)")
    mean = np.array([1, -1, 0.5, 0])
    deviation = np.array([0.1, 1, 2, 3])
    np.savez(tmp_path / "s.npz", obs_mean=mean, obs_std=deviation)
    expected = ((OBS - mean) / deviation @ weight_of(path, "w")).argmax(1)
    np.testing.assert_array_equal(load(path, vecnormalize=tmp_path / "s.npz").act(OBS), expected)


@pytest.mark.parametrize("shape", [(2, 5, 6), (5, 6, 2)])
def test_pixels_have_a_gradient_in_either_layout(write, shape):
    path = write(
        "(uint8[N,2,5,6] obs) => (float[N,3] y)", "c = Cast<to=1>(obs) f = Flatten(c) y = MatMul(f, v)", v=(60, 3)
    )
    network = load(path, spaces.Box(0, 255, shape, np.uint8)).network
    slopes = jax.grad(lambda obs: network(obs)[0, 0])(np.ones((1, *shape), np.float32))[0]
    expected = weight_of(path, "v")[:, 0].reshape(2, 5, 6)
    np.testing.assert_allclose(slopes, expected if shape[0] == 2 else expected.transpose(1, 2, 0))


@EITHER_BOX
def test_box_actions_are_clipped(write, start):
    path = write(PLAIN, start + "y = Identity(z)")
    agent = load(path, actions=TORQUES)
    assert (agent.white_box is not None) == (start == LINEAR)
    np.testing.assert_allclose(agent.act(OBS), logits(path).clip(0, 4), atol=1e-5)


@EITHER_BOX
def test_the_units_of_a_tanh_are_not_guessed(write, start):
    path = write(PLAIN, start + "t = Tanh(z) y = Flatten(t)")
    with pytest.raises(InputError, match="--action-units"):
        load(path, actions=TORQUES)
    unit = np.tanh(logits(path))
    for units, expected in {"unit": 2 + 2 * unit, "env": unit.clip(0)}.items():
        np.testing.assert_allclose(load(path, actions=TORQUES, action_units=units).act(OBS), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("other", "action", "clear"),
    [("log_std", "y", True), ("x", "action", True), ("x", "y", False), ("mean", "action", False)],
)
def test_a_box_action_is_chosen_by_name_or_not_at_all(write, other, action, clear):
    signature = f"(float[N,4] obs) => (float[N,3] {other}, float[N,3] {action})"
    path = write(signature, LINEAR + f"{other} = Neg(z) {action} = Identity(z)")
    if not clear:
        with pytest.raises(InputError, match="--output"):
            load(path, actions=TORQUES)
    agent = load(path, actions=TORQUES, output=None if clear else action)
    np.testing.assert_allclose(agent.act(OBS), logits(path).clip(0, 4), atol=1e-5)


@EITHER_BOX
@pytest.mark.parametrize(("before", "after"), [("h_in", "h_out"), ("memory", "next_memory"), ("input_1", "s")])
def test_state_starts_at_zero_and_goes_to_other_processes(write, start, before, after):
    signature = f"(float[N,2,3] {before}, float[N,4] obs) => (float[N,2,3] {after}, float[N,3] y)"
    path = write(signature, start + f"{after} = Add({before}, z) y = ReduceMean<keepdims=0>({after}, one)", one=[1])
    agent = load(path)
    assert (agent.white_box is not None) == (start == LINEAR)
    payload = pack(agent)
    expected = logits(path).cumsum(0).argmax(1)
    np.testing.assert_array_equal(play(agent), expected)
    np.testing.assert_array_equal(play(agent), expected)
    path.unlink()
    np.testing.assert_array_equal(play(pickle.loads(payload.pickled)), expected)


@EITHER_BOX
def test_a_forked_memory_goes_its_own_way(write, start):
    path = write(
        "(float[1,4] obs, float[1,3] h0) => (float[1,3] y, float[1,3] hn)", start + "hn = Add(h0, z) y = Identity(hn)"
    )
    policy = (agent := load(path, actions=spaces.Box(-99, 99, (3,)))).policy
    memory, _ = policy(policy.init(OBS[:1]), OBS[:1], None, None)
    _, decision = policy(policy.fork(memory, np.array([0, 0])), OBS[1:3], None, None)
    np.testing.assert_allclose(decision.mode, logits(path)[0] + logits(path)[1:3], atol=1e-5)
    assert agent.policy.has_memory


def test_states_are_paired_by_name_before_order(write):
    signature = (
        "(float[1,4] obs, float[1,2] c_in, float[1,2] h_in) => (float[1,2] h_out, float[1,2] c_out, float[1,3] y)"
    )
    agent = load(write(signature, "y = MatMul(obs, w) h_out = Tanh(c_in) c_out = Cos(h_in)"))
    assert "c_in from c_out, h_in from h_out" in agent.origin.notes[0]


@EITHER_BOX
def test_an_episode_start_is_true_only_at_the_first_step(write, start):
    signature = "(float[N,4] obs, bool[N] episode_starts) => (float[N,3] y)"
    path = write(signature, start + "n = Neg(z) y = Where(episode_starts, n, z)")
    np.testing.assert_array_equal(play(load(path)), [logits(path)[0].argmin(), *logits(path)[1:].argmax(1)])


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ("float[1,2] goal", "float[1,2] a", "input 'goal' is not"),
        ("float[1,5] hidden", "float[1,2] a", "input 'hidden' is not"),
        ("float[1,3] hidden", "float[1,2] a", "input 'hidden' is not|No output"),
        ("float[1,2] hidden", "float[1,2] value", "input 'hidden' is not"),
        ("float[1,1] masks", "float[1,2] a", "input 'masks' is not"),
        ("float[1,2] hidden", "float[1,2] a, float[1,2] b", "unclear which of the model's outputs a, b"),
        ("float[1,2] c, float[1,2] h", "float[1,2] a, float[1,2] b", "unclear which"),
        ("float[1,3] action_mask", "float[1,2] a", "takes a mask of legal actions"),
    ],
)
def test_other_inputs_are_refused_by_name(write, inputs, outputs, message):
    body = "y = MatMul(obs, w) a = MatMul(obs, v) b = Neg(a) value = Abs(a)"
    body += "".join(f" read_{name} = Abs({name})" for name in re.findall(r"\] (\w+)", inputs))
    with pytest.raises(InputError, match=message):
        load(write(f"(float[1,4] obs, {inputs}) => (float[1,3] y, {outputs})", body, v=(4, 2)))


@EITHER_BOX
@pytest.mark.parametrize("kind", ["bool", "float", "int64"])
def test_a_mask_is_fed_to_the_model(write, start, kind):
    body = "p = Softmax(z) m = Cast<to=1>(action_mask) q = Mul(p, m) y = ArgMax<axis=1, keepdims=0>(q)"
    path = write(f"(float[N,4] obs, {kind}[N,3] action_mask) => (int64[N] y)", start + body)
    agent = load(path, masked=True)
    assert agent.takes_mask and (agent.white_box is not None) == (start == LINEAR)
    expected = np.where(MASKS, logits(path), -np.inf).argmax(1)
    np.testing.assert_array_equal(agent.act(OBS, action_mask=MASKS), expected)


@EITHER_BOX
def test_a_model_may_have_both_state_and_a_mask(write, start):
    signature = "(float[1,4] obs, float[1,3] h_in, bool[1,3] mask) => (float[1,3] y, float[1,3] h_out)"
    path = write(signature, start + "h_out = Add(h_in, z) y = Where(mask, h_out, low)", low=np.float32(-np.inf))
    agent = load(path, masked=True)
    agent = native.from_bytes(native.to_bytes(agent)) if start == LINEAR else agent
    expected = np.where(MASKS, logits(path).cumsum(0), -np.inf).argmax(1)
    np.testing.assert_array_equal(play(agent, MASKS), expected)


def test_a_mask_of_illegal_actions_is_refused(write):
    path = write(
        "(float[N,4] obs, bool[N,3] mask) => (float[N,3] y)", LINEAR + "y = Where(mask, low, z)", low=np.float32(-1e9)
    )
    with pytest.raises(InputError, match="always prefers an illegal action"):
        load(path, masked=True)


@pytest.mark.parametrize(
    "making",
    [
        "big = ConstantOfShape(shape)",
        "s = Mul(root, root) big = ConstantOfShape(s)",
        "s = Mul(root, root) big = Tile(w, s)",
        "u = Shrink(obs) big = Expand(u, deep)",
        "big = Range(zero, huge, one)",
    ],
)
def test_absurd_shapes_are_refused_before_they_are_allocated(write, making):
    numbers = {name: np.float32(number) for name, number in {"zero": 0, "one": 1, "huge": 1e13}.items()}
    body = LINEAR + making + " t = ReduceSum(big) y = Add(z, t)"
    with pytest.raises(InputError, match="past the limit"):
        load(write(PLAIN, body, shape=[10**7, 10**7], deep=[10**7, 10**7, 1, 1], root=[3000, 3000], **numbers))


@pytest.mark.parametrize("location", ["../weights.bin", "link.bin", "absent.bin", "{folder}/weights.bin"])
def test_weights_outside_the_models_folder_are_not_read(tmp_path, location):
    model = model_of(PLAIN, "y = MatMul(obs, w)", w=(4, 3))
    (tensor,) = model.graph.initializer
    (tmp_path / "weights.bin").write_bytes(tensor.raw_data)
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "link.bin").symlink_to(tmp_path / "weights.bin")
    onnx.external_data_helper.set_external_data(tensor, location.format(folder=tmp_path))
    tensor.ClearField("raw_data")
    (folder / "agent.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="no file in its own folder"):
        load(folder / "agent.onnx")


def test_a_black_box_takes_its_weight_file_to_other_processes(tmp_path):
    path = tmp_path / "agent.onnx"
    model = model_of(PLAIN, UNKNOWN + "y = Identity(z)", w=(4, 3))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    expected = logits(path).argmax(1)
    agent = load(path)
    assert tmp_path / "weights.bin" in agent.origin.files
    payload = pack(agent)
    (tmp_path / "weights.bin").unlink()
    np.testing.assert_array_equal(pickle.loads(payload.pickled).act(OBS), expected)


def test_a_model_reads_keys_in_the_order_of_its_statistics(write):
    path = write(PLAIN, LINEAR + "y = Identity(z)")
    parts = [("a", spaces.Box(-2, 2, (1,))), ("b", spaces.Box(-2, 2, (3,)))]
    statistics = Statistics(np.arange(4.0), np.ones(4), np.full(4, np.inf), "here", layout_of(spaces.Dict(parts)))
    source = open_env(partial(Stage, spaces.Dict(parts[::-1])))
    agent = read_onnx(path, Request(path.name, source, LoadOptions()), statistics)
    expected = (OBS - np.arange(4)) @ weight_of(path, "w")
    np.testing.assert_allclose(fit(agent, source)[0].scores(OBS[:, [1, 2, 3, 0]]), expected, atol=1e-5)


@EITHER_BOX
def test_one_sigmoid_is_the_chance_of_the_second_action(write, start):
    path = write("(float[N,4] obs) => (float[N,1] y)", start + "s = MatMul(z, v) y = Sigmoid(s)", v=(3, 1))
    agent = load(path, actions=spaces.Discrete(2, start=4))
    np.testing.assert_array_equal(agent.act(OBS), 4 + (logits(path) @ weight_of(path, "v") > 0).ravel())
    assert bool(agent.white_box) == (start == LINEAR)


def test_rllibs_spare_inputs_are_filled(write):
    signature = "(float[N,4] obs, float[N,4] new_obs, float[N] seq_lens) => (float[N,3] y)"
    path = write(signature, LINEAR + "y = Mul(z, seq_lens)")
    np.testing.assert_allclose(load(path).scores(OBS), logits(path), atol=1e-5)


def test_unitys_model_is_given_the_masks_that_there_are():
    agent = load(Path(__file__).parent / "fixtures/libraries/unity-discrete.onnx", masked=True)
    assert agent.white_box and MASKS[np.arange(40), play(agent, MASKS)].all()


@pytest.mark.parametrize("shape", ["4,84,84", "84,84,4"])
def test_an_atari_model_is_tried_on_its_own_frames(write, shape):
    signature = f"(float[N,{shape}] obs) => (float[N,6] y)"
    weights = {"v": (4 * 84 * 84, 6), "brightest": np.float32(255)}
    path = write(signature, "f = Flatten(obs) y = MatMul(f, v)", **weights)
    with pytest.raises(InputError, match="--pixels raw or --pixels unit"):
        brittle.load_agent(path, "ALE/Pong-v5")
    divided = brittle.load_agent(path, "ALE/Pong-v5", pixels="unit")
    path = write(signature, "d = Div(obs, brightest) f = Flatten(d) y = MatMul(f, v)", **weights)
    dividing = brittle.load_agent(path, "ALE/Pong-v5")
    frames = np.random.default_rng(0).integers(0, 256, (2, 84, 84, 4), np.uint8)
    shown = frames.transpose(0, 3, 1, 2) if shape.startswith("4") else frames
    for agent in (divided, dividing):
        assert any("AtariWrapper" in note for note in agent.origin.notes)
        np.testing.assert_allclose(agent.scores(frames), shown.reshape(2, -1) / 255 @ weight_of(path, "v"), atol=0.01)


def test_one_other_number_is_no_action(write):
    path = write("(float[N,4] obs) => (float[N,1] y)", "z = MatMul(obs, v) y = Tanh(z)", v=(4, 1))
    with pytest.raises(InputError, match="which is no action"):
        load(path, actions=spaces.Discrete(2))


def test_an_action_that_is_not_the_best_score_is_caught_at_load(write):
    path = write(CHOICE, LINEAR + "r = Relu(z) y = ArgMax<axis=1, keepdims=0, select_last_index=1>(r)")
    agent = load(path)
    assert "action differs" in agent.origin.notes[-1]
    np.testing.assert_array_equal(agent.act(OBS), list(deployed(path, OBS)))


def test_a_saved_agent_needs_no_onnx_package(write, tmp_path):
    path = write(PLAIN, LINEAR + "y = Tanh(z)")
    saved = tmp_path / "agent.safetensors"
    brittle.save_agent(load(path), saved)
    script = (
        "import sys; sys.modules['onnx'] = sys.modules['onnxruntime'] = None; import brittle; "
        f"print(brittle.load_agent({str(saved)!r}).act({OBS.tolist()}).tolist())"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str(logits(path).argmax(1).tolist())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["vector", "pixels"])
def test_stable_baselines3s_documented_export_has_the_scores_of_its_zip(tmp_path, kind):
    torch = pytest.importorskip("torch")
    sb3 = pytest.importorskip("stable_baselines3")

    class Exported(torch.nn.Module):
        def __init__(self, policy):
            super().__init__()
            self.policy = policy

        def forward(self, observation):
            return self.policy(observation, deterministic=True)

    space = VECTOR if kind == "vector" else spaces.Box(0, 255, (2, 36, 36), np.uint8)
    options = {} if kind == "vector" else {"features_extractor_kwargs": {"features_dim": 8}}
    policy = "MlpPolicy" if kind == "vector" else "CnnPolicy"
    model = sb3.PPO(policy, Stage(space), n_steps=64, policy_kwargs=options, seed=0, device="cpu")
    model.save(tmp_path / "ppo.zip")
    torch.onnx.export(Exported(model.policy), (torch.zeros(1, *space.shape),), tmp_path / "ppo.onnx", dynamo=False)
    exported, zipped = (brittle.load_agent(tmp_path / name, partial(Stage, space)) for name in ("ppo.onnx", "ppo.zip"))
    space.seed(0)
    observations = np.array([space.sample() for _ in range(8)])
    assert exported.outputs == zipped.outputs
    np.testing.assert_allclose(exported.scores(observations), zipped.scores(observations), atol=1e-7, rtol=1e-4)
