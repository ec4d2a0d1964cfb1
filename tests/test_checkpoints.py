"""State dicts: what is saved around the weights, and what their numbering shows."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from toys import Noise

import brittle
from brittle import InputError

torch = pytest.importorskip("torch", reason="needs the peers group")
nn = torch.nn

MEAN = torch.tensor([0.5, -1.0, 0.0, 2.0])
STD = torch.tensor([0.05, 2.0, 0.5, 1.0])
VAR = STD**2
COUNT = torch.tensor(9.0)
OBS = torch.as_tensor(np.random.default_rng(0).uniform(-2, 2, (64, 4)), dtype=torch.float32)
RETURNS = {"mean": torch.tensor([3.0]), "var": torch.tensor([4.0]), "count": COUNT}


class RunningMeanStd(SimpleNamespace):
    __reduce__ = object.__reduce__


def mlp(*parts):
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(*part) if isinstance(part, tuple) else part for part in parts))


def prefixed(prefix, entries):
    return {f"{prefix}.{name}": value for name, value in entries.items()}


def standardised(deviation=STD, clip=np.inf):
    return ((OBS - MEAN) / deviation).clamp(-clip, clip)


NET = mlp((4, 8), nn.ReLU(), (8, 3))
WEIGHTS = NET.state_dict()
MOMENTS = {"mean": MEAN.numpy(), "var": VAR.numpy(), "count": 9.0}
RSL = {"_mean": MEAN[None], "_var": VAR[None], "_std": STD[None], "count": COUNT}


@pytest.fixture
def load(tmp_path):
    def load(content, activation="relu", **options):
        torch.save(content, tmp_path / "agent.pt")
        return brittle.load_agent(tmp_path / "agent.pt", Noise, activation=activation, **options)

    return load


def assert_scores(agent, expected):
    np.testing.assert_allclose(agent.scores(OBS.numpy()), expected.detach(), atol=1e-4)


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        ({"model": WEIGHTS, "obs_mean": MEAN, "obs_std": STD, "epsilon": 0.05, "mean_reward": 3.0}, standardised()),
        (
            {"model": WEIGHTS, "state_mean": MEAN.tolist(), "state_var": VAR.tolist(), "clip_obs": 2},
            standardised(clip=2),
        ),
        ({"run": {"actor": WEIGHTS, "env": {"obs_rms": MOMENTS, "ret_rms": RETURNS}}}, standardised(clip=10)),
        ({"model": WEIGHTS, "normalizers": [RunningMeanStd(**MOMENTS)], "norm_obs": True}, standardised(clip=10)),
        (
            {"model": WEIGHTS, "obs_rms": RunningMeanStd(**MOMENTS, clip_max=3.0, eps=0.1)},
            standardised((VAR + 0.1).sqrt(), 3),
        ),
        ({"model": WEIGHTS, "obs_rms": RunningMeanStd(**MOMENTS, clip_max=None, eps=1e-8)}, standardised()),
        ({"mean": MEAN, "std": STD, **prefixed("net", WEIGHTS), **prefixed("ret_rms", RETURNS)}, standardised()),
        (
            {
                "policy": WEIGHTS,
                "state_preprocessor": {"running_mean": MEAN, "running_variance": VAR, "current_count": COUNT},
                "value_preprocessor": {"running_mean": COUNT[None], "running_variance": COUNT[None]},
            },
            standardised(clip=5),
        ),
        (
            {
                "model": prefixed("a2c_network.actor_mlp", WEIGHTS)
                | prefixed("running_mean_std", {"running_mean": MEAN, "running_var": VAR, "count": COUNT})
                | prefixed("value_mean_std", {"running_mean": COUNT[None], "running_var": COUNT[None]})
            },
            standardised((VAR + 1e-5).sqrt(), 5),
        ),
        (
            {
                "model_state_dict": WEIGHTS,
                "obs_norm_state_dict": RSL,
                "critic_obs_norm_state_dict": RSL | {"_mean": STD},
            },
            standardised(STD + 0.01),
        ),
        (prefixed("actor", WEIGHTS) | prefixed("actor_obs_normalizer", RSL), standardised(STD + 0.01)),
        (
            {
                "model": WEIGHTS,
                "optimizer": {"state": {0: {"exp_avg": MEAN}}},
                "scaler": {"scale": 65536.0, "growth_factor": 2.0},
                "reward_normalizer": RETURNS,
                "args": {"norm_adv": True, "max_grad_norm": 0.5, "clip_coef": 0.2, "obs_dim": 4, "norm_obs": False},
            },
            OBS,
        ),
    ],
)
def test_stored_statistics_are_applied_as_their_library_applies_them(load, content, shown):
    agent = load(content)
    assert_scores(agent, NET(shown))
    assert any("agent.pt" in note for note in agent.origin.notes) == (shown is not OBS)


@pytest.mark.parametrize(
    "extra",
    [
        {"obs_mean": MEAN},
        {"obs_scale": 0.1},
        {"divisor": STD},
        {"obs_rms": (MEAN, VAR, 9)},
        {"config": {"normalize_observations": True}},
        {"obs_rms": MOMENTS, "normalize_obs": False},
        {"obs_rms": MOMENTS, "input_mean": STD, "input_std": STD},
    ],
)
def test_unclear_preprocessing_is_refused_until_the_user_decides(load, extra):
    with pytest.raises(InputError, match="--no-vecnormalize"):
        load({"model": WEIGHTS, **extra})
    assert_scores(load({"model": WEIGHTS, **extra}, no_vecnormalize=True), NET(OBS))


def test_a_checkpoints_wrappers_and_arguments_are_not_dropped(load):
    with pytest.raises(InputError, match="lacks Flip"):
        load({"model": WEIGHTS, "config": {"wrappers": ["my.Flip"]}})


@pytest.mark.parametrize("name", ["obs_rms.pkl", "run3_vecnorm_final.pkl", "env.pkl", "obs_stats.npz"])
def test_statistics_beside_a_state_dict_are_not_ignored(load, tmp_path, name):
    if name.endswith(".npz"):
        np.savez(tmp_path / name, **MOMENTS)
    else:
        (tmp_path / name).write_bytes(pickle.dumps(RunningMeanStd(**MOMENTS)))
    with pytest.raises(InputError, match=name):
        load(WEIGHTS)
    assert_scores(load(WEIGHTS, vecnormalize=tmp_path / name), NET(standardised(clip=10)))


@pytest.mark.parametrize(
    "network",
    [
        mlp((4, 8), (8, 8), nn.ReLU(), (8, 3)),
        mlp(nn.Flatten(), (4, 8), nn.ReLU(), nn.Dropout(0), (8, 8), (8, 3)),
        mlp((4, 8), (8, 3)),
        mlp(mlp((4, 8), nn.ReLU()), mlp((8, 8)), (8, 3)),
    ],
)
def test_activations_stand_only_where_a_sequential_has_room(load, network):
    assert_scores(load(network.state_dict()), network(OBS))


def test_a_module_list_has_its_activations_in_forward(load):
    network = mlp((4, 8), nn.ReLU(), (8, 8), nn.ReLU(), (8, 3))
    assert_scores(load(nn.ModuleDict({"layers": nn.ModuleList(network[::2])}).state_dict()), network(OBS))


def test_an_activation_that_the_file_cannot_show_is_asked_for(load):
    network = mlp((4, 8), nn.ReLU(), (8, 8), (8, 3))
    state = nn.ModuleDict({"body": network[:3], "head": network[3]}).state_dict()
    with pytest.raises(InputError, match="relu,relu,identity or --activation relu,identity,identity"):
        load(state)
    assert_scores(load(state, "relu,identity,identity"), network(OBS))
