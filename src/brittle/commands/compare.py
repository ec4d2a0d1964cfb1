"""`brittle compare`."""

import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, get_args

from brittle.errors import InputError, as_input_error
from brittle.report import comparison
from brittle.report.cards import comparison_card
from brittle.report.scorecard import Scorecard
from brittle.report.words import HEADLINE_TITLES, some_of
from brittle.runs.files import write_atomically
from brittle.runs.folder import stored_samples
from brittle.runs.results import Finding, Sample, difference, load_results, table_of, tables
from brittle.settings import Headline
from brittle.settings.basic import CompareOptions
from brittle.studies.sturdier import FALSE_ALARMS, Conversion, Run, Standing, conversion, standings

_EXPECTED_TO_DIFFER = ("agent", "agent_sha256", "agent_fingerprint", "env_fingerprint", "play_fingerprint")


class Change(TypedDict):
    """A row that both runs have, as a dict."""

    keys: dict[str, Any]
    metric: str
    before: float
    after: float
    difference: float  # after minus before, with its 95% interval
    low: float | None
    high: float | None
    changed: bool  # allowing for the number of rows


@dataclass(frozen=True)
class Comparison:
    """What changed from one run to another."""

    verdict: str
    regressed: bool
    passed: bool  # false only where `fail_on_regression` asks
    line: float | None  # the return at which either agent counts as failed
    headlines: dict[str, Standing]
    paired: bool  # the runs scored the same episodes
    notes: list[str]
    findings: dict[str, tuple[str, str]]  # as each run gave them, against its own line and in its own units
    rows: list[Change]


def _headline(finding: Finding | None) -> str:
    if finding is None or finding.value is None:
        return "not measured"
    return f"{'above ' if finding.above else ''}{finding.value:g} {finding.units}".strip()


def _change(before: list[Sample], after: list[Sample], comparisons: int, *, paired: bool) -> Change:
    old = table_of(before)
    new = table_of(after)
    mean, low, high = difference(old, new, paired=paired)
    _, least, most = difference(old, new, paired=paired, alpha=FALSE_ALARMS / comparisons)
    episodes = min(old.shape[1], new.shape[1]) if paired and len(old) == len(new) else None
    return Change(
        keys=before[0].keys,
        metric=before[0].metric,
        before=float(old[:, :episodes].mean()),
        after=float(new[:, :episodes].mean()),
        difference=mean,
        low=low,
        high=high,
        changed=least is not None and most is not None and (least > 0 or most < 0),
    )


def opened_run(folder: Path) -> Run:
    run = Run(load_results(folder), tables(stored_samples(folder)))
    if not run.tables:
        raise InputError(f"{folder} lacks its jobs folder, which holds each episode's figures.")
    if run.results.command == "audit" and not run.results.rows(study="clean"):
        raise InputError(f"The audit in {folder} failed before it had scored the agent. Run it again.")
    return run


def _is_like_for_like(keys: dict[str, Any], old: Run, new: Run) -> bool:
    """One size in two sets of units is two errors."""
    return "units" not in keys or conversion(old, new, keys["study"]) == Conversion()


def _on_settings(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    differing = [
        f"{key} ({reprlib.repr(value)}, and then {reprlib.repr(new.get(key))})"
        for key, value in old.items()
        if key not in _EXPECTED_TO_DIFFER and value != new.get(key)
    ]
    listed = some_of(differing, most=len(differing))
    return [f"A change may come from the settings and not from the agents, since these differ: {listed}."] * bool(
        listed
    )


def _on_units(old: Run, new: Run) -> list[str]:
    studies = [study for study in ("perturb", "faults") if all(run.unit(study) is not None for run in (old, new))]
    if all((scale := conversion(old, new, study)) and scale.is_exact for study in studies):
        return []
    remedy = "audit both with one --feature-bounds"
    if old.units == new.units == "spread" and (unit := old.unit(studies[0])) is not None and 1 < unit.size <= 32:
        remedy = f"audit the later agent with --spreads {','.join(f'{spread:.4g}' for spread in unit)}"
    return [
        "The runs measure sensor errors in different units, so only a large difference in those can show. "
        f"To compare them exactly, {remedy}."
    ]


def _verdict(headlines: dict[str, Standing]) -> str:
    def names(sturdier: str) -> str:
        own = [name for name, one in headlines.items() if one["sturdier"] == sturdier]
        return some_of([HEADLINE_TITLES.get(name, "the clean score").lower() for name in own], most=len(headlines))

    sentences = [
        f"Regression: the earlier agent is sturdier on {names('before')}." * bool(names("before")),
        f"The later agent is sturdier on {names('after')}." * bool(names("after")),
        f"The later audit failed to measure {names('unmeasured')}." * bool(names("unmeasured")),
    ]
    return " ".join(filter(None, sentences)) or "Neither agent is clearly sturdier on any headline."


def scorecard_of(compared: Comparison, options: CompareOptions) -> Scorecard:
    title = f"{options.before} against {options.after}"
    return comparison_card(title, compared.verdict, compared.headlines, compared.line)


def _report_path(folder: Path) -> Path:
    path = folder.expanduser() / "report.html"
    with as_input_error(f"Cannot write to {path}"):
        if path.exists() and f'content="{comparison.GENERATOR}"'.encode() not in path.read_bytes():
            raise InputError(f"{path} is no comparison, and would be overwritten. Choose another --out.")
        path.parent.mkdir(parents=True, exist_ok=True)
    return path


def compare(options: CompareOptions) -> Comparison:
    """What changed from one run to another. Runs with the same `episode_seed` are compared episode by episode."""
    report = options.out and _report_path(options.out)
    old = opened_run(options.before)
    new = opened_run(options.after)
    settings = old.results.settings
    later = new.results.settings
    if "detect" in (settings["command"], later["command"]):
        raise InputError("A run of `detect` has no returns to compare.")
    for key in ("command", "paper", "env"):
        if settings.get(key) != later.get(key):
            raise InputError(f"The runs differ in {key}, {settings[key]} and {later[key]}, so they cannot be compared.")
    paired = settings["episode_seed"] == later["episode_seed"]
    notes = _on_settings(settings, later)
    shared = [
        name for name, group in old.tables.items() if name in new.tables and _is_like_for_like(group[0].keys, old, new)
    ]
    rows = [_change(old.tables[name], new.tables[name], len(shared), paired=paired) for name in shared]
    line = None
    headlines = {}
    if settings["command"] == "audit":
        line = old.line if options.fail_below is None else options.fail_below
        headlines = standings(old, new, line, paired=paired)
        notes += _on_units(old, new)
        verdict = _verdict(headlines)
        regressed = any(one["sturdier"] in ("before", "unmeasured") for one in headlines.values())
    else:
        fallen = sum(row["changed"] and row["metric"] == "return" and row["difference"] < 0 for row in rows)
        verdict = f"Regression: the return fell in {fallen} of the settings." if fallen else "No return clearly fell."
        regressed = bool(fallen or new.results.failures)
    found = (old.results.findings, new.results.findings)
    names = [name for name in get_args(Headline) if any(name in own for own in found)]
    findings = {name: (_headline(found[0].get(name)), _headline(found[1].get(name))) for name in names}
    passed = not (regressed and options.fail_on_regression)
    compared = Comparison(verdict, regressed, passed, line, headlines, paired, notes, findings, rows)
    if report:
        write_atomically(report, comparison.page(scorecard_of(compared, options), notes, rows, paired=paired))
    return compared
