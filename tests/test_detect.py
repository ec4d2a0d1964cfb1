import json
import re

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from plants import FAULTS, PLANTS, Tank, fleet_log, hover

import brittle
from brittle import InputError
from brittle.cli.main import run
from brittle.demos.load import read_log
from brittle.fleet.reading import read_fleet

TANK = PLANTS["tank"]
FEATURES = list(TANK.features)
NEXT = [f"next_{name}" for name in FEATURES]
CHANCES = ["prob_0", "prob_1", "prob_2"]
SMALL = fleet_log(TANK, {}, workers=4, steps=240)


def tank(faults, plant=TANK, **settings):
    return fleet_log(plant, faults, **{"workers": 12, "steps": 2560} | settings)


def detect(table, folder, **options):
    table.to_parquet(folder / "log.parquet")
    return brittle.detect(folder / "log.parquet", out=folder / "run", **options)


def named(results):
    return {one.details["worker"]: one.details for name, one in results.findings.items() if name != "flagged"}


def read(table, folder, features=()):
    table.to_csv(folder / "log.csv", index=False)
    return read_fleet(read_log(folder / "log.csv", None, features))


@pytest.mark.parametrize("part", range(3))
def test_each_fault_is_named_with_its_reason_and_its_start(part, tmp_path):
    faults = dict(zip((1, 4, 7, 10), list(FAULTS)[part::3], strict=True))
    found = named(detect(tank(faults, since=320), tmp_path))
    assert found.keys() == faults.keys()
    for worker, fault in faults.items():
        assert found[worker]["fault"] in FAULTS[fault]
        assert found[worker]["flagged_at"] > 320
        assert abs(found[worker]["since"] - 320) <= (700 if fault in ("rare-reward", "nan") else 200)
        if fault == "bias":
            assert found[worker]["feature"] == "level"
            assert re.search(r"about 0\.(4[789]|5[123]?) too high", found[worker]["reason"])


class Explorers(Tank):
    def act(self, rng, obs):
        epsilon = 0.4 ** np.linspace(1, 8, len(obs))[:, None]
        chances = epsilon / 3 + (1 - epsilon) * np.eye(3)[np.digitize(obs[:, 0], [4.9, 5.1])]
        return (rng.random((len(obs), 1)) > chances.cumsum(1)[:, :-1]).sum(1), chances


class Greedy(Tank):
    def act(self, rng, obs):
        chances = super().act(rng, obs)[1]
        return chances.argmax(1), chances


@pytest.mark.parametrize("plant", [TANK, Explorers(), Greedy()], ids=["alike", "exploring", "greedy"])
def test_a_healthy_fleet_passes(plant, tmp_path):
    results = detect(tank({}, plant).round(dict.fromkeys(CHANCES, 2)), tmp_path)
    assert results.flagged == []
    assert results.passed
    assert len(results.warnings) == isinstance(plant, Greedy)


def test_a_mended_worker_is_reported_as_mended(tmp_path):
    table = tank({})
    table.loc[(table.worker == 5) & (table.index < 12 * 1000), "reward"] *= 3
    (found,) = named(detect(table, tmp_path)).values()
    assert (found["worker"], found["fault"], found["since"]) == (5, "scaled-reward", 0)
    assert 1000 < found["released"] < 2000


def test_box_actions_are_tested_against_an_agent(tmp_path):
    table = fleet_log(PLANTS["drone"], {}, workers=6, steps=1500)
    table.loc[table.worker == 2, "action_1"] += 0.3
    found = named(detect(table, tmp_path, agent=hover))
    assert {worker: one["fault"] for worker, one in found.items()} == {2: "unlikely-actions"}


def test_an_agents_file_needs_no_environment(tmp_path):
    agent = brittle.train("a2c", "CartPole-v1", steps=8000, out=tmp_path / "agent.safetensors")
    rng = np.random.default_rng(0)
    obs = rng.normal(0, 0.1, (700, 4, 4)).astype(np.float32)
    actions = agent.act(obs.reshape(-1, 4)).reshape(700, 4)
    actions[:, 3] = rng.integers(2, size=700)
    np.savez(tmp_path / "log.npz", obs=obs, actions=actions, rewards=np.ones((700, 4)))
    results = brittle.detect(tmp_path / "log.npz", agent=tmp_path / "agent.safetensors", out=tmp_path / "run")
    assert "which row follows which" in results.warnings[0]
    assert max(results.rows(test="actions"), key=lambda row: row["mean"])["worker"] == "3"
    with pytest.raises(InputError, match=r"shape \(4,\), and the log's have \(3,\)"):
        detect(SMALL.assign(action=SMALL.action % 2), tmp_path, agent=tmp_path / "agent.safetensors")


