"""What the study of everyday faults found."""

import math
from typing import Any, NamedTuple

import numpy as np

from brittle.disturbances.faults import DELAYS
from brittle.envs.sensors import Sensor
from brittle.report.words import UNITS, figure, interval_of, plural, some_of
from brittle.runs.results import Finding, Row, grouped, select
from brittle.settings import varied_fault
from brittle.studies import sensor_units, severity
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed
from brittle.studies.failure import Attempt, BreakingPoint, breaking_point, clearly_beats, the_line
from brittle.studies.fault_sensors import MOST_SUSPECTS, SCREENING_JOB, Ranking, can_stick
from brittle.studies.headline import briefly, headline
from brittle.studies.sensor_units import frame_unit, movable, stated, units

DELAY_HEADLINE = "halving_delay"
_SMALLEST_HARM = 0.02  # of the agent's gain
_SHARES = {
    "dropout": "{} of its observations are lost",
    "sticky": "{} of its actions repeat the last",
    "weak": "its actions lose {} of their strength",
}
_ADVICE = {
    "dropout": "Compare this with how often your readings are lost.",
    "sticky": "Compare this with how often your commands are lost.",
    "weak": "Compare this with your actuators' strength when worn or loaded.",
    "noise": "Compare this with your sensors' real noise.",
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

    def describe(steps: float) -> str:
        return f"{late} {plural(steps, 'step')} late"

    finding = headline(
        point,
        base,
        describe,
        "steps",
        lambda steps: severity.of_breaking(severity.FAULT, steps / severity.COMMON_DELAY),
    )
    finding.brief = briefly(finding, describe, figure)
    finding.details = {fault: _sizes(_point(own, base)) for fault, own in by_fault.items()}
    first = min(row["mean"] for own in by_fault.values() for row in select(own, size=1))
    if point.attempt.size > 1 and base.clean_return - first > _SMALLEST_HARM * abs(base.gain):
        finding.sentence += f" Even one step takes the return to {figure(first)}."
    if finding.value and not finding.above:
        finding.advice = "Compare this with the real time from your sensors to your actuators."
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
    named = sensor_units.named_units(audit, base)

    def plainly(fault: str, size: float) -> str:
        noisy = f"its readings have random noise of about {sensor_units.in_raw_units(size, named)}"
        return noisy if fault == "noise" else describe(fault, size)

    def fear(fault: str) -> float:
        attempt = points[fault].attempt
        if not points[fault].broke:
            return severity.of_holding(base, attempt.mean)
        common = sensor_units.common_size(audit, base) if fault == "noise" else severity.COMMON_SHARE
        return severity.of_breaking(severity.FAULT, attempt.size / common)

    fault = max(points, key=fear)
    worst = points[fault]
    brief = f"No failure was found with lost or repeated steps{', or with noise' * ('noise' in points)}."
    if worst.broke:
        brief = f"It fails when {plainly(fault, worst.attempt.size)}, scoring {figure(worst.attempt.mean)}."
    unit = {"bound_at_epsilon_1": stated(frame_unit(audit, base)), "raw_units": named}
    return Finding(
        sentence=" ".join(sentences),
        brief=brief,
        status="breaks" if worst.broke else "holds",
        row=worst.attempt.row,
        line=base.line,
        advice=_ADVICE[fault] if worst.broke else "",
        severity=fear(fault),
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
    finding = Finding(
        sentence=nothing,
        brief=nothing,
        status="holds",
        line=base.line,
        units="feature index",
        details=details,
        severity=0.2,
    )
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
    fatal = [harm.stuck for harm in harms if harm.stuck and harm.stuck["mean"] <= base.line]
    if names := [stuck["feature_name"] for stuck in fatal]:
        sentences.append(f"The agent fails if {some_of(names, 'or', 8)} sticks.")
    finding.sentence = " ".join(sentences)
    finding.interval = interval_of(row)
    finding.advice = f"Calibrate and monitor {name} first."
    _rank_sensor(audit, base, finding, row, fatal)
    return finding


def _rank_sensor(audit: Audit, base: Baseline, finding: Finding, row: Row, fatal: list[Row]) -> None:
    """By the weakest sensor's `row`, unless that is survived and some stuck sensor is not."""
    sticking = f"It fails if {some_of([stuck['feature_name'] for stuck in fatal], 'or', 3)} sticks at one value"
    fault = "sticks"
    if row["fault"] == "bias":
        fault = f"reads {figure(finding.details['raw_size'])} too {row['direction']}"
    fault = f"{row['feature_name']} {fault}, scoring {figure(row['mean'])}"
    fears = [severity.of_breaking(severity.FAULT, severity.STUCK_SENSOR)] if fatal else []
    finding.status = "breaks"
    finding.row = row
    if row["fault"] == "bias" and row["mean"] <= base.line:
        finding.brief = f"It fails if {fault}." + f" {sticking}." * bool(fatal)
        fears.append(severity.of_breaking(severity.FAULT, row["size"] / sensor_units.common_size(audit, base)))
    elif fatal:
        finding.brief = f"{sticking}."
        finding.row = fatal[0]
    else:
        finding.brief = f"No one sensor made it fail. It does worst if {fault}."
        finding.status = "holds"
    finding.severity = max(fears, default=severity.of_holding(base, row["mean"]))


def _varied(argument: str, base: Baseline, rows: list[Row]) -> Finding:
    failing = [row for row in rows if row["mean"] <= base.line]
    worst = min(rows, key=lambda row: row["mean"])
    lead = f"The agent stays above {the_line(base.line)} at each value of {argument} that was tried."
    if values := some_of([str(row["size"]) for row in failing], "or"):
        lead = f"The agent fails where {argument} is {values}."
    returns = "; ".join(f"{figure(row['mean'])} at {row['size']}" for row in rows)
    return Finding(
        sentence=f"{lead} Against its usual {figure(base.clean_return)}, it scores {returns}.",
        brief=f"It fails where {argument} is {values}, scoring {figure(worst['mean'])} at worst."
        if failing
        else f"No failure was found as {argument} varied.",
        status="breaks" if failing else "holds",
        row=worst,
        line=base.line,
        interval=interval_of(worst),
        advice=f"Train it on those values of {argument}, or keep it from them." if failing else "",
        # The user chose these values as ones that the agent may meet.
        severity=severity.of_breaking(severity.FAULT, 0.5) if failing else severity.of_holding(base, worst["mean"]),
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
            found.append(
                f"No value of {argument} changed any episode's score, so surviving them may show nothing. "
                "Check that the environment uses it."
            )
    still = audit.source.stacking.newest(movable(audit)) & (frame_unit(audit, base) == 0)
    if names := [sensor.name for sensor in can_stick(audit) if still.flat[sensor.feature]]:
        found.append(
            f"An error in {some_of(names)} may break the agent unseen. None was tried there, since a reading that "
            "never varies gives no scale for one. --feature-bounds sets that scale."
        )
    for rule in audit.rules:
        if (
            rule.key in _RANKING_JOBS
            and (count := outcomes[_RANKING_JOBS[rule.key]].read(Ranking).eligible) > MOST_SUSPECTS
        ):
            found.append(
                f"The rule {rule.text} may pass although some sensor breaks it: "
                f"of the {count}, only the most suspect were tried in full."
            )
    return found
