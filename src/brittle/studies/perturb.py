"""How much sensor error breaks the agent?

Attacks that need no training find roughly where. Adversaries are trained around that size. The strongest attacks then
close in on it, and all are scored at the largest size that the agent survived.
"""

import math
from collections.abc import Sequence
from typing import final

import numpy as np

from brittle.agents.policy import Memories, Memory
from brittle.disturbances.gradient import slope_of
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Finding, Row
from brittle.studies import perturb_findings, sensor_units
from brittle.studies.audit import Audit
from brittle.studies.baseline import Needed
from brittle.studies.bisection import Bracket, rounded, smallest_size
from brittle.studies.perturb_findings import CLOSING_JOB, Gradients
from brittle.studies.sensor_methods import no_search
from brittle.studies.sensor_suite import GATES, HEADLINE, RETURN_RULES, Candidate, Spent, Suite, Worst, copy_job
from brittle.studies.sensor_training import ROUGH_JOB, Rough, trained_suite, training_jobs
from brittle.studies.sensor_units import given_sizes
from brittle.studies.study import NO_WEIGHTS, Study

_LARGEST = 10.0  # spreads, or multiples of the given bounds
_STRADDLED = 1000  # any two sizes, of which one breaks the agent
_MOST_CONTENDERS = 3
_STILL_CONTENDING = 0.6  # of the harm that the strongest does
_CONTENDERS = 2  # from each side of the breaking point
_DRAWN_SIZES = (2.0, 0.7, 1.4, 0.5, 4.0, 0.25, 1.2, 0.85)  # of the breaking one, to fill the figure


def _stored(candidates: Sequence[Candidate]) -> list[tuple[str, int]]:
    return [(one.name, one.variant) for one in candidates]


def _restored(suite: Suite, stored: Sequence[tuple[str, int]]) -> list[Candidate]:
    methods = {method.name: method for method in suite.methods}
    return [Candidate(methods[name], variant) for name, variant in stored]


def _largest(audit: Audit) -> float:
    return max(audit.settings.epsilons or [_LARGEST])


def _narrow(
    suite: Suite,
    contenders: list[Candidate],
    known: dict[float, bool],
    guess: float,
    *,
    stride: float,
    ratio: float,
    most: float,
) -> float:
    """The size at which validation episodes break. Contenders that fall well behind are dropped on the way."""

    def breaks(size: float) -> bool:
        harm = suite.harm(contenders, size)
        if max(harm) >= 1:
            close = [one for one, share in zip(contenders, harm, strict=True) if share >= _STILL_CONTENDING * max(harm)]
            contenders[:] = suite.ranked(close, size)[: _MOST_CONTENDERS if min(harm) < 1 else None]
        return max(harm) >= 1

    return min(smallest_size(breaks, known, guess, stride=stride, ratio=ratio, most=most).enough, most)


def _find_roughly(audit: Audit, _context: Context, needed: Needed) -> Outcome:
    suite = Suite(audit, needed)
    unit = sensor_units.unit_bound(audit, suite.base)
    spreads = np.broadcast_to(suite.base.spread, unit.size)[unit.ravel() > 0] / unit[unit > 0]
    most = _largest(audit) or 1.0
    guess = min(float(np.median(spreads)) or 1.0, most)
    tried: dict[float, list[Candidate]] = {}

    def breaks(size: float) -> bool:
        tried[size] = suite.candidates(size, "cheap")
        return max(suite.harm(tried[size], size)) >= 1

    known: dict[float, bool] = {}
    straddling = smallest_size(breaks, known, guess, stride=3, ratio=_STRADDLED, most=most)
    strongest = (suite.ranked(tried[size], size)[:_CONTENDERS] for size in reversed(straddling) if size in tried)
    contenders = list(dict.fromkeys(candidate for some in strongest for candidate in some))
    size = _narrow(suite, contenders, known, guess, stride=np.inf, ratio=1.8, most=most)
    outcome = Outcome()
    nearest = min(tried, key=lambda other: abs(math.log(other / size)))
    outcome.note(Rough(size=size, contenders=_stored(contenders), variants=_stored(tried[nearest])))
    outcome.note(suite.spent)
    return outcome


def _suite_job(size: float) -> str:
    return f"perturb-suite-{size!r}"


def _score_given_size(audit: Audit, size: float, _context: Context, needed: Needed) -> Outcome:
    suite = trained_suite(audit, needed)
    outcome, _ = suite.score_all(size)
    outcome.note(suite.spent)
    return outcome


def _flat_share(audit: Audit) -> float | None:
    """The share of the agent's own states at which it has a choice, and its gradient is zero or not finite."""
    if (own := audit.agent.white_box) is None:
        return None
    model = own.model
    memories = Memories(model.init, len(audit.validation_seeds))
    flat = []

    def is_flat(memory: Memory, obs: np.ndarray, mask: np.ndarray | None) -> tuple[Memory, np.ndarray]:
        slope = slope_of(model, obs, memory, mask) * sensor_units.movable(audit)
        has_choice = True if mask is None else mask.sum(1) > 1
        onward = model.preferences(obs, memory, mask)[0] if model.has_memory else memory
        return onward, has_choice & ~(np.abs(slope).reshape(len(slope), -1).max(1) > 0)

    audit.watch(lambda states: flat.append(memories.advance(is_flat, *states[:3])), scored=False)
    return float(np.concatenate(flat).mean())


