"""Action spaces. Attacks and studies go through this interface, and need not know which kind they have.

A `mask` has a row of booleans for each episode, true for the legal actions. It is None where all are legal.
"""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, final

import gymnasium as gym
import numpy as np

from brittle import host
from brittle.errors import InputError

ROUNDING = 1e-3  # a distance that arithmetic in another order can make
ALIKE = 0.1  # the distance up to which two actions agree
_MOST_CORNERS = 16
_LARGEST_BOUND = 1e30  # the largest float32 often stands for no bound


class Actions(ABC):
    """Methods take and give a row for each episode, as NumPy or JAX arrays."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one action, and of the noise that draws one."""

    @property
    @abstractmethod
    def dtype(self) -> type[np.generic]:
        """Within compiled code."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many outputs a network needs: a score for each action, or each number of one."""

    @abstractmethod
    def uniform(self, noise: Any, mask: Any = None) -> Any:
        """Uniformly random actions, from numbers in [0, 1)."""

    @abstractmethod
    def distance(self, one: Any, other: Any) -> Any:
        """From 0, for the same action, to 1."""

    def agree(self, one: Any, other: Any) -> Any:
        return self.distance(one, other) <= ALIKE

    @abstractmethod
    def constants(self) -> list[Any]:
        """The actions that are worth taking throughout an episode."""

    @property
    @abstractmethod
    def n_candidates(self) -> int: ...

    @abstractmethod
    def candidate(self, own: Any, index: Any, mask: Any = None) -> Any:
        """One of a few things to do in place of an action, for search. Index 0 is the action itself."""

    @abstractmethod
    def chosen(self, own: Any, choice: Any) -> Any:
        """The candidates again, in the order that an adversary learns most easily."""

    @abstractmethod
    def own_choice(self, own: Any) -> Any:
        """The choice that leaves the action as it is."""

    @abstractmethod
    def to_env(self, actions: Any) -> Any:
        """As the environment takes them: one, or a sequence."""

    @abstractmethod
    def from_env(self, actions: Any) -> np.ndarray:
        """From a sequence."""

    @abstractmethod
    def to_json(self, actions: np.ndarray) -> list[Any]:
        """The environment's actions as plain numbers, from which `from_env` gets them back exactly."""

    @abstractmethod
    def __str__(self) -> str: ...


def _nth_legal(legal: Any, rank: Any) -> Any:
    return (legal.cumsum(-1) <= rank[..., None]).sum(-1, dtype=np.int32)


def is_legal(action: Any, mask: Any) -> Any:
    return mask[np.arange(len(mask)), action]


@final
@dataclass(frozen=True)
class DiscreteActions(Actions):
    """Indices from 0, whatever the environment's first action is."""

    count: int
    start: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def dtype(self) -> type[np.generic]:
        return np.int32

    @property
    def size(self) -> int:
        return self.count

    def uniform(self, noise: Any, mask: Any = None) -> Any:
        count = self.count if mask is None else mask.sum(-1)
        rank = (noise * count).astype(np.int32).clip(max=count - 1)
        return rank if mask is None else _nth_legal(mask, rank)

    def distance(self, one: Any, other: Any) -> Any:
        return one != other

    def constants(self) -> list[int]:
        return list(range(self.count))

    @property
    def n_candidates(self) -> int:
        return self.count

    def candidate(self, own: Any, index: Any, mask: Any = None) -> Any:
        """Under a mask, the indices from 1 go round the other legal actions."""
        if mask is None:
            return (own + index) % self.count
        others = mask & (np.arange(self.count) != own[:, None])
        count = others.sum(-1)
        return np.where((index > 0) & (count > 0), _nth_legal(others, (index - 1) % np.maximum(count, 1)), own)

    def chosen(self, own: Any, choice: Any) -> Any:
        return choice

    def own_choice(self, own: Any) -> Any:
        return own

    def to_env(self, actions: Any) -> Any:
        return (np.asarray(actions) + self.start).tolist()

    def from_env(self, actions: Any) -> np.ndarray:
        return np.asarray(actions) - self.start

    def to_json(self, actions: np.ndarray) -> list[Any]:
        return self.to_env(actions)

    def __str__(self) -> str:
        return f"{self.count} discrete actions"


