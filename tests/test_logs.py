"""Logs give true transitions, however their rows are arranged."""

from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from test_logs_toys import World, judge, played, save, source_of

import brittle
from brittle import InputError
from brittle.demos.load import load_demonstrations
from brittle.demos.table import read_table
from brittle.learn.replay import Replay

BARE = ["obs", "action", "reward"]
DONE = [*BARE, "done"]
WORLDS = ["drift", "noisy", "walk", "short", "grid", "lake", "taxi", "balanced"]


@pytest.fixture(params=["log.npz", "log.csv"])
def path(request, tmp_path):
    return tmp_path / request.param


def read(table, path, world):
    return load_demonstrations(save(table, path), source_of(world))


def shuffled(table):
    return table.sample(frac=1, random_state=0)


def assert_true(demos, truth, share=1.0):
    false, paired = judge(demos, truth)
    unfinished = (~truth.groupby("env_id").done.last()).sum()
    assert (false, demos.obstacle) == (0, None)
    assert paired >= share - (unfinished + 1e-9) / (~truth.done).sum()
    assert (len(demos), demos.terminals) == (len(truth), truth.terminated.sum())
    assert demos.episodes == truth.done.sum() + unfinished


def assert_unpaired(demos, table, cause=""):
    assert len(demos) == len(table) and not demos.has_successor.any() and demos.last.all()
    assert not len(demos.with_known_outcomes())
    assert cause in demos.obstacle and "next_obs" in demos.obstacle and "not paired" in demos.notes[-1]


@pytest.mark.parametrize("world", [*WORLDS, "picture", "independent", "car"])
def test_an_ordinary_log_needs_only_done(world, tmp_path):
    demos = read(played(world)[DONE], tmp_path / "log.npz", world)
    assert_true(demos, played(world))
    assert not demos.notes


def test_rounded_values_are_still_in_order(tmp_path):
    truth = played("cartpole")
    demos = read(truth[DONE].assign(obs=[obs.round(2) for obs in truth.obs]), tmp_path / "log.csv", "cartpole")
    assert demos.has_successor[:-1].tolist() == (~truth.done[:-1]).tolist()


UNTOLD = {
    "interleaved": lambda world: played(world, 4)[DONE],
    "interleaved, numbered by row": lambda world: played(world, 4)[[*DONE, "timestamp"]].rename(
        columns={"timestamp": "step"}
    ),
    "interleaved, with shared episode numbers": lambda world: played(world, 4)[[*BARE, "episode"]],
    "newest first": lambda world: played(world)[DONE][::-1],
    "shuffled": lambda world: shuffled(played(world)[DONE]),
    "shuffled, with episodes": lambda world: shuffled(played(world)[[*BARE, "episode"]]),
    "thinned": lambda world: played(world)[DONE][3::4],
}


@pytest.mark.parametrize("world", ["drift", "noisy", "walk", "short", "taxi"])
@pytest.mark.parametrize("fault", UNTOLD)
def test_rows_are_not_paired_where_the_log_does_not_say_how(fault, world, tmp_path):
    table = UNTOLD[fault](world)
    assert_unpaired(read(table, tmp_path / "log.npz", world), table)


@pytest.mark.parametrize("world", ["picture", "independent"])
def test_interleaving_shows_in_pictures_and_in_lengths(world, tmp_path):
    table = played(world, 4)[DONE]
    assert_unpaired(read(table, tmp_path / "log.npz", world), table)


@pytest.mark.parametrize(("fault", "cause"), [("interleaved", "4 environments"), ("newest first", "newest first")])
def test_the_refusal_names_the_cause(fault, cause, path):
    table = UNTOLD[fault]("cartpole")
    assert_unpaired(read(table, path, "cartpole"), table, cause)


def test_ends_marked_a_row_late_are_not_paired(path):
    table = played("cartpole")[DONE]
    table = table.assign(done=np.roll(table.done, 1))
    assert_unpaired(read(table, path, "cartpole"), table, "resets before")


