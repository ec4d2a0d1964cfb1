import gc
import tracemalloc
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from toys import Noise

import brittle
from brittle import InputError
from brittle.agents.policy import RandomPolicy
from brittle.demos.load import load_demonstrations, save_demonstrations
from brittle.envs.actions import DiscreteActions
from brittle.envs.source import open_env
from brittle.scoring.record import watch

FEATURES = [f"obs_{index}" for index in range(4)]
SUCCESSORS = [f"next_{name}" for name in FEATURES]


@pytest.fixture(scope="module")
def demos(cartpole):
    return watch(cartpole.source, RandomPolicy(DiscreteActions(2)), 120, 0)


@pytest.fixture
def table(demos, cartpole, tmp_path):
    save_demonstrations(demos, cartpole.source, tmp_path / "clean.csv")
    return pd.read_csv(tmp_path / "clean.csv")


@pytest.fixture
def read(cartpole, tmp_path):
    def read(text):
        (tmp_path / "log.csv").write_bytes(text.encode())
        return load_demonstrations(tmp_path / "log.csv", cartpole.source)

    return read


def assert_same(found, expected, successors=True):
    for name in ("actions", "rewards", "last", "terminated"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name)
    np.testing.assert_allclose(found.observations, expected.observations, atol=1e-7)
    rows = found.has_successor
    assert rows.all() if successors else (rows == ~expected.last).all()
    np.testing.assert_allclose(found.next_observations[rows], expected.next_observations[rows], atol=1e-7)


def packed(table, show):
    vectors = {"state": FEATURES, "next_state": SUCCESSORS}
    cells = {name: [show(row) for row in table[columns].to_numpy()] for name, columns in vectors.items()}
    return table.drop(columns=FEATURES + SUCCESSORS).assign(**cells)


@pytest.mark.parametrize("name", ["log.npz", "log", "log.csv", "log.tsv"])
def test_what_record_writes_is_read_back(demos, cartpole, tmp_path, name):
    save_demonstrations(demos, cartpole.source, tmp_path / name)
    assert (len(demos), demos.episodes) == (120, demos.terminated.sum() + 1)
    assert_same(load_demonstrations(tmp_path / name, cartpole.source), demos)


SAVED_AS = {
    "semicolons and decimal commas": lambda table: table.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": lambda table: table.to_csv(index=False, decimal=","),
    "byte-order mark and CRLF": lambda table: "\ufeff" + table.to_csv(index=False, lineterminator="\r\n"),
    "headers in other case": lambda table: table.rename(
        columns=lambda name: f" {name.title().replace('_', ' ')}"
    ).to_csv(index=False),
    "blank rows": lambda table: table.to_csv(index=False).replace("\n", "\n\n,,,\n", 5),
    "a title": lambda table: 'Actions of "agent" 7, Monday\n\n' + table.to_csv(index=False),
    "an index": lambda table: table.to_csv(),
    "columns reversed": lambda table: table[table.columns[::-1]].to_csv(index=False),
    "named features": lambda table: table.rename(
        columns=lambda n: n.replace("obs_0", "x").replace("obs_", "v")
    ).to_csv(),
    "printed arrays": lambda table: packed(table, partial(np.array2string, precision=9, max_line_width=30)).to_csv(),
    "printed lists": lambda table: packed(table, lambda row: str(list(row))).to_csv(sep="\t"),
    "only successors": lambda table: table.drop(columns=["terminated", "truncated"]).to_csv(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_as_people_save_it_reads_as_the_clean_one(form, table, read, demos):
    assert_same(read(SAVED_AS[form](table)), demos)


def test_episodes_from_a_counter_in_any_row_order(table, read, demos):
    episodes = np.cumsum(np.roll(demos.last, 1))
    table = table.drop(columns=[*SUCCESSORS, "terminated", "truncated"]).assign(episode=episodes)
    table["t"] = table.groupby("episode").cumcount()
    assert_same(read(table.sort_values(["t", "episode"]).to_csv()), demos, successors=False)


def test_done_at_the_time_limit_is_not_terminal(read):
    lengths = (500, 30, 499)
    rows = "".join(f"0,0,0,0,1,1,{step == length - 1}\n" for length in lengths for step in range(length))
    demos = read("s0,s1,s2,s3,action,reward,done\n" + rows)
    assert demos.terminated[demos.last].tolist() == [False, True, True]
    assert len(demos.with_known_outcomes()) == sum(lengths) - 1


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("obs_1", "", "Row 5, column 'obs_1'"),
        ("obs_1", "1,234", "Row 5, column 'obs_1'.*decimal or a thousand"),
        ("reward", "n/a", "Row 5, column 'reward'"),
        ("action", "2", "Row 5, column 'action'"),
        ("terminated", "maybe", "Row 5, column 'terminated'"),
    ],
)
def test_a_doubtful_cell_is_named(table, read, column, cell, message):
    table = table.astype(str)
    table.loc[3, column] = cell
    with pytest.raises(InputError, match=message):
        read(table.to_csv(index=False))


