"""What an environment shows and accepts, in the form that the rest of brittle uses."""

import functools
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from brittle import watchdog
from brittle.envs.actions import Actions, DiscreteActions, actions_of
from brittle.envs.masks import Masks, masks_of
from brittle.errors import InputError
from brittle.seeds import HELD_OUT


def channels_first(shape: tuple[int, ...]) -> bool:
    """Stable-Baselines3's convention: an image's smallest axis holds its channels."""
    return len(shape) == 3 and int(np.argmin(shape)) == 0


def channels_last_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) == 2:
        return (*shape, 1)
    return (*shape[1:], shape[0]) if channels_first(shape) else shape


@dataclass(frozen=True, eq=False)
class Spaces:
    """Observations are arrays, with Dict and Tuple spaces flattened."""

    kind: Literal["vector", "image", "discrete"]
    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray  # features that hold whole numbers
    categorical: np.ndarray  # features that name a category, so that a small error has no meaning
    native: gym.Space[Any]  # the environment's observation space, in the precision that it really gives
    declared: gym.Space[Any]
    actions: Actions
    masks: Masks | None

    @property
    def is_continuous(self) -> bool:
        """Whether the actions are."""
        return not isinstance(self.actions, DiscreteActions)

    @property
    def n_actions(self) -> int:
        """This and the next are for code that serves discrete actions alone."""
        assert isinstance(self.actions, DiscreteActions)
        return self.actions.count

    @property
    def action_start(self) -> int:
        assert isinstance(self.actions, DiscreteActions)
        return self.actions.start

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.low.dtype

    @property
    def n_states(self) -> int:
        """How many values a discrete observation can take; 0 for other kinds."""
        return int(self.high - self.low) + 1 if self.kind == "discrete" else 0

    @functools.cached_property
    def flattened(self) -> bool:
        return not isinstance(self.native, gym.spaces.Box | gym.spaces.Discrete)

    def encode(self, observation: Any) -> np.ndarray:
        if self.flattened:
            observation = _flattened(self.native, observation, self.dtype)
        return np.array(observation, self.dtype)

    def encode_batch(self, observations: Any) -> np.ndarray:
        """From a sequence of observations, a dict of batches, or rows that are flat already."""
        if isinstance(observations, np.ndarray) and observations.shape[1:] == self.shape:
            return observations
        if isinstance(observations, dict):
            observations = iterate(batch_space(self.native), observations)
        return np.stack([self.encode(observation) for observation in observations])

    def decode(self, observation: np.ndarray) -> Any:
        """A Dict or Tuple observation in its parts again."""
        return gym.spaces.unflatten(self.native, observation) if self.flattened else observation


def _feature_kinds(space: gym.Space[Any]) -> np.ndarray:
    """For each flattened feature: 0 real, 1 whole, 2 categorical."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        parts = space.values() if isinstance(space, gym.spaces.Dict) else space
        return np.concatenate([_feature_kinds(part) for part in parts])
    kind = int(not np.issubdtype(space.dtype, np.floating)) if isinstance(space, gym.spaces.Box) else 2
    return np.full(gym.spaces.flatdim(space), kind)


def _flattened(space: gym.Space[Any], observation: Any, dtype: np.dtype[Any]) -> np.ndarray:
    flat = np.asarray(gym.spaces.flatten(space, observation))
    if dtype == np.float64 and np.abs(flat).max() > 2**53 and (np.abs(flat)[_feature_kinds(space) == 1] > 2**53).any():
        raise ValueError("a whole number above 2⁵³ beside real ones would be rounded. Show it in a coarser unit")
    return flat


def _as_given(space: gym.Space[Any], observation: Any) -> gym.Space[Any]:
    """A Box is float32 unless it says otherwise, and many environments give more than they declare."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(key, _as_given(part, observation[key])) for key, part in space.items()])
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple(map(_as_given, space, observation))
    if isinstance(space, gym.spaces.Box) and space.low.dtype.kind == "f" and np.asarray(observation).itemsize > 4:
        return gym.spaces.Box(space.low.astype(np.float64), space.high.astype(np.float64), dtype=np.float64)
    return space


def _needs_64_bits(space: gym.Space[Any]) -> bool:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        return any(map(_needs_64_bits, space.values() if isinstance(space, gym.spaces.Dict) else space))
    if not isinstance(space, gym.spaces.Box):
        return False
    if space.low.dtype.kind == "f":
        return space.low.itemsize > 4
    return max(-int(space.low.min()), int(space.high.max())) > 2**24


def spaces_of(env: gym.Env[Any, Any], name: str) -> Spaces:
    actions = actions_of(env.action_space, name)
    native = declared = env.observation_space
    if not native.is_np_flattenable:
        raise InputError(f"{name} has observations of no fixed size ({native}). Wrap it so that it gives a Box.")
    masks = None
    # The first episode that is played will name the cause of any error.
    with suppress(Exception, SystemExit), watchdog.inside(watchdog.Activity.STEP, HELD_OUT):
        observation, info = env.reset(seed=HELD_OUT)
        native = _as_given(declared, observation)
        masks = masks_of(env, info)
    if isinstance(native, gym.spaces.Discrete):
        kind = "discrete"
        features = np.asarray(2)
        low = np.asarray(native.start, np.int32)
        high = np.asarray(native.start + native.n - 1, np.int32)
    else:
        box = native if isinstance(native, gym.spaces.Box) else gym.spaces.flatten_space(native)
        assert isinstance(box, gym.spaces.Box)
        pixels = box.dtype == np.uint8 and len(box.shape) in (2, 3)
        kind = "image" if pixels or len(box.shape) == 3 else "vector"
        features = _feature_kinds(native).reshape(box.shape)
        wide = np.float64 if box.low.dtype.kind == "f" else np.int64
        dtype = np.uint8 if pixels else wide if _needs_64_bits(native) else np.float32
        with np.errstate(over="ignore"):
            low, high = (np.asarray(bound, dtype) for bound in (box.low, box.high))
    return Spaces(kind, low, high, features >= 1, features == 2, native, declared, actions, masks)
