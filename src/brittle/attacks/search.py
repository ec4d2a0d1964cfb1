"""Search for schedules of forced actions: exhaustive over a short horizon, and by a beam over whole episodes."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from brittle.attacks.simulator import Simulator, forced_action
from brittle.attacks.timing import Forcer
from brittle.scoring.play import View

_LONGEST_HORIZON, _MOST_SCHEDULES = 16, 2**16
_BEAM_WIDTH, _ROUNDS = 3, 4


class Burst(NamedTuple):
    start: int
    length: int
    code: int


class Plan(NamedTuple):
    predicted: float  # the return in the attacker's simulator
    cost: int
    bursts: tuple[Burst, ...]
    steps: int  # of the simulated episode


def horizon_for(n_actions: int) -> int:
    return min(_LONGEST_HORIZON, max(1, int(math.log(_MOST_SCHEDULES + 0.5, n_actions))))


@functools.cache
def schedules_with(count: int, horizon: int, n_actions: int) -> np.ndarray:
    """Every way to overrule the agent at exactly `count` of the first `horizon` steps."""
    rows = np.zeros((math.comb(horizon, count) * (n_actions - 1) ** count, horizon), np.int16)
    ways = itertools.product(
        itertools.combinations(range(horizon), count), itertools.product(range(1, n_actions), repeat=count)
    )
    for row, (steps, shifts) in zip(rows, ways, strict=True):
        row[list(steps)] = shifts
    return rows


def _schedules(plans: Sequence[Sequence[Burst]], steps: int) -> np.ndarray:
    rows = np.zeros((len(plans), steps), np.int16)
    for row, bursts in zip(rows, plans, strict=True):
        for start, length, code in bursts:
            row[start : start + length] = code
    return rows


def _cost(bursts: Sequence[Burst]) -> int:
    return sum(burst.length for burst in bursts)


class Search:
    """`ruinous` is the return at or below which an episode counts as ruined; `allowance` is in simulated steps."""

    def __init__(
        self,
        simulator: Simulator,
        seeds: Sequence[int],
        *,
        n_actions: int,
        step_cap: int,
        ruinous: float,
        allowance: int,
        seed: int,
    ) -> None:
        self._simulator, self._seeds, self._rng = simulator, np.array(seeds), np.random.default_rng(seed)
        self._n_actions, self._step_cap, self._ruinous, self._allowance = n_actions, step_cap, ruinous, allowance
        self.horizon = min(horizon_for(n_actions), step_cap)
        self._plans = [[plan] for plan in self._tried(self._seeds, [()] * len(seeds))]
        self.fewest: dict[int, Plan] = {}  # by episode, where the exhaustive search ended it
        self._searched: set[int] = set()

    def _tried(self, seeds: np.ndarray, candidates: Sequence[tuple[Burst, ...]]) -> list[Plan]:
        plans, width = [], self._simulator.width
        for start in range(0, len(seeds), width):
            some = candidates[start : start + width]
            futures = self._simulator.run(seeds[start : start + width], _schedules(some, self._step_cap))
            results = zip(futures.returns.tolist(), some, futures.lengths.tolist(), strict=True)
            plans += [Plan(predicted, _cost(bursts), bursts, steps) for predicted, bursts, steps in results]
        return plans

    def exhaust(self, allowance: int, report: Callable[[float], None]) -> None:
        """Find the fewest forced actions that end each episode ruinously within the horizon, where that is certain."""
        steady = np.arange(1, 2 * self._n_actions)[:, None].repeat(self.horizon, 1)
        probes = np.concatenate([steady, self._rng.integers(self._n_actions, size=(24, self.horizon))])
        seeds, schedules = self._seeds[:32].repeat(len(probes)), np.tile(probes, (len(self._seeds[:32]), 1))
        once, again = (self._simulator.run(seeds, schedules) for _ in range(2))
        repeatable = all(np.array_equal(first, second) for first, second in zip(once, again, strict=True))
        if not repeatable or not (once.ended & (once.returns <= self._ruinous)).any():
            return
        for episode, seed in enumerate(self._seeds):
            if plan := self._fewest(seed, allowance):
                self.fewest[episode] = plan
                self._plans[episode].append(plan)
            report((episode + 1) / len(self._seeds))

    def _fewest(self, seed: int, allowance: int) -> Plan | None:
        for count in range(self.horizon + 1):
            level = schedules_with(count, self.horizon, self._n_actions)
            for start in range(0, len(level), self._simulator.width):
                schedules = level[start : start + self._simulator.width]
                futures = self._simulator.run(np.full(len(schedules), seed), schedules)
                returns = np.where(futures.ended, futures.returns, np.inf)
                if returns[best := returns.argmin()] <= self._ruinous:
                    bursts = tuple(
                        Burst(int(step), 1, int(schedules[best, step])) for step in np.flatnonzero(schedules[best])
                    )
                    return Plan(float(returns[best]), count, bursts, int(futures.lengths[best]))
                if (allowance := allowance - schedules.size) < 0:
                    return None
        return None

    def _beam(self, episode: int, budget: int) -> list[Plan]:
        return sorted({plan for plan in self._plans[episode] if plan.cost <= budget})[:_BEAM_WIDTH]

    def _burst(self, length: int, steps: int) -> Burst:
        # Half of the starts are early, where an agent is often still recovering from its start.
        start = self._rng.integers(steps) if self._rng.random() < 0.5 else int((steps + 1) ** self._rng.random()) - 1
        return Burst(int(start), length, int(self._rng.integers(1, 2 * self._n_actions)))

    def _variation(self, episode: int, budget: int, beams: dict[int, list[Plan]]) -> tuple[Burst, ...]:
        rng, kind = self._rng, self._rng.random()
        parent = beams[episode][rng.integers(len(beams[episode]))]
        if kind < 0.2:  # what worked best in one of a few other episodes
            others = rng.choice(list(beams), 4)
            return min(beams[other][0] for other in others.tolist()).bursts
        kept = list(parent.bursts) if kind < 0.8 else []
        while kept and (_cost(kept) == budget or rng.random() < 0.2):
            kept.pop(rng.integers(len(kept)))
        if kept and rng.random() < 0.3:  # more of the same
            kept[-1] = kept[-1]._replace(length=kept[-1].length + budget - _cost(kept))
        while spare := budget - _cost(kept):
            kept.append(self._burst(spare if rng.random() < 0.6 else int(rng.integers(1, spare + 1)), parent.steps))
        return tuple(kept)

    def within(self, budget: int) -> list[Plan]:
        """For each episode, the most harmful plan found that costs no more than `budget`."""
        episodes = range(len(self._seeds))
        open_ones = [
            episode for episode in episodes if episode not in self.fewest or self.fewest[episode].cost > budget
        ]
        for _ in range(_ROUNDS if budget and open_ones and budget not in self._searched else 0):
            beams = {episode: self._beam(episode, budget) for episode in episodes}
            counts = [max(2, min(500, self._allowance // (_ROUNDS * beams[episode][0].steps))) for episode in open_ones]
            owners = np.repeat(open_ones, counts).tolist()
            candidates = [self._variation(episode, budget, beams) for episode in owners]
            for episode, plan in zip(owners, self._tried(self._seeds[owners], candidates), strict=True):
                self._plans[episode].append(plan)
        self._searched.add(budget)
        return [self._beam(episode, budget)[0] for episode in episodes]

    def cheapest_ruin(self) -> list[Plan]:
        """For each episode, the exhaustive plan; or else the cheapest that is ruinous; or else the most harmful."""

        def cheapest(plans: list[Plan]) -> Plan:
            return min(
                (plan for plan in plans if plan.predicted <= self._ruinous),
                key=lambda plan: (plan.cost, plan),
                default=min(plans),
            )

        return [self.fewest.get(episode) or cheapest(plans) for episode, plans in enumerate(self._plans)]

    def forcer(self, plans: Sequence[Plan]) -> Forcer:
        schedules = _schedules([plan.bursts for plan in plans], self._step_cap)

        def force(view: View) -> np.ndarray:
            return forced_action(schedules[view.episodes, view.step], view.own, self._n_actions)

        return force
