"""What the training loop asks of an algorithm."""

from abc import abstractmethod
from typing import Any

import numpy as np
from jax import Array

from brittle.learn.rollout import Act, Transitions
from brittle.networks import Network
from brittle.pytrees import Module


class Learner(Module):
    @property
    @abstractmethod
    def rollout(self) -> int:
        """The steps that each worker takes between updates."""

    @abstractmethod
    def init(self, key: Array) -> Any: ...

    @abstractmethod
    def actor(self, state: Any, progress: Array) -> Act: ...

    @abstractmethod
    def update(self, state: Any, batch: Transitions, draw: Any, progress: Array) -> Any: ...

    @abstractmethod
    def network(self, state: Any) -> Network:
        """The result."""

    @property
    def action_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def pretraining(self) -> int | None:
        """Updates before the first step, whose transitions are all `missing`. None if it can have no such updates."""
        return None

    def is_brief(self, updates: int) -> bool:
        """Whether so many updates take less time than compiling the fastest code for them would."""
        return False

    def draw(self, seed: np.ndarray, updates: int, workers: int) -> Any:
        """The randomness of so many updates. It is drawn outside the compiled loop, since generators compile slowly."""
        return ()

    def interrupted(self, state: Any, workers: int) -> Any:
        """The state, after its episodes were cut short by a resume."""
        return state

    def gauges(self, state: Any) -> dict[str, Array]:
        """Values to record over time."""
        return {}
