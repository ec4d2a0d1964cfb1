"""Logs of environments that allow only some actions."""

import functools
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from test_logs_toys import source_of

import brittle
from brittle import InputError
from brittle.commands.outputs import is_recording
from brittle.demos.load import load_demonstrations

MASKS = [f"action_mask_{action}" for action in range(4)]


class Store(gym.Env):
    """An order that would overflow the store is an error."""

    observation_space = gym.spaces.Box(0, 30, (2,))
    action_space = gym.spaces.Discrete(4)

    def _legal(self):
        return self.stock + np.arange(4) <= 8

    def _shown(self):
        return np.float32([self.stock, self.day]), {"action_mask": self._legal()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        self.stock = self.np_random.uniform(0, 8)
        return self._shown()

    def step(self, action):
        if not self._legal()[action]:
            raise ValueError(f"illegal action {action}")
        sold = min(self.stock + action, self.np_random.uniform(1, 2))
        self.stock += action - sold
        self.day += 1
        obs, info = self._shown()
        return obs, sold, False, self.day == 30, info


class MaskedStore(Store):
    def action_masks(self):
        return self._legal()


def fill(obs, action_mask):
    return int(np.flatnonzero(action_mask)[-1])


@functools.cache
def recorded():
    return brittle.record(fill, MaskedStore, steps=300)


def arrays(**changes):
    demos = recorded()
    return {
        "obs": demos.observations,
        "action": demos.actions,
        "done": demos.last,
        "action_mask": demos.masks,
    } | changes


def table():
    columns = arrays()
    features = dict(zip(("stock", "day"), columns.pop("obs").T, strict=True))
    masks = dict(zip(MASKS, columns.pop("action_mask").T, strict=True))
    return pd.DataFrame(features | masks | columns)


@pytest.fixture
def read(tmp_path):
    def read(log, world=MaskedStore):
        path = tmp_path / ("log.npz" if isinstance(log, dict) else "log.csv")
        if isinstance(log, dict):
            np.savez(path, **log)
        else:
            log.to_csv(path, index=False)
        return load_demonstrations(path, source_of(world))

    return read


@pytest.mark.parametrize("name", ["log.npz", "log.csv"])
def test_a_recording_keeps_its_masks_and_is_cloned(name, tmp_path):
    path = tmp_path / name
    brittle.record(fill, MaskedStore, steps=300, out=path)
    assert is_recording(path) and not recorded().masks.all()
    assert name == "log.csv" or np.load(path)["format"] == 2
    np.testing.assert_array_equal(
        load_demonstrations(path, source_of(MaskedStore)).masks, recorded().masks, strict=True
    )
    assert brittle.clone(path, MaskedStore, method="bc", episodes=2).episodes == 10


@pytest.mark.parametrize("world", [MaskedStore, Store])
def test_the_checks_play_only_legal_actions(world, read):
    demos = read(table().drop(columns=MASKS), world)
    assert demos.masks is None and demos.has_successor.tolist() == (~recorded().last).tolist()


def test_masks_that_are_only_hints_are_neither_kept_nor_features(read):
    demos = read(table(), Store)
    assert demos.masks is None and (demos.observations == recorded().observations).all()


@pytest.mark.parametrize(
    "show", [str, lambda mask: str(mask.tolist()), lambda mask: str(list(mask)), lambda mask: str(mask * 1.0)]
)
def test_a_mask_in_each_cell(show, read):
    log = table().drop(columns=MASKS).assign(action_masks=[show(mask) for mask in recorded().masks])
    np.testing.assert_array_equal(read(log).masks, recorded().masks)


def test_masks_follow_their_rows(read):
    log = table().assign(time=range(300)).sample(frac=1, random_state=0)
    np.testing.assert_array_equal(read(log[[*MASKS[::-1], *log.columns.drop(MASKS)]]).masks, recorded().masks)
    log = {name: one.reshape(2, 150, *one.shape[1:]).swapaxes(0, 1) for name, one in arrays().items()}
    np.testing.assert_array_equal(read(log).masks, recorded().masks)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (partial(np.roll, shift=-1, axis=0), "forbids"),
        (np.logical_not, "Step 1 .*forbids"),
        (lambda masks: masks[:, :3], "3 entries"),
        (lambda masks: np.where(masks, 0, -1e9), "true and false"),
    ],
)
def test_wrong_masks_are_refused(change, message, read):
    with pytest.raises(InputError, match=message):
        read(arrays(action_mask=change(recorded().masks)))


def test_minari_keeps_masks_in_its_infos(tmp_path):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    demos = recorded()
    episode = EpisodeBuffer(
        observations=demos.observations[:21],
        actions=demos.actions[:20].astype(int),
        rewards=demos.rewards[:20].tolist(),
        terminations=[False] * 20,
        truncations=[False] * 19 + [True],
        infos={"action_mask": demos.masks[:21]},
    )
    MinariStorage.new(tmp_path / "data", Store.observation_space, Store.action_space).update_episodes([episode])
    np.testing.assert_array_equal(load_demonstrations(tmp_path, source_of(MaskedStore)).masks, demos.masks[:20])
