"""One episode of an audit's worst finding, played again beside the same seed left alone."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from brittle.envs.sensors import Sensor
from brittle.envs.source import EnvSource
from brittle.runs.folder import RunFolder
from brittle.runs.results import Finding, Results, Row
from brittle.scoring.rollout import play
from brittle.studies import evidence, perturb_findings
from brittle.studies.audit import Audit
from brittle.studies.evidence import Line
from brittle.studies.fault_cases import Case

_MOST_SENSORS = 3


class Take(NamedTuple):
    source: EnvSource
    actions: np.ndarray
    obs: np.ndarray  # before each action
    total: float


class Readings(NamedTuple):
    """One sensor's, at each step."""

    name: str
    alone: np.ndarray
    true: np.ndarray
    seen: np.ndarray


class WorstEpisode(NamedTuple):
    name: str  # the finding's
    line: Line
    alone: Take
    disturbed: Take
    seen: np.ndarray
    readings: list[Readings]  # of the sensors that tell most

    @property
    def is_deceived(self) -> bool:
        return not np.array_equal(self.seen, self.disturbed.obs)

    @property
    def overruled(self) -> list[int]:
        """The steps at which another action was executed than the agent chose."""
        return [] if self.is_deceived else self.line["forced"] or self.line["perturbed"]

    @property
    def length(self) -> int:
        """What is worth showing: an episode that ends early is not followed by minutes of the other."""
        disturbed = len(self.disturbed.actions)
        return min(max(len(self.alone.actions), disturbed), 3 * disturbed + 10)


def _row_with_evidence(finding: Finding, results: Results) -> Row | None:
    if finding.line is None or not finding.status or finding.row.get("study") in (None, "clone"):
        return None
    if finding.row["study"] in ("perturb", "transfer"):
        return perturb_findings.strongest_attack(results.measurements, finding.line)
    return finding.row


def _typical(lines: list[Line], row: Row, failure_line: float) -> Line:
    """Of those that failed, if any did, the nearest to the mean."""
    whole = [line for line in lines if "shown" in line] or lines
    return min(whole, key=lambda line: (line["return"] > failure_line, abs(line["return"] - row["mean"])))


def _values(audit: Audit, obs: np.ndarray, sensor: Sensor) -> np.ndarray:
    newest = audit.source.stacking.frames(obs)[:, -1].reshape(len(obs), -1)
    own = newest[:, sensor.feature : sensor.feature + sensor.width]
    return (own.argmax(1) if sensor.width > 1 else own[:, 0]).astype(float)


def _stray(readings: Readings) -> float:
    """How far the disturbed episode's values lie from the other's, by their joint deviation."""
    steps = min(len(readings.alone), len(readings.true))
    scale = np.concatenate([readings.alone, readings.true]).std() or 1
    return float(np.abs(readings.true[:steps] - readings.alone[:steps]).mean() / scale)


def _readings(audit: Audit, finding: Finding, *episodes: np.ndarray) -> list[Readings]:
    """The sensors that the finding names, and then those that stray most."""
    named = [entry["feature"] for entry in (finding.row, *finding.details.get("relied_on", ())) if "feature" in entry]
    every = {one.feature: Readings(one.name, *(_values(audit, obs, one) for obs in episodes)) for one in audit.sensors}
    order = dict.fromkeys([*named, *sorted(every, key=lambda feature: -_stray(every[feature]))])
    return [every[feature] for feature in list(order)[:_MOST_SENSORS]]


def _played_again(audit: Audit, name: str, finding: Finding, line: Line, folder: Path) -> WorstEpisode | None:
    source = audit.source
    replay = evidence.replayed(line, source)
    actions = source.spaces.actions.from_env(line["actions"])
    if not replay.is_that_of(line):
        return None
    varied = Case(line["fault"], line["size"]).environment(source) if "fault" in line else source
    disturbed = Take(varied, actions, replay.observations[:-1], replay.total)
    clean = play(source, audit.agent.policy, [line["seed"]], traces=True, frames=1)
    alone = Take(source, clean.traces[0].actions, clean.frames[0].observations[:-1], clean.mean)
    seen = evidence.shown_in(line, source, folder, replay)
    return WorstEpisode(name, line, alone, disturbed, seen, _readings(audit, finding, alone.obs, disturbed.obs, seen))


def worst_episode(audit: Audit, folder: RunFolder, jobs: Iterable[str], results: Results) -> WorstEpisode | None:
    """Copying leaves the agent's own episodes as they are, so it has none."""
    for name, finding in results.findings.items():
        row = _row_with_evidence(finding, results)
        if row and finding.line is not None and (lines := list(evidence.lines_of_row(folder.evidence(jobs), row))):
            return _played_again(audit, name, finding, _typical(lines, row, finding.line), folder.path)
    return None
