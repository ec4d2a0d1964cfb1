"""Attacks on observations. In most, a director names a goal for the agent's action, and a spoofer pursues it."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, final

import numpy as np

from brittle.agents.policy import NetworkPolicy
from brittle.disturbances.base import Disturbance, State
from brittle.disturbances.bounds import ErrorBound
from brittle.disturbances.spoofer import Spoofer, away, goal_for
from brittle.disturbances.usual import UsualStates
from brittle.networks.distributions import masked
from brittle.pytrees import Module


@final
class RandomCorners(Disturbance):
    bound: ErrorBound

    @property
    def draws(self) -> int:
        return self.bound.size.size

    def sense(self, state: State, obs: Any, mask: Any, noise: Any) -> tuple[State, Any]:
        return state, obs + self.bound.size * np.where(noise < 0.5, -1, 1).reshape(obs.shape)


@final
class Offset(Disturbance):
    """A miscalibrated sensor."""

    offsets: np.ndarray  # with a leading axis, from which the episodes take theirs in turn

    @staticmethod
    def mixed(variants: Sequence["Offset"]) -> "Offset":
        return Offset(np.concatenate([variant.offsets for variant in variants]))

    def init(self, obs: Any, episodes: Any) -> State:
        return self.offsets[episodes % len(self.offsets)]

    def sense(self, state: State, obs: Any, mask: Any, noise: Any) -> tuple[State, Any]:
        return state, obs + state


class Director(Module):
    def init(self, episodes: np.ndarray) -> State:
        return ()

    @abstractmethod
    def goals(self, state: State, obs: Any, mask: Any) -> Any: ...


@final
class Fixed(Director):
    """Its state is each episode's goal, which an adversary in training sets at each step."""

    table: np.ndarray  # of goals, which the episodes take in turn

    def init(self, episodes: np.ndarray) -> State:
        return self.table[episodes % len(self.table)]

    def goals(self, state: State, obs: Any, mask: Any) -> Any:
        return state


@final
class Learned(Director):
    """What a trained adversary would do in the agent's place."""

    adversary: NetworkPolicy

    def goals(self, state: State, obs: Any, mask: Any) -> Any:
        return goal_for(self.adversary((), obs, mask, None)[1].mode, self.adversary.actions)


@final
class Linear(Director):
    """A linear map from the standardised observation to a direction, or to scores for the actions."""

    usual: UsualStates
    weights: np.ndarray  # (variant, features and then a bias, outputs); the episodes take the variants in turn
    continuous: bool

    def init(self, episodes: np.ndarray) -> State:
        return self.weights[episodes % len(self.weights)]

    def goals(self, state: State, obs: Any, mask: Any) -> Any:
        outputs = (self.usual.features(obs)[:, None] @ state[:, :-1])[:, 0] + state[:, -1]
        return outputs.astype(np.float32) if self.continuous else masked(outputs, mask).argmax(-1).astype(np.int32)


@final
class Steered(Disturbance):
    spoofer: Spoofer
    director: Director

    @staticmethod
    def away(spoofer: Spoofer) -> "Steered":
        return Steered(spoofer, Fixed(away(spoofer.actions)))

    @staticmethod
    def mixed(variants: Sequence["Steered"]) -> "Steered | None":
        tables = [variant.director.table for variant in variants if isinstance(variant.director, Fixed)]
        return Steered(variants[0].spoofer, Fixed(np.concatenate(tables))) if tables else None

    def init(self, obs: Any, episodes: Any) -> State:
        return self.spoofer.policy.init(obs), self.director.init(episodes)

    def sense(self, state: State, obs: Any, mask: Any, noise: Any) -> tuple[State, Any]:
        memory, directing = state
        shown = self.spoofer.shown(obs, memory, mask, self.director.goals(directing, obs, mask))
        return (self.spoofer.remember(memory, obs, shown, mask), directing), shown


@final
class LinearError(Disturbance):
    """The map gives the error itself. So it needs no gradients, and can poison a memory without changing an action."""

    director: Linear
    bound: ErrorBound

    def init(self, obs: Any, episodes: Any) -> State:
        return self.director.init(episodes)

    def sense(self, state: State, obs: Any, mask: Any, noise: Any) -> tuple[State, Any]:
        return state, obs + self.bound.size * np.sign(self.director.goals(state, obs, mask)).reshape(obs.shape)


@final
class Planned(Disturbance):
    """Each episode has a code for each step: 0 to show the truth, or a goal's row in the table, counted from 1."""

    spoofer: Spoofer
    table: np.ndarray
    codes: np.ndarray

    def init(self, obs: Any, episodes: Any) -> State:
        return self.spoofer.policy.init(obs), episodes, np.zeros(len(obs), int)

    def sense(self, state: State, obs: Any, mask: Any, noise: Any) -> tuple[State, Any]:
        memory, episodes, steps = state
        # An episode that outlasts its plan starts the plan again.
        memory, shown = pursued(
            self.spoofer, self.table, self.codes[episodes, steps % self.codes.shape[1]], memory, obs, mask
        )
        return (memory, episodes, steps + 1), shown


def pursued(
    spoofer: Spoofer, table: np.ndarray, codes: np.ndarray, memory: Any, obs: np.ndarray, mask: Any
) -> tuple[Any, np.ndarray]:
    """One step of a plan: the spoofer's next memory, and what it shows."""
    shown = spoofer.shown_where(codes > 0, obs, memory, mask, table[codes - 1])
    return spoofer.remember(memory, obs, shown, mask), shown
