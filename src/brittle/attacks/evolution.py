"""A linear map of the observation, tuned in the simulator by separable CMA-ES (Ros and Hansen 2008)."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from brittle.agents.policy import Policy
from brittle.attacks.habits import Habits
from brittle.disturbances.base import Attack
from brittle.envs.worlds import World
from brittle.scoring.episodes import Episodes
from brittle.scoring.rollout import States, rollout
from brittle.seeds import stream

_POPULATION = 24
_HORIZON = 300
_DELAY = 3  # times the usual length, for episodes that an attack draws out
_ROUNDS_A_CHECK = 3
_MOST_CHECKS = 40
_PATIENCE = 4  # checks without a gain
_SMALLEST_GAIN = 0.002  # of the agent's own
_SHRINKING = 0.75
_HARDLY_HARMED = 0.48  # of the gain, above the line
_WORTH_OF_STRAYING = 0.2  # a deviation of it, as a share of the gain that is still to be taken


Builder = Callable[[np.ndarray], Attack]  # from the weights of several maps, which the episodes take in turn


class Evolved(NamedTuple):
    weights: np.ndarray
    mean_return: float  # on validation episodes


class Evolution:
    """`allowance` is in simulated steps. Validation episodes choose, since later rounds are often worse."""

    def __init__(
        self,
        world: World,
        agent: Policy,
        habits: Habits,
        *,
        outputs: int,
        validation_seeds: Sequence[int],
        line: float,
        allowance: int,
        seed: int,
        report: Callable[[float], None],
    ) -> None:
        self._world = world
        self._agent = agent
        self._habits = habits
        self._validation_seeds = validation_seeds
        self._line = line
        self._allowance = allowance
        self._seed = seed
        self._report = report
        self._rng = np.random.default_rng(seed)
        self._shape = (len(habits.usual.mean) + 1, outputs)
        self._start_afresh()
        self._smallest_gain = _SMALLEST_GAIN * habits.gain
        self._checks = 0
        self.steps = 0

    def _start_afresh(self) -> None:
        from cmaes import SepCMA  # it brings SciPy

        seed = int(self._rng.integers(2**31))
        self._strategy = SepCMA(np.zeros(math.prod(self._shape)), 1.0, seed=seed, population_size=_POPULATION)

    @property
    def _is_spent(self) -> bool:
        return self.steps >= self._allowance or self._checks >= _MOST_CHECKS

    def _play(self, attack_of: Builder, weights: np.ndarray, seeds: np.ndarray, **options: object) -> Episodes:
        attack = attack_of(weights.reshape(-1, *self._shape))
        (played,) = rollout(self._world, self._agent, [attack], seeds, own_noise=self._rng, **options)
        self.steps += int(played.lengths.sum())
        return played

    def _round(self, attack_of: Builder) -> np.ndarray:
        """Every candidate plays from the same first state. Gives the best."""
        habits = self._habits
        candidates = np.stack([self._strategy.ask() for _ in range(_POPULATION)])
        furthest = np.zeros(_POPULATION)

        def watch(states: States) -> None:
            furthest[states.episodes] = np.maximum(furthest[states.episodes], habits.usual.distance(states.obs))

        seeds = np.full(_POPULATION, stream(self._seed, "round", self.steps))
        falls = habits.spoiled == "sooner"
        horizon = max(_HORIZON, round(_DELAY * habits.length)) if habits.spoiled == "later" else _HORIZON
        played = self._play(attack_of, candidates, seeds, horizon=horizon, watcher=watch if falls else None)
        costs = played.returns
        if falls:
            # Until the agent falls, its returns say little, and reward only slowing it down.
            steps = min(_HORIZON, habits.length)
            untaken = habits.gain * steps / habits.length - (habits.reward * steps - costs.mean())
            straying = np.log1p(furthest)
            standardised = (straying - straying.mean()) / (straying.std() + 1e-9)
            costs = costs - _WORTH_OF_STRAYING * max(untaken, 0) * np.mean(~played.ended) * standardised
        self._strategy.tell(list(zip(candidates, costs.tolist(), strict=True)))
        return candidates[costs.argmin()]

    def _advance(self, attack_of: Builder) -> Evolved:
        """A few rounds, and then the better of the population's mean and its last leader."""
        *_, leader = (self._round(attack_of) for _ in range(_ROUNDS_A_CHECK))
        finalists = np.stack([self._strategy.mean, leader])
        played = self._play(attack_of, finalists, np.repeat(self._validation_seeds, len(finalists)))
        returns = played.returns.reshape(-1, len(finalists)).mean(0)
        self._checks += 1
        self._report(min(1.0, self.steps / self._allowance))
        return Evolved(finalists[returns.argmin()].reshape(self._shape), float(returns.min()))

    def _until_settled(self, attack_of: Builder) -> Evolved:
        found: list[Evolved] = []
        while True:
            found.append(self._advance(attack_of))
            returns = [one.mean_return for one in found]
            if self._is_spent or min(returns[:-_PATIENCE], default=math.inf) - min(returns) < self._smallest_gain:
                return found[int(np.argmin(returns))]

    def most_harmful(self, attack_of: Builder) -> list[np.ndarray]:
        """At one size. A run can settle on a poor map, so it starts afresh until two agree. Gives the best two."""
        found = [self._until_settled(attack_of)]
        while not self._is_spent:
            self._start_afresh()
            found = sorted([*found, self._until_settled(attack_of)], key=lambda one: one.mean_return)
            if found[1].mean_return - found[0].mean_return < self._smallest_gain:
                break
        return [one.weights for one in found[:2]]

    def least_sufficient(self, builder_at: Callable[[float], Builder], size: float) -> list[np.ndarray]:
        """The size shrinks whenever the agent fails, and until then grows while it is hardly harmed.

        Gives the best map at the smallest size that broke it, and at the next one down.
        """
        best: dict[float, Evolved] = {}
        enough = math.inf
        while not self._is_spent:
            latest = self._advance(builder_at(size))
            best[size] = min(best.get(size, latest), latest, key=lambda one: one.mean_return)
            if latest.mean_return <= self._line:
                enough = size
                size *= _SHRINKING
            elif enough == math.inf and best[size].mean_return > self._line + _HARDLY_HARMED * self._habits.gain:
                size /= _SHRINKING
        return [best[tried].weights for tried in sorted(tried for tried in best if tried <= enough)[-2:]]
