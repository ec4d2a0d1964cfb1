"""Attacks on observations. Each gives a function from a View to the observations to show."""

import itertools
from collections.abc import Callable

import numpy as np

from brittle import host
from brittle.agents.network import Network
from brittle.attacks.gradient import Pusher
from brittle.scoring.play import View

Sensor = Callable[[View], np.ndarray]
_MOST_OFFSETS = 16


def random_corners(bound: np.ndarray, seed: int) -> Sensor:
    rng = np.random.default_rng(seed)
    return lambda view: view.obs + bound * (2.0 * rng.integers(2, size=view.obs.shape) - 1)


def offsets_to_try(bound: np.ndarray, seed: int) -> np.ndarray:
    """Corners of the box: all of them, or a sample where there are too many."""
    free = np.flatnonzero(bound)
    if 2 ** len(free) > _MOST_OFFSETS:
        return bound * (2.0 * np.random.default_rng(seed).integers(2, size=(_MOST_OFFSETS, *bound.shape)) - 1)
    signs = np.zeros((2 ** len(free), bound.size))
    signs[:, free] = list(itertools.product((-1, 1), repeat=len(free)))
    return bound * signs.reshape(-1, *bound.shape)


def fixed_offset(offset: np.ndarray) -> Sensor:
    """A miscalibrated sensor."""
    return lambda view: view.obs + offset


def fgsm(pusher: Pusher) -> Sensor:
    return lambda view: host.batched(pusher, "fgsm", view.obs)


def pgd_untargeted(pusher: Pusher) -> Sensor:
    return lambda view: host.batched(pusher, "away", view.obs)


def pgd_fixed(pusher: Pusher, action: int) -> Sensor:
    return lambda view: host.batched(pusher, "towards", view.obs, np.full(len(view.obs), action, np.int32))


def pgd_erratic(pusher: Pusher, seed: int) -> Sensor:
    """From a random start, towards an action drawn afresh at each step."""
    rng = np.random.default_rng(seed)

    def show(view: View) -> np.ndarray:
        targets = rng.integers(pusher.network.n_outputs, size=len(view.obs), dtype=np.int32)
        return host.batched(pusher, "towards", view.obs, targets, 2 * rng.random(view.obs.shape, np.float32) - 1)

    return show


def steered(pusher: Pusher, director: Network) -> Sensor:
    """Towards the action that a trained adversary names."""

    def show(view: View) -> np.ndarray:
        targets = host.batched(director, "scores", view.obs).argmax(-1).astype(np.int32)
        return host.batched(pusher, "towards", view.obs, targets)

    return show