def corner_signs(size: int, most: int, seed: int = 0) -> np.ndarray:
    """Corners of a cube, as rows of ±1: all of them, or a sample of opposite pairs where there are too many."""
    if size < most.bit_length():
        return np.array(list(itertools.product((-1.0, 1.0), repeat=size))).reshape(-1, size)
    half = 2.0 * np.random.default_rng(seed).integers(2, size=(most // 2, size)) - 1
    return np.concatenate([half, -half])


@final
@dataclass(frozen=True)
class BoxActions(Actions):
    """Flat vectors in the environment's own units. The bounds are tuples, so that compiled code can hash them."""

    lows: tuple[float, ...]
    highs: tuple[float, ...]
    env_shape: tuple[int, ...]
    env_dtype: str = "float32"

    @staticmethod
    def of(space: gym.spaces.Box) -> "BoxActions":
        lows, highs = (tuple(bound.astype(float).ravel().tolist()) for bound in (space.low, space.high))
        return BoxActions(lows, highs, space.shape, space.low.dtype.name)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.lows),)

    @property
    def dtype(self) -> type[np.generic]:
        return np.float32

    @property
    def size(self) -> int:
        return len(self.lows)

    @functools.cached_property
    def low(self) -> np.ndarray:
        """This and the next three have a leading axis of 1."""
        return np.array([self.lows], self.env_dtype)

    @functools.cached_property
    def high(self) -> np.ndarray:
        return np.array([self.highs], self.env_dtype)

    @functools.cached_property
    def centre(self) -> np.ndarray:
        return (self.low + self.high) / 2

    @functools.cached_property
    def radius(self) -> np.ndarray:
        """Never 0, so that it can divide."""
        return np.where(self.high > self.low, (self.high - self.low) / 2, 1).astype(self.env_dtype)

    @functools.cached_property
    def corners(self) -> np.ndarray:
        return np.where(corner_signs(self.size, _MOST_CORNERS) < 0, self.low, self.high)

    def clip(self, actions: Any) -> Any:
        xp = host.namespace(actions)
        return xp.minimum(xp.maximum(actions, self.low), self.high)

    def from_unit(self, unit: Any) -> Any:
        """From the range of -1 to 1."""
        return self.centre + self.radius * unit

    def to_unit(self, actions: Any) -> Any:
        return (actions - self.centre) / self.radius

    def uniform(self, noise: Any, mask: Any = None) -> Any:
        return self.clip(self.from_unit(2 * noise.astype(self.env_dtype) - 1))

    def distance(self, one: Any, other: Any) -> Any:
        """The largest difference in any dimension, as a share of its range."""
        return (abs(one - other) / self.radius).max(-1) / 2

    def constants(self) -> list[np.ndarray]:
        return [self.centre[0]]

    @property
    def n_candidates(self) -> int:
        return 2 + len(self.corners)

    def candidate(self, own: Any, index: Any, mask: Any = None) -> Any:
        """Index 1 is the corner furthest from the action, and the later ones are fixed corners."""
        xp = host.namespace(own)
        relative = host.where_rows(index == 0, own, xp.where(own > self.centre, self.low, self.high))
        return host.where_rows(index < 2, relative, xp.asarray(self.corners)[(index - 2) % len(self.corners)])

    def chosen(self, own: Any, choice: Any) -> Any:
        return self.candidate(own, choice)

    def own_choice(self, own: Any) -> Any:
        return host.namespace(own).zeros(len(own), np.int32)

    def to_env(self, actions: Any) -> Any:
        rows = self.clip(np.asarray(actions, self.env_dtype))
        return rows.reshape((*np.shape(actions)[:-1], *self.env_shape))

    def from_env(self, actions: Any) -> np.ndarray:
        return np.asarray(actions, self.env_dtype).reshape(-1, self.size)

    def to_json(self, actions: np.ndarray) -> list[Any]:
        return self.to_env(actions).astype(str).astype(float).tolist()  # with no more digits than the type has

    def __str__(self) -> str:
        return f"continuous actions of shape {self.env_shape}, from {_listed(self.lows)} to {_listed(self.highs)}"


def _listed(bounds: tuple[float, ...]) -> str:
    return f"{bounds[0]:g}" if len(set(bounds)) == 1 else f"[{', '.join(f'{bound:g}' for bound in bounds)}]"


def actions_of(space: gym.Space[Any], owner: str) -> DiscreteActions | BoxActions:
    if isinstance(space, gym.spaces.Discrete) and space.n >= 2:
        return DiscreteActions(int(space.n), int(space.start))
    if not isinstance(space, gym.spaces.Box) or space.low.dtype.kind != "f" or not math.prod(space.shape):
        raise InputError(
            f"{owner} has the action space {space}. brittle needs Discrete, with two actions or more, "
            "or a Box of real numbers. Give a --wrapper that offers one of those."
        )
    if max(np.abs(space.low).max(), np.abs(space.high).max()) > np.float64(_LARGEST_BOUND):
        raise InputError(
            f"{owner} has unbounded actions ({space}), so random play and a forced action have no meaning. "
            "Give a --wrapper whose action space has the actuators' real limits."
        )
    return BoxActions.of(space)
