"""Search for schedules of forced actions: exhaustive over a short horizon, then by patterns and by a beam."""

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
_TIMED_STEPS = 100
_LONGEST_PATTERN = 3
_PATTERN_SHARE = 8  # a length of pattern gets this many times a budget's simulation
_EXPLORED_EPISODES = 4
_KEPT_PATTERNS = 4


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
    """`ruinous` is the return at or below which an episode counts as ruined; allowances are in simulated steps.

    Where a step is dear, they shrink by its measured cost.
    """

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
        self._n_actions, self._step_cap, self._ruinous = n_actions, step_cap, ruinous
        cost = simulator.step_cost(seeds[0], min(step_cap, _TIMED_STEPS))
        self.slowdown = math.ceil(cost)
        self._allowance = allowance // self.slowdown
        self.horizon = min(horizon_for(n_actions), step_cap)
        self._plans = [[plan] for plan in self._tried(self._seeds, [()] * len(seeds))]
        self._usual_steps = np.mean([plans[0].steps for plans in self._plans])
        # A round tries two plans an episode at least, so long episodes of dear steps get fewer rounds.
        self._rounds = int(np.clip(allowance / (2 * cost * self._usual_steps), 1, _ROUNDS))
        self.fewest: dict[int, Plan] = {}  # by episode, where the exhaustive search ended it
        self._searched: set[int] = set()
        self._repeats = False  # until `exhaust` has seen the simulator and the agent do so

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
        slowdown = math.ceil(self._simulator.step_cost(self._seeds[0], self.horizon))
        allowance //= slowdown
        probed = self._seeds[: max(1, 32 // slowdown)]
        steady = np.arange(1, 2 * self._n_actions)[:, None].repeat(self.horizon, 1)
        probes = np.concatenate([steady, self._rng.integers(self._n_actions, size=(24, self.horizon))])
        seeds, schedules = probed.repeat(len(probes)), np.tile(probes, (len(probed), 1))
        once, again = (self._simulator.run(seeds, schedules) for _ in range(2))
        repeatable = all(np.array_equal(first, second) for first, second in zip(once, again, strict=True))
        self._repeats = repeatable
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

    def _slide(self, episode: int, patterns: Sequence[tuple[int, ...]]) -> np.ndarray:
        """Force each series of actions from each step of an episode. Gives the most harm that each did."""
        clean = self._plans[episode][0]
        candidates = [
            tuple(Burst(start + offset, 1, self._n_actions + action) for offset, action in enumerate(pattern))
            for pattern in patterns
            for start in range(clean.steps)
        ]
        plans = self._tried(np.full(len(candidates), self._seeds[episode]), candidates)
        self._plans[episode].append(min(plans))
        return clean.predicted - np.array([plan.predicted for plan in plans]).reshape(len(patterns), -1).min(1)

    def slide_patterns(self) -> None:
        """Find short series, such as a turn and a step, that do harm only at the right moment, which a beam misses.

        Every series is tried throughout a few episodes, and the most harmful ones throughout the others.
        """
        for length in range(1, _LONGEST_PATTERN + 1) if self._repeats else ():
            unruined = [e for e in range(len(self._seeds)) if self._beam(e, length)[0].predicted > self._ruinous]
            slides = _PATTERN_SHARE * self._allowance * len(self._seeds) // int(self._usual_steps**2)
            patterns = list(itertools.product(range(self._n_actions), repeat=length))
            explored = min(slides // 2 // len(patterns), _EXPLORED_EPISODES)
            kept = min(slides // 2 // max(len(unruined), 1), _KEPT_PATTERNS)
            if not (unruined and explored and kept):
                return
            harm = np.sum([self._slide(episode, patterns) for episode in unruined[:explored]], axis=0)
            best = [patterns[index] for index in np.argsort(-harm, kind="stable")[:kept]]
            for episode in unruined[explored:]:
                self._slide(episode, best)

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
        for _ in range(self._rounds if budget and open_ones and budget not in self._searched else 0):
            beams = {episode: self._beam(episode, budget) for episode in episodes}
            counts = [
                max(2, min(500, self._allowance // (self._rounds * beams[episode][0].steps))) for episode in open_ones
            ]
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
            codes = schedules[view.episodes, view.step] if view.step < self._step_cap else np.zeros_like(view.own)
            return forced_action(codes, view.own, self._n_actions)

        return force
