"""Where an environment says which actions are legal."""

from contextlib import suppress
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np

from brittle.errors import InputError

_METHOD = "action_masks"
_KEY = "action_mask"


class Masks(NamedTuple):
    place: Literal["method", "info"]
    dtype: str  # in which the environment gives them

    def read(self, env: gym.Env[Any, Any], info: Any) -> np.ndarray:
        return np.ravel(_given(self.place, env, info)).astype(bool)


def _given(place: str, env: gym.Env[Any, Any], info: Any) -> Any:
    return env.get_wrapper_attr(_METHOD)() if place == "method" else info[_KEY]


def masks_of(env: gym.Env[Any, Any], info: Any) -> Masks | None:
    """Of an environment that has just been reset."""
    if not isinstance(env.action_space, gym.spaces.Discrete):
        return None
    has_method = env.has_wrapper_attr(_METHOD) and callable(env.get_wrapper_attr(_METHOD))
    if not has_method and _KEY not in (info or ()):
        return None
    place = "method" if has_method else "info"
    with suppress(Exception):  # the first episode that is played will name the cause
        mask = np.asarray(_given(place, env, info))
        # One of another size belongs to the actions beneath a wrapper.
        return Masks(place, mask.dtype.name) if mask.size == env.action_space.n else None
    return Masks(place, "bool")


def no_masks(agent: str, env: str) -> InputError:
    return InputError(
        f"{agent} takes a mask of legal actions, and {env} gives none. Add the --wrapper that it was trained with: "
        f'brittle looks for an {_METHOD}() method, or info["{_KEY}"].'
    )
