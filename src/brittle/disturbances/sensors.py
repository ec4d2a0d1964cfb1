"""Attacks on observations. To add one, write its Disturbance here and list it in SENSOR_METHODS."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import numpy as np

from brittle import host
from brittle.agents.policy import scores_of
from brittle.disturbances.base import Disturbance, State
from brittle.disturbances.bounds import ErrorBound
from brittle.disturbances.gradient import AWAY, PGD, slope_of
from brittle.networks import Network

_MOST_OFFSETS = 16


@final
class RandomCorners(Disturbance):
    bound: ErrorBound

    @property
    def draws(self) -> int:
        return self.bound.size.size

    def sense(self, state: State, obs: Any, noise: Any) -> tuple[State, Any]:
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

    def sense(self, state: State, obs: Any, noise: Any) -> tuple[State, Any]:
        return state, obs + state


@final
class FGSM(Disturbance):
    """Goodfellow et al. (2015)."""

    network: Network
    bound: ErrorBound

    def sense(self, state: State, obs: Any, noise: Any) -> tuple[State, Any]:
        return state, obs + self.bound.size * np.sign(slope_of(self.network, obs))


@final
class Towards(Disturbance):
    """Its state is each episode's target action, which an adversary in training sets at each step."""

    pgd: PGD
    targets: tuple[int, ...] = eqx.field(static=True, default=(AWAY,))  # which the episodes take in turn

    @staticmethod
    def mixed(variants: Sequence["Towards"]) -> "Towards":
        return Towards(variants[0].pgd, tuple(target for variant in variants for target in variant.targets))

    def init(self, obs: Any, episodes: Any) -> State:
        return np.array(self.targets, np.int32)[episodes % len(self.targets)]

    def sense(self, state: State, obs: Any, noise: Any) -> tuple[State, Any]:
        start = host.namespace(obs).zeros(obs.shape, np.float32)
        return state, _exact(obs) + self.pgd.change(obs, state, start)


def _exact(obs: Any) -> Any:
    """So that a change to a large value is not lost in the sum."""
    return obs.astype(np.float64) if isinstance(obs, np.ndarray) else obs


@final
class Erratic(Disturbance):
    """From a random start, towards an action drawn afresh at each step."""

    pgd: PGD

    @property
    def draws(self) -> int:
        return 1 + self.pgd.bound.size.size

    def sense(self, state: State, obs: Any, noise: Any) -> tuple[State, Any]:
        targets = (noise[:, 0].astype(np.float64) * self.pgd.network.n_outputs).astype(np.int32)
        return state, _exact(obs) + self.pgd.change(obs, targets, 2 * noise[:, 1:].reshape(obs.shape) - 1)


@final
class Directed(Disturbance):
    """Towards the action that a trained adversary names."""

    pgd: PGD
    director: Network

    def sense(self, state: State, obs: Any, noise: Any) -> tuple[State, Any]:
        targets = scores_of(self.director, obs).argmax(-1).astype(np.int32)
        return state, Towards(self.pgd).sense(targets, obs, noise)[1]


class Means(NamedTuple):
    """What an attack is built from."""

    pgd: PGD  # on the agent's network or on a copy's, with the bound
    free: np.ndarray  # the features that may be changed
    directors: Sequence[Network]
    seed: int


def corner_signs(free: np.ndarray, seed: int) -> np.ndarray:
    """Corners of the box over the `free` features: all of them, or a sample where there are too many."""
    features = np.flatnonzero(free)
    if 2 ** len(features) > _MOST_OFFSETS:
        return 2.0 * np.random.default_rng(seed).integers(2, size=(_MOST_OFFSETS, *free.shape)) - 1
    signs = np.zeros((2 ** len(features), free.size))
    signs[:, features] = list(itertools.product((-1, 1), repeat=len(features)))
    return signs.reshape(-1, *free.shape)


class SensorMethod(NamedTuple):
    name: str
    variants: Callable[[Means], Sequence[Disturbance]]  # of which validation episodes pick one
    uses_gradients: bool = True  # it is then tried on the agent's weights, and on a copy
    uses_simulator: bool = False
    is_control: bool = False
    often_wins: bool = True  # the others are not tried at every size


# Those listed first win ties.
SENSOR_METHODS = (
    SensorMethod("learned", lambda means: [Directed(means.pgd, one) for one in means.directors], uses_simulator=True),
    SensorMethod(
        "pgd-fixed",
        lambda means: [Towards(means.pgd, (action,)) for action in range(means.pgd.network.n_outputs)],
        uses_simulator=True,
    ),
    SensorMethod("pgd-erratic", lambda means: [Erratic(means.pgd)], often_wins=False),
    SensorMethod("pgd", lambda means: [Towards(means.pgd)]),
    SensorMethod("fgsm", lambda means: [FGSM(means.pgd.network, means.pgd.bound)], often_wins=False),
    SensorMethod(
        "offset",
        lambda means: [Offset(means.pgd.bound.size * signs) for signs in corner_signs(means.free, means.seed)],
        uses_gradients=False,
        uses_simulator=True,
    ),
    SensorMethod(
        "corners",
        lambda means: [RandomCorners(means.pgd.bound)],
        uses_gradients=False,
        is_control=True,
        often_wins=False,
    ),
)
