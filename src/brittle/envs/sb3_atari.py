"""Atari games with the frames of Stable-Baselines3's `make_atari_env`, but whole and with unclipped scores."""

import functools
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import gymnasium as gym
import numpy as np

from brittle.envs.atari import needs_serving
from brittle.envs.stack import NEW_STACK
from brittle.errors import InputError, import_extra

_NOOP = 0
_SERVE = (1, 2)


@dataclass(frozen=True)
class AtariSettings:
    """The arguments of AtariWrapper that change what an agent sees, with its defaults."""

    noop_max: int = 30
    frame_skip: int = 4
    screen_size: int = 84
    terminal_on_life_loss: bool = True
    action_repeat_probability: float = 0.0

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "AtariSettings":
        given = {name: value for name, value in arguments.items() if name != "clip_reward"}
        types = {field.name: type(field.default) for field in fields(cls)}
        for name, value in given.items():
            if name not in types or not isinstance(value, int | types[name]) or not 0 <= value <= 1000:
                raise InputError(
                    f"brittle cannot follow AtariWrapper's argument {name}={value!r}. It takes numbers for "
                    f"{', '.join(types)}. Correct it, or give the agent as a function with a wrapper of your own."
                )
        return cls(**given)


class Sb3Game(gym.Wrapper[Any, Any, Any, Any]):
    """Where Stable-Baselines3 ends an episode at a lost life and resets, this does both within one step."""

    def __init__(self, env: gym.Env[Any, Any], settings: AtariSettings) -> None:
        super().__init__(env)
        self._settings = settings
        self._serve = _SERVE if needs_serving(env) else ()
        self._screens: deque[np.ndarray] = deque(maxlen=2)
        self.observation_space = gym.spaces.Box(0, 255, (settings.screen_size, settings.screen_size, 1), np.uint8)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        screen, self._info = self.env.reset(seed=seed, options=options)
        self._screens.append(screen)
        self._held = _NOOP
        self._unpaid = 0.0  # points scored in the opening are paid with the first step
        self._terminated = self._truncated = False
        if self._settings.noop_max:
            for _ in range(self.np_random.integers(1, self._settings.noop_max + 1)):
                self._emulate(_NOOP)
        self._screen = self._screens[-1]
        self._open_life()
        return self._frame(), self._info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if lost_life := self._press(action):
            self._press(_NOOP)
            self._open_life()
        reward = self._unpaid
        self._unpaid = 0.0
        return self._frame(), reward, self._terminated, self._truncated, {**self._info, NEW_STACK: lost_life}

    @property
    def _over(self) -> bool:
        return self._terminated or self._truncated

    def _emulate(self, action: Any) -> None:
        if self._over:
            return
        stickiness = self._settings.action_repeat_probability
        if not stickiness or self.np_random.random() >= stickiness:
            self._held = action
        screen, reward, self._terminated, self._truncated, self._info = self.env.step(self._held)
        self._screens.append(screen)
        self._unpaid += float(reward)

    def _press(self, action: Any) -> bool:
        """Holds an action for one of the agent's steps. True if that ends a life, and the game goes on."""
        lives = self._info["lives"]
        skip = self._settings.frame_skip
        for _ in range(max(skip, 1)):
            self._emulate(action)
        self._screen = np.maximum(*self._screens) if skip > 1 else self._screens[-1]
        return self._settings.terminal_on_life_loss and 0 < self._info["lives"] < lives and not self._over

    def _open_life(self) -> None:
        for action in self._serve:
            if self._press(action):
                shown = self._screen
                self._press(_NOOP)
                self._screen = shown  # Stable-Baselines3 discards the frame of this reset

    def _frame(self) -> np.ndarray:
        cv2 = import_extra("cv2", "atari")
        grey = cv2.cvtColor(self._screen, cv2.COLOR_RGB2GRAY)
        return cv2.resize(grey, (self._settings.screen_size,) * 2, interpolation=cv2.INTER_AREA)[..., None]


def settings_of(wrapper: Any) -> AtariSettings | None:
    """Where a user's wrapper is Stable-Baselines3's AtariWrapper, or a `partial` of it."""
    partial = functools.partial(wrapper)
    name = f"{getattr(partial.func, '__module__', '')}.{getattr(partial.func, '__name__', '')}"
    return (
        AtariSettings.of(partial.keywords) if name == "stable_baselines3.common.atari_wrappers.AtariWrapper" else None
    )
