"""Whether one observation could follow another, by what play shows of an environment."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.seeds import stream

_EPISODES = 20
_STEPS = 200
_DRIVEN_EPISODES = 5
_DRIVEN_STEPS = 1000
_MARGIN = 3  # a trained agent may move faster than random play

Driver = Callable[[np.ndarray], Any]  # from an observation to an action


def _episode(env: GuardedEnv, seed: int, driver: Driver | None) -> np.ndarray:
    rows = [env.reset(seed)]
    rng = np.random.default_rng(seed)
    for _ in range(_DRIVEN_STEPS if driver else _STEPS):
        observation, _, terminated, truncated = env.step(driver(rows[-1]) if driver else env.random_action(rng))
        rows.append(observation)
        if terminated or truncated:
            break
    return np.array(rows, float).reshape(len(rows), -1)


def _regularities(rows: np.ndarray) -> np.ndarray:
    """Which features are whole numbers in all rows, and which neighbours are an angle's cosine and sine."""
    on_the_circle = np.isclose(rows[:, :-1] ** 2 + rows[:, 1:] ** 2, 1, atol=1e-4)
    return np.concatenate([(rows == rows.round()).all(0), on_the_circle.all(0)])


def could_be_a_step(before: np.ndarray, after: np.ndarray, source: EnvSource, driver: Driver | None = None) -> bool:
    """Whether each row of `after` could follow that row of `before`, or open an episode.

    The `driver` plays only where random play has shown no such step.
    """
    drivers = [None] * _EPISODES + [driver] * (_DRIVEN_EPISODES if driver else 0)
    before = before.reshape(len(before), -1)
    after = after.reshape(len(after), -1)
    episodes = []
    with closing(GuardedEnv(source)) as env:
        for index, playing in enumerate(drivers):
            episodes.append(_episode(env, stream(0, "strides", index), playing))
            stride = np.max([np.abs(np.diff(rows, axis=0)).max(0) for rows in episodes], axis=0)
            starts = np.array([rows[0] for rows in episodes])
            # In the end, nothing is known of the features that play never moved.
            unknown = (stride == 0) & (index == len(drivers) - 1)
            follows = ((np.abs(after - before) <= _MARGIN * stride) | unknown).all(1)
            opens = (np.abs(after - starts.mean(0)) <= 2 * np.ptp(starts, axis=0) + 1e-6).all(1)
            kept = _regularities(np.concatenate([before, *episodes])) & ~np.append(unknown, unknown[:-1] | unknown[1:])
            if (follows | opens).all() and _regularities(after)[kept].all():
                return True
    return False
