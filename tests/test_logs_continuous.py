"""Logs with Box actions are read in the environment's units, or refused with the cause."""

import functools
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from test_logs_toys import judge, source_of

import brittle
from brittle import InputError
from brittle.commands.outputs import is_recording
from brittle.demos.dynamics import Dynamics
from brittle.demos.load import load_demonstrations

LOW = np.float32([-5, 0, -0.5])
HIGH = np.float32([5, 20, 0.25])
CENTRE = (LOW + HIGH) / 2
RADIUS = (HIGH - LOW) / 2
BARE = ["obs", "action", "reward"]
DONE = [*BARE, "done"]
FULL = [*BARE, "next_obs", "terminated", "truncated"]
OBS = ["obs_0", "obs_1", "obs_2"]
ACTION = ["action_0", "action_1", "action_2"]


class Crane(gym.Env):
    """Three motors of unequal strength, and as many features, so that shapes alone tell nothing apart."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)

    def __init__(self, low=LOW, high=HIGH):
        self.action_space = gym.spaces.Box(low, high)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.place = self.np_random.uniform(-1, 1, 3)
        return self.place, {}

    def step(self, action):
        if not self.action_space.contains(action):
            raise ValueError(action)
        self.steps += 1
        self.place = self.place + 0.08 * (action - CENTRE) / RADIUS + 0.03 * np.sin(self.place[::-1])
        late = self.steps == 50
        return self.place, -float(self.place @ self.place), self.place[0] > 1 and not late, late, {}


def steer(obs):
    return np.float32(CENTRE + RADIUS * np.tanh(0.5 * np.roll(obs, 1) - 0.3 * obs))


POLICIES = {
    "steering": lambda obs, rng: steer(obs),
    "gaussian": lambda obs, rng: steer(obs) + RADIUS * rng.normal(0, 0.6, 3),
    "uniform": lambda obs, rng: rng.uniform(LOW, HIGH),
    "gentle": lambda obs, rng: rng.uniform([-1, 0, -0.2], [1, 1, 0.2]) * 0.9,
    "damping": lambda obs, rng: np.clip(-0.3 * obs[2:], -1, 1),
    "pumping": lambda obs, rng: np.clip(obs[2:], -2, 2),
    "stepping": lambda obs, rng: rng.integers(3, size=1),
    "flailing": lambda obs, rng: rng.uniform(-1, 1, 3),
}


@functools.cache
def played(policy="steering", world=Crane, workers=1, steps=600):
    """The environments take turns, a row each."""
    rng = np.random.default_rng(0)
    rows = []
    for worker in range(workers):
        env = source_of(world).make()
        obs = env.reset(seed=worker)[0]
        for tick in range(steps // workers):
            action = np.float32(POLICIES[policy](obs, rng))
            following, reward, terminated, truncated, _ = env.step(
                action.clip(env.action_space.low, env.action_space.high)
            )
            rows.append((obs, action, reward, following, terminated, truncated, terminated or truncated, worker, tick))
            obs = env.reset()[0] if terminated or truncated else following
    table = pd.DataFrame(rows, columns=[*FULL, "done", "env_id", "time"])
    return table.sort_values(["time", "env_id"], ignore_index=True)


def arrays(table, columns=FULL):
    return {name: np.array(table[name].tolist()) for name in columns}


def flat(log):
    columns = {}
    for name, values in log.items():
        columns |= {name: values} if values.ndim == 1 else {f"{name}_{i}": one for i, one in enumerate(values.T)}
    return pd.DataFrame(columns)


@pytest.fixture
def read(tmp_path):
    """A dict is saved as an archive, and a table as CSV."""

    def read(log, world=Crane, **options):
        path = tmp_path / ("log.npz" if isinstance(log, dict) else "log.csv")
        if isinstance(log, dict):
            np.savez(path, **log)
        else:
            log.to_csv(path, index=False, **options)
        return load_demonstrations(path, source_of(world))

    return read


@pytest.fixture(params=[dict, flat], ids=["npz", "csv"])
def form(request):
    return request.param


def assert_true(demos, truth):
    truth = truth.sort_values(["env_id", "time"])
    unfinished = ~truth.groupby("env_id").done.last()
    assert demos.actions.dtype == np.float32
    np.testing.assert_array_equal(demos.actions, truth.action.tolist())
    np.testing.assert_array_equal(demos.observations, truth.obs.tolist())
    assert judge(demos, truth)[0] == 0
    assert demos.last.sum() == demos.episodes == truth.done.sum() + unfinished.sum()
    assert demos.terminals == truth.terminated.sum()


@pytest.mark.parametrize("name", ["log.npz", "log.csv", "log.tsv"])
def test_a_recording_reads_back_exactly(name, tmp_path):
    recorded = brittle.record(steer, Crane, steps=200, out=tmp_path / name)
    found = load_demonstrations(tmp_path / name, source_of(Crane))
    for field in ("observations", "actions", "rewards", "next_observations", "terminated", "last"):
        np.testing.assert_array_equal(getattr(found, field), getattr(recorded, field), field, strict=True)
    assert not found.notes and is_recording(tmp_path / name)


def test_only_what_older_releases_would_misread_has_a_new_format(tmp_path):
    brittle.record(steer, Crane, steps=5, out=tmp_path / "box.npz")
    brittle.record(lambda obs: 0, "CartPole-v1", steps=5, out=tmp_path / "discrete.npz")
    assert [np.load(tmp_path / name)["format"] for name in ("box.npz", "discrete.npz")] == [2, 1]


@pytest.mark.parametrize("memory", [False, True])
def test_a_copy_is_cloned_from_a_log(memory, tmp_path):
    flat(arrays(played(), DONE)).to_csv(tmp_path / "log.csv")
    copy = brittle.clone(tmp_path / "log.csv", Crane, episodes=2, memory=memory)
    assert copy.terminals == played().terminated.sum() > 0
    assert copy.evaluation.mean == pytest.approx(brittle.evaluate(steer, Crane, episodes=2).mean, rel=0.2)


def renamed(table, old, new):
    return table.rename(columns=dict(zip(old, new, strict=True)))


def packed(table, show):
    return table.drop(columns=ACTION).assign(action=[show(row) for row in table[ACTION].to_numpy()])


TABLES = {
    "from one": lambda table: renamed(table, ACTION, ["a1", "a2", "a3"]),
    "brackets": lambda table: renamed(table, ACTION, ["act[0]", "act[1]", "act[2]"]),
    "dots": lambda table: renamed(table, ACTION, ["Action.0", "Action.1", "Action.2"]),
    "reversed": lambda table: table[table.columns[::-1]],
    "lists": lambda table: packed(table, lambda row: str(row.tolist())),
    "arrays": lambda table: packed(table, partial(np.array2string, floatmode="unique", precision=None)),
    "joined by commas": lambda table: packed(table, lambda row: ",".join(map(str, row))),
    "features called a": lambda table: renamed(table, OBS, ["a", "a1", "a2"]),
    "features about actions": lambda table: renamed(table, OBS, ["x", "prev_action", "prev_action_1"]),
    "a mask": lambda table: renamed(table, OBS, ["x", "y", "z"]).assign(action_mask=1),
}


@pytest.mark.parametrize("layout", TABLES)
def test_actions_are_found_in_a_table(layout, read):
    assert_true(read(TABLES[layout](flat(arrays(played(), DONE)))), played())


def test_a_spreadsheets_negative_number_is_no_tuple(read):
    table = flat(arrays(played("pumping", "Pendulum-v1")))
    with pytest.raises(InputError, match=r"Row 2, column 'action_0'.*minus sign"):
        read(table.assign(action_0=["(0.5)", *table.action_0[1:]]), "Pendulum-v1")


def test_decimal_commas(read):
    assert_true(read(flat(arrays(played())), sep=";", decimal=","), played())


@pytest.mark.parametrize(
    ("names", "message"), [(["action", "act_0", "act_1"], "both hold the action"), (["a0", "a1", "a3"], "skip")]
)
def test_doubtful_columns_are_refused(names, message, read):
    with pytest.raises(InputError, match=message):
        read(renamed(flat(arrays(played())), ACTION, names))


@pytest.mark.parametrize("columns", [DONE, FULL])
@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(("policy", "world"), [("steering", Crane), ("pumping", "Pendulum-v1")])
def test_a_buffer_with_an_axis_of_environments(policy, world, workers, columns, read):
    truth = played(policy, world, workers)
    log = {name: one.reshape(-1, workers, *one.shape[1:]) for name, one in arrays(truth, columns).items()}
    assert_true(read(log, world), truth)


@pytest.mark.parametrize("axes", [(-1,), (-1, 3)])
def test_an_action_of_one_number_needs_no_axis(axes, read):
    truth = played("pumping", "Pendulum-v1", axes[-1] if len(axes) > 1 else 1)
    log = {name: one.reshape(*axes, *one.shape[1:]) for name, one in arrays(truth).items()}
    assert_true(read(log | {"action": log["action"][..., 0]}, "Pendulum-v1"), truth)


def test_the_layouts_of_imitation_and_stable_baselines_2(read):
    truth = played("pumping", "Pendulum-v1")
    log = arrays(truth, [*FULL, "done"])
    starts = np.roll(log["done"], 1)
    assert_true(read({"obs": log["obs"], "actions": log["action"], "episode_starts": starts}, "Pendulum-v1"), truth)
    stops = np.flatnonzero(log["done"]) + 1
    obs = np.insert(log["obs"], stops, log["next_obs"][stops - 1], axis=0)
    log = {"obs": obs, "acts": log["action"], "indices": stops[:-1], "terminal": np.ones(len(stops), bool)}
    assert_true(read(log, "Pendulum-v1"), truth)


def test_minari_states_its_actions(tmp_path):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    truth = played()[: played().done.argmax() + 1]
    log = arrays(truth)
    episode = EpisodeBuffer(
        observations=np.concatenate([log["obs"], log["next_obs"][-1:]]),
        actions=log["action"],
        rewards=truth.reward.tolist(),
        terminations=truth.terminated.tolist(),
        truncations=truth.truncated.tolist(),
    )
    MinariStorage.new(tmp_path / "data", Crane.observation_space, Crane().action_space).update_episodes([episode])
    assert_true(load_demonstrations(tmp_path, source_of(Crane)), truth)
    with pytest.raises(InputError, match=r"log holds continuous.*to \[5, 20, 0.25\], but.*to \[10, 40, 0.5\]"):
        load_demonstrations(tmp_path, source_of(partial(Crane, LOW, 2 * HIGH)))


def test_a_recording_with_other_bounds_is_refused(tmp_path):
    brittle.record(steer, Crane, steps=5, out=tmp_path / "log.npz")
    with pytest.raises(InputError, match="log holds continuous"):
        load_demonstrations(tmp_path / "log.npz", source_of(partial(Crane, LOW, 2 * HIGH)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda actions: actions[:, :2], r"has the shape \(2,\)"),
        (lambda actions: np.where(np.arange(600)[:, None] == 3, np.nan, actions), "step 4 is NaN|Row 5.*finite"),
        (lambda actions: actions.argmax(1), "as discrete actions are"),
        (lambda actions: np.eye(3, dtype=int)[actions.argmin(1)], "as discrete actions are"),
        (lambda actions: actions + 100, "Nearly all"),
    ],
)
def test_wrong_actions_are_refused(change, message, form, read):
    log = arrays(played())
    with pytest.raises(InputError, match=message):
        read(form(log | {"action": change(log["action"])}))


def test_indices_are_not_taken_for_torques(form, read):
    log = arrays(played("stepping", "Pendulum-v1"))
    with pytest.raises(InputError, match="as discrete actions are"):
        read(form(log | {"action": log["action"].astype(int)}), "Pendulum-v1")
    assert "as discrete" in read(form(log), "Pendulum-v1").notes[0]


def test_whole_numbers_may_be_amounts(form, read):
    world = partial(Crane, np.zeros(3, np.float32), np.full(3, 9, np.float32))
    log = {"obs": np.zeros((6, 3)), "action": np.arange(18).reshape(6, 3) % 10}
    demos = read(form(log), world)
    assert (demos.actions == log["action"]).all() and not demos.notes


@pytest.mark.parametrize("size", [1, 4])
def test_continuous_actions_are_refused_for_a_discrete_environment(size, form, read):
    log = {"obs": np.zeros((9, 4)), "action": np.linspace(0.1, 0.9, 9 * size).reshape(9, size)}
    with pytest.raises(InputError, match="continuous"):
        read(form(log), "CartPole-v1")


def test_gaussian_actions_are_clipped_with_a_note(form, read):
    log = arrays(played("gaussian"), DONE)
    demos = read(form(log))
    clipped = log["action"].clip(LOW, HIGH)
    np.testing.assert_array_equal(demos.actions, clipped)
    (note,) = demos.notes
    assert note.startswith(f"{(clipped != log['action']).any(1).sum()} of the log's 600") and "clipped" in note


@pytest.mark.parametrize("columns", [DONE, FULL])
@pytest.mark.parametrize(
    ("policy", "world"),
    [("steering", Crane), ("gaussian", Crane), ("pumping", "Pendulum-v1"), ("damping", "Pendulum-v1")],
)
def test_scaled_actions_are_refused(policy, world, columns, read):
    log = arrays(played(policy, world), columns)
    with pytest.raises(InputError, match=r"scaled from -1 to 1.*observations change"):
        read(log | {"action": source_of(world).spaces.actions.to_unit(log["action"])}, world)


@pytest.mark.parametrize("columns", [DONE, FULL])
@pytest.mark.parametrize(("policy", "world"), [("gentle", Crane), ("damping", "Pendulum-v1")])
def test_a_gentle_agent_is_not_taken_for_a_scaled_one(policy, world, columns, read):
    log = arrays(played(policy, world), columns)
    assert np.abs(log["action"]).max() <= 1
    assert not read(log, world).notes


def test_without_successors_scaling_shows_where_the_actions_stop(read):
    log = arrays(played("uniform").sample(frac=1, random_state=0), BARE)
    with pytest.raises(InputError, match="never pass ±1"):
        read(log | {"action": (log["action"] - CENTRE) / RADIUS})
    log = arrays(played("pumping", "Pendulum-v1").sample(frac=1, random_state=0), BARE)
    assert "reach ±1" in read(log | {"action": log["action"] / 2}, "Pendulum-v1").notes[0]
    assert not read(log | {"action": log["action"] / 3}, "Pendulum-v1").notes


WORLDS = [("uniform", Crane), ("pumping", "Pendulum-v1"), ("flailing", "Hopper-v5")]
DISORDERS = {
    "newest first": lambda play: play()[::-1],
    "environments in turn": lambda play: play(3),
    "shuffled": lambda play: play().sample(frac=1, random_state=0),
    "thinned": lambda play: play()[3::4],
}


@pytest.mark.parametrize(("policy", "world"), WORLDS)
def test_rows_are_paired_only_where_they_follow(policy, world, read):
    if world == "Hopper-v5":
        pytest.importorskip("mujoco")
    play = partial(played, policy, world)
    assert_true(read(arrays(play(), DONE), world), play())
    for disorder, arranged in DISORDERS.items():
        demos = read(arrays(arranged(play), DONE), world)
        assert not demos.has_successor.any() and "not paired" in demos.notes[-1], disorder


def test_the_model_tells_actions_apart():
    log = arrays(played("uniform"))
    model = Dynamics(source_of(Crane), [log["action"]], None)
    true, false = (
        model.surprise(model.departures(log["obs"], actions), log["next_obs"]).mean()
        for actions in (log["action"], log["action"][::-1])
    )
    assert false > 2 * true


def test_joins_are_found_throughout_a_long_log(read):
    log = arrays(played("pumping", "Pendulum-v1")[:200], [*BARE, "terminated", "truncated"])
    log = {name: np.concatenate([one[:50], one[58:]] * 150) for name, one in log.items()}
    assert np.flatnonzero(read(log, "Pendulum-v1").last & ~log["truncated"]).tolist() == list(range(49, 192 * 150, 192))
