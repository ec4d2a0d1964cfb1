"""What a rollout gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np


class Trace(NamedTuple):
    """One episode, with a row for each step."""

    actions: np.ndarray
    rewards: np.ndarray
    forced: np.ndarray  # paid for by the attack
    perturbed: np.ndarray  # the action disagrees with the one that the agent takes when it is always shown the truth


class Frames(NamedTuple):
    observations: np.ndarray  # one more than there are steps
    shown: np.ndarray


@dataclass(frozen=True, eq=False)
class Episodes:
    seeds: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    forced: np.ndarray  # counts
    terminated: np.ndarray
    ended: np.ndarray  # false where the rollout's horizon came first
    capped: np.ndarray
    last_obs: np.ndarray
    traces: list[Trace] = field(default_factory=list)  # if they were recorded
    frames: list[Frames] = field(default_factory=list)  # of the first few, if they were kept

    @staticmethod
    def empty(seeds: np.ndarray, obs: np.ndarray) -> "Episodes":
        columns = (np.zeros(len(seeds), dtype) for dtype in (float, int, int, bool, bool, bool))
        return Episodes(seeds, *columns, last_obs=np.empty_like(obs))

    @staticmethod
    def joined(parts: Sequence["Episodes"]) -> "Episodes":
        columns = ([getattr(part, column.name) for part in parts] for column in fields(Episodes)[:-2])
        traces = [trace for part in parts for trace in part.traces]
        frames = [kept for part in parts for kept in part.frames]
        return Episodes(*map(np.concatenate, columns), traces=traces, frames=frames)

    @property
    def mean(self) -> float:
        return float(self.returns.mean())


def by_episode(rows: list[np.ndarray], values: list[Any], count: int) -> list[np.ndarray]:
    """From arrays that were gathered step by step, for the `rows` that still ran, one array for each episode."""
    owners = np.concatenate(rows)
    ordered = np.concatenate(values)[np.argsort(owners, kind="stable")]
    return np.split(ordered, np.cumsum(np.bincount(owners, minlength=count))[:-1])
