"""Small simulators, each stepping a whole fleet at once, and the logs that they give with faulty workers."""

import numpy as np
import pandas as pd


class Tank:
    """Three valve settings hold a level against a wandering inflow. A finished batch pays a bonus."""

    features = ("level", "inflow", "heat")
    limit = 120

    def start(self, rng, count):
        return rng.uniform([4, 0.8, 40], [6, 1.2, 44], (count, 3))

    def act(self, rng, obs):
        logits = np.outer(1.5 * (obs[:, 0] - 5), [-1, 0, 1]) + np.array([0, 0.5, 0])
        chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
        return (rng.random((len(obs), 1)) > chances.cumsum(1)[:, :-1]).sum(1), chances

    def step(self, rng, state, action, is_last):
        level, inflow, heat = state.T
        change = [0.3 * (inflow - action * np.sqrt(level / 5)), 0.1 * (1 - inflow), 0.05 * (50 - heat) - 0.4 * action]
        after = state + np.transpose(change) + rng.normal(0, [0.02, 0.05, 0.1], state.shape)
        spilled = np.abs(after[:, 0] - 5) > 2
        return after, 1 - np.abs(after[:, 0] - 5) - 0.1 * action + 10 * is_last - 5 * spilled, spilled

    def mirrored(self, action):
        return 2 - action


class Drone:
    """Box actions steer towards the origin, in a wind that is hidden and lasts for the episode."""

    features = ("x", "y", "vx", "vy")
    limit = 200

    def start(self, rng, count):
        return rng.normal([1, -1, 0, 0, 0, 0], [0.5, 0.5, 0.1, 0.1, 0.1, 0.1], (count, 6))

    def act(self, rng, obs):
        return np.clip(hover(obs) + rng.normal(0, 0.3, (len(obs), 2)), -1, 1), None

    def step(self, rng, state, action, is_last):
        place, speed, wind = np.split(state, 3, axis=1)
        speed = (
            speed + 0.1 * (2 * action + wind - speed * np.abs(speed) - 0.5 * place) + rng.normal(0, 0.01, speed.shape)
        )
        place = place + 0.1 * speed
        distance = np.linalg.norm(place, axis=1)
        reward = -distance - 0.1 * (action**2).sum(1) + 5 * is_last
        return np.hstack([place, speed, wind]), reward, distance > 5

    def mirrored(self, action):
        return -action


def hover(obs):
    return np.clip(-obs[..., :2] - obs[..., 2:], -1, 1)


class Catcher:
    """A paddle under falling balls, with one reward every twelve steps, and a bonus after five balls."""

    features = ("paddle", "ball", "height")
    limit = 60

    def start(self, rng, count):
        return np.column_stack([np.zeros(count), rng.uniform(-1, 1, count), np.full(count, 12)])

    def act(self, rng, obs):
        chances = 0.1 + 0.7 * np.eye(3)[np.digitize(obs[:, 1] - obs[:, 0], [-0.07, 0.07])]
        return (rng.random((len(obs), 1)) > chances.cumsum(1)[:, :-1]).sum(1), chances

    def step(self, rng, state, action, is_last):
        paddle, ball, height = state.T
        paddle = np.clip(paddle + 0.15 * (action - 1), -1, 1)
        lands = height == 1
        reward = lands * (np.abs(paddle - ball) < 0.25) + 2.0 * is_last
        after = [paddle, np.where(lands, rng.uniform(-1, 1, len(ball)), ball), np.where(lands, 12, height - 1)]
        return np.transpose(after), reward, np.zeros(len(ball), bool)

    def mirrored(self, action):
        return 2 - action


PLANTS = {"tank": Tank(), "drone": Drone(), "catcher": Catcher()}
# Each fault, with the diagnoses that are right for it.
FAULTS = {
    "dead-reward": {"dead-reward"},
    "halved-reward": {"scaled-reward"},
    "tenfold-reward": {"scaled-reward"},
    "flipped-reward": {"scaled-reward"},
    "rare-reward": {"rewards"},  # one in 200 is off by 5
    "final-reward": {"final-reward"},  # an episode's last is negated
    "bias": {"sensor-bias"},  # the first feature reads 0.5 too high
    "noise": {"observations"},
    "stale": {"stale-observations"},
    "intended": {"other-actions"},  # a fifth of the actions are mirrored, and the log has the one that was chosen
    "executed": {"unlikely-actions"},
    "nan": {"not-finite"},
}


def fleet_log(plant, faults, *, workers=16, steps=4000, seed=0, since=0):
    """A table with a row for each step of each worker. `faults` are by worker, and begin at the step `since`."""
    rng = np.random.default_rng(seed)
    size = len(plant.features)
    state = plant.start(rng, workers)
    age = np.zeros(workers, int)
    episode = np.zeros(workers, int)
    rows = []

    def has(fault):
        return np.array([faults.get(worker) == fault for worker in range(workers)]) & (len(rows) >= since)

    def sensed(state, earlier):
        obs = np.where(has("stale")[:, None], earlier, state)[:, :size]
        return obs + has("noise")[:, None] * rng.normal(0, 0.2, obs.shape) + np.outer(has("bias"), np.eye(size)[0] / 2)

    obs = sensed(state, state)
    for _ in range(steps):
        chosen, chances = plant.act(rng, obs)
        slips = rng.random(workers) < 0.2
        recorded = np.where(has("executed") & slips, plant.mirrored(chosen).T, chosen.T).T
        executed = np.where(has("intended") & slips, plant.mirrored(chosen).T, recorded.T).T
        is_last = age + 1 == plant.limit
        after, reward, failed = plant.step(rng, state, executed, is_last)
        ended = failed | is_last
        kinds = [has(f"{kind}-reward") for kind in ("dead", "halved", "tenfold", "flipped")]
        reward = reward * np.select([*kinds, has("final-reward") & ended], [0, 0.5, 10, -1, -1], 1)
        glitch = rng.random(workers) < 0.005
        reward = np.where(has("nan") & glitch, np.nan, reward + 5 * (has("rare-reward") & glitch))
        following = sensed(after, state)
        row = {"worker": np.arange(workers), "episode": episode, "step": age}
        row |= dict(zip(plant.features, obs.T, strict=True))
        row |= {"action": recorded} if chances is not None else {f"action_{i}": one for i, one in enumerate(recorded.T)}
        row |= {"reward": reward, "terminated": failed, "truncated": is_last & ~failed}
        row |= {f"next_{name}": one for name, one in zip(plant.features, following.T, strict=True)}
        rows.append(row if chances is None else row | {f"prob_{i}": one for i, one in enumerate(chances.T)})
        state = np.where(ended[:, None], plant.start(rng, workers), after)
        obs = np.where(ended[:, None], sensed(state, state), following)
        age = np.where(ended, 0, age + 1)
        episode = episode + ended
    return pd.DataFrame({name: np.concatenate([row[name] for row in rows]) for name in rows[0]})
