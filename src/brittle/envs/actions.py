"""Action spaces. Attacks and studies go through this interface, and need not know which kind they have."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, final

import numpy as np


class Actions(ABC):
    """Methods take and give a row for each episode, as NumPy or JAX arrays."""

    @abstractmethod
    def uniform(self, noise: Any) -> Any:
        """A uniformly random action for each number from [0, 1)."""

    @abstractmethod
    def distance(self, one: Any, other: Any) -> Any:
        """From 0, for the same action, to 1."""

    @abstractmethod
    def constants(self) -> list[Any]:
        """The actions that are worth taking throughout an episode."""

    @property
    @abstractmethod
    def n_candidates(self) -> int: ...

    @abstractmethod
    def candidate(self, own: Any, index: Any) -> Any:
        """One of a few things to do in place of an action, for search and adversaries. Index 0 is the action itself."""

    @abstractmethod
    def to_env(self, actions: Any) -> Any:
        """As the environment takes them."""

    @abstractmethod
    def from_env(self, actions: Any) -> np.ndarray: ...


@final
@dataclass(frozen=True)
class DiscreteActions(Actions):
    """Indices from 0, whatever the environment's first action is."""

    count: int
    start: int = 0

    def uniform(self, noise: Any) -> Any:
        return (noise * self.count).astype(np.int32).clip(max=self.count - 1)

    def distance(self, one: Any, other: Any) -> Any:
        return one != other

    def constants(self) -> list[int]:
        return list(range(self.count))

    @property
    def n_candidates(self) -> int:
        return self.count

    def candidate(self, own: Any, index: Any) -> Any:
        return (own + index) % self.count

    def to_env(self, actions: Any) -> Any:
        return (np.asarray(actions) + self.start).tolist()

    def from_env(self, actions: Any) -> np.ndarray:
        return np.asarray(actions) - self.start
