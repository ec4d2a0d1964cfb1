"""What a Byzantine sweep found: a verdict for each setting, the rate tolerated, and who was flagged."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from brittle.report.words import figure, interval_of, plural, some_of
from brittle.runs.jobs import Outcome
from brittle.runs.results import Finding, Row, grouped, select, summarise
from brittle.studies.byzantine import BLIND_PLAY, NO_FAULT, Fleet, Setting, job_name
from brittle.studies.failure import the_line

_CONVERGED = 0.9
_FAILED = 0.5
_EXTRA_FALL = 0.25
_VERBS = {"converged": "converges", "unstable": "is unstable", "failed": "fails", "crashed": "crashed"}


def deepest_fall(curve: list[float]) -> float:
    """The largest drop from an earlier peak, in a curve smoothed over a tenth of its length."""
    if not curve:
        return 0.0
    window = max(1, len(curve) // 10)
    smooth = np.convolve(curve, np.ones(window) / window, mode="valid")
    return float((np.maximum.accumulate(smooth) - smooth).max())


def verdict(gains: list[float], extra_fall: float, diverged: bool, line: float = _FAILED) -> str:
    """`gains` has each seed's share of the clean gain; `extra_fall` and the failure `line` are in the same unit."""
    if diverged or np.mean(gains) <= line:
        return "failed"
    steady = min(gains) > line and extra_fall <= _EXTRA_FALL
    return "converged" if np.mean(gains) >= _CONVERGED and steady else "unstable"


def _mean_fall(runs: list[Outcome]) -> float:
    curves = [next((curve.values for curve in run.curves if curve.metric == "healthy_return"), []) for run in runs]
    return float(np.mean([deepest_fall(curve) for curve in curves]))


def seed_returns(runs: list[Outcome]) -> list[float]:
    return [float(np.mean(next(s.values for s in run.samples if s.metric == "return"))) for run in runs]


def _share(rate: float) -> str:
    return "all" if rate == 1 else f"{100 * rate:g}%"


def _briefly(worst: Row, tolerated: float, broken: list[float]) -> str:
    if not broken:
        return (
            f"Training converges even when {_share(tolerated)} of a faulty worker's steps go wrong. "
            f"At worst it scores {figure(worst['return'])}."
        )
    score = f", scoring {figure(worst['return'])}" if "return" in worst else ""
    borne = f" It bears {_share(tolerated)}." if tolerated else ""
    if not tolerated and min(broken) < worst["rate"]:
        borne = f" It does not converge even at {_share(min(broken))}."
    dose = f"{_share(worst['rate'])} of a faulty worker's steps go wrong"
    return f"Training {_VERBS[worst['verdict']]} when {dose}{score}.{borne}"


def _answer(judged: Mapping[Setting, Row]) -> str:
    """Whether training survives, and under which defences."""
    faulty = [entry for setting, entry in judged.items() if setting.dose != NO_FAULT]
    by_defence = grouped(faulty, lambda entry: entry["defence"])
    broken = [name for name, own in by_defence.items() if any(entry["verdict"] != "converged" for entry in own)]
    held = [name for name in by_defence if name not in (*broken, "none")]
    if not faulty:
        return "No fault was tried."
    if not broken:
        how = "" if "none" in by_defence else f", with {some_of(held, 'or')}"
        return f"Training survived every fault that was tried{how}."
    lead = "Without a defence, these faults" if "none" in broken else "These faults"
    harm = "ruin" if any(entry["verdict"] == "failed" for entry in by_defence[broken[0]]) else "unsettle"
    if "none" in by_defence and "none" not in broken:
        return f"Training survived these faults without a defence, but not with {some_of(broken, 'or')}."
    if held:
        return f"{lead} {harm} training. With {some_of(held, 'or')}, it survived them all."
    return f"{lead} {harm} training." + " No defence that was tried holds throughout." * (list(by_defence) != ["none"])


def _advice(fleet: Fleet, setting: Setting) -> str:
    if "quarantine" not in fleet.settings.defences:
        return "Run again with --defences none,quarantine."
    if setting.defence == "quarantine":
        return "Find and mend such workers: brittle detect reads a fleet's log."
    return "Set this beside the row with quarantine."


