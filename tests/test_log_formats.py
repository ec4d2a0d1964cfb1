"""The same steps, in every format that a log can have."""

import gzip
import json
import shutil
from functools import partial

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
import pytest
from onnx_models import Stage
from test_libraries import LIBRARIES
from toys import Noise

import brittle
from brittle import InputError
from brittle.demos import arrow, d4rl, table_files
from brittle.demos.load import load_demonstrations, source_for
from brittle.envs.source import open_env

NAMES = ["depth", "time", "heading", "speed"]
WORDS = ["Dive", "hold course", "Surface"]


class Submarine(Noise):
    feature_names = NAMES
    action_names = WORDS


ENV = open_env(partial(Noise, start=1))
NAMED = open_env(partial(Submarine, start=1))
STEPS = brittle.record(lambda obs: 1 + int(obs[0] > 0) + int(obs[1] > 0), partial(Noise, start=1), steps=40)
ENDS = {"reward": STEPS.rewards, "terminated": STEPS.terminated, "truncated": STEPS.last & ~STEPS.terminated}
ARRAYS = {"obs": STEPS.observations, "next_obs": STEPS.next_observations, "action": STEPS.actions + 1, **ENDS}
WRITERS = {
    "log.parquet": lambda table, path: table.to_parquet(path),
    "log.xlsx": lambda table, path: table.to_excel(path, startrow=2, startcol=1),
    **dict.fromkeys(
        ["log.jsonl", "log.ndjson.gz"],
        lambda table, path: table.to_json(path, orient="records", lines=True, date_format="iso"),
    ),
    **dict.fromkeys(["log.csv.gz", "log.csv.bz2", "log.csv.xz", "log.csv.zip"], lambda table, path: table.to_csv(path)),
}


def wide(names=("obs_0", "obs_1", "obs_2", "obs_3"), **others):
    columns = dict(zip(names, STEPS.observations.T, strict=True))
    columns |= {f"next_{name}": column for name, column in zip(names, STEPS.next_observations.T, strict=True)}
    return pd.DataFrame(columns | {"action": STEPS.actions + 1} | ENDS | others)


def assert_same_steps(demos):
    for name in ("observations", "actions", "rewards", "next_observations", "terminated", "last"):
        np.testing.assert_allclose(getattr(demos, name), getattr(STEPS, name), atol=1e-6, err_msg=name)


@pytest.fixture(params=WRITERS)
def write(tmp_path, request):
    def write(table):
        WRITERS[request.param](table, tmp_path / request.param)
        return tmp_path / request.param

    return write


def test_a_column_for_each_feature(write):
    assert_same_steps(load_demonstrations(write(wide()), ENV))


def test_a_list_in_each_cell(write):
    table = pd.DataFrame({name: column.tolist() for name, column in ARRAYS.items()})
    assert_same_steps(load_demonstrations(write(table), ENV))


def test_times_put_shuffled_rows_in_order(write):
    table = wide(timestamp=pd.date_range("2020-01-01", periods=40, freq="s")).sample(frac=1, random_state=0)
    assert_same_steps(load_demonstrations(write(table.reset_index(drop=True)), ENV))


def test_spare_columns_need_the_option_or_the_environments_names(write):
    table = wide(NAMES, epsilon=0.1, note="calm")
    path = write(table[table.columns[::-1]])
    with pytest.raises(InputError, match="--feature-columns"):
        load_demonstrations(path, ENV)
    assert_same_steps(load_demonstrations(path, ENV, NAMES))
    assert_same_steps(load_demonstrations(path, NAMED))
    with pytest.raises(InputError, match="no column 'draught'"):
        load_demonstrations(path, ENV, ["draught"])


def test_actions_as_words(write):
    path = write(wide(action=np.array(["DIVE", "Hold_Course", "Order.SURFACE"])[STEPS.actions]))
    assert_same_steps(load_demonstrations(path, NAMED))
    with pytest.raises(InputError, match=r"Row \d, column 'action'.*action_names"):
        load_demonstrations(path, ENV)


