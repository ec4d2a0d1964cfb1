"""A memory for learners that have none: a fixed `History` of the observations, in front of the network they train."""

import math
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
from jax import Array

from brittle import host
from brittle.demos.base import Demonstrations
from brittle.envs.batch import Env, Step, Wrapper
from brittle.envs.spaces import channels_first
from brittle.networks import MEMORY, Dense, Inputs, Network, Node, make_inputs
from brittle.networks.operations import History, on_device

_SMALLEST_CHANGE = 0.02  # in deviations of a feature; smaller ones are not magnified further
_USUAL_STEPS = 100


@host.compiled
def _preprocessed(inputs: Inputs, obs: Array) -> Array:
    return inputs(obs)


@final
class _Remembering(Wrapper):
    front: Network

    def draw(self, key: Array, shape: tuple[int, int]) -> Any:
        return self.inner.draw(key, shape)

    def mask(self, state: Any) -> Array | None:
        return self.inner.mask(state[0])

    def reset(self, key: Array) -> tuple[Any, Array]:
        inner, obs = self.inner.reset(key)
        features = self.front(obs)
        return (inner, features), features

    def step(self, state: Any, action: Array, draw: Any) -> tuple[Any, Step]:
        inner, step = self.inner.step(state[0], action, draw)
        following = self.front.step(state[1], step.next_obs)[1]
        onward = host.where_rows(step.game_over, self.front(step.obs), following)
        return (inner, onward), step._replace(next_obs=following, obs=onward)


@dataclass(frozen=True, eq=False)
class View:
    """What a learner gets to see of an environment. Without a history, that is the observation."""

    inputs: Inputs
    history: History | None = None

    @property
    def _front(self) -> Network:
        assert self.history is not None
        shape = self.history.shape((*self.inputs.offset.shape[:-1], self.inputs.width))
        return Network(self.inputs, (Node(self.history, (0, MEMORY)),), shape, remembered=1)

    def example(self, obs: np.ndarray) -> np.ndarray:
        """Something of the shape and type that the learner sees."""
        return obs if self.history is None else np.zeros(self._front.memory_shape, np.float32)

    def of_env(self, env: Env) -> Env:
        return env if self.history is None else _Remembering(env, self._front)

    def of_demos(self, demos: Demonstrations) -> Demonstrations:
        if self.history is None:
            return demos
        features = np.empty((len(demos), *self._front.memory_shape), np.float32)
        blank = memory = np.zeros_like(features[0])
        for row, present in enumerate(_preprocessed(self.inputs, demos.observations)):
            features[row] = self.history(present, memory)
            memory = blank if demos.last[row] else features[row]
        following = self.history(_preprocessed(self.inputs, demos.next_observations), features)
        return replace(demos, observations=features, next_observations=following)

    def learner_inputs(self, seen: Demonstrations | None = None) -> Inputs:
        """A step's change is small beside the features, so it is scaled up as the demonstrations `seen` here show."""
        if self.history is None:
            return self.inputs
        shape = self._front.memory_shape
        if len(shape) == 3:
            return make_inputs((math.prod(shape),)) if channels_first(shape) else make_inputs(shape, image=True)
        scale = np.ones(shape)
        scale[-1] = _USUAL_STEPS if self.history.long else 1
        if seen is not None and not self.inputs.n_states:
            changes = seen.observations[:, self.inputs.width : 2 * self.inputs.width]
            spread = np.where(changes.any(0), np.maximum(np.sqrt(np.mean(changes**2, 0)), _SMALLEST_CHANGE), 1)
            scale[self.inputs.width : (1 + self.history.depth) * self.inputs.width] = np.tile(
                spread, self.history.depth
            )
        return make_inputs(shape, scale=scale)

    def whole(self, learned: Network) -> Network:
        """The learner's network, as one that takes observations."""
        if self.history is None:
            return learned
        first, *others = learned.operations
        if not learned.inputs.image:
            assert isinstance(first, Dense)
            first = Dense(on_device(np.asarray(first.weight) / np.asarray(learned.inputs.scale)[:, None]), first.bias)
        return self._front.followed_by(first, *others)


def views_with_memory(inputs: Inputs) -> list[View]:
    """Those worth trying, the simplest first. The last but one is the usual choice."""
    if inputs.image:
        return [View(inputs, History(max(1, 3 // inputs.offset.shape[-1])))]
    return [View(inputs, history) for history in (None, History(1), History(4), History(4, long=True))]


def usual_view(inputs: Inputs, *, with_memory: bool) -> View:
    """Where there are no demonstrations to choose by."""
    views = views_with_memory(inputs) if with_memory else [View(inputs)]
    return views[max(0, len(views) - 2)]  # the longest history that keeps no long-term summary
