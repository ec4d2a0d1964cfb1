"""The run folder: whose it is, which jobs have finished, and the files made from them."""

import hashlib
import importlib.metadata
import json
import platform
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from brittle.errors import InputError, blaming
from brittle.runs.files import replacing, write_atomically
from brittle.runs.jobs import Outcome
from brittle.runs.results import FORMAT, Curve, Results, Sample

_OWN_NAMES = (
    *("settings.json", "results.json", "episodes.jsonl", "report.html", "measurements.csv"),
    *("jobs", "checkpoints", "networks", "figures", "evidence"),
)


def versions() -> dict[str, str]:
    packages = ("brittle", "jax", "equinox", "optax", "gymnasium", "numpy")
    return {"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in packages}


def _plain(identity: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(identity, default=str))


def default_folder(label: str, identity: dict[str, Any], recognisable: bool) -> Path:
    """The same settings give the same folder, so that a command resumes without --out.

    An agent or environment that draws its own random numbers cannot be told from another, so it always starts afresh.
    """
    digest = hashlib.sha256(json.dumps(_plain(identity), sort_keys=True).encode()).hexdigest()[:8]
    digest = digest if recognisable else secrets.token_hex(4)
    return Path("brittle-runs") / f"{re.sub(r'[^A-Za-z0-9_.]+', '-', label)[:60].strip('-.')}-{digest}"


def _load_outcome(folder: Path, path: Path, *, with_files: bool) -> Outcome:
    with blaming(f"Cannot read {path}; delete it to run that job again"):
        stored = json.loads(path.read_bytes())
        return Outcome(
            samples=[Sample(**sample) for sample in stored["samples"]],
            curves=[Curve(**curve) for curve in stored["curves"]],
            notes=stored["notes"],
            files={name: (folder / name).read_bytes() for name in stored["files"] if with_files},
        )


def stored_samples(folder: Path) -> list[Sample]:
    paths = sorted((folder / "jobs").glob("*.json"))
    return [sample for path in paths for sample in _load_outcome(folder, path, with_files=False).samples]


class RunFolder:
    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        self.path, self.identity = path, identity

    def checkpoints(self, job: str) -> Path:
        return self.path / "checkpoints" / job

    def _record(self, job: str) -> Path:
        return self.path / "jobs" / f"{job}.json"

    def _evidence(self, job: str) -> Path:
        return self.path / "jobs" / f"{job}.jsonl"

    def has(self, job: str) -> bool:
        return self._record(job).exists()

    def finished(self) -> list[str]:
        return sorted(path.stem for path in (self.path / "jobs").glob("*.json"))

    def load(self, job: str, *, with_files: bool = True) -> Outcome:
        return _load_outcome(self.path, self._record(job), with_files=with_files)

    def store(self, job: str, outcome: Outcome) -> None:
        for name, content in outcome.files.items():
            write_atomically(self.path / name, content)
        if outcome.evidence:
            write_atomically(self._evidence(job), "".join(f"{line}\n" for line in outcome.evidence))
        record = {
            "samples": [sample.model_dump() for sample in outcome.samples],
            "curves": [curve.model_dump() for curve in outcome.curves],
            "notes": outcome.notes,
            "files": list(outcome.files),
        }
        write_atomically(self._record(job), json.dumps(record))  # last, since it marks the job as finished
        shutil.rmtree(self.checkpoints(job), ignore_errors=True)

    def evidence(self, jobs: Iterable[str]) -> Iterator[bytes]:
        for path in filter(Path.exists, map(self._evidence, jobs)):
            with path.open("rb") as lines:
                yield from lines

    def finish(self, results: Results, jobs: Iterable[str]) -> None:
        with replacing(self.path / "episodes.jsonl") as joined:
            joined.writelines(self.evidence(jobs))
        write_atomically(self.path / "results.json", results.model_dump_json(indent=1))


def _check_same(path: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    differences = [
        f"{key} was {stored.get(key)!r} and is now {wanted.get(key)!r}"
        for key in {**stored, **wanted}
        if stored.get(key) != wanted.get(key)
    ]
    if differences:
        raise InputError(f"{path} holds a run with other settings: {'; '.join(differences)}. Choose another --out.")


@contextmanager
def open_run(path: Path, identity: dict[str, Any]) -> Iterator[RunFolder]:
    """Start a run in a folder, or resume the one with the same identity. Only one process can hold a folder."""
    identity, settings = _plain(identity), path / "settings.json"
    with blaming(f"Cannot use {path} as the run folder"):
        path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another command is writing to {path}. Wait for it, or choose another --out.") from None
    try:
        if settings.exists():
            with blaming(f"{settings} is not from a brittle run; choose another --out"):
                stored = json.loads(settings.read_bytes())
                _check_same(path, {"format": stored["format"], **stored["run"]}, {"format": FORMAT, **identity})
            for partial in path.rglob(".*.partial"):  # left by a process that was killed
                partial.unlink()
        elif taken := [name for name in _OWN_NAMES if (path / name).exists()]:
            raise InputError(f"{path} is no run folder, and its {taken[0]} would be overwritten. Choose another --out.")
        else:
            write_atomically(settings, json.dumps({"format": FORMAT, "run": identity}, indent=1))
        yield RunFolder(path, identity)
    finally:
        lock.release()
