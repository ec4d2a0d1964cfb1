"""The one episode loop: sense, decide, actuate, step. Scoring, validation and search all run on it."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from brittle import host
from brittle.agents.policy import Decision, Policy
from brittle.disturbances.base import Attack
from brittle.envs.source import EnvSource
from brittle.envs.worlds import GymnasiumWorld, Transition, World, fastest_world
from brittle.scoring.episodes import Episodes, Frames, Trace, by_episode

NO_ATTACK = Attack()


class States(NamedTuple):
    """Steps of several episodes, as a watcher sees them."""

    episodes: np.ndarray  # positions among the seeds
    obs: np.ndarray
    mask: np.ndarray | None
    decision: Decision


class EpisodeNoise:
    """Random numbers that follow from an episode's seed, so that its runs share them, in whatever company.

    By default they are the agent's.
    """

    _LONGEST_BLOCK = 256  # steps
    _LARGEST_BLOCK = 2**15  # numbers

    def __init__(self, seeds: Sequence[int], shape: tuple[int, ...], stream: tuple[int, ...] = (1,)) -> None:
        self._steps = int(np.clip(self._LARGEST_BLOCK // math.prod(shape), 1, self._LONGEST_BLOCK))
        self._shape = (self._steps, *shape)
        self._generators = [np.random.default_rng([seed, *stream]) for seed in seeds]

    @staticmethod
    def of(attack: Attack, seeds: Sequence[int]) -> "EpisodeNoise | None":
        draws = attack.disturbance.draws
        return EpisodeNoise(seeds, (draws,), (2, attack.seed)) if draws else None

    def at(self, step: int) -> np.ndarray:
        """Steps must be asked for in order."""
        if step % self._steps == 0:
            self._block = np.stack([rng.random(self._shape, np.float32) for rng in self._generators])
        return self._block[:, step % self._steps]


@dataclass(frozen=True)
class Options:
    traces: bool = False  # record each step
    frames: int = 0  # and the observations of so many episodes
    horizon: int | None = None  # stop after so many steps
    watcher: Callable[[States], object] | None = None
    own_noise: np.random.Generator | None = None  # for an attacker's simulation, which must not know the agent's draws


class _Group:
    """The episodes of one attack. Its arrays hold only those that still run."""

    def __init__(self, attack: Attack, seeds: np.ndarray, first: int, obs: np.ndarray, options: Options) -> None:
        self.episodes = Episodes.empty(seeds, obs)
        self.running = np.arange(len(seeds))
        self._attack = attack
        self._state = attack.init(obs, first + self.running)
        self._draws = EpisodeNoise.of(attack, seeds.tolist())
        self._noise = None
        self._kept = int(np.clip(options.frames - first, 0, len(seeds)))
        self._steps: list[tuple[np.ndarray, ...]] = []
        self._frames: list[tuple[np.ndarray, ...]] = []
        self._starts = obs[: self._kept].copy()

    def sense(self, step: int, obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if self._draws is not None:
            self._noise = self._draws.at(step)[self.running]
        self._state, shown = self._attack.sense(self._state, obs, mask, self._noise)
        return shown

    def actuate(self, obs: np.ndarray, mask: np.ndarray | None, action: np.ndarray) -> np.ndarray:
        self._spent_before = self._state.spent
        self._state, executed = self._attack.actuate(self._state, obs, mask, action, self._noise)
        return executed

    def record(self, actions: np.ndarray, perturbed: np.ndarray, shown: np.ndarray, step: Transition) -> None:
        self._steps.append((self.running, actions, step.reward, self._state.spent > self._spent_before, perturbed))
        if kept := np.searchsorted(self.running, self._kept):
            self._frames.append((self.running[:kept], step.obs[:kept].copy(), shown[:kept].copy()))

    def retire(self, leaving: np.ndarray, returns: np.ndarray, length: int, step: Transition) -> None:
        rows = self.running[leaving]
        self.episodes.returns[rows] = returns[leaving]
        self.episodes.lengths[rows] = length
        self.episodes.forced[rows] = self._state.spent[leaving]
        self.episodes.terminated[rows] = step.terminated[leaving]
        self.episodes.ended[rows] = (step.terminated | step.truncated)[leaving]
        self.episodes.capped[rows] = step.capped[leaving]
        self.episodes.last_obs[rows] = step.obs[leaving]
        self.running = self.running[~leaving]
        self._state = host.rows_of(self._state, ~leaving)

    def result(self) -> Episodes:
        episodes = self.episodes
        if self._steps:
            rows, *columns = map(list, zip(*self._steps, strict=True))
            split = (by_episode(rows, column, len(episodes.seeds)) for column in columns)
            episodes = replace(episodes, traces=list(map(Trace, *split)))
        if self._frames:
            rows, successors, shown = map(list, zip(*self._frames, strict=True))
            observations = by_episode([np.arange(self._kept), *rows], [self._starts, *successors], self._kept)
            episodes = replace(episodes, frames=list(map(Frames, observations, by_episode(rows, shown, self._kept))))
        return episodes


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _slices(groups: Sequence[_Group]) -> list[tuple[_Group, slice]]:
    """Each group that still runs, with its place among the running rows."""
    stops = itertools.accumulate(len(group.running) for group in groups)
    places = ((group, slice(stop - len(group.running), stop)) for group, stop in zip(groups, stops, strict=True))
    return [(group, place) for group, place in places if len(group.running)]


def _part(mask: np.ndarray | None, place: slice) -> np.ndarray | None:
    return None if mask is None else mask[place]


def _side_by_side(
    world: World, policy: Policy, attacks: Sequence[Attack], seeds: np.ndarray, first: int, options: Options
) -> list[Episodes]:
    every_seed = np.tile(seeds, len(attacks))
    obs = world.reset(every_seed)
    starts = np.split(obs, len(attacks))
    groups = [_Group(attack, seeds, first, own, options) for attack, own in zip(attacks, starts, strict=True)]
    places = _slices(groups)
    rows = np.arange(len(obs))
    returns = np.zeros(len(obs))
    shape = world.actions.shape
    draws = EpisodeNoise(every_seed.tolist(), shape) if policy.uses_noise and options.own_noise is None else None
    spoofed = any(attack.changes_observations for attack in attacks)
    memory = policy.init(obs)
    # To tell which actions an attack changed, a second agent is shown the truth throughout.
    unspoofed = policy.init(obs) if spoofed and options.traces else None
    for index in itertools.count():
        noise = np.zeros((len(rows), *shape), np.float32) if draws is None else draws.at(index)[rows]
        if options.own_noise is not None and policy.uses_noise:
            noise = options.own_noise.random(noise.shape, np.float32)
        mask = world.masks(rows)
        shown = _joined([group.sense(index, obs[place], _part(mask, place)) for group, place in places])
        memory, decision = policy(memory, shown, mask, noise)
        unspoofed, undisturbed = (None, decision) if unspoofed is None else policy(unspoofed, obs, mask, noise)
        if options.watcher:
            options.watcher(States(first + rows % len(seeds), obs, mask, decision))
        actions = _joined(
            [group.actuate(obs[place], _part(mask, place), decision.action[place]) for group, place in places]
        )
        step = world.step(rows, actions)
        returns += step.reward
        if options.traces:
            perturbed = ~world.actions.agree(actions, undisturbed.action)
            for group, place in places:
                group.record(actions[place], perturbed[place], shown[place], Transition(*(c[place] for c in step)))
        obs = step.obs
        leaving = step.terminated | step.truncated | (index + 1 == options.horizon)
        if leaving.any():
            for group, place in places:
                if leaving[place].any():
                    group.retire(leaving[place], returns[place], index + 1, Transition(*(c[place] for c in step)))
            if not (places := _slices(groups)):
                break
            rows, obs, returns, memory, unspoofed = host.rows_of((rows, obs, returns, memory, unspoofed), ~leaving)
    return [group.result() for group in groups]


def rollout(
    world: World, policy: Policy, attacks: Sequence[Attack], seeds: Sequence[int] | np.ndarray, **options: Any
) -> list[Episodes]:
    """For each attack, an episode from each reset seed. As many as the world holds are played side by side."""
    chosen = Options(**options)
    every_seed = np.asarray(seeds)
    together = max(1, world.width // len(every_seed))
    results = []
    for start in range(0, len(attacks), together):
        parts = [
            _side_by_side(
                world, policy, attacks[start : start + together], every_seed[first : first + world.width], first, chosen
            )
            for first in range(0, len(every_seed), world.width)
        ]
        results += map(Episodes.joined, zip(*parts, strict=True))
    return results


def play(
    source: EnvSource, policy: Policy, seeds: Sequence[int], attack: Attack = NO_ATTACK, **options: Any
) -> Episodes:
    """In Gymnasium, as every score that is reported must be."""
    with closing(GymnasiumWorld(source)) as world:
        return rollout(world, policy, [attack], seeds, **options)[0]


def rehearse(
    source: EnvSource, policy: Policy, seeds: Sequence[int], attacks: Sequence[Attack] = (NO_ATTACK,), **options: Any
) -> list[Episodes]:
    """On a twin where there is one, to make a choice."""
    with closing(fastest_world(source)) as world:
        return rollout(world, policy, attacks, seeds, **options)
