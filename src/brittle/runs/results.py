"""The schema of results.json, and the intervals in it."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field

from brittle.errors import InputError, as_input_error, check_format

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
Row = dict[str, Any]
Status = Literal["breaks", "holds", "explained", "unmeasured"]
_SHARES = {"agreement", "recall", "false_alarms", "wrong_share", "missed_share"}
_COUNTS = {"perturbations", "transfers", "flips"}


class Sample(BaseModel):
    """One training seed's values for one row."""

    keys: dict[str, Any]
    metric: str
    run: int
    values: list[float]


class Curve(BaseModel):
    keys: dict[str, Any]
    metric: str
    run: int
    steps: list[float]
    values: list[float]


class Finding(BaseModel):
    """One thing that a run found."""

    sentence: str
    brief: str = ""  # for the scorecard: in plain words, and in the user's own units
    status: Status | None = None  # breaks, holds, unmeasured, or explained by its control
    value: float | None = None  # in `units`; none where it could not be measured
    above: bool = False  # no attack succeeded: `value` is the largest that was tried
    survived: float | None = None  # the largest size tried below `value`, at which no attack succeeded
    line: float | None = None  # the return that counted as failure
    units: str = ""
    interval: str = ""  # of the deciding row, in words
    attacker: str = ""  # what the attacker had
    advice: str = ""
    command: str = ""  # the `harden` command that answers it
    row: Row = Field(default_factory=dict)  # the measurement that decided it
    severity: float = 0  # orders the findings, and means nothing more
    details: dict[str, Any] = Field(default_factory=dict)  # as its study's page describes


class Verdict(BaseModel):
    """On one rule of the gate."""

    rule: str
    passed: bool
    reason: str


class Results(BaseModel):
    """A run's results.json, and the folder that it lies in."""

    format: int = FORMAT
    command: str
    settings: dict[str, Any]
    versions: dict[str, str]
    agent_sha256: str | None = None
    agent_source: dict[str, Any] = Field(default_factory=dict)  # how to load the agent again
    findings: dict[str, Finding] = Field(default_factory=dict)  # by name, the worst first
    warnings: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)  # on how the inputs were read
    reused: list[str] = Field(default_factory=list)  # jobs that an earlier command finished or began
    gate: list[Verdict] = Field(default_factory=list)
    skipped: dict[str, str] = Field(default_factory=dict)  # what did not run, and why
    failures: dict[str, str] = Field(default_factory=dict)  # the jobs that crashed, and why
    measurements: list[Row] = Field(default_factory=list)
    curves: list[Curve] = Field(default_factory=list)
    films: list[dict[str, Any]] = Field(default_factory=list)  # the worst finding's episode
    folder: Path | None = Field(default=None, exclude=True)

    @property
    def passed(self) -> bool:
        """Whether every job finished and every rule holds."""
        return not self.failures and all(verdict.passed for verdict in self.gate)

    def rows(self, **keys: Any) -> list[Row]:
        """The measurements with these keys. A key given as None must be absent."""
        return select(self.measurements, **keys)

    def to_frame(self) -> "pd.DataFrame":
        """The measurements, for pandas."""
        import pandas as pd

        frame = pd.DataFrame(self.measurements)
        figures = [column for column in ("metric", "mean", "low", "high", "n", "runs") if column in frame]
        return frame.reindex(columns=[*frame.columns.drop(figures), *figures])


def load_results(folder: str | Path) -> Results:
    """Read a finished run, made by this release or any earlier one."""
    path = Path(folder) / "results.json"
    if not path.is_file():
        raise InputError(f"{folder} has no results.json. Name a run folder whose command has finished.")
    with as_input_error(f"Cannot read {path}"):
        stored = json.loads(path.read_bytes())
        check_format(path, stored["format"], FORMAT)
        return Results.model_validate({**stored, "folder": folder})


def select(rows: Iterable[Row], **keys: Any) -> list[Row]:
    """The rows with these keys. A key given as None must be absent."""
    return [row for row in rows if all(row.get(key) == value for key, value in keys.items())]


def grouped(items: Iterable[Any], name: Callable[[Any], str]) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = defaultdict(list)
    for item in items:
        groups[name(item)].append(item)
    return groups


def interval(values: ArrayLike, alpha: float = 0.05) -> tuple[float, float | None, float | None]:
    """The mean of a (training seed, episode) table, and its Student interval: by default of 95%.

    Training seeds share their episodes, so the variances of both margins add, with Satterthwaite's degrees of freedom.
    """
    from scipy.special import stdtrit

    table = np.asarray(values, float)
    mean = float(table.mean())
    margins = [margin for margin in (table.mean(0), table.mean(1)) if len(margin) > 1]
    if not margins:
        return mean, None, None
    variances = np.array([margin.var(ddof=1) / len(margin) for margin in margins])
    if np.sqrt(variances.sum()) <= 1e-12 * abs(mean):
        return mean, mean, mean
    freedom = 1 / sum((variances / variances.sum()) ** 2 / [len(margin) - 1 for margin in margins])
    half_width = float(stdtrit(freedom, 1 - alpha / 2)) * math.sqrt(variances.sum())
    return mean, mean - half_width, mean + half_width


def difference(
    old: np.ndarray, new: np.ndarray, *, paired: bool, alpha: float = 0.05
) -> tuple[float, float | None, float | None]:
    """The mean of one table less that of another, and its interval. `paired` ones begin with the same episodes."""
    if paired and len(old) == len(new):
        episodes = min(old.shape[1], new.shape[1])
        return interval(new[:, :episodes] - old[:, :episodes], alpha)
    old_mean, _, old_high = interval(old, alpha)
    new_mean, _, new_high = interval(new, alpha)
    change = new_mean - old_mean
    if old_high is None or new_high is None:
        return change, None, None
    half_width = math.hypot(old_high - old_mean, new_high - new_mean)
    return change, change - half_width, change + half_width


def table_of(samples: Iterable[Sample]) -> np.ndarray:
    return np.array([sample.values for sample in sorted(samples, key=lambda sample: sample.run)])


def row_id(keys: dict[str, Any], metric: str) -> str:
    return json.dumps([keys, metric], sort_keys=True)


def tables(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    return grouped(samples, lambda sample: row_id(sample.keys, sample.metric))


def summarise(samples: Iterable[Sample]) -> list[Row]:
    rows = []
    for group in tables(samples).values():
        metric = group[0].metric
        table = table_of(group)
        mean, low, high = interval(table)
        if low is not None and high is not None and metric in _SHARES | _COUNTS:
            low = max(low, 0.0)
            high = min(high, 1.0) if metric in _SHARES else high
        figures = {"mean": mean, "low": low, "high": high, "n": table.size, "runs": len(table)}
        rows.append({**group[0].keys, "metric": metric, **figures})
    return rows
