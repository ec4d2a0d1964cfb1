"""Which everyday faults does the agent survive, and how large?

Validation episodes find roughly where each fault breaks the agent, and scored ones close in on that size.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, final

from brittle.envs.guarded import GuardedEnv
from brittle.envs.layout import layout_of
from brittle.errors import InputError
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Finding, Row
from brittle.settings import varied_fault
from brittle.studies import fault_findings, fault_sensors, sensor_units
from brittle.studies.audit import Audit
from brittle.studies.baseline import Needed
from brittle.studies.bisection import smallest_count
from brittle.studies.fault_cases import Case
from brittle.studies.fault_findings import DELAY_HEADLINE, job_name
from brittle.studies.fault_sensors import SCREENING_JOB
from brittle.studies.fault_trials import Trials
from brittle.studies.study import Study

_DELAYS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64)
_DELAY_RATIO = 1.1
_FIRST_SHARE = 0.4
_FIRST_NOISE = 0.05  # of the largest
# To an agent that answers each observation alike and by itself, a late or lost one is a late or repeated action.
_COUNTERPARTS = {"delay": "action-delay", "dropout": "sticky"}


def _has_counterparts(audit: Audit) -> bool:
    agent = audit.agent
    source = audit.source
    return not (agent.is_random or agent.policy.has_memory or source.is_masked or source.stacking.count > 1)


def _subjects(audit: Audit, fault: str) -> list[str]:
    """Of the rules that add to its sizes."""
    faults = [fault, _COUNTERPARTS[fault]] if fault in _COUNTERPARTS and _has_counterparts(audit) else [fault]
    return [f"return[{one}]" for one in faults]


def _finished(trials: Trials, fault: str) -> Outcome:
    if fault in _COUNTERPARTS and _has_counterparts(trials.audit):
        trials.equate(fault, _COUNTERPARTS[fault])
    return trials.outcome()


def _find_delay(audit: Audit, fault: str, _context: Context, needed: Needed) -> Outcome:
    trials = Trials(audit, needed)
    ladder = [steps for steps in _DELAYS if steps <= max(trials.base.lengths)]
    # A longer delay may do less harm, as where the task repeats itself, so a rule's number is not enough.
    gated = audit.gated_sizes(DELAY_HEADLINE)
    required = {1, *gated, *(steps for steps in ladder if steps < max(gated, default=0))}
    required.update(audit.ruled_sizes(*_subjects(audit, fault)))
    trials.means([trials.case(fault, steps) for steps in sorted(required)])
    known: dict[int, bool] = {}

    def breaks(steps: int) -> bool:
        known[steps] = trials.breaks([trials.case(fault, steps)])
        return known[steps]

    def seems_to_break(steps: int) -> bool:
        return steps in required or steps == ladder[-1] or any(trials.seems_to_break([trials.case(fault, steps)]))

    def bisect() -> None:
        if enough := min((steps for steps, broken in known.items() if broken), default=0):
            too_few = max((steps for steps in known if steps < enough), default=0)
            smallest_count(breaks, too_few, enough, _DELAY_RATIO, stride=1.2)

    tried = sorted({*ladder, *required} - {0})
    centre = next((steps for steps in tried if seems_to_break(steps) and breaks(steps)), ladder[-1])
    bisect()
    for steps in sorted(ladder, key=lambda steps: max(steps / centre, centre / steps)):
        if len(known) < audit.settings.effort.points:
            breaks(steps)
    bisect()
    return _finished(trials, fault)


def _find_size(audit: Audit, fault: str, _context: Context, needed: Needed) -> Outcome:
    trials = Trials(audit, needed)
    scored = audit.ruled_sizes(*_subjects(audit, fault))
    most = 1.0
    guess = _FIRST_SHARE
    if fault == "noise":
        scored += sensor_units.given_sizes(audit)
        most = trials.largest_error
        guess = _FIRST_NOISE * most
    survived, enough = trials.close_in(lambda size: [trials.case(fault, size)], guess, most, scored)
    # Near 1 a ratio is too coarse: at 0.8 a value is held for 5 steps, and at 0.95 for 20.
    while fault != "noise" and enough <= most and enough - survived > (trials.ratio - 1) / 4:
        middle = round((survived + enough) / 2, 2)
        survived, enough = (survived, middle) if trials.breaks([trials.case(fault, middle)]) else (middle, enough)
    return _finished(trials, fault)


def _varied_cases(audit: Audit, argument: str) -> list[Case]:
    fault = varied_fault(argument)
    values = [*(audit.settings.vary or {})[argument], *audit.ruled_sizes(f"return[{fault}]")]
    return [Case(fault, value) for value in dict.fromkeys(values)]


def _vary(audit: Audit, argument: str, _context: Context, needed: Needed) -> Outcome:
    trials = Trials(audit, needed)
    for case in _varied_cases(audit, argument):
        trials.means([case])
    return trials.outcome()


def _check_varied(audit: Audit, argument: str, case: Case) -> None:
    own = audit.source.spaces
    option = f"--vary {argument}={case.size}"
    try:
        source = case.environment(audit.source)
        with closing(GuardedEnv(source)) as env:
            env.reset(audit.validation_seeds[0])
            env.step(own.actions.constants()[0] if env.mask is None else env.mask.argmax())
    except InputError as error:
        raise InputError(f"{option}: {error}") from error
    spaces = source.spaces
    same_states = (spaces.shape, spaces.n_states, layout_of(spaces.native)) == (
        own.shape,
        own.n_states,
        layout_of(own.native),
    )
    if not same_states or spaces.actions.shape != own.actions.shape or spaces.actions.size != own.actions.size:
        raise InputError(f"{option} changes the shape of the observations or the actions, so the agent cannot play it.")


@final
class Faults(Study):
    needs_only_a_line = True

    def omissions(self) -> dict[str, str | None]:
        audit = self.audit
        no_error = sensor_units.obstacle(audit)
        no_sensors = None if audit.sensors else "The observations are images, in which no one pixel is a sensor."
        return {
            "noise": no_error,
            "bias": no_error or no_sensors,
            "stuck": no_sensors or (None if fault_sensors.can_stick(audit) else "Every feature is fixed."),
        }

    def check(self) -> None:
        reasons = self.omissions()
        if not self.audit.source.spaces.is_continuous:
            reasons["weak"] = "Discrete actions have no strength to lose."
        for rule in self.audit.rules:
            if reason := reasons.get(rule.key):
                raise InputError(f"The rule {rule.text!r} cannot be measured. {reason}")
        for argument in self.audit.settings.vary or ():
            for case in _varied_cases(self.audit, argument):
                _check_varied(self.audit, argument, case)

    def _job(
        self, fault: str, function: Callable[..., Outcome], *arguments: Any, rows: float, needs: Sequence[str] = ()
    ) -> Job:
        audit = self.audit
        subjects = _subjects(audit, fault) + [DELAY_HEADLINE] * (function is _find_delay)
        cost = rows * audit.settings.episodes / 150
        return audit.job(job_name(fault), function, *arguments, cost=cost, needs=needs, gated_by=subjects)

    def jobs(self) -> list[Job]:
        audit = self.audit
        points = audit.settings.effort.points
        jobs = {
            "stuck": self._job("stuck", fault_sensors.find_stuck, rows=2 * points),
            **{fault: self._job(fault, _find_delay, fault, rows=points) for fault in ("delay", "action-delay")},
            **{
                fault: self._job(fault, _find_size, fault, rows=points)
                for fault in ("dropout", "sticky", "noise", "weak")
            },
        }
        left_out = {fault for fault, reason in self.omissions().items() if reason}
        left_out.update(_COUNTERPARTS.values() if _has_counterparts(audit) else ())
        left_out.update(() if audit.source.spaces.is_continuous else ["weak"])
        varied = (audit.settings.vary or {}).items()
        biases = [
            self._job("bias-screening", fault_sensors.screen_for_bias, rows=points),
            self._job("bias", fault_sensors.close_in_on_bias, rows=4 * points, needs=[SCREENING_JOB]),
            self._job("bias-runners-up", fault_sensors.score_runners_up, rows=2 * points, needs=[SCREENING_JOB]),
        ]
        return [
            *([] if "bias" in left_out else biases),
            *(job for fault, job in jobs.items() if fault not in left_out),
            *(self._job(varied_fault(name), _vary, name, rows=len(values)) for name, values in varied),
        ]

    def findings(self, outcomes: Needed, rows: list[Row]) -> dict[str, Finding]:
        return fault_findings.findings(self.audit, outcomes, rows)

    def warnings(self, outcomes: Needed, rows: list[Row]) -> list[str]:
        return fault_findings.warnings(self.audit, outcomes)


STUDY = Faults
