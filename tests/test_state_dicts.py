"""State dicts and whole modules as people save them, beside PyTorch's own answers."""

import copy
import pickle
import re
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import safetensors.numpy
from onnx_models import Stage

import brittle
from brittle import InputError

torch = pytest.importorskip("torch", reason="needs the peers group")
nn = torch.nn
Linear = nn.Linear
relu = torch.relu

VECTORS = gym.spaces.Box(-9, 9, (4,))
THREE = gym.spaces.Discrete(3)
UNIT = gym.spaces.Box(-1, 1, (2,))
WIDE = gym.spaces.Box(np.float32([-2, 0]), np.float32([2, 6]))
OBS = torch.as_tensor(np.random.default_rng(0).normal(0, 2, (64, 4)), dtype=torch.float32)


def model(**parts):
    """A pair is a linear layer, and a list a Sequential."""

    def made(part):
        return (
            Linear(*part)
            if isinstance(part, tuple)
            else nn.Sequential(*map(made, part))
            if type(part) is list
            else part
        )

    torch.manual_seed(0)
    module = nn.Module()
    for name, part in parts.items():
        is_buffer = isinstance(part, torch.Tensor)
        module.register_buffer(name, part) if is_buffer else module.add_module(name, made(part))
    for name, tensor in module.state_dict().items():
        if name.endswith(("weight", "bias", "running_mean")) and "action" not in name.partition(".")[0][:7].rstrip("_"):
            tensor += 0.4 * torch.randn(tensor.shape)
    return module.eval()


def through(module, names, activation=relu):
    x = OBS
    for name in names.split()[:-1]:
        x = activation(module.get_submodule(name)(x))
    return module.get_submodule(names.split()[-1])(x)


@pytest.fixture
def load(tmp_path):
    def load(content, activation="relu", actions=THREE, observations=VECTORS, name="agent.pt", **options):
        torch.save(content, tmp_path / name)
        return brittle.load_agent(
            tmp_path / name, partial(Stage, observations, actions), activation=activation, **options
        )

    return load


def assert_scores(agent, expected, observations=OBS):
    np.testing.assert_allclose(agent.scores(np.asarray(observations)), expected.detach(), atol=2e-4)


def offered(error, option):
    return re.findall(rf"--{option} ([\w.,]*\w)", str(error.value))


@pytest.mark.parametrize(
    ("parts", "acting"),
    [
        ({"head": (8, 3), "body": (4, 8)}, "body head"),
        ({"out": (6, 3), "middle": (8, 6), "first": (4, 8)}, "first middle out"),
        ({"head": (8, 3), "fc2": (8, 8), "fc1": (4, 8), "fc3": (8, 8)}, "fc1 fc2 fc3 head"),
        ({"fc1": (4, 6), "q_values": (6, 3)}, "fc1 q_values"),
        ({"fc1": (4, 6), "value": (6, 3)}, "fc1 value"),
        ({"fc": (4, 8), "val": (8, 1), "adv": (8, 3)}, "fc adv"),
        ({"fc1": (4, 8), "fc2": (8, 8), "fc3": (8, 1), "fc4": (8, 3)}, "fc1 fc2 fc4"),
        ({"fc": (4, 8), "b1": (8, 8), "c1": (8, 8), "b2": (8, 1), "c2": (8, 3)}, "fc c1 c2"),
        ({"fc": (4, 8), "value1": (8, 8), "adv1": (8, 8), "value2": (8, 1), "adv2": (8, 3)}, "fc adv1 adv2"),
        ({"q1": [(4, 8), nn.ReLU(), (8, 3)], "pi": [(4, 8), nn.ReLU(), (8, 3)]}, "pi"),
        ({"target_net": [(4, 8), nn.ReLU(), (8, 3)], "eval_net": [(4, 8), nn.ReLU(), (8, 3)]}, "eval_net"),
        ({"critic": [(4, 8), nn.ReLU(), (8, 3)], "net": [(4, 8), nn.ReLU(), (8, 3)]}, "net"),
    ],
)
def test_heads_under_any_names_and_in_any_order(load, parts, acting):
    module = model(**parts)
    assert_scores(load(module.state_dict()), through(module, acting))


