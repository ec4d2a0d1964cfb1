"""A paper's claim, with its verdict."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from brittle.runs.results import Finding, Row, interval

SMOKE = "This is only a smoke run. It is far too short to say anything about the paper, so no claim is judged."
Verdict = Literal["reproduced", "not reproduced", "undecided", "not run"]
_SEVERITY = {"not reproduced": 1.5, "reproduced": 1.0, "undecided": 0.75, "not run": 0.5}


def verdict_of(holds: bool) -> Verdict:
    return "reproduced" if holds else "not reproduced"


def claim(text: str, verdict: Verdict, evidence: str) -> Finding:
    return Finding(
        sentence=f"{verdict.capitalize()}: {text}. {evidence}",
        details={"claim": text, "verdict": verdict, "evidence": evidence},
        severity=_SEVERITY[verdict],
    )


def paired(first: Sequence[float], second: Sequence[float]) -> Row:
    """The mean of first minus second over pairs of training runs, with its 95% interval."""
    mean, low, high = interval((np.array(first) - second)[:, None])
    return {"mean": mean, "low": low, "high": high}


def is_positive(difference: Row) -> bool:
    return difference["low"] is not None and difference["low"] > 0