TOLD = {
    "ids": (4, [*DONE, "env_id"], lambda table: table),
    "ids and episodes that restart": (4, [*DONE, "env_id", "episode", "step"], shuffled),
    "ids and a global counter": (4, [*DONE, "env_id", "global_step"], shuffled),
    "a global counter alone": (4, [*DONE, "global_step"], lambda table: table),
    "steps in turn": (4, [*DONE, "episode", "step"], lambda table: table),
    "next observations in turn": (4, [*DONE, "next_obs"], lambda table: table),
    "ids and times": (4, [*DONE, "env_id", "timestamp"], shuffled),
    "joined logs": (4, [*DONE, "episode", "step"], lambda table: table.iloc[np.argsort(table.index % 4, stable=True)]),
    "steps, newest first": (1, [*DONE, "step"], lambda table: table[::-1]),
    "episodes, newest first": (1, [*DONE, "episode"], lambda table: table[::-1]),
    "times, newest first": (1, [*DONE, "timestamp"], lambda table: table[::-1]),
    "next observations, newest first": (1, [*DONE, "next_obs"], lambda table: table[::-1]),
}


@pytest.mark.parametrize(
    ("world", "name"), [("noisy", "log.csv"), ("short", "log.npz"), ("lake", "log.csv"), ("cartpole", "log.npz")]
)
@pytest.mark.parametrize("told", TOLD)
def test_rows_are_put_right_where_the_log_says_how(told, world, name, tmp_path):
    workers, columns, arrange = TOLD[told]
    truth = played(world, workers)
    assert_true(read(arrange(truth[columns]), tmp_path / name, world), truth)


@pytest.mark.parametrize("name", ["rank", "env_num", "actor", "worker_id", "Env Index"])
def test_environments_under_their_usual_names(name, path):
    truth = played("drift", 4)
    demos = read(truth[[*DONE, "env_id"]].rename(columns={"env_id": name}), path, "drift")
    assert_true(demos, truth)
    assert "put in order" in demos.notes[0]


def test_dates_and_a_saved_index_give_the_order(tmp_path):
    truth = played("drift")
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(truth.timestamp, "s")
    assert_true(read(shuffled(truth[DONE].assign(time=dates.astype(str))), tmp_path / "log.csv", "drift"), truth)
    shuffled(pd.read_csv(save(truth[DONE], tmp_path / "log.csv"))).to_csv(tmp_path / "log.csv")
    assert_true(load_demonstrations(tmp_path / "log.csv", source_of("drift")), truth)


def test_a_time_that_is_no_clock_leaves_the_order_alone(path):
    truth = played("drift")
    assert_true(read(truth[DONE].assign(time=np.random.default_rng(0).random(len(truth))), path, "drift"), truth)


@pytest.mark.parametrize("world", ["drift", "balanced"])
def test_next_observations_join_shuffled_rows(world, path):
    assert_true(read(shuffled(played(world)[[*DONE, "next_obs"]]), path, world), played(world))


def test_states_that_recur_are_not_joined_by_chance(path):
    truth = played("lake")
    demos = read(shuffled(truth[[*DONE, "next_obs"]]), path, "lake")
    assert demos.last.all() and demos.has_successor.all() and judge(demos, truth)[0] == 0
    assert (demos.terminals, demos.episodes) == (truth.terminated.sum(), truth.done.sum())


@pytest.mark.parametrize("counter", ["step", "global_step"])
@pytest.mark.parametrize("workers", [1, 5])
def test_a_thinned_counter_pairs_nothing(counter, workers, path):
    truth = played("noisy", workers)
    table = truth[truth.step % 5 == 0][[*BARE, "env_id", "episode", counter]]
    demos = read(table, path, "noisy")
    assert_unpaired(demos, table, "steps are missing")
    assert demos.episodes == 30


def test_one_environment_of_several_is_not_thinned(path):
    truth = played("cartpole", 4).query("env_id == 0")
    assert_true(read(truth[[*DONE, "global_step"]], path, "cartpole"), truth)


@pytest.mark.parametrize("counter", ["step", "global_step", "timestamp", "next_obs"])
def test_a_missing_row_breaks_only_its_own_pair(counter, path):
    truth = played("noisy")
    demos = read(truth[truth.index % 40 != 17][[*DONE, counter]], path, "noisy")
    assert judge(demos, truth)[0] == 0
    assert (demos.last.sum(), demos.episodes, demos.terminals) == (60, 30, 30)