@pytest.mark.parametrize(
    ("parts", "readings"),
    [
        ({"one": [(4, 8), nn.ReLU(), (8, 3)], "two": [(4, 8), nn.ReLU(), (8, 3)]}, ["one", "two"]),
        ({"out": (8, 3), "up": (8, 8), "down": (8, 8), "start": (4, 8)}, ["start up down out", "start down up out"]),
        ({"fc1": (4, 8), "left": (8, 3), "right": (8, 3)}, ["fc1 left", "fc1 right"]),
        (
            {"fc1": (4, 8), "fc2_x": (8, 8), "fc2_y": (8, 8), "adv": (8, 3), "val": (8, 1)},
            ["fc1 fc2_x adv", "fc1 fc2_y adv"],
        ),
    ],
)
def test_two_readings_are_both_named_and_each_option_gives_its_own(load, parts, readings):
    module = model(**parts)
    with pytest.raises(InputError, match="more than one way") as error:
        load(module.state_dict())
    assert offered(error, "acting") == [reading.replace(" ", ",") for reading in readings]
    for reading in readings:
        assert_scores(load(module.state_dict(), acting=reading.replace(" ", ",")), through(module, reading))


def test_networks_are_not_joined_where_there_are_as_many_actions_as_features(load):
    module = model(one=[(4, 8), nn.ReLU(), (8, 4)], two=[(4, 8), nn.ReLU(), (8, 4)])
    with pytest.raises(InputError, match="--acting one or --acting two"):
        load(module.state_dict(), actions=gym.spaces.Discrete(4))
    narrow = model(net=[(4, 4), nn.ReLU(), (4, 4)])
    assert_scores(load(narrow.state_dict(), actions=gym.spaces.Discrete(4)), narrow.net(OBS))


def test_the_parts_of_a_checkpoint(load):
    module = model(encoder=[(4, 8), nn.ReLU()], policy=[(8, 3)], old=[(4, 3)])
    saved = {name: part.state_dict() for name, part in module.named_children()}
    assert_scores(load(saved), module.policy(module.encoder(OBS)))
    assert_scores(load(saved, acting="old"), module.old(OBS))
    with pytest.raises(InputError, match=r"no layer under actor.*encoder.0"):
        load(saved, acting="actor")


