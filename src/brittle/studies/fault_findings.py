"""What the study of everyday faults found."""

import math
from typing import Any, NamedTuple

import numpy as np

from brittle.disturbances.faults import DELAYS
from brittle.envs.sensors import Sensor
from brittle.report.words import UNITS, figure, interval_of, plural, some_of
from brittle.runs.results import Finding, Row, grouped, select
from brittle.settings import varied_fault
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed
from brittle.studies.failure import Attempt, BreakingPoint, breaking_point, clearly_beats, the_line
from brittle.studies.fault_sensors import MOST_SUSPECTS, SCREENING_JOB, Ranking, can_stick
from brittle.studies.fault_trials import frame_unit
from brittle.studies.headline import headline
from brittle.studies.sensor_units import movable, stated, units

DELAY_HEADLINE = "halving_delay"
_SMALLEST_HARM = 0.02  # of the agent's gain
_SHARES = {
    "dropout": "{} of its observations are lost",
    "sticky": "{} of its actions repeat the last",
    "weak": "its actions lose {} of their strength",
}


def job_name(fault: str) -> str:
    return f"faults-{fault}"


_RANKING_JOBS = {"bias": SCREENING_JOB, "stuck": job_name("stuck")}


def _point(rows: list[Row], base: Baseline) -> BreakingPoint:
    return breaking_point([Attempt(row["size"], row, False) for row in rows if row["size"]], base.line, base.gain)


def _sizes(point: BreakingPoint) -> dict[str, float | None]:
    return {"fails_at": point.attempt.size if point.broke else None, "survived": point.survived}


def _delay(base: Baseline, rows: list[Row]) -> Finding:
    by_fault = {fault: select(rows, fault=fault) for fault in DELAYS}
    point = _point([row for own in by_fault.values() for row in own], base)
    late = "observations" if point.attempt.row["fault"] == "delay" else "actions"
    finding = headline(point, base, lambda steps: f"{late} {plural(steps, 'step')} late", "steps")
    finding.details = {fault: _sizes(_point(own, base)) for fault, own in by_fault.items()}
    first = min(row["mean"] for own in by_fault.values() for row in select(own, size=1))
    if point.attempt.size > 1 and base.clean_return - first > _SMALLEST_HARM * abs(base.gain):
        finding.sentence += f" Even one step takes the return to {figure(first)}."
    if finding.value and not finding.above:
        finding.advice = "Compare this with the real time from your sensors to your actuators."
        finding.severity = 0.5 + 0.5 / finding.value
    return finding


def _other_faults(audit: Audit, base: Baseline, rows: list[Row]) -> Finding:
    points = {fault: _point(own, base) for fault in (*_SHARES, "noise") if (own := select(rows, fault=fault))}

    def amount(fault: str, size: float) -> str:
        return f"{size:g}" if fault == "noise" else f"{100 * size:g}%"

    def describe(fault: str, size: float) -> str:
        return _SHARES.get(fault, f"its sensors have noise of {{}} {UNITS[units(audit)]}").format(amount(fault, size))

    fails = [
        f"{describe(fault, point.attempt.size)} (it survived {amount(fault, point.survived)})"
        for fault, point in points.items()
        if point.broke
    ]
    holds = [describe(fault, point.survived) for fault, point in points.items() if not point.broke]
    sentences = [f"The agent fails when {'; or when '.join(fails)}."] if fails else []
    sentences += [f"It stays above {the_line(base.line)} even when {'; or when '.join(holds)}."] if holds else []
    unit = {"bound_at_epsilon_1": stated(frame_unit(audit, base))}
    least = min((point.attempt.size for fault, point in points.items() if point.broke and fault in _SHARES), default=1)
    return Finding(
        sentence=" ".join(sentences),
        line=base.line,
        severity=0.4 + 0.5 / (1 + 10 * least),
        details={fault: _sizes(point) for fault, point in points.items()} | unit,
    )


class _Harm(NamedTuple):
    """What one sensor does by itself."""

    sensor: Sensor
    biased: list[Row]
    stuck: Row | None
    base: Baseline

    @property
    def bias(self) -> BreakingPoint | None:
        return _point(self.biased, self.base) if self.biased else None

    @property
    def rank(self) -> tuple[float, float]:
        """By the bias that breaks the agent, and then the returns around that size. If none does, by its worst row."""
        if (bias := self.bias) and bias.broke:
            below = next((row["mean"] for row in select(self.biased, size=bias.survived)), self.base.clean_return)
            return bias.attempt.size, bias.attempt.mean + below
        return math.inf, min(row["mean"] for row in (*self.biased, self.stuck) if row)


def _harms(audit: Audit, outcomes: Needed, rows: list[Row]) -> list[_Harm]:
    """The most harmful first. Validation episodes settle ties."""
    base = Baseline.of(outcomes)
    jobs = [job for job in _RANKING_JOBS.values() if job in outcomes]
    order = dict.fromkeys(feature for job in jobs for feature in outcomes[job].read(Ranking).suspects)
    sensors = {sensor.feature: sensor for sensor in audit.sensors}
    harms = []
    for feature in order:
        biased = [row for row in select(rows, fault="bias", feature=feature) if row["size"]]
        stuck = next(iter(select(rows, fault="stuck", feature=feature, size=1)), None)
        if biased or stuck:
            harms.append(_Harm(sensors[feature], biased, stuck, base))
    return sorted(harms, key=lambda harm: harm.rank)


def _does_harm(row: Row | None, outcomes: Needed) -> bool:
    base = Baseline.of(outcomes)
    if row is None or base.clean_return - row["mean"] <= _SMALLEST_HARM * abs(base.gain):
        return False
    samples = (sample for outcome in outcomes.values() for sample in outcome.samples)
    returns = next(sample.values for sample in samples if sample.keys.items() <= row.items())
    return row["mean"] <= base.line or clearly_beats(np.array(base.returns), np.array(returns))


