"""Which ends of episodes are terminal states, and which time limits pay a final reward."""

from contextlib import closing

import numpy as np

from brittle.demos.dynamics import play_actions
from brittle.demos.log import Log
from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.seeds import stream


def _is_time_limit(actions: np.ndarray, is_shared: bool, source: EnvSource) -> bool:
    """Whether a log's longest episode was cut short. The environment tells, if it too ends after these actions."""
    with closing(GuardedEnv(source)) as env:
        played = play_actions(env, actions, stream(0, "ends"))
    if len(played.actions) == len(actions) and (played.terminated or played.truncated):
        return not played.terminated
    return is_shared and len(actions) % 50 == 0


def terminal_states(log: Log, ends: np.ndarray, age: np.ndarray | None, source: EnvSource) -> np.ndarray:
    """Of a log in order. `age` counts each episode's steps, and is None where the order is lost."""
    if log.terminated is not None:
        return log.terminated
    if log.truncated is not None:
        if log.done is not None and (log.truncated & ~log.done).any():
            return log.done  # it leaves out time limits, so a step with both marks is terminal
        return ends & ~log.truncated
    if not ends.any():
        return ends
    if age is None:
        if log.next_observations is None:
            return ends
        # A state from which play went on elsewhere is not terminal.
        passed = {hash(row.tobytes()) for row in log.next_observations[~ends]}
        terminated = ends.copy()
        terminated[ends] = [hash(row.tobytes()) not in passed for row in log.next_observations[ends]]
        return terminated
    if source.time_limit and age[ends].max() >= source.time_limit:
        return ends & (age < source.time_limit)
    longest = ends & (age == age[ends].max())
    row = longest.argmax()
    actions = log.actions[np.resize(np.arange(max(0, row + 1 - age[row]), row + 1), age[row])]
    return ends & ~longest if _is_time_limit(actions, longest.sum() > max(1, ends.sum() / 10), source) else ends


def pays_for_ending(rewards: np.ndarray, limits: np.ndarray, boundary: np.ndarray) -> bool:
    """Whether the reward leaps at these time limits as it does at no other step."""
    leaps = np.abs(np.diff(rewards.astype(float), prepend=0))
    inside = ~np.roll(boundary, 1)
    final = leaps[limits & inside]
    others = leaps[~boundary & inside]
    if not len(final) or not len(others):
        return bool(rewards[limits].any() and not rewards[~boundary].any())
    if others.any() and np.count_nonzero(final) < min(2, len(final)):
        return False  # one of the ordinary rewards may fall on a last step
    return bool(final.mean() - others.mean() > 4 * others.std() / len(final) ** 0.5 + 0.5 * others.mean() + 1e-6)
