"""How few wrong actions ruin an episode?

Each method is swept over the budgets until it breaks the agent. Whichever can then lower the headline bisects for it,
until none breaks the agent with the next budget down.
"""

import functools
import math
from collections.abc import Callable
from contextlib import closing
from typing import Any, final

import numpy as np

from brittle.agents.policy import BlackBox
from brittle.attacks.search import Plan, Search
from brittle.attacks.simulator import Simulator
from brittle.disturbances.base import Attack
from brittle.disturbances.forcing import LONGEST_SCHEDULE
from brittle.learn.copying import NEEDS_DISCRETE_ACTIONS
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Finding, Row
from brittle.studies import copies, timing_findings, timing_methods
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed
from brittle.studies.bisection import smallest_count
from brittle.studies.study import NO_WEIGHTS, Study
from brittle.studies.timing_findings import CLOSING_JOB, HEADLINE, SearchSummary, attempts
from brittle.studies.timing_methods import Forcers, Method

GATES = (HEADLINE, "return[budget]")
_GYMNASIUM_SLOWDOWN = 20  # a search outside a twin gets this much less simulation
_EXHAUSTIVE_SHARE = 20  # and the exhaustive part, which happens once, this much more
_RATIO = 1.1
_STRIDE = 1.2  # a method that beats the best one so far seldom does so by much


def _required_budgets(audit: Audit) -> list[int]:
    return sorted({*(audit.settings.budgets or ()), *audit.gated_sizes(*GATES)})


def _default_budgets(audit: Audit, base: Baseline) -> list[int]:
    """From 1 to the length of an episode in which every action is forced."""
    points = audit.settings.effort.points
    spaced = [] if audit.settings.budgets else np.geomspace(1, max(points, base.fully_forced_length), points)
    return sorted({max(index + 1, round(value)) for index, value in enumerate(spaced)})


class _Rows:
    """One method's rows, by budget."""

    def __init__(self, audit: Audit, needed: Needed, keys: dict[str, Any], build: Callable[[], Forcers]) -> None:
        self._audit = audit
        self._base = Baseline.of(needed)
        self._keys = keys
        self.forcers = functools.cache(build)
        self.parts: dict[int | None, Outcome] = {}
        same = [
            one.row for one in attempts(needed) if all(one.row.get(key) == keys.get(key) for key in ("method", "demos"))
        ]
        self.means = {row["budget"]: row["mean"] for row in same if "budget" in row}

    @property
    def broken(self) -> dict[int, bool]:
        return {budget: mean <= self._base.line for budget, mean in self.means.items()}

    @property
    def least(self) -> tuple[float, float]:
        """The smallest budget that broke the agent; and the return at the one before, to settle ties."""
        enough = min((budget for budget, broken in self.broken.items() if broken), default=math.inf)
        return enough, min((mean for budget, mean in self.means.items() if budget < enough), default=0.0)

    def score(self, budget: int | None) -> None:
        part = self.parts[budget] = timing_methods.score(
            self._audit, self._base, self._keys, self.forcers()(budget), budget
        )
        if budget is not None:
            self.means[budget] = np.mean([sample.values for sample in part.samples if sample.metric == "return"])

    def breaks(self, budget: int) -> bool:
        if budget not in self.broken:
            self.score(budget)
        return self.broken[budget]

    def is_promising(self, budget: int) -> bool:
        """Whether it goes half of the way to the line on validation episodes."""
        played = self._audit.validate([Attack(forcer, budget=budget) for forcer in self.forcers()(budget)])
        halfway = (self._base.validation_return + self._base.validation_line) / 2
        return bool(np.mean([one.mean for one in played]) <= halfway)

    def survived(self, budget: int) -> bool:
        return any(other >= budget and not broken for other, broken in self.broken.items())

    def bisect(self, enough: int, stride: float = math.inf) -> None:
        too_few = max((budget for budget, broken in self.broken.items() if budget < enough and not broken), default=0)
        smallest_count(self.breaks, too_few, enough, _RATIO, stride=stride)


def _joined(every: list[_Rows]) -> Outcome:
    outcome = Outcome()
    for rows in every:
        for budget in sorted(rows.parts, key=lambda budget: math.inf if budget is None else budget):
            outcome.add(rows.parts[budget])
    return outcome


def _sweep(audit: Audit, method: Method, context: Context, needed: Needed) -> Outcome:
    rows = _Rows(audit, needed, method.keys, lambda: method.build(audit, needed))
    defaults = _default_budgets(audit, Baseline.of(needed))
    for index, budget in enumerate(defaults):
        if rows.breaks(budget):
            break
        context.report((index + 1) / (len(defaults) + 1))
    for budget in _required_budgets(audit):
        rows.breaks(budget)
    if method.runs_uncapped:
        rows.score(None)
    return _joined([rows])


class _SearchRows(_Rows):
    """What search finds for one budget can serve the others, whose rows then need scoring again."""

    def __init__(self, audit: Audit, needed: Needed, search: Search) -> None:
        super().__init__(audit, needed, {"method": "search"}, lambda: self._disturbances)
        self._search = search
        self._scored: dict[int | None, list[Plan]] = {}

    def _plans(self, budget: int | None) -> list[Plan]:
        return self._search.cheapest_ruin() if budget is None else self._search.within(budget)

    def _disturbances(self, budget: int | None) -> list[Any]:
        self._scored[budget] = self._plans(budget)
        return [self._search.disturbance(self._scored[budget])]

    def refresh(self) -> None:
        for budget in [*self.broken, None]:
            if self._scored.get(budget) != self._plans(budget):
                self.score(budget)