def test_a_log_of_something_else_is_refused(table, read):
    with pytest.raises(InputError, match="4 features"):
        read(table.drop(columns="obs_3").to_csv())
    with pytest.raises(InputError, match="not normalised"):
        read(table.assign(obs_2=table.obs_2 / table.obs_2.std()).to_csv())


@pytest.mark.parametrize(
    ("dropped", "message"), [(["reward"], "needs rewards"), ([*SUCCESSORS, "terminated", "truncated"], "episodes end")]
)
def test_cloning_needs_less_than_dqfd(table, tmp_path, dropped, message):
    table.drop(columns=dropped).to_csv(tmp_path / "log.csv")
    with pytest.raises(InputError, match=message):
        brittle.clone(tmp_path / "log.csv", "CartPole-v1")
    assert brittle.clone(tmp_path / "log.csv", "CartPole-v1", method="bc", episodes=2).steps == 120


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
@pytest.mark.parametrize("kind", ["vector", "dict"])
def test_minari_datasets_by_id_and_by_folder(tmp_path, monkeypatch, storage, kind):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    source, seen = open_env(partial(Noise, kind, length=5)), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        env = minari.DataCollector(gym.make("ToyNoise-v0", kind=kind, length=5), data_format=storage)
        for seed in range(12):
            observation = env.reset(seed=seed)[0]
            for step in range(5):
                seen.append(source.spaces.encode(observation))
                observation = env.step(step % 3)[0]
        env.create_dataset("toy/noise-v0")
        env.close()
        del env
        gc.collect()  # Minari leaves temporary folders, which warn when they go
    for name in ("toy/noise-v0", tmp_path / "toy/noise-v0", tmp_path / "toy/noise-v0/data"):
        demos = load_demonstrations(name, source)
        np.testing.assert_array_equal(demos.observations, seen)
        assert demos.actions.tolist() == [0, 1, 2, 0, 1] * 12
        assert demos.episodes == demos.terminated.sum() == 12


def test_memory_is_proportional_to_a_logs_size(table, read):
    def peak(copies):
        text = pd.concat([table] * copies).to_csv(index=False)
        tracemalloc.start()
        assert len(read(text)) == copies * len(table)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(100) < 12 * peak(10)


@pytest.mark.parametrize(
    ("path", "steps", "episodes"),
    [
        ("imitation/cartpole_rollouts.npz", 26964, 57),
        ("sb2/expert_cartpole.npz", 49527, 100),
        ("bniladridas/cartpole_data.csv", 2427, 100),
    ],
)
def test_public_logs_obey_cartpoles_equations(real, cartpole, path, steps, episodes):
    demos = load_demonstrations(real / path, cartpole.source)
    assert (len(demos), demos.episodes) == (steps, episodes)
    known = demos.has_successor
    predicted, _, fallen = cartpole.source.twin.step(np, demos.observations.astype(float), demos.actions)
    np.testing.assert_allclose(demos.next_observations[known], predicted[known], atol=1e-4)
    assert not (demos.terminated & ~fallen).any()


def test_an_episode_that_the_log_leaves_is_not_terminal(read):
    rows = "".join(f"0,0,0,0,1,1,{episode},{(episode, step) == (1, 2)}\n" for episode in range(3) for step in range(3))
    demos = read("s0,s1,s2,s3,action,reward,episode,done\n" + rows)
    assert demos.terminated[demos.last].tolist() == [False, True, False]