def test_a_file_without_an_order_is_read_by_its_sizes(tmp_path):
    module = model(start=(4, 8), middle=(8, 6), end=(6, 3))
    tensors = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
    safetensors.numpy.save_file(tensors, tmp_path / "agent")
    assert_scores(brittle.load_agent(tmp_path / "agent", activation="relu"), through(module, "start middle end"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("kind", ["torch", "safetensors", "pickle"])
def test_other_precisions_and_containers(tmp_path, dtype, kind):
    import safetensors.torch

    network = model(net=[(4, 8), nn.ReLU(), (8, 3)]).net.to(dtype)
    path = tmp_path / "agent"
    writers = {"torch": torch.save, "safetensors": safetensors.torch.save_file}
    writers.get(kind, lambda state, _: path.write_bytes(pickle.dumps(state)))(network.state_dict(), path)
    assert_scores(brittle.load_agent(path, activation="relu"), network.float()(OBS))


@pytest.mark.parametrize(
    "layers",
    [
        [(4, 8), nn.LayerNorm(8), nn.ReLU(), (8, 8), nn.LayerNorm(8), nn.ReLU(), nn.Dropout(), (8, 3)],
        [nn.LayerNorm(4), (4, 8), nn.ReLU(), nn.LayerNorm(8), (8, 3)],
        [(4, 8), nn.BatchNorm1d(8), nn.ReLU(), (8, 3)],
        [(4, 8), nn.PReLU(), (8, 8), nn.PReLU(init=0.5), (8, 3)],
    ],
)
def test_normalisations_in_a_sequential(load, layers):
    module = model(net=layers)
    assert_scores(load(module.state_dict()), module.net(OBS))


def test_a_named_normalisation_may_come_before_or_after_the_activation(load):
    module = model(fc1=(4, 8), fc2=(8, 8), fc3=(8, 3), ln1=nn.LayerNorm(8), ln2=nn.LayerNorm(8))
    with pytest.raises(InputError, match="fc1, ln1, fc2, ln2, fc3") as error:
        load(module.state_dict())
    after, before = offered(error, "activation")
    first, second = nn.Sequential(module.fc1, module.ln1), nn.Sequential(module.fc2, module.ln2)
    assert_scores(load(module.state_dict(), after), module.fc3(relu(second(relu(first(OBS))))))
    expected = module.fc3(module.ln2(relu(module.fc2(module.ln1(relu(module.fc1(OBS)))))))
    assert_scores(load(module.state_dict(), before), expected)


@pytest.mark.parametrize(
    ("head", "scores"),
    [
        ("quantiles", lambda out: out.view(-1, 3, 5).mean(2)),
        ("quantiles-first", lambda out: out.view(-1, 5, 3).mean(1)),
        ("atoms", lambda out: out.view(-1, 3, 5).softmax(2) @ torch.arange(5.0)),
    ],
)
def test_the_layout_of_a_distributional_head_is_never_guessed(load, head, scores):
    module = model(net=[(4, 8), nn.ReLU(), (8, 15)])
    with pytest.raises(InputError, match=f"each action has 5.*--head {head}"):
        load(module.state_dict())
    assert_scores(load(module.state_dict(), head=head), scores(module.net(OBS)))


def test_cleanrls_c51_has_its_atoms(load):
    module = model(atoms=torch.linspace(-10, 10, 5), network=[(4, 8), nn.ReLU(), (8, 15)])
    agent = load({"model_weights": module.state_dict(), "args": {"n_atoms": 5, "v_min": -10}})
    assert_scores(agent, module.network(OBS).view(-1, 3, 5).softmax(2) @ module.atoms)


def test_the_policy_that_sb3_contribs_qr_dqn_saves(load):
    contrib = pytest.importorskip("sb3_contrib")
    trained = contrib.QRDQN("MlpPolicy", Stage(VECTORS, THREE), policy_kwargs={"n_quantiles": 5}, buffer_size=9, seed=0)
    assert_scores(load(trained.policy.state_dict()), trained.policy.quantile_net(OBS).mean(1))


def test_a_noisy_layer_acts_with_its_means(load):
    module = model(fc=(4, 8), out=(8, 3))
    state = {f"{name}_mu" if "out" in name else name: tensor for name, tensor in module.state_dict().items()}
    noise = {
        f"out.{name}_{part}": state[f"out.{name}_mu"] + 1
        for name in ("weight", "bias")
        for part in ("sigma", "epsilon")
    }
    assert_scores(load(state | noise), through(module, "fc out"))


@pytest.mark.parametrize("start", [0, 3])
def test_discrete_observations_one_hot_embedded_or_as_a_number(load, start):
    space = gym.spaces.Discrete(6, start=start)
    states = torch.arange(6)
    one_hot = model(net=[(6, 8), nn.ReLU(), (8, 3)])
    assert_scores(load(one_hot.state_dict(), observations=space), one_hot.net(torch.eye(6)), states + start)
    number = model(net=[(1, 8), nn.ReLU(), (8, 3)])
    assert_scores(
        load(number.state_dict(), observations=space), number.net(states[:, None] + 0.0 + start), states + start
    )
    embedded = model(emb=nn.Embedding(6, 5), fc1=(5, 8), fc2=(8, 3))
    with pytest.raises(InputError, match="follows the layer emb"):
        load(embedded.state_dict(), observations=space)
    agent = load(embedded.state_dict(), "identity,relu,identity", observations=space)
    assert_scores(agent, embedded.fc2(relu(embedded.fc1(embedded.emb(states)))), states + start)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"conv": nn.Conv2d(1, 2, 3), "fc": (8, 3)}, "convolution, whose stride"),
        ({"lstm": nn.LSTM(4, 8), "fc": (8, 3)}, "recurrent"),
        ({"fc": (4, 8), "res_block": (8, 8), "out": (8, 3)}, "no plain chain"),
        ({"fc": (4, 8), "gain": torch.ones(8), "out": (8, 3)}, "gain is no part"),
        ({"critic": [(4, 8), nn.ReLU(), (8, 1)]}, "only a critic"),
        ({"fc": (4, 8), "value_head": (8, 7), "action_head": (8, 5)}, "without value_head.*--acting"),
        ({"left": (2, 4), "right": (2, 4), "out": (8, 3)}, "do not form one chain"),
    ],
)
def test_the_true_cause_is_named(load, parts, message):
    with pytest.raises(InputError, match=message) as error:
        load(model(**parts).state_dict())
    assert "Check --env" not in str(error.value)