class _Closing:
    """Scored sizes, and the attacks that are worth trying at the next."""

    def __init__(self, audit: Audit, needed: Needed) -> None:
        self._audit = audit
        self._suite = trained_suite(audit, needed)
        self._contenders: list[Candidate] = []
        self._complete = set(given_sizes(audit))
        self._broken = {size: bool(self._breakers(needed[_suite_job(size)])) for size in self._complete}
        self.parts: dict[float, Outcome] = {}

    @property
    def spent(self) -> Spent:
        return self._suite.spent

    def _breakers(self, outcome: Outcome) -> Sequence[str]:
        """The most harmful first."""
        means = {sample.keys["method"]: np.mean(sample.values) for sample in outcome.samples}
        return sorted((name for name, mean in means.items() if mean <= self._suite.base.line), key=means.__getitem__)

    def _try_contenders(self, size: float) -> bool:
        self.parts[size] = self._suite.score([self._suite.leader(self._contenders, size)], size)
        return bool(self._breakers(self.parts[size]))

    def _try_all(self, size: float) -> None:
        self.parts[size], best = self._suite.score_all(size, self._contenders)
        self._complete.add(size)
        breakers = [best[name] for name in self._breakers(self.parts[size]) if name in best]
        self._broken[size] = bool(breakers)
        # Of a method's variants only one was scored, and the others give way to it.
        kept = (best.get(one.name, one) for one in self._contenders) if breakers else self._contenders
        self._contenders = list(dict.fromkeys([*breakers[:_CONTENDERS], *kept]))[: 2 * _CONTENDERS]

    def run(self, rough: Rough, context: Context) -> None:
        audit = self._audit
        ratio = 1.1 if audit.settings.preset == "quick" else 1.05
        for size in set(audit.gated_sizes(*GATES)) - self._complete:
            self._try_all(size)
        most = max([_largest(audit), *self._complete])
        if Bracket.of(self._broken).too_small >= most:
            return
        trained = self._suite.candidates(rough.size, "trained")
        self._contenders = list(dict.fromkeys([*self._contenders, *trained, *_restored(self._suite, rough.contenders)]))
        self._suite.known_variants = _restored(self._suite, rough.variants)
        # Without a twin, validation costs as much as scoring, and is noisier.
        fineness = ratio if audit.source.twin else 1.5
        guess = _narrow(self._suite, self._contenders, {}, 0.7 * rough.size, stride=1.3, ratio=fineness, most=most)
        dear = self._suite.candidates(guess, "dear")
        if dear and max(self._suite.harm(dear, guess)) >= max(self._suite.harm(self._contenders, guess)):
            known = {guess: max(self._suite.harm(dear, guess)) >= 1}
            less = _narrow(self._suite, dear, known, guess / 1.2, stride=1.2, ratio=fineness, most=most)
            self._contenders = dear if less < guess else [*dear, *self._contenders]
            guess = min(guess, less)
        context.report(0.3)
        drawn = [] if audit.settings.epsilons else list(_DRAWN_SIZES[: audit.settings.effort.points - 2])
        while True:
            low, high = smallest_size(self._try_contenders, self._broken, guess, stride=ratio, ratio=ratio, most=most)
            context.report(0.5)
            # A control that gives the headline must be seen beside the real attacks, to tell whether they failed.
            by_control = high in self.parts and self._suite.leader(self._contenders, high).method.role == "control"
            unchecked = [size for size in ([low, high] if by_control else [low]) if size and size not in self._complete]
            if unchecked:
                self._try_all(unchecked[0])
                guess = unchecked[0]
            elif drawn:
                for size in {min(rounded(share * min(high, most)), most) for share in drawn} - self._broken.keys():
                    self._broken[size] = self._try_contenders(size)
                drawn = []
            else:
                return


def _close_in(audit: Audit, context: Context, needed: Needed) -> Outcome:
    closing = _Closing(audit, needed)
    closing.run(needed[ROUGH_JOB].read(Rough), context)
    outcome = Outcome()
    worst = {}
    for _, part in sorted(closing.parts.items()):
        outcome.add(part)
        worst |= part.read(Worst).worst
    outcome.note(Worst(worst=worst))
    outcome.note(closing.spent)
    outcome.note(Gradients(flat_share=_flat_share(audit)))
    return outcome


@final
class Perturb(Study):
    needs_only_a_line = True

    def obstacle(self) -> str | None:
        return sensor_units.obstacle(self.audit)

    def omissions(self) -> dict[str, str | None]:
        return {
            "white-box attacks": None if self.audit.agent.white_box else NO_WEIGHTS,
            "search": no_search(self.audit),
        }

    def jobs(self) -> list[Job]:
        audit = self.audit
        scale = audit.settings.episodes / 30
        needs = [copy_job(audit)]
        jobs = [audit.job(ROUGH_JOB, _find_roughly, cost=2, needs=needs), *training_jobs(audit)]
        needs = [*needs, *(job.name for job in jobs)]
        jobs += [
            audit.job(_suite_job(size), _score_given_size, size, cost=3 * scale, needs=needs, gated_by=[RETURN_RULES])
            for size in given_sizes(audit)
        ]
        needs = [*needs, *(job.name for job in jobs)]
        return [*jobs, audit.job(CLOSING_JOB, _close_in, cost=4 + 4 * scale, needs=needs, gated_by=GATES)]

    def findings(self, outcomes: Needed, rows: list[Row]) -> dict[str, Finding]:
        return {HEADLINE: perturb_findings.smallest_error(self.audit, outcomes, rows)}

    def warnings(self, outcomes: Needed, rows: list[Row]) -> list[str]:
        return perturb_findings.warnings(self.audit, outcomes, rows)


STUDY = Perturb
