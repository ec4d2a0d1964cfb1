"""Environments unlike CartPole, and logs of them that know their true transitions."""

import functools

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces
from toys import Noise, balance

from brittle.envs.source import open_env


class World(gym.Env):
    """A point that the actions push about, seen in one of several ways. It pays only at the end."""

    action_space = spaces.Discrete(4)

    def __init__(self, view, length=40, ending="terminated"):
        self.view = view
        self.length = length
        self.ending = ending
        self.observation_space = {
            "drift": spaces.Box(-np.inf, np.inf, (3,)),
            "noisy": spaces.Box(-np.inf, np.inf, (12,)),
            "walk": spaces.Box(-np.inf, np.inf, (2,)),
            "grid": spaces.Box(0, 255, (32, 32, 3), np.uint8),
            "picture": spaces.Box(0, 255, (32, 32, 3), np.uint8),
        }[view]

    def _observe(self):
        noise = self.np_random.normal
        if self.view == "drift":
            return np.float32([*(100 + self.home + 0.002 * self.place), 1e-3 * self.steps])
        if self.view == "noisy":
            return np.float32([*(self.place + noise(0, 0.5, 2)), *noise(0, 30, 10)])
        if self.view == "walk":
            self.home = self.home + noise(0, 0.1, 2)
            return np.float32(self.home)
        row, column = 4 * self.place
        frame = self.walls.copy() if self.view == "grid" else self.np_random.integers(60, 100, (32, 32, 3), np.uint8)
        frame[row : row + 4, column : column + 4] = 10 if self.view == "grid" else 250
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.place = self.np_random.integers(8, size=2)
        self.home = self.np_random.normal(size=2)
        self.walls = self.np_random.integers(1, 3, (32, 32, 3), np.uint8)
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        self.place = np.clip(self.place + [(0, 1), (1, 0), (0, -1), (-1, 0)][action], 0, 7)
        over = self.steps >= self.length
        reward = over * (1.0 + self.place.sum())
        return self._observe(), reward, over and self.ending == "terminated", over and self.ending == "truncated", {}


WORLDS = {
    **{view: functools.partial(World, view) for view in ("drift", "noisy", "walk", "grid", "picture")},
    "short": functools.partial(World, "drift", 3),
    "independent": Noise,
    "lake": "FrozenLake-v1",
    "taxi": next(name for name in gym.registry if name.startswith("Taxi")),
    "cartpole": "CartPole-v1",
    "balanced": "CartPole-v1",
    "car": "MountainCar-v0",
}
POLICIES = {"balanced": lambda obs: int(balance(obs)), "car": lambda obs: 2 * int(obs[1] > 0)}


@functools.cache
def source_of(world):
    return open_env(WORLDS.get(world, world))


@functools.cache
def played(world, workers=1, steps=1200, seed=0):
    """The environments take turns, a row each."""
    source = source_of(world)
    rng = np.random.default_rng(seed)
    policy = POLICIES.get(world, lambda _: rng.integers(source.spaces.n_actions))
    rows = []
    for worker in range(workers):
        env = source.make()
        obs = env.reset(seed=100 * seed + worker)[0]
        episode = step = 0
        for tick in range(steps // workers):
            action = policy(obs)
            following, reward, terminated, truncated, _ = env.step(action)
            row = {"obs": obs, "action": action, "reward": reward, "next_obs": following, "terminated": terminated}
            row |= {"truncated": truncated, "done": terminated or truncated, "env_id": worker, "episode": episode}
            rows.append(row | {"step": step, "global_step": workers * (tick + 1), "timestamp": tick * workers + worker})
            step += 1
            obs = following
            if row["done"]:
                obs = env.reset()[0]
                episode += 1
                step = 0
    return pd.DataFrame(rows).sort_values("timestamp", ignore_index=True)


def save(table, path):
    arrays = {name: np.array(table[name].tolist()) for name in table}
    if path.suffix == ".npz":
        np.savez(path, **arrays)
        return path
    columns = {}
    for name, values in arrays.items():
        flat = values.reshape(len(table), -1).T
        columns |= {f"{name}_{i}": column for i, column in enumerate(flat)} if "obs" in name else {name: values}
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def judge(demos, truth):
    """How many of the pairs are false, and what share of the steps inside episodes is paired."""

    def key(*parts):
        return b"".join(np.asarray(part, np.float32).tobytes() for part in parts)

    true = set(map(key, truth.obs, truth.action, truth.next_obs))
    rows = demos.has_successor & ~demos.terminated
    pairs = list(map(key, demos.observations[rows], demos.actions[rows], demos.next_observations[rows]))
    return sum(pair not in true for pair in pairs), (~demos.last).sum() / (~truth.done).sum()
