"""The short commands, from the shell and from Python, on a small input and a large one."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from timer import HERE, Table
from versions import RELEASE, beside, ratio

COMMANDS = ("evaluate", "record", "clone", "replay", "report")
ENV = "CartPole-v1"
TRAINING_STEPS = 60_000
EPISODES = (10, 200)
STEPS = (1000, 50_000)
AUDITS = ({"only": "timing", "episodes": 3}, {"only": "timing,perturb", "episodes": 30})
LEARNING_STEPS = 2000  # of a copy or an adversary: their strength does not matter here


class Case(NamedTuple):
    command: str
    size: str
    argument: Path
    options: dict


class Timing(NamedTuple):
    shell: float
    first_call: float
    second_call: float
    megabytes: float


def _flags(options):
    return [word for name, value in options.items() for word in (f"--{name}", value)]


class Inputs:
    """Each is made once, on first use, and both versions get the same."""

    def __init__(self, maker, folder, large_audit):
        self._maker = maker
        self._folder = folder
        self._large_audit = large_audit

    def _made(self, name, *arguments):
        out = self._folder / name
        if not out.exists():
            self._maker.brittle(*arguments, "--env", ENV, "--out", out, cache=self._folder / "compiled")
        return out

    def _agent(self):
        return self._made("agent.safetensors", "train", "ppo", "--steps", TRAINING_STEPS)

    def _log(self, steps):
        return self._made(f"{steps}.npz", "record", self._agent(), "--steps", steps)

    def _audit(self, large):
        if large and self._large_audit:
            return self._large_audit
        options = AUDITS[large] | {"preset": "quick", "steps": LEARNING_STEPS}
        return self._made("large" if large else "small", "audit", self._agent(), *_flags(options))

    def case(self, command, large):
        steps = STEPS[large]
        if command == "evaluate":
            episodes = EPISODES[large]
            return Case(command, f"{episodes:,} episodes", self._agent(), {"env": ENV, "episodes": episodes})
        if command == "record":
            return Case(command, f"{steps:,} steps", self._agent(), {"env": ENV, "steps": steps, "out": "log.npz"})
        if command == "clone":
            options = {"env": ENV, "steps": LEARNING_STEPS, "episodes": EPISODES[0], "out": "copy.safetensors"}
            return Case(command, f"{steps:,} steps", self._log(steps), options)
        folder = self._audit(large)
        if command == "replay":
            evidence = folder / "episodes.jsonl"
            count = len(evidence.read_bytes().splitlines()) if evidence.exists() else 0
            return Case(command, f"{count:,} episodes", folder, {})
        rows = json.loads((folder / "results.json").read_bytes())["measurements"]
        return Case(command, f"{len(rows):,} rows", folder, {})


def _writing_in(folder, case):
    """The case with its output in this folder, so that no input changes."""
    if case.command == "report":
        return case._replace(argument=shutil.copytree(case.argument, folder / "run"))
    if "out" in case.options:
        return case._replace(options=case.options | {"out": str(folder / case.options["out"])})
    return case


def _time(version, case):
    function = "write_report" if case.command == "report" else case.command
    with tempfile.TemporaryDirectory() as folder:
        case = _writing_in(Path(folder), case)
        shell = version.brittle(case.command, case.argument, *_flags(case.options))
        first, second = version.python(HERE / "call.py", function, case.argument, json.dumps(case.options)).answer
    return Timing(shell.seconds, first, second, shell.megabytes)


def _cell(seconds):
    shown = beside(seconds, lambda value: f"{value:.2f}")
    return f"{shown}, {ratio(seconds)}" if len(seconds) > 1 else shown


def _add(table, case, timings):
    table.add(
        f"`{case.command}`",
        case.size,
        *(_cell([getattr(timing, way, None) for timing in timings]) for way in ("shell", "first_call", "second_call")),
        beside(timings, lambda timing: f"{timing.megabytes:,.0f}"),
    )


def compare(names, versions, folder, large_audit, attempt):
    table = Table(
        "commands",
        f"Commands, in seconds, each process with an empty compilation cache. Figures in brackets are those of "
        f"{RELEASE}, and the ratios are times as fast. A call is timed after `from brittle import NAME`.",
        "Command",
        "Input",
        "Shell",
        "Python, first call",
        "Second call",
        "Peak MB, shell",
        keys=2,
    )
    folder.mkdir()
    inputs = Inputs(versions[-1], folder, large_audit)  # the older version's files open in both
    for name in names:
        for large in (False, True):
            if case := attempt(inputs.case, name, large):
                _add(table, case, [attempt(_time, version, case) for version in versions])
    print(f"\n`brittle --help`: {_cell([version.brittle('--help').seconds for version in versions])}.")
