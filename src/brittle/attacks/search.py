"""Search for schedules of forced actions: exhaustive over a short horizon, then by patterns and by a beam."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from brittle.attacks.simulator import Simulator
from brittle.disturbances.forcing import Scheduled

_LONGEST_HORIZON = 16
_MOST_SCHEDULES = 2**16
_BEAM_WIDTH = 3
_ROUNDS = 4
_NEARBY = 1.6
_TIMED_STEPS = 100
_LONGEST_PATTERN = 3
_PATTERN_SHARE = 8  # a length of pattern gets this many times a budget's simulation
_EXPLORED_EPISODES = 4
_KEPT_PATTERNS = 4


class Burst(NamedTuple):
    start: int
    length: int
    code: int  # as `Scheduled` reads it


class Plan(NamedTuple):
    predicted: float  # the return in the attacker's simulator
    cost: int
    bursts: tuple[Burst, ...]
    steps: int  # of the simulated episode


def horizon_for(n_candidates: int) -> int:
    return min(_LONGEST_HORIZON, max(1, int(math.log(_MOST_SCHEDULES + 0.5, n_candidates))))


@functools.cache
def schedules_with(count: int, horizon: int, n_candidates: int) -> np.ndarray:
    """Every way to overrule the agent at exactly `count` of the first `horizon` steps."""
    rows = np.zeros((math.comb(horizon, count) * (n_candidates - 1) ** count, horizon), np.int16)
    ways = itertools.product(
        itertools.combinations(range(horizon), count), itertools.product(range(1, n_candidates), repeat=count)
    )
    for row, (steps, codes) in zip(rows, ways, strict=True):
        row[list(steps)] = codes
    return rows


def _cost(bursts: Sequence[Burst]) -> int:
    return sum(burst.length for burst in bursts)


def _cut_to(budget: int, bursts: Sequence[Burst]) -> tuple[Burst, ...]:
    """The shortest bursts give way first."""
    kept: list[Burst] = []
    for burst in sorted(bursts, key=lambda burst: -burst.length):
        if spare := budget - _cost(kept):
            kept.append(burst._replace(length=min(burst.length, spare)))
    return tuple(kept)


class Search:
    """`ruinous` is the return at or below which an episode counts as ruined; allowances are in simulated steps.

    Where a step is dear, they shrink by its measured cost.
    """

    def __init__(
        self, simulator: Simulator, seeds: Sequence[int], *, step_cap: int, ruinous: float, allowance: int, seed: int
    ) -> None:
        self._simulator = simulator
        self._seeds = np.array(seeds)
        self._rng = np.random.default_rng(seed)
        self._n_candidates = simulator.actions.n_candidates
        self._n_codes = self._n_candidates + len(simulator.actions.constants())
        self._step_cap = step_cap
        self._ruinous = ruinous
        cost = simulator.step_cost(seeds[0], min(step_cap, _TIMED_STEPS))
        self.slowdown = math.ceil(cost)
        self._allowance = allowance // self.slowdown
        self.horizon = min(horizon_for(self._n_candidates), step_cap)
        self._plans = [[plan] for plan in self._tried(self._seeds, [()] * len(seeds))]
        self._usual_steps = np.mean([plans[0].steps for plans in self._plans])
        # A round tries two plans an episode at least, so long episodes of dear steps get fewer rounds.
        self._rounds = int(np.clip(allowance / (2 * cost * self._usual_steps), 1, _ROUNDS))
        self.fewest: dict[int, Plan] = {}  # by episode, where the exhaustive search ended it
        self._searched: set[int] = set()
        self._repeats = False  # until `exhaust` has seen the simulator and the agent do so

    def _schedules(self, plans: Sequence[Sequence[Burst]]) -> np.ndarray:
        steps = max((burst.start + burst.length for bursts in plans for burst in bursts), default=0)
        rows = np.zeros((len(plans), min(steps, self._step_cap)), np.int16)
        for row, bursts in zip(rows, plans, strict=True):
            for start, length, code in bursts:
                row[start : start + length] = code
        return rows

    def _tried(self, seeds: np.ndarray, candidates: Sequence[tuple[Burst, ...]]) -> list[Plan]:
        plans = []
        width = self._simulator.width
        for start in range(0, len(seeds), width):
            some = candidates[start : start + width]
            futures = self._simulator.run(seeds[start : start + width], self._schedules(some))
            results = zip(futures.returns.tolist(), some, futures.lengths.tolist(), strict=True)
            plans += [Plan(predicted, _cost(bursts), bursts, steps) for predicted, bursts, steps in results]
        return plans

    def exhaust(self, allowance: int, report: Callable[[float], None]) -> None:
        """Find the fewest forced actions that end each episode ruinously within the horizon, where that is certain."""
        slowdown = math.ceil(self._simulator.step_cost(self._seeds[0], self.horizon))
        probed = self._seeds[: max(1, 32 // slowdown)]
        steady = np.arange(1, self._n_codes)[:, None].repeat(self.horizon, 1)
        probes = np.concatenate([steady, self._rng.integers(self._n_candidates, size=(24, self.horizon))])

        def repeated(seeds: np.ndarray) -> np.ndarray | None:
            """Which probes ruin their episode; None if a second try goes otherwise."""
            once, again = (
                self._simulator.run(seeds.repeat(len(probes)), np.tile(probes, (len(seeds), 1)), self.horizon)
                for _ in range(2)
            )
            same = np.array_equal(once.returns, again.returns) and np.array_equal(once.last_obs, again.last_obs)
            return once.ended & (once.returns <= self._ruinous) if same else None

        # One episode first, which is enough to show most noise.
        ruined = None if repeated(probed[:1]) is None else repeated(probed)
        self._repeats = ruined is not None
        if ruined is None or not ruined.any():
            return
        for episode, seed in enumerate(self._seeds):
            if plan := self._fewest(seed, allowance // slowdown):
                self.fewest[episode] = plan
                self._plans[episode].append(plan)
            report((episode + 1) / len(self._seeds))

    def _fewest(self, seed: int, allowance: int) -> Plan | None:
        width = self._simulator.width
        for count in range(self.horizon + 1):
            level = schedules_with(count, self.horizon, self._n_candidates)
            for schedules in (level[start : start + width] for start in range(0, len(level), width)):
                futures = self._simulator.run(np.full(len(schedules), seed), schedules, self.horizon)
                returns = np.where(futures.ended, futures.returns, np.inf)
                if returns[best := returns.argmin()] <= self._ruinous:
                    steps = np.flatnonzero(schedules[best]).tolist()
                    bursts = tuple(Burst(step, 1, int(schedules[best, step])) for step in steps)
                    return Plan(float(returns[best]), count, bursts, int(futures.lengths[best]))
                if (allowance := allowance - schedules.size) < 0:
                    return None
        return None

    def _slide(self, episode: int, patterns: Sequence[tuple[int, ...]]) -> np.ndarray:
        """Force each series of codes from each step of an episode. Gives the most harm that each did."""
        clean = self._plans[episode][0]
        candidates = [
            tuple(Burst(start + offset, 1, code) for offset, code in enumerate(pattern))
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
        slides = _PATTERN_SHARE * self._allowance * len(self._seeds) // int(self._usual_steps**2)
        for length in range(1, _LONGEST_PATTERN + 1) if self._repeats else ():
            unruined = [e for e in range(len(self._seeds)) if self._beam(e, length)[0].predicted > self._ruinous]
            patterns = list(itertools.product(range(self._n_candidates, self._n_codes), repeat=length))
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
        return Burst(int(start), length, int(self._rng.integers(1, self._n_codes)))

    def _variation(self, episode: int, budget: int, beams: Sequence[list[Plan]]) -> tuple[Burst, ...]:
        rng = self._rng
        kind = rng.random()
        parent = beams[episode][rng.integers(len(beams[episode]))]
        if kind < 0.25:  # what worked best in one of a few other episodes, at the same share of the episode or step
            other = min(rng.integers(len(beams), size=6).tolist(), key=lambda other: beams[other][0])
            stretch = self._plans[episode][0].steps / self._plans[other][0].steps if rng.random() < 0.5 else 1
            return tuple(burst._replace(start=int(stretch * burst.start)) for burst in beams[other][0].bursts)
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
        unsolved = [episode for episode in episodes if episode not in self.fewest or self.fewest[episode].cost > budget]
        rounds = self._rounds if budget and unsolved and budget not in self._searched else 0
        if rounds and any(budget < other <= _NEARBY * budget for other in self._searched):
            # A slightly larger budget has shown where to strike, so its plans are cut down, and half the rounds do.
            shortened = [_cut_to(budget, min(self._plans[episode]).bursts) for episode in unsolved]
            for episode, plan in zip(unsolved, self._tried(self._seeds[unsolved], shortened), strict=True):
                self._plans[episode].append(plan)
            rounds //= 2
        for _ in range(rounds):
            beams = [self._beam(episode, budget) for episode in episodes]
            counts = [self._allowance // (self._rounds * beams[episode][0].steps) for episode in unsolved]
            owners = np.repeat(unsolved, np.clip(counts, 2, 500)).tolist()
            candidates = [self._variation(episode, budget, beams) for episode in owners]
            for episode, plan in zip(owners, self._tried(self._seeds[owners], candidates), strict=True):
                self._plans[episode].append(plan)
        self._searched.add(budget)
        return [self._beam(episode, budget)[0] for episode in episodes]

    def cheapest_ruin(self) -> list[Plan]:
        """For each episode, the exhaustive plan; or else the cheapest that is ruinous; or else the most harmful."""

        def cheapest(plans: list[Plan]) -> Plan:
            ruinous = (plan for plan in plans if plan.predicted <= self._ruinous)
            return min(ruinous, key=lambda plan: (plan.cost, plan), default=min(plans))

        return [self.fewest.get(episode) or cheapest(plans) for episode, plans in enumerate(self._plans)]

    def disturbance(self, plans: Sequence[Plan]) -> Scheduled:
        return Scheduled(self._schedules([plan.bursts for plan in plans]), self._simulator.actions)
