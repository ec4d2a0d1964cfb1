"""What `detect` found in a log, in sentences."""

import itertools

import numpy as np

from brittle.fleet.detection import TESTS
from brittle.fleet.reading import Reading
from brittle.fleet.scanning import Flag, Scan
from brittle.report.words import capitalised, plural, some_of
from brittle.runs.jobs import Outcome
from brittle.runs.results import Curve, Finding

_ENOUGH_STEPS = 1000
_ENOUGH_UNBROKEN_STEPS = 2500
_CURVE_POINTS = 200
_HEALTHY_CURVES = 32
_ADVICE = {
    "not-finite": "Look for a diverged simulator or a division by zero on that machine.",
    "unlikely-actions": "Check that it loads the current weights, and explores as the others do.",
    "other-actions": "Check its action mapping, its wrappers and its actuators.",
    "stale-observations": "Check for a buffer or a queue between its simulator and its agent.",
}


def labels(reading: Reading) -> list[str]:
    names = reading.names
    return [
        str(name) if names.count(name) == 1 else f"{name} (environment {names[:index].count(name) + 1})"
        for index, name in enumerate(names)
    ]


def _of_worker(flag: Flag, reading: Reading, label: str) -> Finding:
    fault, reason, feature = flag.diagnosis
    names = reading.log.feature_names
    since = f"since about its step {flag.onset:,}" if flag.onset else "from its first steps"
    mended = "" if flag.released is None else f", and looked healthy again from step {flag.released:,}"
    about = "its reward function and any wrapper that changes rewards" if "reward" in fault else "that worker's sensors"
    return Finding(
        sentence=f"Worker {label} is faulty {since}: {reason}. It was flagged at its step {flag.flagged:,}{mended}.",
        brief=f"{capitalised(reason)}, {since}{mended}.",
        status="breaks",
        advice=_ADVICE.get(fault, f"Check {about}."),
        severity=1.5,
        details={
            "worker": reading.names[flag.worker],
            "since": flag.onset,
            "flagged_at": flag.flagged,
            "released": flag.released,
            "fault": fault,
            "reason": reason,
            "feature": names[feature] if names and feature is not None else feature,
        },
    )


def findings(reading: Reading, found: Scan, false_alarm_rate: float) -> tuple[dict[str, Finding], list[str]]:
    """With warnings."""
    called = labels(reading)
    flagged = list(dict.fromkeys(reading.names[flag.worker] for flag in found.flags))
    fleet = plural(len(set(reading.names)), "worker")
    listed = some_of(list(map(str, flagged)), most=9)
    answer = (
        f"{len(flagged)} of {fleet} {'is' if len(flagged) == 1 else 'are'} flagged: {listed}."
        if flagged
        else f"None of {fleet} stands out from the others. A fault that most of them share would not show."
    )
    rate = f"the log has {len(reading.fleet.worker):,} steps, and the false-alarm rate is {false_alarm_rate:g}"
    result = {
        "flagged": Finding(
            sentence=answer,
            value=len(flagged),
            interval=rate,
            severity=2.0 * bool(flagged),
            details={"workers": flagged},
        )
    }
    result |= {f"worker:{called[flag.worker]}": _of_worker(flag, reading, called[flag.worker]) for flag in found.flags}
    warnings = list(reading.warnings)
    if 2 * len(found.flags) >= len(called):
        warnings.append(
            "The wrong workers may be named, since half or more are flagged. "
            "They may face different tasks, or the rest be the faulty ones."
        )
    episodes = np.bincount(reading.fleet.worker, reading.fleet.steps.ended)
    is_brief = found.steps[-1] < np.where(episodes < 3, _ENOUGH_UNBROKEN_STEPS, _ENOUGH_STEPS)
    if brief := list(itertools.compress(called, is_brief)):
        warnings.append(
            f"A faulty worker may have been missed. Most faults need {_ENOUGH_STEPS:,} steps in three episodes "
            "to show, or else "
            f"{_ENOUGH_UNBROKEN_STEPS:,} steps. These workers have fewer: {some_of(brief)}."
        )
    return result, warnings


def outcome(reading: Reading, found: Scan) -> Outcome:
    """Each worker's highest suspicion in each test, and the curves of the flagged and the most suspect."""
    result = Outcome()
    called = labels(reading)
    peaks = found.suspicions.max(0).astype(float).round(3)
    for worker, label in enumerate(called):
        for test, peak in zip(TESTS, peaks[:, worker], strict=True):
            if test != "gradients":
                result.measure({"study": "detect", "worker": label, "test": test}, 0, suspicion=[peak])
    flagged = {flag.worker for flag in found.flags}
    spans = np.arange(0, len(found.steps), 1 + len(found.steps) // _CURVE_POINTS)
    highest = np.maximum.reduceat(found.suspicions.max(1), spans).astype(float).round(3)
    for worker in np.argsort(-peaks.max(0), kind="stable")[: len(flagged) + _HEALTHY_CURVES].tolist():
        keys = {"study": "detect", "worker": called[worker], "is_flagged": worker in flagged}
        steps = np.maximum.reduceat(found.steps[:, worker], spans).tolist()
        result.curves.append(
            Curve(keys=keys, metric="suspicion", run=0, steps=steps, values=highest[:, worker].tolist())
        )
    return result