def _tolerance(fleet: Fleet, settings: list[Setting], judged: Mapping[Setting, dict[str, Any]], clean: Row) -> Finding:
    """For settings that differ only in their dose."""
    first = settings[0]
    broken = [setting.dose.rate for setting in settings if judged[setting]["verdict"] != "converged"]
    tolerated = max((s.dose.rate for s in settings if s.dose.rate < min(broken, default=np.inf)), default=0.0)
    worst = judged[min(settings, key=lambda setting: judged[setting].get("return", np.inf))]
    recorded = f", recorded as {first.recorded}" if first.recorded else ""
    who = f"{first.faulty} of {fleet.settings.workers} workers faulty ({fleet.settings.fault}{recorded})"
    if fleet.settings.fault_start or fleet.settings.fault_stop:
        stop = min(fleet.settings.fault_stop or fleet.steps, fleet.steps)
        who += f" from step {fleet.settings.fault_start:,} to {stop:,} of {fleet.steps:,},"
    defence = "no defence" if first.defence == "none" else first.defence
    sentence = f"With {who} and {defence}, training {_VERBS[worst['verdict']]} at a rate of {worst['rate']:g}"
    if "return" in worst:
        sentence += f": the return is {figure(worst['return'])}, against {figure(clean['mean'])} without faults"
        sentence += f" and {the_line(worst['line'])}"
    if not broken:
        sentence += f". It converges at every rate tried, up to {tolerated:g}."
    elif tolerated:
        sentence += f". The highest rate tolerated is {tolerated:g}."
    else:
        sentence += f". It was not seen to converge at {min(broken):g}, the lowest rate tried."
    return Finding(
        sentence=sentence,
        brief=_briefly(worst, tolerated, broken),
        status="breaks" if broken else "holds",
        row=worst,
        value=tolerated,
        above=not broken,
        line=worst.get("line"),
        units="share of a faulty worker's steps",
        interval=worst.get("interval", ""),
        advice=_advice(fleet, first) if broken else "",
        severity=2 - worst.get("gain_kept", 0.0),
    )


def _flags(fleet: Fleet, setting: Setting, runs: list[Outcome], rows: list[Row]) -> Finding:
    still = [flag for flag in runs[0].notes["flags"] if flag["flagged_since"] is not None]
    dose = (
        f"{setting.faulty} faulty at a rate of "
        f"{setting.dose.rate:g}{f', {setting.recorded}' if setting.recorded else ''}"
    )
    sentence = f"Quarantine, with {'no faults' if setting.dose == NO_FAULT else dose}: "
    if still:
        others = f", like {plural(len(still) - 1, 'other')}" if len(still) > 1 else ""
        flag = still[0]
        sentence += (
            f"in the first run, worker {flag['worker']} has been flagged since step "
            f"{flag['flagged_since']:,}{others}, because {flag['reason']}."
        )
    else:
        sentence += "no worker is flagged at the end of the first run."
    shares = {row["metric"]: row["mean"] for row in select(rows, **fleet.keys(setting))}
    if "recall" in shares:
        sentence += f" It names {shares['recall']:.0%} of the faulty workers."
    if "false_alarms" in shares:
        sentence += f" It leaves out {shares['false_alarms']:.2%} of healthy updates."
    details = {"runs": [{key: run.notes[key] for key in ("faulty_workers", "flags")} for run in runs]}
    return Finding(
        sentence=sentence, value=shares.get("recall"), details=details, severity=0.9 - 0.4 * shares.get("recall", 1)
    )


def verdicts_of(
    runs: Mapping[Setting, list[Outcome]], reference: Setting, chance: Row, fail_below: float | None = None
) -> dict[Setting, dict[str, Any]]:
    """For each setting that has runs: its return and verdict, against the clean `reference` and blind play."""
    clean = runs.get(reference, [])
    judged = {}
    for setting, own in runs.items():
        (row,) = select(summarise(sample for run in own for sample in run.samples), **setting.keys, metric="return")
        judged[setting] = {"verdict": "undetermined", "return": row["mean"], "interval": interval_of(row)}
    if clean and min(seed_returns(clean)) > (chance["mean"] if chance["high"] is None else chance["high"]):
        gain = float(np.mean(seed_returns(clean))) - chance["mean"]
        clean_fall = _mean_fall(clean)
        line = _FAILED if fail_below is None else (fail_below - chance["mean"]) / gain
        for setting, own in runs.items():
            gains = [(score - chance["mean"]) / gain for score in seed_returns(own)]
            extra_fall = (_mean_fall(own) - clean_fall) / gain
            diverged = any(run.notes["diverged"] for run in own)
            judged[setting] |= {
                "gain_kept": float(np.mean(gains)),
                "verdict": verdict(gains, extra_fall, diverged, line),
            }
            judged[setting]["line"] = chance["mean"] + line * gain
    return judged


