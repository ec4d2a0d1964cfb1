"""The scale of an environment's observations and rewards, measured by playing at random."""

import functools
import hashlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.seeds import stream


@dataclass(frozen=True, eq=False)
class Probes:
    """Observations to ask an agent about, with their legal actions where the environment names those."""

    obs: np.ndarray
    mask: np.ndarray | None = None

    @staticmethod
    def of(states: Sequence[tuple[np.ndarray, np.ndarray | None]]) -> "Probes":
        obs, masks = zip(*states, strict=True)
        return Probes(np.stack(obs), None if masks[0] is None else np.stack(masks))

    def __len__(self) -> int:
        return len(self.obs)

    def __getitem__(self, rows: slice | np.ndarray) -> "Probes":
        return Probes(self.obs[rows], None if self.mask is None else self.mask[rows])

    def __add__(self, other: "Probes") -> "Probes":
        mask = None if self.mask is None or other.mask is None else np.concatenate([self.mask, other.mask])
        return Probes(np.concatenate([self.obs, other.obs]), mask)


@dataclass(frozen=True, eq=False)
class Survey:
    states: Probes  # in the order of play
    reward_scale: float  # the mean size of the rewards that are not zero
    reward_share: float  # of the steps that have such a reward
    fingerprint: str  # tells apart environments of one name; empty where a seed does not fix the episode

    @property
    def observations(self) -> np.ndarray:
        return self.states.obs


def _play_randomly(source: EnvSource, steps: int, seed: int) -> tuple[Probes, np.ndarray]:
    rng = np.random.default_rng(stream(seed, "survey"))
    states = []
    rewards = []
    with closing(GuardedEnv(source)) as env:
        observation = None
        over = True
        for index in range(steps):
            states.append((env.reset(stream(seed, "survey", index)) if over else observation, env.mask))
            observation, reward, terminated, truncated = env.step(env.random_action(rng))
            rewards.append(reward)
            over = terminated or truncated
    return Probes.of(states), np.array(rewards)


def _follows_its_seed(source: EnvSource, seed: int) -> bool:
    """Two instances play the same episode, one after the other."""

    def episode() -> list[Any]:
        rng = np.random.default_rng(seed)
        with closing(GuardedEnv(source)) as env:
            seen: list[Any] = [env.reset(stream(seed, "copies"))]
            for _ in range(100):
                seen += env.step(env.random_action(rng))
                if any(seen[-2:]):
                    break
        return seen

    first = episode()
    second = episode()
    return len(first) == len(second) and all(map(np.array_equal, first, second))


def survey(source: EnvSource, seed: int = 0) -> Survey:
    return _survey(source, seed)


@functools.lru_cache(1)  # loading a function as an agent needs the same survey as the command that follows
def _survey(source: EnvSource, seed: int) -> Survey:
    states, rewards = _play_randomly(source, 1000 if source.spaces.kind == "image" else 4000, seed)
    seeded = _follows_its_seed(source, seed)
    fingerprint = hashlib.sha256(states.obs.tobytes() + rewards.tobytes()).hexdigest()[:16] if seeded else ""
    sizes = np.abs(rewards[rewards != 0])
    return Survey(states, float(sizes.mean()) if len(sizes) else 1.0, len(sizes) / len(rewards), fingerprint)


def probes_of(source: EnvSource) -> Probes:
    """States on which to try an agent."""
    states = survey(source).states
    return states[:: len(states) // (64 if source.spaces.kind == "image" else 1000)]
