"""Whether instances of an environment can be alive side by side."""

import pickle
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from enum import Enum
from typing import Any

import gymnasium as gym
import numpy as np

from brittle import reachable, watchdog
from brittle.envs.actions import actions_of
from brittle.envs.masks import masks_of
from brittle.seeds import stream

_STEPS = 40
Make = Callable[[], gym.Env[Any, Any]]


class Sharing(Enum):
    NOTHING = "nothing"
    PERHAPS = "perhaps"  # a seeded global generator, or too random to tell: scored episodes are played in turn
    SIMULATOR = "simulator"  # only one instance is ever alive


class _Player:
    """Takes a fixed series of random actions. With `pinned`, every generator is seeded anew before each call."""

    def __init__(self, env: gym.Env[Any, Any], name: str, *, pinned: bool) -> None:
        self._env = env
        self._actions = actions_of(env.action_space, name)
        self._seed = stream(0, "sharing", name)
        self._rng = np.random.default_rng(self._seed)
        self._pinned = pinned
        self._steps: int | None = None

    def advance(self) -> bytes:
        held = reachable.generators(self._env) if self._pinned else []
        with reachable.restoring(held), watchdog.inside(watchdog.Activity.STEP, self._seed, self._steps or 0):
            for generator in held:
                reachable.reseed(generator, self._seed + (self._steps or 0))
            if self._steps is None:
                self._steps = 1
                observation, self._info = self._env.reset(seed=self._seed)
                return self._bytes(observation)
            observation, *outcome, self._info = self._env.step(self._random_action())
        self._steps = None if any(outcome[1:]) else self._steps + 1
        return self._bytes(observation, *outcome)

    def _random_action(self) -> Any:
        masks = masks_of(self._env, self._info)
        mask = masks and masks.read(self._env, self._info)[None]
        return self._actions.to_env(self._actions.uniform(self._rng.random((1, *self._actions.shape)), mask))[0]

    @staticmethod
    def _bytes(observation: Any, *outcome: Any) -> bytes:
        return pickle.dumps([observation, [float(value) for value in outcome]])


def _trace(make: Make, *, pinned: bool, in_company: bool) -> list[bytes]:
    """In company, another instance is built, played and closed during the first one's episodes."""
    with closing(make()) as env, ExitStack() as company:
        player = _Player(env, "first", pinned=pinned)
        seen = [player.advance(), player.advance()]
        other = _Player(company.enter_context(closing(make())), "second", pinned=pinned) if in_company else None
        for step in range(_STEPS):
            if step >= _STEPS * 3 // 4:
                company.close()
            elif other is not None:
                other.advance()
            seen.append(player.advance())
    return seen


def sharing_of(make: Make) -> Sharing:
    seeded = False
    for pinned in (False, True):
        try:
            alone = _trace(make, pinned=pinned, in_company=False)
            repeats = alone == _trace(make, pinned=pinned, in_company=False)
        except (Exception, SystemExit):
            return Sharing.PERHAPS  # the first episode that is played will name the cause
        accompanied = None
        with suppress(Exception, SystemExit):
            accompanied = _trace(make, pinned=pinned, in_company=True)
        if accompanied is None or (pinned and repeats and accompanied != alone):
            return Sharing.SIMULATOR
        if repeats and accompanied == alone:
            return Sharing.PERHAPS if seeded else Sharing.NOTHING
        seeded = seeded or repeats
    return Sharing.PERHAPS


def forgets_at_reset(make: Make) -> bool:
    """Whether an instance that has played another episode then plays as a new one does."""
    with suppress(Exception, SystemExit):
        fresh = _trace(make, pinned=True, in_company=False)
        with closing(make()) as env:
            players = [_Player(env, name, pinned=True) for name in ("second", "first")]
            _, used = ([player.advance() for _ in fresh] for player in players)
            return used == fresh
    return False