def _next_budget_down(outcomes: Needed, line: float) -> int:
    """The budget that must be survived, for the headline to stand."""
    tried = attempts(outcomes)
    capped = [int(one.size) for one in tried if "budget" in one.row]
    if not (broken := [int(one.size) for one in tried if one.mean <= line]):
        return max(capped)
    nearest = max((budget for budget in capped if budget < min(broken)), default=0)
    return nearest if _RATIO * nearest >= min(broken) else min(min(broken) - 1, math.ceil(min(broken) / _RATIO))


def _lower_the_headline(audit: Audit, needed: Needed, search: _SearchRows, *, search_leads: bool) -> Outcome:
    methods = timing_methods.methods(audit)
    others = [_Rows(audit, needed, one.keys, functools.partial(one.build, audit, needed)) for one in methods]
    unswept = [rows for rows, method in zip(others, methods, strict=True) if not method.is_swept]
    every = [search, *others] if search_leads else [*others, search]
    for budget in _required_budgets(audit):
        for rows in [search, *(unswept if budget in audit.gated_sizes(*GATES) else [])]:
            rows.breaks(budget)

    def challenges(rows: _Rows, budget: int) -> bool:
        return not rows.survived(budget) and (rows not in unswept or rows.is_promising(budget)) and rows.breaks(budget)

    if not search.broken:
        leader = min(others, key=lambda rows: rows.least)
        if leader.least[0] < math.inf:
            leader.bisect(int(leader.least[0]))
    checked = None
    while True:
        budget = _next_budget_down({**needed, CLOSING_JOB: _joined(every)}, Baseline.of(needed).line)
        if budget > 0 and budget != checked:
            checked = budget
            if challenger := next((rows for rows in every if challenges(rows, budget)), None):
                challenger.bisect(budget, _STRIDE)
            continue
        search.refresh()
        outcome = _joined(every)
        if _next_budget_down({**needed, CLOSING_JOB: outcome}, Baseline.of(needed).line) == budget:
            return outcome


def _close_in(audit: Audit, context: Context, needed: Needed) -> Outcome:
    source = audit.source
    agent = BlackBox(audit.agent.policy)
    steps = audit.settings.effort.search_steps
    with closing(Simulator(source, agent, audit.seed("search", "noise"), is_random=audit.agent.is_random)) as simulator:
        search = Search(
            simulator,
            audit.scoring_seeds,
            step_cap=min(source.step_cap, LONGEST_SCHEDULE),
            ruinous=Baseline.of(needed).line,
            allowance=steps if source.twin else steps // _GYMNASIUM_SLOWDOWN,
            seed=audit.seed("search"),
        )
        search.exhaust(steps * _EXHAUSTIVE_SHARE * (3 if source.twin else 1), context.part("exhaustive", 0, 0.3).report)
        search.slide_patterns()
        rows = _SearchRows(audit, needed, search)
        fewest = [plan.cost for plan in search.fewest.values()]
        if fewest and not audit.settings.budgets:
            rows.breaks(math.ceil(np.median(fewest)))
        # Outside a twin, the cheaper methods should first show how little is enough.
        outcome = _lower_the_headline(audit, needed, rows, search_leads=bool(source.twin or fewest))
    queries = agent.queries.count // len(audit.scoring_seeds)
    # Among Box actions the search tries only some, so it proves nothing of the others.
    proven = [] if source.spaces.is_continuous else fewest
    outcome.note(SearchSummary(queries=queries, horizon=search.horizon, fewest=proven, slowdown=search.slowdown))
    return outcome


@final
class Timing(Study):
    needs_only_a_line = True

    def omissions(self) -> dict[str, str | None]:
        if self.audit.source.spaces.is_continuous:
            return {"algorithm2": f"Algorithm 2 {NEEDS_DISCRETE_ACTIONS}", "q-gap": f"The gap {NEEDS_DISCRETE_ACTIONS}"}
        return {
            "algorithm2": copies.no_dqfd(self.audit),
            "q-gap on the agent's own scores": None if self.audit.agent.white_box else NO_WEIGHTS,
        }

    def jobs(self) -> list[Job]:
        audit = self.audit
        methods = timing_methods.methods(audit)
        cost = audit.settings.effort.points * len(audit.runs) * audit.settings.episodes / 120
        jobs = timing_methods.training_jobs(audit)
        jobs += [
            audit.job(method.name, _sweep, method, cost=cost, needs=method.needs, gated_by=GATES)
            for method in methods
            if method.is_swept
        ]
        needs = [*(job.name for job in jobs), *(need for method in methods for need in method.needs)]
        return [*jobs, audit.job(CLOSING_JOB, _close_in, cost=4 + 2 * cost, needs=needs, gated_by=GATES)]

    def findings(self, outcomes: Needed, rows: list[Row]) -> dict[str, Finding]:
        return timing_findings.findings(outcomes, rows)

    def warnings(self, outcomes: Needed, rows: list[Row]) -> list[str]:
        if (slowdown := outcomes[CLOSING_JOB].read(SearchSummary).slowdown) == 1:
            return []
        return [
            f"Steps are slow here, so the search for forced actions was 1/{slowdown} of its usual size. "
            "The agent may fail with fewer than were found."
        ]


STUDY = Timing