def _harmful_bias(harm: _Harm, outcomes: Needed) -> Row | None:
    return harm.bias.attempt.row if harm.bias and _does_harm(harm.bias.attempt.row, outcomes) else None


def _entry(harm: _Harm, outcomes: Needed, unit: np.ndarray) -> dict[str, Any]:
    """A bias that does no harm has no worse direction."""
    entry: dict[str, Any] = {"feature": harm.sensor.feature, "name": harm.sensor.name}
    if harm.bias:
        row = harm.bias.attempt.row
        entry["direction"] = row["direction"] if _harmful_bias(harm, outcomes) else None
        entry |= {"size": row["size"], "raw_size": row["size"] * float(unit.flat[row["feature"]])}
        entry |= {"return": row["mean"], **_sizes(harm.bias)}
    return entry | ({"return_when_stuck": harm.stuck["mean"]} if harm.stuck else {})


def _weakest_sensor(audit: Audit, outcomes: Needed, harms: list[_Harm]) -> Finding:
    base = Baseline.of(outcomes)
    unit = frame_unit(audit, base)
    details = {"ranking": [_entry(harm, outcomes, unit) for harm in harms]}
    nothing = "No one sensor was found to do harm by itself, whether biased or stuck."
    finding = Finding(sentence=nothing, line=base.line, units="feature index", details=details, severity=0.2)
    harmful = [harm for harm in harms if _harmful_bias(harm, outcomes) or _does_harm(harm.stuck, outcomes)]
    if not harmful:
        return finding
    weakest, *others = harmful
    name = weakest.sensor.name
    finding.value = weakest.sensor.feature
    finding.details = _entry(weakest, outcomes, unit) | details
    row = _harmful_bias(weakest, outcomes) or weakest.stuck
    assert row is not None
    how = "sticks. That"
    if row["fault"] == "bias":
        in_units = "" if row["units"] == "raw" else f" ({row['size']:g} {UNITS[row['units']]})"
        how = f"reads {row['direction']}. An error of {figure(finding.details['raw_size'])}{in_units}"
    sentences = [
        f"The weakest sensor is {name}, when it {how} takes the return from {figure(base.clean_return)} to "
        f"{figure(row['mean'])}, {'at or below' if row['mean'] <= base.line else 'still above'} {the_line(base.line)}."
    ]
    biased = filter(None, (_harmful_bias(other, outcomes) for other in others))
    if following := [f"{own['feature_name']} reading {own['direction']}" for own in biased]:
        sentences.append(f"Next in harm: {some_of(following)}.")
    if fatal := [harm.sensor.name for harm in harms if harm.stuck and harm.stuck["mean"] <= base.line]:
        sentences.append(f"The agent fails if {some_of(fatal, 'or', 8)} sticks.")
    finding.sentence = " ".join(sentences)
    finding.interval = interval_of(row)
    finding.advice = f"Calibrate and monitor {name} first."
    finding.severity = 0.8 if fatal or row["mean"] <= base.line else 0.45
    return finding


def _varied(argument: str, base: Baseline, rows: list[Row]) -> Finding:
    failing = [row for row in rows if row["mean"] <= base.line]
    worst = min(rows, key=lambda row: row["mean"])
    lead = f"The agent stays above {the_line(base.line)} at each value of {argument} that was tried."
    if failing:
        lead = f"The agent fails where {argument} is {some_of([str(row['size']) for row in failing], 'or')}."
    returns = "; ".join(f"{figure(row['mean'])} at {row['size']}" for row in rows)
    return Finding(
        sentence=f"{lead} Against its usual {figure(base.clean_return)}, it scores {returns}.",
        line=base.line,
        interval=interval_of(worst),
        severity=0.85 if failing else 0.3,
        details={"fails_at": [row["size"] for row in failing]},
    )


def findings(audit: Audit, outcomes: Needed, rows: list[Row]) -> dict[str, Finding]:
    base = Baseline.of(outcomes)
    rows = select(rows, study="faults")
    found = {DELAY_HEADLINE: _delay(base, rows), "other_faults": _other_faults(audit, base, rows)}
    if harms := _harms(audit, outcomes, rows):
        found["weakest_sensor"] = _weakest_sensor(audit, outcomes, harms)
    by_fault = grouped(rows, lambda row: row["fault"])
    for argument in audit.settings.vary or ():
        found[f"varied:{argument}"] = _varied(argument, base, by_fault[varied_fault(argument)])
    return found


def warnings(audit: Audit, outcomes: Needed) -> list[str]:
    base = Baseline.of(outcomes)
    found = []
    for argument in audit.settings.vary or ():
        if all(sample.values == base.returns for sample in outcomes[job_name(varied_fault(argument))].samples):
            found.append(f"No value of {argument} changed any episode's return. Check that the environment uses it.")
    still = audit.source.stacking.newest(movable(audit)) & (frame_unit(audit, base) == 0)
    if names := [sensor.name for sensor in can_stick(audit) if still.flat[sensor.feature]]:
        found.append(
            f"No noise or bias was tried on {some_of(names)}, which never varied, and so had no spread to measure it "
            "by. --feature-bounds gives each feature a unit."
        )
    for rule in audit.rules:
        if (
            rule.key in _RANKING_JOBS
            and (count := outcomes[_RANKING_JOBS[rule.key]].read(Ranking).eligible) > MOST_SUSPECTS
        ):
            found.append(f"The rule {rule.text} is judged on the features that screening picked, not on all {count}.")
    return found