def test_frames_are_tested_and_a_log_too_short_to_tell_says_so(tmp_path):
    rng = np.random.default_rng(0)
    actions = rng.integers(3, size=(2600, 6))
    moves = np.where(np.arange(6) == 2, 1 - actions, actions - 1)
    frames = np.zeros((2600, 6, 20, 20, 1), np.uint8)
    frames[*np.indices((2600, 6)), 10, (moves.cumsum(0) - moves) % 20] = 255
    arrays = {"obs": frames, "actions": actions, "rewards": (moves > 0) * (np.arange(6) != 4)}
    np.savez(tmp_path / "whole.npz", **arrays)
    np.savez(tmp_path / "short.npz", **{name: values[:2100] for name, values in arrays.items()})
    whole = brittle.detect(tmp_path / "whole.npz", out=tmp_path / "whole")
    assert {worker: one["fault"] for worker, one in named(whole).items()} == {2: "other-actions", 4: "rewards"}
    assert not whole.warnings
    assert "These workers have fewer" in brittle.detect(tmp_path / "short.npz", out=tmp_path / "short").warnings[0]


def test_the_command_gives_the_logs_own_names_and_exits_3(tmp_path, capsys):
    table = tank({3: "dead-reward"}).sample(frac=1, random_state=0)
    table["worker"] = table.worker.map(lambda worker: "=<b>007" if worker == 3 else f"host-{worker}")
    table.to_csv(tmp_path / "log.csv", index=False)
    assert run(["detect", str(tmp_path / "log.csv"), "--json", "--out", str(tmp_path / "run")]) == 3
    assert json.loads(capsys.readouterr().out)["flagged"] == ["=<b>007"]
    page = (tmp_path / "run" / "report.html").read_text()
    assert "1 of 12 workers is flagged: =&lt;b&gt;007" in page
    assert "<b>007" not in page
    assert "'=<b>007" in (tmp_path / "run" / "measurements.csv").read_text()


def assert_same_steps(reading, table=SMALL):
    table = table.sort_values("worker", kind="stable")
    steps = reading.fleet.steps
    np.testing.assert_array_equal(np.array(reading.names)[reading.fleet.worker], table.worker)
    np.testing.assert_allclose(steps.obs, table[FEATURES], rtol=1e-6)
    np.testing.assert_array_equal(steps.action, table.action)
    np.testing.assert_allclose(steps.reward, table.reward, rtol=1e-6)
    np.testing.assert_array_equal(steps.ended, table.terminated | table.truncated)
    assert steps.paired.mean() > 0.98
    np.testing.assert_allclose(steps.next_obs[steps.paired], table[NEXT][steps.paired], rtol=1e-6)


@pytest.mark.parametrize("dropped", [[], NEXT, ["step"], ["terminated", "truncated"]], ids=str)
@pytest.mark.parametrize("order", ["written", "by worker", "shuffled", "newest first"])
def test_rows_may_come_in_any_order(order, dropped, tmp_path):
    table = {
        "written": SMALL,
        "by worker": SMALL.sort_values("worker", kind="stable"),
        "shuffled": SMALL.sample(frac=1, random_state=0),
        "newest first": SMALL[::-1],
    }[order]
    expected = SMALL.assign(truncated=SMALL.truncated & (SMALL.episode == 0)) if "truncated" in dropped else SMALL
    assert_same_steps(read(table.drop(columns=dropped), tmp_path), expected)


def episodes():
    for (worker, _), rows in SMALL.groupby(["worker", "episode"]):
        yield int(worker), np.concatenate([rows[FEATURES], rows[NEXT][-1:]]), rows