def test_gaps_are_not_taken_for_terminal_states(path):
    truth = played("cartpole")
    demos = read(truth[truth.index % 10 != 7][[*BARE, "next_obs"]], path, "cartpole")
    assert not demos.terminals and "episodes end" in demos.obstacle


@pytest.mark.parametrize("world", ["car", "noisy"])
def test_environments_that_write_in_blocks(world, tmp_path):
    truth = played(world, 4)
    table = truth.iloc[np.lexsort((truth.env_id, truth.timestamp // 100))]
    false, paired = judge(read(table[[*BARE, "terminated", "truncated"]], tmp_path / "log.npz", world), truth)
    assert false == 0 and paired > 0.95


@pytest.mark.parametrize("world", ["cartpole", "lake"])
@pytest.mark.parametrize("extra", [[], ["next_obs"]])
@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_a_buffer_with_an_axis_of_environments(world, extra, axes, tmp_path):
    truth = played(world, 4)
    arrays = {}
    for name in (*DONE, *extra):
        values = np.array(truth[name].tolist())
        arrays[name] = np.moveaxis(values.reshape(-1, 4, *values.shape[1:]), (0, 1), axes)
    np.savez(tmp_path / "log.npz", **arrays)
    assert_true(load_demonstrations(tmp_path / "log.npz", source_of(world)), truth)


def test_the_unwritten_rows_of_a_buffer_are_left_out(tmp_path):
    truth = played("cartpole", 4)
    arrays = {name: np.array(truth[name].tolist()).reshape(300, 4, -1) for name in (*DONE, "next_obs")}
    np.savez(tmp_path / "log.npz", **{name: np.pad(one, ((0, 20), (0, 0), (0, 0))) for name, one in arrays.items()})
    assert_true(load_demonstrations(tmp_path / "log.npz", source_of("cartpole")), truth)


@pytest.mark.parametrize("extra", [[], ["next_obs"]])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_resets_of_a_vector_environment_are_no_transitions(mode, extra, path):
    env = gym.vector.SyncVectorEnv([partial(gym.make, "CartPole-v1", max_episode_steps=15)] * 2, autoreset_mode=mode)
    obs = env.reset(seed=0)[0]
    rows = []
    for actions in np.random.default_rng(0).integers(2, size=(200, 2)):
        following, reward, terminated, truncated, _ = env.step(actions)
        rows += zip(obs, actions, reward, terminated, truncated, range(2), following, strict=True)
        obs = following
    columns = [*BARE, "terminated", "truncated", "env_id"]
    demos = read(pd.DataFrame(rows, columns=[*columns, "next_obs"])[columns + extra], path, "cartpole")
    known = demos.has_successor
    predicted = source_of("cartpole").twin.step(np, demos.observations.astype(float), demos.actions)[0]
    np.testing.assert_allclose(demos.next_observations[known], predicted[known], atol=1e-4)
    assert known.mean() > 0.9


ENDS = {
    "terminals, timeouts": lambda log: (log.terminated, log.truncated),
    "dones, timeouts": lambda log: (log.done, log.truncated),
    "terminations, truncations": lambda log: (log.terminated, log.truncated),
    "is_terminal, is_last, is_first": lambda log: (log.terminated, log.done, log.step == 0),
    "done, TimeLimit.truncated": lambda log: (log.done, log.truncated),
    "not_done, episode_starts": lambda log: (1.0 - log.terminated, log.step == 0),
    "terminals": lambda log: (log.done,),
    "terminated": lambda log: (log.terminated,),
    "episode_starts": lambda log: (log.step == 0,),
    "is_first": lambda log: (log.step == 0,),
}
BRIEF = partial(gym.make, "CartPole-v1", max_episode_steps=20)


@pytest.mark.parametrize("names", ENDS)
def test_ends_under_their_usual_names(names, path):
    truth = played(BRIEF)
    truth = truth.assign(truncated=truth.truncated & ~truth.terminated)
    demos = read(truth[BARE].assign(**dict(zip(names.split(", "), ENDS[names](truth), strict=True))), path, BRIEF)
    if names in (
        "terminals",
        "not_done, episode_starts",
        "episode_starts",
        "is_first",
    ):  # a fall on the very last step looks like a time limit
        truth = truth.assign(terminated=truth.terminated & (truth.step < 19))
    assert_true(demos, truth)


def test_a_mark_that_is_not_read_is_named(path):
    assert "'masks'" in read(played("drift")[DONE].assign(masks=1), path, "drift").notes[0]


def test_numbered_features_are_read_in_number_order(tmp_path):
    truth = played("noisy")
    table = pd.read_csv(save(truth[[*DONE, "next_obs"]], tmp_path / "log.csv"))
    table = table.rename(columns=lambda name: name.replace("obs_", "x"))
    table[sorted(table)].to_csv(tmp_path / "log.csv", index=False)
    demos = load_demonstrations(tmp_path / "log.csv", source_of("noisy"))
    np.testing.assert_array_equal(demos.observations, truth.obs.tolist())
    np.testing.assert_array_equal(demos.next_observations, truth.next_obs.tolist())


@pytest.mark.parametrize("marks", [["done"], ["terminated", "truncated"], ["episode", "done"]])
@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_a_final_reward_reaches_the_learner(ending, marks, path):
    world = partial(World, "drift", 100, ending)
    truth = played(world)
    demos = read(truth[BARE + marks], path, world)
    assert_true(demos, truth)
    assert not demos.has_successor[truth.done].any()
    replay = Replay.holding(demos.with_known_outcomes(), 2000, demos.observations[0])
    batch = replay.read(np.flatnonzero(truth.done), 1, 0.99, 1)
    np.testing.assert_array_equal(batch.reward[0], truth.reward[truth.done])
    assert not batch.discount.any()


def test_an_ordinary_time_limit_is_never_learned_as_an_end(path):
    usable = read(played("balanced")[DONE], path, "balanced").with_known_outcomes()
    assert len(usable) == 1197 and not usable.terminated.any()


def minari_dataset(view, folder, **options):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    truth = played(view)[:40]
    env = World(view)
    storage = MinariStorage.new(folder / "data", env.observation_space, env.action_space, **options)
    episode = EpisodeBuffer(
        observations=np.array([*truth.obs, truth.next_obs[39]]),
        actions=truth.action.tolist(),
        rewards=truth.reward.tolist(),
        terminations=truth.terminated.tolist(),
        truncations=truth.truncated.tolist(),
    )
    storage.update_episodes([episode])
    return load_demonstrations(folder, source_of(view))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_codes_stored_as_jpeg_are_refused(data_format, tmp_path):
    with pytest.raises(InputError, match=r"codes.*jpeg_encoding=False"):
        minari_dataset("grid", tmp_path, data_format=data_format)


def test_codes_stored_raw_are_read(tmp_path):
    demos = minari_dataset("grid", tmp_path, jpeg_encoding=False)
    np.testing.assert_array_equal(demos.observations, played("grid").obs[:40].tolist())
    assert not demos.notes


def test_pictures_stored_as_jpeg_are_read_and_named(tmp_path):
    demos = minari_dataset("picture", tmp_path)
    assert len(demos) == 40 and "JPEG" in demos.notes[0]


def test_the_last_row_of_a_thinned_episode_is_not_terminal(path):
    table = played("drift").query("step % 5 == 0")[[*BARE, "next_obs", "episode", "step"]]
    demos = read(table, path, "drift")
    assert (demos.episodes, demos.terminals) == (30, 0) and "episodes end" in demos.obstacle


def test_behaviour_is_cloned_from_unpaired_rows(tmp_path):
    path = save(shuffled(played("balanced")[DONE]), tmp_path / "log.npz")
    copy = brittle.clone(path, "CartPole-v1", method="bc", episodes=2)
    truth = played("balanced")
    assert np.mean(copy.agent.act(np.array(truth.obs.tolist())) == truth.action) > 0.9
    with pytest.raises(InputError, match="DQfD needs"):
        brittle.clone(path, "CartPole-v1")


@pytest.mark.parametrize("cell", ["{},{}", "[{} {}]"])
def test_large_whole_numbers_are_read_exactly(cell, tmp_path):
    header = "obs" if "[" in cell else "obs_0,obs_1"
    (tmp_path / "log.csv").write_text(f"{header},action\n{cell.format(2**60 + 1, 3)},0\n")
    assert read_table(tmp_path / "log.csv", source_of("walk")).observations.tolist() == [[2**60 + 1, 3]]
