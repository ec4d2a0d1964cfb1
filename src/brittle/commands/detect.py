"""`brittle detect`."""

import hashlib
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from brittle import host
from brittle.agents.load import read_agent
from brittle.commands.inputs import load_options
from brittle.commands.publish import gather, publish
from brittle.demos.load import read_log
from brittle.errors import as_input_error
from brittle.fleet.deviation import deviation, stand_in, surprise
from brittle.fleet.reading import Reading, read_fleet
from brittle.fleet.scanning import Scan, scan
from brittle.report.words import some_of
from brittle.runs.folder import run_folder
from brittle.runs.results import Results, Verdict
from brittle.settings.detect import DetectOptions
from brittle.studies import detection_findings


class Detection(Results):
    """The `Results` of `detect`."""

    @property
    def flagged(self) -> list[int | str]:
        """The log's own names for the workers that were ever flagged."""
        return self.findings["flagged"].details["workers"]


def _with_steps(reading: Reading, **columns: np.ndarray | None) -> Reading:
    return reading._replace(fleet=replace(reading.fleet, steps=reading.fleet.steps._replace(**columns)))


def _scan(reading: Reading, options: DetectOptions) -> Scan:
    return scan(reading.fleet, options.false_alarm_rate, options.seed, list(reading.log.feature_names))


def _tested(reading: Reading, options: DetectOptions) -> tuple[Reading, Scan]:
    found = _scan(reading, options)
    steps = reading.fleet.steps
    straying = sum(flag.diagnosis.fault == "unlikely-actions" for flag in found.flags)
    if steps.log_probabilities is None or 2 * straying <= len(reading.names):
        return reading, found
    # The exact test holds only for workers that sample from these very probabilities.
    chance = np.exp(np.take_along_axis(steps.log_probabilities, steps.action[:, None], axis=1))
    warning = (
        "Most workers do not draw their actions from the logged probabilities, so they were compared with one another. "
        "A wrong choice that most of them share would be missed."
    )
    reading = reading._replace(warnings=[*reading.warnings, warning])
    reading = _with_steps(
        reading, log_probabilities=None, deviation=surprise(chance) if steps.deviation is None else steps.deviation
    )
    return reading, _scan(reading, options)


def _notes(reading: Reading) -> list[str]:
    steps = reading.fleet.steps
    notes = list(reading.log.notes)
    if names := reading.log.feature_names:
        notes.append(f"The observation was read from {some_of(names, most=12)}.")
    if steps.log_probabilities is None and steps.deviation is None:
        notes.append("With no action probabilities and no --agent, the workers' choice of actions was not tested.")
    return notes


def _digest(reading: Reading) -> str:
    digest = hashlib.sha256(repr((reading.names, reading.log.feature_names)).encode())
    for column in jax.tree.leaves((reading.fleet.steps, reading.fleet.worker, reading.fleet.time)):
        digest.update(np.ascontiguousarray(column).data)
    return digest.hexdigest()


@host.numerics()
def detect(options: DetectOptions) -> Detection:
    name = Path(options.log).name
    with as_input_error(f"Cannot read the log {options.log}"):
        reading = read_fleet(read_log(options.log, None, options.feature_columns))
    identity = {"command": "detect", "log": name, "false_alarm_rate": options.false_alarm_rate, "seed": options.seed}
    if options.agent is not None:
        agent = read_agent(options.agent, stand_in(reading), load_options(options))
        reading = _with_steps(reading, deviation=deviation(agent, reading))
        identity |= {"agent": agent.origin.name}
    with run_folder(options.out, f"detect-{name}", identity | {"steps_sha256": _digest(reading)}) as folder:
        reading, found = _tested(reading, options)
        results = Detection(
            **dict(gather("detect", folder, {"detect": detection_findings.outcome(reading, found)}, {}))
        )
        results.findings, results.warnings = detection_findings.findings(reading, found, options.false_alarm_rate)
        results.notes = _notes(reading)
        results.gate = [
            Verdict(rule="no worker is flagged", passed=not found.flags, reason=f"{len(results.flagged)} flagged")
        ]
        publish(results, folder, (), None)
    return results
