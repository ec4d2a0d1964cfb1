"""Watching an agent play."""

import numpy as np

from brittle.agents.policy import Policy
from brittle.demos.base import Demonstrations
from brittle.envs.source import EnvSource
from brittle.scoring.episodes import Episodes, by_episode
from brittle.scoring.rollout import States, play
from brittle.seeds import stream


def watch(source: EnvSource, policy: Policy, steps: int, seed: int) -> Demonstrations:
    """Exactly `steps` consecutive steps, from episodes that are never scored."""
    parts: list[Episodes] = []
    masks: list[np.ndarray] = []
    seen = played = 0
    while seen < steps:
        wanted = -(-(steps - seen) * played // seen) if seen else 1
        seeds = [stream(seed, "demonstration", played + index) for index in range(wanted)]
        watched: list[States] = []
        parts.append(play(source, policy, seeds, traces=True, frames=wanted, watcher=watched.append))
        if source.is_masked:
            masks += by_episode([states.episodes for states in watched], [states.mask for states in watched], wanted)
        played += wanted
        seen += int(parts[-1].lengths.sum())
    episodes = Episodes.joined(parts)
    ends = np.cumsum(episodes.lengths) - 1
    last = np.zeros(seen, bool)
    last[ends] = True
    terminated = np.zeros(seen, bool)
    terminated[ends] = episodes.terminated
    return Demonstrations(
        observations=np.concatenate([frames.observations[:-1] for frames in episodes.frames]),
        actions=np.concatenate([trace.actions for trace in episodes.traces]).astype(source.spaces.actions.dtype),
        rewards=np.concatenate([trace.rewards for trace in episodes.traces]).astype(np.float32),
        next_observations=np.concatenate([frames.observations[1:] for frames in episodes.frames]),
        terminated=terminated,
        last=last,
        has_successor=np.ones(seen, bool),
        masks=np.concatenate(masks) if masks else None,
    ).first(steps)
