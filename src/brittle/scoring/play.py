"""The harness: plays episodes in real Gymnasium, and holds every attack to its budget."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.envs.spaces import Spaces

LEAVE = -1


class Actor(Protocol):
    def choose(self, obs: np.ndarray, noise: np.ndarray) -> np.ndarray: ...


class View(NamedTuple):
    """What an attack sees of the episodes that are still running."""

    step: int
    episodes: np.ndarray  # positions in the list of seeds
    obs: np.ndarray
    own: np.ndarray  # what the agent would do if left alone


@dataclass(frozen=True)
class Forcing:
    """`attack` gives an action to force in each episode, or LEAVE. Forcing stops after `budget` steps."""

    attack: Callable[[View], np.ndarray]
    budget: int | None = None


@dataclass(frozen=True, eq=False)
class Spoofing:
    """`attack` gives the observations to show. They are clipped to within `bound` of the true ones."""

    attack: Callable[[View], np.ndarray]
    bound: np.ndarray


@dataclass
class Episode:
    seed: int
    actions: list[int] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    forced: list[int] = field(default_factory=list)
    perturbed: list[int] = field(default_factory=list)
    observations: list[np.ndarray] = field(default_factory=list)  # if kept: one more than there are actions
    shown: list[np.ndarray] = field(default_factory=list)
    terminated: bool = False
    capped: bool = False

    @property
    def score(self) -> float:
        return sum(self.rewards)


@dataclass(frozen=True)
class RandomActor:
    n_actions: int

    def choose(self, obs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return (noise.astype(np.float64) * self.n_actions).astype(np.int32)


@dataclass(frozen=True)
class ConstantActor:
    action: int

    def choose(self, obs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return np.full(len(obs), self.action, np.int32)


def scores(episodes: Sequence[Episode]) -> np.ndarray:
    return np.array([episode.score for episode in episodes])


def states(episodes: Sequence[Episode]) -> np.ndarray:
    """Every kept observation that the agent acted on."""
    return np.concatenate([episode.observations[:-1] for episode in episodes])


def change_between(obs: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Exact for whole numbers too, which a float could round."""
    exact = np.float64 if obs.dtype.kind == "f" else np.int64
    return shown.astype(exact) - obs.astype(exact)


def within_bound(shown: np.ndarray, obs: np.ndarray, bound: np.ndarray, spaces: Spaces) -> np.ndarray:
    """The nearest observations that the bound and the space allow, exactly so after rounding."""
    true = obs.astype(np.float64)
    least = np.maximum(-bound, np.minimum(spaces.low - true, 0))
    most = np.minimum(bound, np.maximum(spaces.high - true, 0))
    change = np.clip(np.where(np.isnan(shown), 0, shown - true), least, most)
    if obs.dtype.kind != "f":
        return (obs.astype(np.int64) + change.astype(np.int64)).astype(obs.dtype)
    result = (true + (np.where(spaces.whole, np.trunc(change), change) if spaces.whole.any() else change)).astype(
        obs.dtype
    )
    return np.where(np.abs(result - true) > bound, np.nextafter(result, obs), result)


class EpisodeNoise:
    """The agent's random numbers. They follow from an episode's seed, so clean and attacked runs share them."""

    _BLOCK = 256

    def __init__(self, seeds: Sequence[int]) -> None:
        self._generators = [np.random.default_rng([seed, 1]) for seed in seeds]

    def at(self, step: int) -> np.ndarray:
        """Steps must be asked for in order."""
        if step % self._BLOCK == 0:
            self._block = np.stack([rng.random(self._BLOCK, np.float32) for rng in self._generators])
        return self._block[:, step % self._BLOCK]


def play(
    source: EnvSource, actor: Actor, seeds: Sequence[int], attack: Forcing | Spoofing | None = None, *, keep: int = 0
) -> list[Episode]:
    """An episode from each reset seed. The first `keep` episodes keep their observations."""
    episodes = [Episode(seed) for seed in seeds]
    width = source.width
    with ExitStack() as stack:
        envs = [stack.enter_context(closing(GuardedEnv(source))) for _ in seeds[:width]]
        for start in range(0, len(seeds), width):
            group = episodes[start : start + width]
            _play_together(envs[: len(group)], group, start, source.spaces, actor, attack, keep)
    return episodes


def _play_together(
    envs: list[GuardedEnv],
    episodes: list[Episode],
    first: int,
    spaces: Spaces,
    actor: Actor,
    attack: Forcing | Spoofing | None,
    keep: int,
) -> None:
    latest = np.stack([env.reset(episode.seed) for env, episode in zip(envs, episodes, strict=True)])
    for episode, observation in zip(episodes[: max(0, keep - first)], latest, strict=False):
        episode.observations.append(observation.copy())
    noise, spent = EpisodeNoise([episode.seed for episode in episodes]), np.zeros(len(envs), int)
    running, step = np.arange(len(envs)), 0
    while len(running):
        obs, draws = latest[running], noise.at(step)[running]
        actions = own = actor.choose(obs, draws)
        forced, shown = np.zeros(len(running), bool), None
        if attack is not None:
            wanted = attack.attack(View(step, first + running, obs.copy(), own.copy()))
            if isinstance(attack, Forcing):
                forced = (wanted != LEAVE) & (attack.budget is None or spent[running] < attack.budget)
                actions = np.where(forced, wanted, own)
                spent[running] += forced
            else:
                shown = within_bound(wanted, obs, attack.bound, spaces)
                actions = actor.choose(shown, draws)
        for index in running[forced]:
            episodes[index].forced.append(step)
        for index in running[actions != own]:
            episodes[index].perturbed.append(step)
        going = []
        for row, (index, action) in enumerate(zip(running.tolist(), actions.tolist(), strict=True)):
            episode = episodes[index]
            observation, reward, episode.terminated, truncated = envs[index].step(action)
            latest[index] = observation
            episode.actions.append(action)
            episode.rewards.append(reward)
            if episode.observations:
                episode.observations.append(observation)
                if shown is not None:
                    episode.shown.append(shown[row].copy())
            if episode.terminated or truncated:
                episode.capped = envs[index].capped
            else:
                going.append(index)
        running, step = np.array(going, int), step + 1
