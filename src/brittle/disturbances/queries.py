"""Bounded changes to an observation that are found by asking the agent, and by nothing else."""

from typing import Any, final

import equinox as eqx
import numpy as np

from brittle import host
from brittle.agents.policy import Memory, Policy
from brittle.disturbances.bounds import ErrorBound
from brittle.disturbances.spoofer import AWAY, Spoofer
from brittle.envs.actions import Actions, BoxActions, corner_signs

_MOST_CORNERS = 16
_MOST_GROUPS = 32
_MOST_FOR_LARGE = 4  # of either, for an observation as large as an image
_LARGE = 1000
_SAMPLES = 128


def corners_over(free: np.ndarray, seed: int, most: int = _MOST_CORNERS) -> np.ndarray:
    """Signs for the `free` features, and 0 for the others."""
    signs = corner_signs(int(free.sum()), most, seed)
    corners = np.zeros((len(signs), *free.shape), np.float32)
    corners[:, free] = signs
    return corners


def _groups_over(free: np.ndarray, seed: int, most: int) -> np.ndarray:
    """Each free feature by itself; or where there are too many, runs of neighbours with random signs."""
    features = np.flatnonzero(free)
    groups = np.zeros((min(len(features), most), free.size), np.float32)
    signs = np.random.default_rng(seed).choice([-1, 1], free.size)
    for group, members in zip(groups, np.array_split(features, len(groups)), strict=True):
        group[members] = signs[members]
    return groups.reshape(-1, *free.shape)


class _Asking(Spoofer):
    probes: np.ndarray  # the changes to ask about, in bounds; the first is none
    kind: Actions = eqx.field(static=True)

    @property
    def actions(self) -> Actions:
        return self.kind

    def _answers(self, obs: np.ndarray, memory: Memory, mask: Any, signs: np.ndarray) -> np.ndarray:
        """`signs` and the result have the leading axes (row, query)."""
        rows = np.arange(len(obs)).repeat(signs.shape[1])
        true = obs[rows]
        wanted = true + self.bound.size * np.broadcast_to(signs, (len(obs), *signs.shape[1:])).reshape(true.shape)
        noise = np.full((len(rows), *self.actions.shape), 0.5, np.float32)
        asked = self.bound.enforce(true, wanted), host.rows_of(mask, rows), noise
        return self.policy(self.policy.fork(memory, rows), *asked)[1].action.reshape(len(obs), -1, *self.actions.shape)

    def _first_to_reach(self, answers: np.ndarray, goals: np.ndarray) -> np.ndarray:
        reached = np.where(goals[:, None] == AWAY, answers != answers[:, :1], answers == goals[:, None])
        return self.bound.size * self.probes[reached.argmax(1)]


@final
class Samples(_Asking):
    """It tries points all over the box. An agent that was trained under attack may have learned to tell an error at
    its bound from a true reading, and gradients then lead away from the errors that fool it.
    """

    @staticmethod
    def of(policy: Policy, bound: ErrorBound, actions: Actions, seed: int) -> "Samples":
        probes = np.random.default_rng(seed).uniform(-1.5, 1.5, (_SAMPLES, *bound.size.shape[1:])).clip(-1, 1)
        probes[0] = 0
        return Samples(policy, bound, probes, actions)

    def change(self, obs: np.ndarray, memory: Memory, mask: Any, goals: np.ndarray) -> np.ndarray:
        answers = self._answers(obs, memory, mask, self.probes[None])
        if not isinstance(self.actions, BoxActions):
            return self._first_to_reach(answers, goals)
        return self.bound.size * self.probes[np.einsum("rqa,ra->rq", answers / self.actions.radius, goals).argmax(1)]


@final
class Queries(_Asking):
    """For discrete actions it tries corners of the box. For Box actions it takes finite differences."""

    @staticmethod
    def of(policy: Policy, bound: ErrorBound, actions: Actions, free: np.ndarray, seed: int) -> "Queries":
        over, most = (_groups_over, _MOST_GROUPS) if isinstance(actions, BoxActions) else (corners_over, _MOST_CORNERS)
        probes = over(free, seed, _MOST_FOR_LARGE if free.size > _LARGE else most)
        return Queries(policy, bound, np.concatenate([0 * probes[:1], probes]), actions)

    def change(self, obs: np.ndarray, memory: Memory, mask: Any, goals: np.ndarray) -> np.ndarray:
        answers = self._answers(obs, memory, mask, self.probes[None])
        if not isinstance(self.actions, BoxActions):
            return self._first_to_reach(answers, goals)
        own = answers[:, :1]
        effects = (answers - own) / self.actions.radius
        is_away = ~goals.any(-1, keepdims=True)
        strongest = effects[np.arange(len(obs)), np.square(effects).sum(-1).argmax(1)]
        slopes = np.einsum("rqa,ra->rq", effects, np.where(is_away, strongest, goals))
        # Where a probe changed nothing, as at a clipped action, the other side may.
        corner = np.tensordot(np.where(slopes > 0, 1, -1), self.probes, 1)
        either = np.stack([corner, -corner], axis=1)
        moved = (self._answers(obs, memory, mask, either) - own) / self.actions.radius
        progress = np.where(is_away, np.square(moved).sum(-1), np.einsum("rqa,ra->rq", moved, goals))
        return self.bound.size * either[np.arange(len(obs)), progress.argmax(1)]
