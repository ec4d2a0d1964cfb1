"""The scorecard of each kind of run, from its results alone."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from brittle.report.audit_card import audit_card
from brittle.report.scorecard import Entry, Scorecard, Tone
from brittle.report.thumbnails import Thumbnail, around, lowest_by_size
from brittle.report.words import CHANGES, COUNTS, HEADLINE_TITLES, PERCENTAGES, capitalised, figure, plural, some_of
from brittle.runs.results import Finding, Results

_MOST_WORKERS = 8
_TONES: dict[str, Tone] = {
    **dict.fromkeys(("worse", "unmeasured", "not reproduced"), "bad"),
    **dict.fromkeys(("better", "reproduced"), "good"),
}
_AXES = {name: (label, 1) for name, label in COUNTS.items()} | {
    fault: (label, 100) for fault, label in PERCENTAGES.items()
}
_THREATS = {"halving_epsilon": "sensors", "forced_actions": "actions"}
_SPREADS = "times each reading's usual variation"


def _standing_sentence(name: str, standing: Mapping[str, Any], agents: tuple[str, str]) -> str:
    states = [standing["before"], standing["after"]]
    old, new = standing["sizes"]
    units = _SPREADS if "spreads" in standing["note"] else standing["note"]
    if standing["raw_unit"] and standing["returns"]:
        sensor, unit = standing["raw_unit"]
        states = [
            f"{state.rpartition(' ')[0]} ±{figure(unit * size)}" if size else state
            for state, size in zip(states, (old, new), strict=True)
        ]
        units = f"in {sensor}" + ", and in proportion in any others" * (sensor not in ("each reading", "a pixel"))
    verb = {"clean_return": "scores ", "steps_to_copy": "is "}.get(name, "")
    sentence = f"The {agents[0]} agent {verb}{states[0]}; the {agents[1]} one {verb}{states[1]}"
    sentence += f" ({units})." if units else "."
    if old and new and standing["sturdier"] == "after" and name != "clean_return":
        is_bound = standing["after"].startswith(("survives", "not copied"))
        sentence += f" That is {'at least ' * is_bound}{figure(round(new / old, 1))} times as much."
    return sentence


def _standing_thumbnail(name: str, standing: Mapping[str, Any], line: float, agents: tuple[str, str]) -> Thumbnail:
    label, unit = _AXES.get(name, ("size of the error", 1))
    if standing["raw_unit"]:
        sensor, unit = standing["raw_unit"]
        label = f"error in {sensor}"
    lines = {}
    for agent, returns in zip(agents, standing["returns"], strict=True):
        points = lowest_by_size(((unit * size, mean) for size, mean in returns), may_use_less=name in _THREATS)
        lines[agent] = around(points, unit * max(standing["sizes"]) / 2)
    return Thumbnail(label, lines, line)


def _standing_entry(name: str, standing: Mapping[str, Any], line: float | None, agents: tuple[str, str]) -> Entry:
    change = CHANGES[standing["sturdier"]]
    advice = ""
    if change == "worse" and name not in ("clean_return", "steps_to_copy"):
        advice = f"If this matters to you, harden with {_THREATS.get(name, 'faults')} in --against."
    return Entry(
        HEADLINE_TITLES.get(name, "Left alone"),
        capitalised(change),
        _TONES.get(change, "plain"),
        _standing_sentence(name, standing, agents),
        advice=advice,
        thumbnail=_standing_thumbnail(name, standing, line, agents)
        if standing["returns"] and line is not None
        else None,
    )


def _changes(
    standings: Mapping[str, Mapping[str, Any]], line: float | None, agents: tuple[str, str], aims: Collection[str] = ()
) -> tuple[list[Entry], list[str]]:
    """Rows for what was aimed at, for what got worse, and for what got better; and a line for the rest."""
    order = ("before", "unmeasured", "after", "unclear")
    names = sorted(standings, key=lambda name: (name not in aims, order.index(standings[name]["sturdier"])))
    level = [name for name in names if name not in aims and standings[name]["sturdier"] == "unclear"]
    entries = [_standing_entry(name, standings[name], line, agents) for name in names if name not in level]
    titles = [HEADLINE_TITLES.get(name, "the score when left alone").lower() for name in level]
    return entries, [f"No clear change: {some_of(titles, most=len(titles))}."] if level else []


def _harden_card(results: Results) -> Scorecard:
    findings = results.findings
    verdict = findings["hardened"]
    standings = {name: one.details["standing"] for name, one in findings.items() if "standing" in one.details}
    aims = [name for name in standings if findings[name].details["is_targeted"]]
    entries, rest = _changes(standings, verdict.line, ("original", "new"), aims)
    said = [findings[name].sentence for name in ("return_at_aim", "clean_return") if name in findings]
    said += [f"An agent counts as failed at {figure(verdict.line)} or less."] if verdict.line is not None else []
    title = f"Hardening {results.settings['agent']}"
    return Scorecard(title, verdict.sentence, " ".join(said), entries, [*rest, *filter(None, [verdict.advice])])


def comparison_card(title: str, verdict: str, headlines: Mapping[str, Any], line: float | None) -> Scorecard:
    entries, rest = _changes(headlines, line, ("earlier", "later"))
    context = "" if line is None else f"Either agent counts as failed at a score of {figure(line)} or less."
    return Scorecard(title, verdict, context, entries, rest)


def _worker_entry(results: Results, label: str, finding: Finding) -> Entry:
    thumbnail = None
    if curve := next((curve for curve in results.curves if curve.keys["worker"] == label), None):
        lines = {"the evidence against it": list(zip(curve.steps, curve.values, strict=True))}
        thumbnail = Thumbnail("its steps", lines, 1, "flagged", is_worse_above=True)
    return Entry(f"Worker {label}", "Faulty", "bad", finding.brief, advice=finding.advice, thumbnail=thumbnail)


def _detect_card(results: Results) -> Scorecard:
    flagged = results.findings["flagged"]
    workers = {name.partition(":")[2]: one for name, one in results.findings.items() if name.startswith("worker:")}
    entries = [_worker_entry(results, label, workers[label]) for label in list(workers)[:_MOST_WORKERS]]
    more = len(workers) - len(entries)
    return Scorecard(
        f"Faulty workers in {results.settings['log']}",
        flagged.sentence,
        f"A healthy fleet raises an alarm in at most {100 * results.settings['false_alarm_rate']:g}% of such logs.",
        entries,
        [f"The report's details have {plural(more, 'more flagged worker')}."] if more else [],
        caveat="Workers are judged against one another. One that is not flagged may still be faulty.",
    )


def _fleet_entry(results: Results, name: str, finding: Finding) -> Entry:
    faulty, _, rest = name.partition(":")[2].partition("faulty-")  # a finding of format 1 may have no row
    recorded, defence = rest.split("-", 1) if rest.startswith(("executed-", "intended-")) else (None, rest)
    rows = results.rows(study="byzantine", metric="return", faulty=int(faulty), recorded=recorded, defence=defence)
    points = [(100 * row["rate"], row["mean"]) for row in rows]
    points += [] if any(not row["rate"] for row in rows) else [(0, results.findings["clean_return"].value or 0)]
    thumbnail = None
    if finding.line is not None:
        thumbnail = Thumbnail("% of its steps that go wrong", {"the score": lowest_by_size(points)}, finding.line)
    told = {"executed": "The learner is told the wrong action.", "intended": "The learner is not told of it."}
    return Entry(
        f"{faulty} of {results.settings['workers']} faulty, {'no defence' if defence == 'none' else defence}",
        *(("Nothing found", "plain") if finding.above else ("Breaks", "bad")),
        finding.brief or finding.sentence,
        [told[recorded]] if recorded else [],
        finding.advice,
        thumbnail,
    )


def _byzantine_card(results: Results) -> Scorecard:
    title = f"Training with faulty workers ({results.settings['fault']})"
    findings = results.findings
    if "verdicts" not in findings:
        return Scorecard(title, "Nothing can be judged, since the runs without faults did not finish.")
    entries = [_fleet_entry(results, name, one) for name, one in findings.items() if name.startswith("tolerated_rate:")]
    costs = [finding.sentence for name, finding in findings.items() if name.startswith("cost:")]
    answer = findings["verdicts"].brief or findings["verdicts"].sentence
    return Scorecard(title, answer, findings["clean_return"].sentence, entries, costs)


def _reproduce_card(results: Results) -> Scorecard:
    claims = [finding.details for name, finding in results.findings.items() if name.startswith("claim:")]
    counts = Counter(claim["verdict"] for claim in claims)
    tally = some_of([f"{count} {verdict}" for verdict, count in counts.items()])
    entries = [
        Entry(
            f"Claim {number}",
            capitalised(claim["verdict"]),
            _TONES.get(claim["verdict"], "plain"),
            f"{capitalised(claim['claim'])}.",
            [claim["evidence"]],
        )
        for number, claim in enumerate(claims, 1)
    ]
    title = f"Reproducing the {results.settings['paper'].replace('byz', 'Byz')} paper"
    answer = f"Of {plural(len(claims), 'claim')}: {tally}." if claims else "No claim is judged."
    return Scorecard(title, answer, entries=entries, caveat="")


_CARDS = {
    "audit": audit_card,
    "harden": _harden_card,
    "detect": _detect_card,
    "byzantine": _byzantine_card,
    "reproduce": _reproduce_card,
}


def scorecard(results: Results) -> Scorecard:
    return _CARDS[results.command](results)
