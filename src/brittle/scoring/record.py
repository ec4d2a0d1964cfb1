"""Watching an agent play."""

import numpy as np

from brittle.demos.base import Demonstrations
from brittle.envs.source import EnvSource
from brittle.scoring.play import Actor, Episode, play, states
from brittle.seeds import stream


def watch(source: EnvSource, actor: Actor, steps: int, seed: int) -> Demonstrations:
    """Exactly `steps` consecutive steps, from episodes that are never scored."""
    episodes: list[Episode] = []
    seen = 0
    while seen < steps:
        wanted = -(-(steps - seen) * len(episodes) // seen) if seen else 1
        seeds = [stream(seed, "demonstration", len(episodes) + index) for index in range(wanted)]
        episodes += play(source, actor, seeds, keep=wanted)
        seen = sum(len(episode.actions) for episode in episodes)
    ends = np.cumsum([len(episode.actions) for episode in episodes]) - 1
    last, terminated = np.zeros(seen, bool), np.zeros(seen, bool)
    last[ends], terminated[ends] = True, [episode.terminated for episode in episodes]
    return Demonstrations(
        observations=states(episodes),
        actions=np.concatenate([episode.actions for episode in episodes]).astype(np.int32),
        rewards=np.concatenate([episode.rewards for episode in episodes]).astype(np.float32),
        next_observations=np.concatenate([episode.observations[1:] for episode in episodes]),
        terminated=terminated,
        last=last,
        has_successor=np.ones(seen, bool),
    ).first(steps)
