"""What a faulty worker does. To add a fault, override the one method that it changes and name it in FAULTS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from brittle.envs.atari import action_meanings
from brittle.errors import InputError


class FaultParameters(NamedTuple):
    """The numbers that faults use. Compiled code traces them, so one compilation serves a sweep."""

    opposites: Any  # for each action's index, the index of its opposite
    stuck_action: Any
    noise: Any  # the standard deviation for each feature
    gradient_factor: Any
    reward_factor: Any


@dataclass(frozen=True)
class Fault:
    """Each method gives the faulty version of a batch of values. `xp` is `numpy` or `jax.numpy`."""

    target: ClassVar[Literal["action", "reward", "observation", "gradient"]]

    def action(self, xp: Any, action: Any, uniform: Any, details: FaultParameters) -> Any:
        return action

    def reward(self, reward: Any, details: FaultParameters) -> Any:
        return reward

    def observation(self, xp: Any, obs: Any, earlier: Any, normal: Any, details: FaultParameters) -> Any:
        """`earlier` is the true one of the step before, or at an episode's start the same."""
        return obs

    def gradient(self, gradient: Any, faulty: Any, details: FaultParameters) -> Any:
        return gradient


class Opposite(Fault):
    target = "action"

    def action(self, xp: Any, action: Any, uniform: Any, details: FaultParameters) -> Any:
        return xp.asarray(details.opposites)[action]


class RandomAction(Fault):
    target = "action"

    def action(self, xp: Any, action: Any, uniform: Any, details: FaultParameters) -> Any:
        count = len(details.opposites)
        return xp.minimum(uniform * count, count - 1).astype(action.dtype)


class Stuck(Fault):
    target = "action"

    def action(self, xp: Any, action: Any, uniform: Any, details: FaultParameters) -> Any:
        return xp.full_like(action, details.stuck_action)


class FlippedReward(Fault):
    target = "reward"

    def reward(self, reward: Any, details: FaultParameters) -> Any:
        return -reward


class ScaledReward(Fault):
    target = "reward"

    def reward(self, reward: Any, details: FaultParameters) -> Any:
        return reward * details.reward_factor


class StaleObservations(Fault):
    target = "observation"

    def observation(self, xp: Any, obs: Any, earlier: Any, normal: Any, details: FaultParameters) -> Any:
        return earlier


class NoisyObservations(Fault):
    target = "observation"

    def observation(self, xp: Any, obs: Any, earlier: Any, normal: Any, details: FaultParameters) -> Any:
        noisy = obs + normal * details.noise[None]
        return (xp.clip(xp.round(noisy), 0, 255) if obs.dtype == np.uint8 else noisy).astype(obs.dtype)


class SignFlip(Fault):
    target = "gradient"

    def gradient(self, gradient: Any, faulty: Any, details: FaultParameters) -> Any:
        return -gradient


class Scaling(Fault):
    target = "gradient"

    def gradient(self, gradient: Any, faulty: Any, details: FaultParameters) -> Any:
        return gradient * details.gradient_factor


class LittleIsEnough(Fault):
    """Baruch et al. (2019): so few deviations from the honest mean that a majority still lies on its side."""

    target = "gradient"

    def gradient(self, gradient: Any, faulty: Any, details: FaultParameters) -> Any:
        honest = ~faulty[:, None]
        supporters = len(faulty) // 2 + 1 - faulty.sum()
        deviations = ndtri(jnp.clip(1 - supporters / honest.sum(), 0.01, 0.99))
        return jnp.broadcast_to(
            gradient.mean(0, where=honest) - deviations * gradient.std(0, where=honest), gradient.shape
        )


class InnerProductManipulation(Fault):
    """Xie et al. (2019): against the honest mean."""

    target = "gradient"

    def gradient(self, gradient: Any, faulty: Any, details: FaultParameters) -> Any:
        return jnp.broadcast_to(-details.gradient_factor * gradient.mean(0, where=~faulty[:, None]), gradient.shape)


class NotANumber(Fault):
    target = "gradient"

    def gradient(self, gradient: Any, faulty: Any, details: FaultParameters) -> Any:
        return gradient * np.nan


FAULTS: dict[str, Fault] = {
    "opposite": Opposite(),
    "random": RandomAction(),
    "stuck": Stuck(),
    "flipped-reward": FlippedReward(),
    "scaled-reward": ScaledReward(),
    "noisy-observations": NoisyObservations(),
    "stale-observations": StaleObservations(),
    "sign-flip": SignFlip(),
    "scaling": Scaling(),
    "alie": LittleIsEnough(),
    "ipm": InnerProductManipulation(),
    "nan": NotANumber(),
}
_MIRRORED = {"CartPole-v0": 2, "CartPole-v1": 2, "Acrobot-v1": 3, "MountainCar-v0": 3}


def opposite_meanings(meanings: Sequence[str]) -> list[int]:
    """For Atari: each direction turns round, and an action with no direction or no counterpart stays."""
    turns = {"UP": "DOWN", "DOWN": "UP", "RIGHT": "LEFT", "LEFT": "RIGHT", "FIRE": "FIRE"}
    turned = ["".join(to for word, to in turns.items() if word in meaning) for meaning in meanings]
    return [meanings.index(name) if name in meanings else index for index, name in enumerate(turned)]


def opposites_of(env: Any, given: Mapping[int, int] | None) -> np.ndarray:
    """Opposite indices for a Gymnasium environment. `given` pairs actions, and holds both ways unless it says more."""
    count = int(env.action_space.n)
    start = int(env.action_space.start)
    if given:
        pairs = {second: first for first, second in given.items()} | dict(given)
        if not set(pairs) <= set(range(start, start + count)):
            raise InputError(f"--opposites must name actions from {start} to {start + count - 1}, not {dict(given)}.")
        return np.array([pairs.get(action, action) - start for action in range(start, start + count)])
    if env.has_wrapper_attr("get_action_meanings"):
        return np.array(opposite_meanings(action_meanings(env)))
    if env.spec is not None and _MIRRORED.get(env.spec.id) == count:
        return np.arange(count)[::-1].copy()
    raise InputError(
        "This environment has no known opposite actions. Give the pairs, as in --opposites 1:3,0:2, "
        "or choose --fault random."
    )
