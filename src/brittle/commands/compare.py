"""`brittle compare`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, get_args

import numpy as np

from brittle.errors import InputError
from brittle.runs.folder import stored_samples
from brittle.runs.results import Finding, Sample, interval, load_results, tables
from brittle.settings import Headline

_EXPECTED_TO_DIFFER = ("agent", "agent_sha256", "agent_fingerprint", "env_fingerprint", "play_fingerprint")


class Change(TypedDict):
    keys: dict[str, Any]
    metric: str
    before: float
    after: float
    difference: float  # after minus before, with its 95% interval
    low: float | None
    high: float | None
    changed: bool


@dataclass(frozen=True)
class Comparison:
    paired: bool
    notes: list[str]
    findings: dict[str, tuple[str, str]]
    rows: list[Change]


def _headline(finding: Finding | None) -> str:
    if finding is None or finding.value is None:
        return "not measured"
    return f"{'above ' if finding.above else ''}{finding.value:g} {finding.units}".strip()


def _table(samples: list[Sample]) -> np.ndarray:
    return np.array([sample.values for sample in sorted(samples, key=lambda sample: sample.run)])


def _unpaired_interval(old: np.ndarray, new: np.ndarray) -> tuple[float, float | None, float | None]:
    old_mean, _, old_high = interval(old)
    new_mean, _, new_high = interval(new)
    difference = new_mean - old_mean
    if old_high is None or new_high is None:
        return difference, None, None
    half_width = math.hypot(old_high - old_mean, new_high - new_mean)
    return difference, difference - half_width, difference + half_width


def _difference(before: list[Sample], after: list[Sample], paired: bool) -> Change:
    old = _table(before)
    new = _table(after)
    if paired and len(old) == len(new):
        episodes = min(old.shape[1], new.shape[1])
        old = old[:, :episodes]
        new = new[:, :episodes]
        difference, low, high = interval(new - old)
    else:
        difference, low, high = _unpaired_interval(old, new)
    return Change(
        keys=before[0].keys,
        metric=before[0].metric,
        before=float(old.mean()),
        after=float(new.mean()),
        difference=difference,
        low=low,
        high=high,
        changed=low is not None and high is not None and (low > 0 or high < 0),
    )


def compare(before: Path, after: Path) -> Comparison:
    """What changed from one run to another. Runs with the same `episode_seed` are compared episode by episode."""
    old = load_results(before)
    new = load_results(after)
    for key in ("command", "paper", "env"):
        if old.settings.get(key) != new.settings.get(key):
            raise InputError(
                f"The runs differ in {key}, {old.settings[key]} and {new.settings[key]}, so they cannot be compared."
            )
    paired = old.settings["episode_seed"] == new.settings["episode_seed"]
    notes = [
        f"The setting {key} differs: {value} and {new.settings.get(key)}."
        for key, value in old.settings.items()
        if key not in _EXPECTED_TO_DIFFER and value != new.settings.get(key)
    ]
    old_tables = tables(stored_samples(before))
    new_tables = tables(stored_samples(after))
    if not old_tables or not new_tables:
        raise InputError(
            f"{after if old_tables else before} lacks its jobs folder, which holds each episode's figures."
        )
    rows = [_difference(group, new_tables[name], paired) for name, group in old_tables.items() if name in new_tables]
    if any(row["keys"].get("units") == "spread" for row in rows) and old.agent_sha256 != new.agent_sha256:
        notes.append(
            "Feature spreads are each agent's own. For equal raw sensor errors, "
            "audit both with --epsilons or --feature-bounds."
        )
    lines = [run.findings["clean_return"].line for run in (old, new) if "clean_return" in run.findings]
    if len(set(lines)) > 1 and None not in lines:
        notes.append(f"The failure lines differ: {lines[0]:g} and {lines[1]:g}. Give both runs one with --fail-below.")
    names = [name for name in get_args(Headline) if name in old.findings or name in new.findings]
    findings = {name: (_headline(old.findings.get(name)), _headline(new.findings.get(name))) for name in names}
    return Comparison(paired, notes, findings, rows)