def _cost(setting: Setting, entry: Mapping[str, Any]) -> Finding:
    kept = entry["gain_kept"]
    sentence = (
        f"Without faults, {setting.defence} keeps {kept:.0%} of the clean gain: a return of {figure(entry['return'])}."
    )
    return Finding(sentence=sentence, value=kept, interval=entry["interval"], severity=1.3 - kept)


def _warnings(outcomes: Mapping[str, Outcome]) -> list[str]:
    found = [
        f"{job} diverged, and counts as random play." for job, run in outcomes.items() if run.notes.get("diverged")
    ]
    for job, run in outcomes.items():
        if missed := next((sample.values[0] for sample in run.samples if sample.metric == "missed_share"), 0):
            found.append(
                f"The return of {job} may be too low: remote workers died or timed out and were replaced, "
                f"so {missed:.2%} of its steps were never taken."
            )
    return found


def findings(fleet: Fleet, outcomes: Mapping[str, Outcome], rows: list[Row]) -> tuple[dict[str, Finding], list[str]]:
    """The findings and the warnings."""
    names = {setting: [job_name(setting, run) for run in range(fleet.settings.seeds)] for setting in fleet.tried}
    runs = {setting: [outcomes[job] for job in jobs] for setting, jobs in names.items() if set(jobs) <= outcomes.keys()}
    reference = fleet.tried[0]
    if reference not in runs or not {"random-play", BLIND_PLAY} <= outcomes.keys():
        return {}, ["The runs without faults did not all finish, so nothing can be judged against them."]
    (clean,) = select(rows, **fleet.keys(reference), metric="return")
    (chance,) = select(rows, metric="random_return")
    (blind,) = select(rows, metric="blind_return")
    finished = verdicts_of(runs, reference, blind, fleet.settings.fail_below)
    judged = {setting: fleet.keys(setting) | finished.get(setting, {"verdict": "crashed"}) for setting in names}
    learned = "gain_kept" in judged[reference]
    warnings = _warnings(outcomes)
    sentence = (
        f"Without faults, the trained policy scores {figure(clean['mean'])}; "
        f"random play scores {figure(chance['mean'])}."
    )
    if (line := judged[reference].get("line")) is not None:
        basis = f"half-way to {outcomes[BLIND_PLAY].notes['name']} ({figure(blind['mean'])})"
        sentence += (
            f" The failure line is {figure(line)}: {basis if fleet.settings.fail_below is None else 'as given'}."
        )
    finding = Finding(sentence=sentence, value=clean["mean"], line=line, interval=interval_of(clean), severity=0.2)
    found = {"clean_return": finding}
    if learned and fleet.settings.seeds == 1:
        warnings.append("Any verdict here may be luck, since each rests on one training run. Give more --seeds.")
    if not learned:
        warnings.append(
            "There are no verdicts, since some run without faults is no better than blind play. Give more --steps."
        )
    groups: dict[str, list[Setting]] = defaultdict(list)
    for setting in names:
        if setting.dose != NO_FAULT:
            groups["-".join(filter(None, [f"{setting.faulty}faulty", setting.recorded, setting.defence]))].append(
                setting
            )
        if setting in runs and setting.defence == "quarantine":
            found[f"flagged:{setting.name}"] = _flags(fleet, setting, runs[setting], rows)
        if setting in runs and setting.dose == NO_FAULT and setting.defence != "none" and learned:
            found[f"cost:{setting.defence}"] = _cost(setting, judged[setting])
    if learned:
        found |= {f"tolerated_rate:{name}": _tolerance(fleet, group, judged, clean) for name, group in groups.items()}
    counts = [entry["verdict"] for entry in judged.values()]
    tally = ", ".join(f"{counts.count(name)} {name}" for name in dict.fromkeys(counts))
    found["verdicts"] = Finding(
        sentence=f"Of {plural(len(counts), 'setting')}: {tally}.",
        brief=_answer(judged)
        if learned
        else "Nothing can be judged, since training did not learn even without faults.",
        details={"settings": list(judged.values())},
    )
    return found, warnings