def test_one_output_is_a_chance_only_behind_a_sigmoid(load):
    module = model(fc1=(4, 8), fc2=(8, 1))
    with pytest.raises(InputError, match="--activation relu,sigmoid"):
        load(module.state_dict(), actions=gym.spaces.Discrete(2))
    agent = load(module.state_dict(), "relu,sigmoid", gym.spaces.Discrete(2))
    assert_scores(agent, nn.functional.pad(through(module, "fc1 fc2"), (1, 0)))


def test_cleanrls_gaussian_policy(load):
    layers = [(4, 8), nn.Tanh()]
    module = model(actor_logstd=torch.tensor([[-1.0, 0.5]]), critic=[*layers, (8, 1)], actor_mean=[*layers, (8, 2)])
    agent = load(module.state_dict(), "tanh", UNIT)
    expected = torch.cat([module.actor_mean(OBS), module.actor_logstd.expand(64, 2)], 1)
    assert agent.outputs == "gaussian"
    np.testing.assert_allclose(agent.network(OBS.numpy()), expected.detach(), atol=1e-5)
    with pytest.raises(InputError, match="does not save the statistics"):
        load(module.state_dict(), "tanh", UNIT, name="ppo_continuous_action.cleanrl_model")


@pytest.mark.parametrize("size", [1, 2])
def test_cleanrls_td3_and_sac_carry_their_scale(load, size):
    box = gym.spaces.Box(WIDE.low[:size], WIDE.high[:size])
    scaling = {"action_scale": torch.tensor([2.0, 3.0][:size]), "action_bias": torch.tensor([0.0, 3.0][:size])}
    td3 = model(fc1=(4, 8), fc2=(8, 8), fc_mu=(8, size))
    sac = model(fc1=(4, 8), fc2=(8, 8), fc_mean=(8, size), fc_logstd=(8, size))
    critic = model(fc1=(4 + size, 8), fc2=(8, 8), fc3=(8, 1)).state_dict()
    for content, means in [
        ((scaling | td3.state_dict(), critic, copy.deepcopy(critic)), through(td3, "fc1 fc2 fc_mu")),
        (scaling | sac.state_dict(), through(sac, "fc1 fc2 fc_mean")),
    ]:
        assert_scores(load(content, actions=box), means.tanh() * scaling["action_scale"] + scaling["action_bias"])


def test_a_sequential_shows_that_nothing_follows_its_last_layer(load):
    network = model(net=[(4, 8), nn.ReLU(), (8, 2)]).net
    np.testing.assert_allclose(
        load(network.state_dict(), actions=UNIT).act(OBS), network(OBS).detach().clip(-1, 1), 1e-5
    )