@pytest.mark.parametrize("kind", ["npz", "by step", "by worker", "hdf5", "jsonl", "imitation", "minari"])
def test_every_format_can_name_workers(kind, tmp_path):
    columns = {
        "obs": FEATURES,
        "actions": "action",
        "rewards": "reward",
        "terminated": "terminated",
        "truncated": "truncated",
    }
    arrays = {name: SMALL[column].to_numpy() for name, column in columns.items()}
    stacked = {name: values.reshape(240, 4, *values.shape[1:]) for name, values in arrays.items()}
    path = tmp_path / {"hdf5": "log.h5", "jsonl": "log.jsonl", "imitation": "log", "minari": "log"}.get(kind, "log.npz")
    if kind == "npz":
        np.savez(path, **arrays, worker=SMALL.worker)
    elif kind.startswith("by"):
        np.savez(path, **{name: one if kind == "by step" else one.swapaxes(0, 1) for name, one in stacked.items()})
    elif kind == "hdf5":
        with h5py.File(path, "w") as file:
            file.update(arrays | {"infos/worker": SMALL.worker})
    elif kind == "jsonl":
        SMALL.to_json(path, orient="records", lines=True, double_precision=15)
    elif kind == "imitation":
        path.mkdir()
        (path / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data.arrow"}]}))
        records = [
            {"obs": seen.tolist(), "acts": list(rows.action), "rews": list(rows.reward), "terminal": True}
            | {"infos": [json.dumps({"worker": worker})] * len(rows)}
            for worker, seen, rows in episodes()
        ]
        table = pa.Table.from_pylist(records)
        with pa.ipc.new_stream(path / "data.arrow", table.schema) as stream:
            stream.write(table)
    else:
        from minari.data_collector import EpisodeBuffer
        from minari.dataset.minari_storage import MinariStorage

        storage = MinariStorage.new(path, gym.spaces.Box(-99, 99, (3,), np.float64), gym.spaces.Discrete(3))
        storage.update_episodes(
            EpisodeBuffer(
                observations=seen,
                actions=rows.action.to_numpy(),
                rewards=list(rows.reward),
                terminations=list(rows.terminated),
                truncations=list(rows.truncated),
                infos={"worker": np.full(len(seen), worker)},
            )
            for worker, seen, rows in episodes()
        )
    assert_same_steps(read_fleet(read_log(path, None)))


@pytest.mark.parametrize("form", ["prob_", "logits_", "log_prob_", "listed", "taken", "words"])
def test_probabilities_are_read_in_their_usual_forms(form, tmp_path):
    chances = SMALL[CHANCES].to_numpy()
    taken = chances[np.arange(len(SMALL)), SMALL.action]
    words = np.array(["shut", "half", "open"])
    columns = {
        "prob_": dict(zip(CHANCES, chances.T, strict=True)),
        "logits_": {f"logits_{action}": np.log(chances[:, action]) + 3 for action in range(3)},
        "log_prob_": {f"log_prob_{action}": np.log(chances[:, action]) for action in range(3)},
        "listed": {"action_probs": chances.tolist()},
        "taken": {"action_logp": np.log(taken)},
        "words": {"action": words[SMALL.action]} | {f"p_{word}": chances[:, i] for i, word in enumerate(words)},
    }[form]
    reading = read(SMALL.drop(columns=CHANCES + NEXT).assign(**columns), tmp_path)
    steps = reading.fleet.steps
    found = np.exp(steps.log_probabilities[np.arange(len(SMALL)), steps.action])
    np.testing.assert_allclose(found, taken[np.argsort(SMALL.worker.to_numpy(), kind="stable")], rtol=1e-5)
    assert reading.log.feature_names == TANK.features


def test_bookkeeping_is_no_observation_and_a_position_is_no_probability(tmp_path):
    table = SMALL.drop(columns=NEXT).assign(epsilon=0.1, total_reward=3, host="a", p_0=SMALL.level, p_1=SMALL.heat)
    assert read(table, tmp_path).log.feature_names == (*FEATURES, "p_0", "p_1")
    assert read(table, tmp_path, ["heat"]).log.feature_names == ("heat",)


def test_gaps_that_all_workers_have_are_no_fault(tmp_path):
    table = SMALL.copy()
    table.loc[table.step == 0, "reward"] = np.nan
    table.loc[table.truncated, NEXT] = np.nan
    table.loc[9, "heat"] = np.inf
    steps = read(table, tmp_path).fleet.steps
    assert (~steps.present).sum() == 8
    assert np.isfinite(steps.next_obs).all()
    assert np.isinf(steps.obs[steps.present]).sum() == 1


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (SMALL.drop(columns="worker"), "named `worker`"),
        (SMALL[SMALL.worker < 2], "3 at least"),
        (SMALL[:100], "3 at least"),
        (SMALL.assign(reward=SMALL.reward.astype(str).where(SMALL.index != 7, "oops")), "Row 9, column 'reward'"),
        (SMALL.drop(columns=FEATURES + NEXT), "--feature-columns"),
        (pd.concat([SMALL] * 5).assign(worker=range(4800)), "limit is 4,096"),
    ],
)
def test_unusable_logs_are_refused(table, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(table, tmp_path)