def test_a_missing_number_is_named(write):
    with pytest.raises(InputError, match=r"Row \d+, column 'obs_2'.*not a finite number"):
        load_demonstrations(write(wide(obs_2=np.where(np.arange(40) == 7, np.nan, 0.5))), ENV)


@pytest.mark.parametrize("name", ["log.jsonl", "log.parquet"])
def test_a_dict_observation_is_read_by_its_keys(tmp_path, name):
    space = gym.spaces.Dict(depth=gym.spaces.Box(-9, 9, (1,)), speeds=gym.spaces.Box(-9, 9, (3,)))
    records = {
        field: [{"speeds": row[1:], "depth": row[0]} for row in ARRAYS[field].tolist()] for field in ("obs", "next_obs")
    }
    WRITERS[name](pd.DataFrame(ARRAYS | records | {"info": [{"done": "no flag"}] * 40}), tmp_path / name)
    assert_same_steps(
        load_demonstrations(tmp_path / name, open_env(partial(Stage, space, gym.spaces.Discrete(3, start=1))))
    )


def test_a_workbook_has_one_log(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"author": ["nobody"]}).to_excel(book, sheet_name="About")
        wide().to_excel(book, sheet_name="Monday")
    assert_same_steps(load_demonstrations(tmp_path / "log.xlsx", ENV))
    with pd.ExcelWriter(tmp_path / "log.xlsx", mode="a") as book:
        wide().to_excel(book, sheet_name="Tuesday")
    with pytest.raises(InputError, match="Monday and Tuesday"):
        load_demonstrations(tmp_path / "log.xlsx", ENV)


def write_d4rl(path):
    with h5py.File(path, "w") as file:
        names = ["observations", "next_observations", "actions", "rewards", "terminals", "timeouts"]
        for name, column in zip(names, ARRAYS.values(), strict=True):
            file.create_dataset(name, data=column[:, None] if name == "rewards" else column, compression="gzip")
        file["infos/qpos"] = STEPS.observations[:, :2]
        file["metadata/policy/fc0/weight"] = np.ones((3, 4))
        file["metadata/algorithm"] = "SAC"
    return path


def test_d4rls_hdf5(tmp_path):
    assert_same_steps(load_demonstrations(write_d4rl(tmp_path / "log.hdf5"), ENV))


def test_arrays_of_words_and_of_some_features_each(tmp_path):
    parts = {
        f"{when}{name}": ARRAYS[f"{when}obs"][:, span]
        for when in ("", "next_")
        for name, span in [("depth", 0), ("rest", slice(1, 4))]
    }
    np.savez(tmp_path / "log.npz", actions=np.array(WORDS)[STEPS.actions], **parts, **ENDS)
    with pytest.raises(InputError, match="--feature-columns"):
        load_demonstrations(tmp_path / "log.npz", NAMED)
    assert_same_steps(load_demonstrations(tmp_path / "log.npz", NAMED, ["depth", "rest"]))


@pytest.mark.parametrize("link", ["link", "storage"])
def test_hdf5_reads_no_other_file(tmp_path, link):
    other = write_d4rl(tmp_path / "other.hdf5")
    with h5py.File(write_d4rl(tmp_path / "log.hdf5"), "a") as file:
        if link == "link":
            file["more"] = h5py.ExternalLink(other, "actions")
        else:
            file.create_dataset("more", (8,), np.uint8, external=[(other, 0, 8)])
    with pytest.raises(InputError, match="other files"):
        load_demonstrations(tmp_path / "log.hdf5", ENV)


def write_minari(folder, episodes, observations, actions):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    storage = MinariStorage.new(folder, observations, actions, jpeg_encoding=False)
    storage.update_episodes(EpisodeBuffer(**episode) for episode in episodes)
    return folder


