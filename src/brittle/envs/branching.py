"""Putting one instance of an environment into another's state, so that a search can try several actions from there."""

import copy
import functools
import importlib
import pickle
from contextlib import closing, suppress
from typing import Any

import gymnasium as gym
import numpy as np

from brittle import reachable
from brittle.envs.guarded import GuardedEnv
from brittle.envs.sharing import Sharing
from brittle.envs.source import EnvSource, layers
from brittle.seeds import stream

_EPISODES = 3
_STEPS = 40
_NO_STATE = (gym.Env, gym.Space, reachable.Generator)
_NO_HANDLES = (bool, float, type(None))  # cheap to copy, in case they change later than was seen

Changing = tuple[frozenset[str], ...]  # for each wrapper and then the environment, the attributes that hold its state


def _digests(env: gym.Env[Any, Any]) -> list[dict[str, Any]]:
    def digest(value: Any) -> Any:
        with suppress(Exception):
            return hash(pickle.dumps(value))
        return id(value)

    def holds_state(name: str, value: Any) -> bool:
        return not isinstance(value, _NO_STATE) and "render" not in name

    return [{name: digest(one) for name, one in vars(layer).items() if holds_state(name, one)} for layer in layers(env)]


def _changing(env: GuardedEnv) -> Changing:
    """What stays the same in play is a setting, or a handle that each instance must keep for itself."""
    rng = np.random.default_rng(0)
    seen = []
    for episode in range(_EPISODES):
        env.reset(stream(0, "branching", episode))
        seen.append(_digests(env.env))
        for _ in range(_STEPS):
            if any(env.step(env.random_action(rng))[2:]):
                break
        seen.append(_digests(env.env))
    return tuple(
        frozenset(name for name in digests[-1] if len({one.get(name) for one in digests}) > 1)
        for digests in zip(*seen, strict=True)
    )


def become(target: GuardedEnv, source: GuardedEnv, changing: Changing) -> None:
    """Random generators stay each instance's own."""
    pairs = list(zip(layers(target.env), layers(source.env), strict=True))
    memo: dict[int, Any] = {id(given): own for own, given in pairs}
    for (own, given), names in zip(pairs, changing, strict=True):
        state = vars(own)
        for name, value in vars(given).items():
            if isinstance(value, _NO_HANDLES):
                state[name] = value
            elif name in names and type(value).__name__ == "MjData":
                importlib.import_module("mujoco").mj_copyData(state[name], vars(own)["model"], value)
            elif name in names:
                state[name] = copy.deepcopy(value, memo)
    target.steps = source.steps
    target.mask = source.mask


def _copy_plays_alike(one: GuardedEnv, other: GuardedEnv, changing: Changing, episode: int) -> bool:
    rng = np.random.default_rng(episode)
    one.reset(stream(0, "branching", "one", episode))
    other.reset(stream(0, "branching", "other", episode))
    for step in range(_STEPS):
        if step % 10 == 0:
            become(other, one, changing)
        action = one.random_action(rng)
        outcome = one.step(action)
        if not all(map(np.array_equal, outcome, other.step(action))):
            return False
        if any(outcome[2:]):
            break
    return True


@functools.lru_cache(1)
def changing_state(source: EnvSource) -> Changing | None:
    """None unless a copy goes on exactly as the original does, whatever its own generators draw."""
    if source.sharing is not Sharing.NOTHING:
        return None
    with closing(GuardedEnv(source)) as one, closing(GuardedEnv(source)) as other, suppress(Exception):
        changing = _changing(one)
        return changing if all(_copy_plays_alike(one, other, changing, index) for index in range(_EPISODES)) else None
    return None
