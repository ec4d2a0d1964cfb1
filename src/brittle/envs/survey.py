"""The scale of an environment's observations and rewards, measured by playing at random."""

import functools
import hashlib
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.seeds import stream


@dataclass(frozen=True, eq=False)
class Survey:
    observations: np.ndarray
    reward_scale: float  # the mean size of the rewards that are not zero
    reward_share: float  # of the steps that have such a reward
    fingerprint: str  # tells apart environments of one name; empty where a seed does not fix the episode


def _play_randomly(source: EnvSource, steps: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    actions = np.random.default_rng(stream(seed, "survey")).integers(source.spaces.n_actions, size=steps)
    observations = []
    rewards = []
    with closing(GuardedEnv(source)) as env:
        observation = None
        over = True
        for index, action in enumerate(actions):
            observations.append(env.reset(stream(seed, "survey", index)) if over else observation)
            observation, reward, terminated, truncated = env.step(action)
            rewards.append(reward)
            over = terminated or truncated
    return np.stack(observations), np.array(rewards)


def _follows_its_seed(source: EnvSource, seed: int) -> bool:
    """Two instances play the same episode, one after the other."""
    actions = np.random.default_rng(seed).integers(source.spaces.n_actions, size=100)

    def episode() -> list[Any]:
        with closing(GuardedEnv(source)) as env:
            seen: list[Any] = [env.reset(stream(seed, "copies"))]
            for action in actions:
                seen += env.step(action)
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
    observations, rewards = _play_randomly(source, 1000 if source.spaces.kind == "image" else 4000, seed)
    seeded = _follows_its_seed(source, seed)
    fingerprint = hashlib.sha256(observations.tobytes() + rewards.tobytes()).hexdigest()[:16] if seeded else ""
    sizes = np.abs(rewards[rewards != 0])
    return Survey(observations, float(sizes.mean()) if len(sizes) else 1.0, len(sizes) / len(rewards), fingerprint)