def test_minari_without_each_episodes_last_observation(tmp_path):
    fields = {"observations": "obs", "actions": "action", "rewards": "reward", "terminations": "terminated"}
    fields["truncations"] = "truncated"
    episodes = [{field: ARRAYS[name][start : start + 8] for field, name in fields.items()} for start in range(0, 40, 8)]
    folder = write_minari(tmp_path / "data", episodes, ENV.spaces.native, gym.spaces.Discrete(3, start=1))
    demos = load_demonstrations(folder, ENV)
    assert (len(demos), demos.episodes, demos.terminals) == (40, 5, 5)
    np.testing.assert_array_equal(demos.has_successor, ~STEPS.last)
    np.testing.assert_array_equal(demos.next_observations[~STEPS.last], STEPS.next_observations[~STEPS.last])


@pytest.mark.parametrize("shape", [(4, 84, 84), (84, 84, 4)])
def test_minari_with_stacked_atari_frames(tmp_path, shape):
    frames = np.random.default_rng(0).integers(0, 256, (4, *shape), np.uint8)
    ends = {"terminations": [False, False, True], "truncations": [False] * 3}
    episode = {"observations": frames, "actions": np.array([0, 2, 3]), "rewards": [0, 0, 1.0], **ends}
    folder = write_minari(tmp_path / "data", [episode], gym.spaces.Box(0, 255, shape, np.uint8), gym.spaces.Discrete(6))
    source = source_for(folder, open_env("ALE/Pong-v5"))
    assert (source.spaces.shape, source.frame_stack) == (shape, 4)
    np.testing.assert_array_equal(load_demonstrations(folder, source).observations, frames[:3])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", "obs,action\n1,0\n".encode("utf-16"), "not UTF-8.*UTF-16"),
        ("log.csv.gz", gzip.compress("obs,action\n1,0\n".encode("utf-16")), "not UTF-8.*UTF-16"),
        ("log.pkl", b"\x80\x04N.", "is a pickle"),
        ("log.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", "Save it as .xlsx"),
        ("log.jsonl", json.dumps({"obs": [1], "move": 0}).encode(), "fields obs, move, and none named `action`"),
        ("folder/notes.txt", b"nothing", "no dataset.*holds notes.txt"),
    ],
)
def test_the_true_cause_is_named(tmp_path, name, content, message):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_demonstrations(tmp_path / name.split("/")[0], ENV)


def test_the_limit_holds_for_tables_once_unpacked(write, monkeypatch):
    path = write(pd.concat([wide()[:1]] * 3000, ignore_index=True))
    assert path.stat().st_size < 200_000 or path.suffix == ".jsonl"
    for module in (table_files, brittle.demos.load):
        monkeypatch.setattr(module, "MAX_DEMOS_BYTES", 200_000)
    with pytest.raises(InputError, match="past the limit"):
        load_demonstrations(path, ENV)


def test_the_limit_holds_for_arrays_once_unpacked(tmp_path, monkeypatch):
    with h5py.File(write_d4rl(tmp_path / "log.hdf5"), "a") as file:
        file.create_dataset("unwritten", (d4rl.MAX_DEMOS_BYTES, 2), np.uint8, chunks=(1024, 2))
    with pytest.raises(InputError, match=r"unpacked.*past the limit"):
        load_demonstrations(tmp_path / "log.hdf5", ENV)
    folder = shutil.copytree(LIBRARIES / "imitation", tmp_path / "imitation")
    state = json.loads((folder / "state.json").read_text())
    (folder / "state.json").write_text(json.dumps(state | {"_data_files": state["_data_files"] * 1000}))
    monkeypatch.setattr(arrow, "MAX_DEMOS_BYTES", 100_000)
    with pytest.raises(InputError, match=r"unpacked.*past the limit"):
        load_demonstrations(folder, ENV)


def test_clone_takes_the_columns(tmp_path):
    wide(NAMES, epsilon=0.1).to_parquet(tmp_path / "log.parquet")
    options = {"method": "bc", "episodes": 2, "feature_columns": ",".join(NAMES)}
    assert brittle.clone(tmp_path / "log.parquet", partial(Noise, start=1), **options).steps == 40
