"""What an environment shows and accepts, in the form that the rest of brittle uses."""

import functools
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from brittle.errors import InputError


def channels_first(shape: tuple[int, ...]) -> bool:
    """Stable-Baselines3's convention: an image's smallest axis holds its channels."""
    return len(shape) == 3 and int(np.argmin(shape)) == 0


def channels_last_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) == 2:
        return (*shape, 1)
    return (*shape[1:], shape[0]) if channels_first(shape) else shape


@dataclass(frozen=True, eq=False)
class Spaces:
    """Observations are arrays, with Dict and Tuple spaces flattened. Actions are indices from 0."""

    kind: Literal["vector", "image", "discrete"]
    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray  # features that hold whole numbers
    categorical: np.ndarray  # features that name a category, so that a small error has no meaning
    native: gym.Space[Any]  # the environment's own observation space
    n_actions: int
    action_start: int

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
            observation = gym.spaces.flatten(self.native, observation)
        return np.array(observation, self.dtype)

    def encode_batch(self, observations: Any) -> np.ndarray:
        """From a sequence of observations, a dict of batches, or rows that are flat already."""
        if isinstance(observations, np.ndarray) and observations.shape[1:] == self.shape:
            return observations
        if isinstance(observations, dict):
            observations = iterate(batch_space(self.native), observations)
        return np.stack([self.encode(observation) for observation in observations])

    def decode(self, observation: np.ndarray) -> Any:
        """The observation as the environment gave it."""
        if self.flattened:
            return gym.spaces.unflatten(self.native, observation)
        return int(observation) if self.kind == "discrete" else observation.astype(self.native.dtype)


def _feature_kinds(space: gym.Space[Any]) -> np.ndarray:
    """For each flattened feature: 0 real, 1 whole, 2 categorical."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        parts = space.values() if isinstance(space, gym.spaces.Dict) else space
        return np.concatenate([_feature_kinds(part) for part in parts])
    kind = int(not np.issubdtype(space.dtype, np.floating)) if isinstance(space, gym.spaces.Box) else 2
    return np.full(gym.spaces.flatdim(space), kind)


def spaces_of(env: gym.Env[Any, Any], name: str) -> Spaces:
    actions, native = env.action_space, env.observation_space
    if isinstance(actions, gym.spaces.Box):
        raise InputError(f"{name} has continuous actions ({actions}); brittle needs a Discrete action space.")
    if not isinstance(actions, gym.spaces.Discrete) or actions.n < 2:
        raise InputError(f"{name} has the action space {actions}; brittle needs Discrete, with two actions or more.")
    if not native.is_np_flattenable:
        raise InputError(f"{name} has observations of no fixed size ({native}). Wrap it so that it gives a Box.")
    if isinstance(native, gym.spaces.Discrete):
        kind, features = "discrete", np.asarray(2)
        low, high = np.asarray(native.start, np.int32), np.asarray(native.start + native.n - 1, np.int32)
    else:
        box = native if isinstance(native, gym.spaces.Box) else gym.spaces.flatten_space(native)
        assert isinstance(box, gym.spaces.Box)
        pixels = box.dtype == np.uint8 and len(box.shape) in (2, 3)
        kind = "image" if pixels or len(box.shape) == 3 else "vector"
        features = _feature_kinds(native).reshape(box.shape)
        with np.errstate(over="ignore"):
            low, high = (np.asarray(bound, np.uint8 if pixels else np.float32) for bound in (box.low, box.high))
    return Spaces(kind, low, high, features >= 1, features == 2, native, int(actions.n), int(actions.start))