def test_a_last_tanh_and_its_units_are_never_guessed(load):
    module = model(net=[(4, 8), nn.ReLU(), (8, 2)])
    for state in (module.state_dict(), nn.Sequential(*module.net, nn.Tanh()).state_dict()):
        with pytest.raises(InputError, match="--activation relu,tanh or --activation relu,identity"):
            load(state, actions=UNIT)
    unit = module.net(OBS).tanh()
    assert_scores(load(state, "relu,tanh", UNIT), unit)
    with pytest.raises(InputError, match="--action-units"):
        load(state, "relu,tanh", WIDE)
    assert_scores(
        load(state, "relu,tanh", WIDE, action_units="unit"), unit * torch.tensor([2, 3]) + torch.tensor([0, 3])
    )
    assert_scores(load(state, "relu,tanh", WIDE, action_units="env"), unit)


def test_one_name_is_the_list_of_a_single_layer(load):
    network = model(net=[(4, 2), nn.Tanh()]).net
    with pytest.raises(InputError, match="--activation tanh or --activation identity"):
        load(network.state_dict(), None, UNIT)
    assert_scores(load(network.state_dict(), "tanh", UNIT), network(OBS))


def test_means_beside_deviations(load):
    module = model(net=[(4, 8), nn.ReLU(), (8, 4)])
    with pytest.raises(InputError, match=r"--head gaussian.*--head squashed"):
        load(module.state_dict(), actions=UNIT)
    assert_scores(load(module.state_dict(), actions=UNIT, head="gaussian"), module.net(OBS)[:, :2])
    assert_scores(load(module.state_dict(), actions=UNIT, head="squashed"), module.net(OBS)[:, :2].tanh())


@pytest.mark.parametrize("zipped", [True, False])
def test_a_whole_sequential_needs_no_option(tmp_path, zipped):
    inner = [(8, 8), nn.LayerNorm(8, 0.1, False), nn.GELU("tanh"), nn.Dropout()]
    layers = [(4, 8), nn.LeakyReLU(0.2), inner, nn.BatchNorm1d(8), nn.PReLU(8), nn.Hardtanh(-0.5, 2), (8, 3)]
    network = model(net=[*layers, nn.Softmax(-1)]).net
    torch.save(network, tmp_path / "agent.pt", _use_new_zipfile_serialization=zipped)
    assert_scores(brittle.load_agent(tmp_path / "agent.pt"), network[:-1](OBS))


@pytest.mark.parametrize("shape", [(2, 9, 12), (9, 12, 2)])
def test_a_whole_sequential_of_convolutions(load, shape):
    windows = [nn.Conv2d(2, 4, (3, 2), 2, 1), nn.GroupNorm(2, 4), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)]
    network = model(net=[*windows, nn.Conv2d(4, 2, 3, padding="same"), nn.AvgPool2d(2), nn.Flatten(), (4, 3)]).net
    frames = np.random.default_rng(0).integers(0, 256, (8, *shape), np.uint8)
    shown = torch.as_tensor(frames if shape[0] == 2 else frames.transpose(0, 3, 1, 2)) / 255
    space = gym.spaces.Box(0, 255, shape, np.uint8)
    assert_scores(load(network, observations=space, pixels="unit"), network(shown), frames)


def test_whole_modules_in_a_checkpoint(load):
    module = model(actor=[(4, 8), nn.ELU(), (8, 3)], critic=[(4, 1)], spare=[(4, 3)])
    saved = {"actor": module.actor, "critic": module.critic, "obs_mean": torch.ones(4), "obs_std": torch.full((4,), 2)}
    assert_scores(load(saved), module.actor((OBS - 1) / 2))
    with pytest.raises(InputError, match="--acting actor or --acting spare"):
        load(saved | {"spare": module.spare})


class Flipped(nn.Sequential):
    def forward(self, x):
        return super().forward(x.flip(-1))


def test_a_module_with_code_of_its_own_is_refused(load):
    with pytest.raises(InputError, match=r"would run test_state_dicts.Flipped"):
        load(Flipped(Linear(4, 3)))
    with pytest.raises(InputError, match="Softshrink"):
        load(nn.Sequential(Linear(4, 3), nn.Softshrink()))
