"""The run folder: whose it is, which jobs have finished, and the files made from them."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock

from brittle import redaction
from brittle.errors import InputError, as_input_error, check_format
from brittle.provenance import digests, first_changed
from brittle.runs.files import PARTIAL, replacing, write_atomically
from brittle.runs.identity import UserCode, difference, short_digest, stored_form
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import FORMAT, Curve, Results, Sample

FILM = "evidence/side-by-side.gif"
_SUMMARIES = ("episodes.jsonl", "report.html", "measurements.csv", "gate.xml", "gate.md", "results.json")
_SUBFOLDERS = ("jobs", "checkpoints", "networks", "figures", "evidence")


class OtherRunError(InputError):
    """The folder holds work that this command must not reuse."""


def _load_outcome(folder: Path, path: Path, *, with_files: bool) -> Outcome:
    with as_input_error(f"Cannot read {path}; delete it to run that job again"):
        stored = json.loads(path.read_bytes())
        return Outcome(
            samples=[Sample(**sample) for sample in stored["samples"]],
            curves=[Curve(**curve) for curve in stored["curves"]],
            notes=stored["notes"],
            files={name: (folder / name).read_bytes() for name in stored["files"] if with_files},
        )


def stored_outcome(folder: Path, job: str) -> Outcome:
    return _load_outcome(folder, folder / "jobs" / f"{job}.json", with_files=False)


def stored_samples(folder: Path) -> list[Sample]:
    paths = sorted((folder / "jobs").glob("*.json"))
    return [sample for path in paths for sample in _load_outcome(folder, path, with_files=False).samples]


class RunFolder:
    """`outputs` are the files and folders that its command writes beside the usual ones."""

    def __init__(self, path: Path, identity: dict[str, Any], outputs: Sequence[str] = ()) -> None:
        self._outputs = outputs
        self.path = path
        self.identity = stored_form(identity)
        self.reused: list[str] = []
        self.lender: Path | None = None  # another run, from which it has taken jobs
        self._secrets = redaction.secrets_in(identity.get("env_kwargs"))

    def scrubbed(self, text: str) -> str:
        """For errors, which often quote an environment's arguments."""
        return redaction.scrubbed(text, self._secrets)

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

    def _stored(self, job: str) -> dict[str, Any]:
        with as_input_error(f"Cannot read {self._record(job)}; delete it to run that job again"):
            return json.loads(self._record(job).read_bytes())

    def variant(self, job: str) -> str:
        return self._stored(job)["variant"]

    def _files_of(self, job: str) -> list[Path]:
        """Its record comes first, and can name no file outside the run's subfolders."""
        files = [self.path / name for name in self._stored(job)["files"]]
        own = [file for file in files if file.parent in (self.path / name for name in _SUBFOLDERS)]
        return [self._record(job), *filter(Path.exists, [self._evidence(job)]), *own]

    def discard(self, job: str) -> None:
        for file in self._files_of(job):
            file.unlink(missing_ok=True)

    def borrow(self, jobs: Iterable[Job], lender: "RunFolder") -> None:
        """Copy the jobs that it lacks from a run in which they mean the same."""
        for job in jobs:
            if not self.has(job.name) and lender.has(job.name) and lender.variant(job.name) == job.variant:
                with as_input_error(f"Cannot reuse the run in {lender.path}; delete it to measure afresh"):
                    for file in reversed(lender._files_of(job.name)):
                        write_atomically(self.path / file.relative_to(lender.path), file.read_bytes())
                self.lender = lender.path

    def clear(self) -> None:
        """Delete what a finished run wrote. Its results go last, so that it is never taken for an interrupted one."""
        for job in self.finished():
            self.discard(job)
        shutil.rmtree(self.path / "checkpoints", ignore_errors=True)
        for path in (self.path / name for name in (*self._outputs, FILM, *_SUMMARIES)):
            if not path.is_dir():  # a run within this one is cleared by its own command
                path.unlink(missing_ok=True)

    def store(self, job: str, outcome: Outcome, variant: str = "") -> None:
        for name, content in outcome.files.items():
            write_atomically(self.path / name, content)
        if outcome.evidence:
            write_atomically(self._evidence(job), "".join(f"{line}\n" for line in outcome.evidence))
        record = {
            "samples": [sample.model_dump() for sample in outcome.samples],
            "curves": [curve.model_dump() for curve in outcome.curves],
            "notes": outcome.notes,
            "files": list(outcome.files),
            "variant": variant,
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


def _remove_partials(path: Path) -> None:
    """Those that a killed process left. In `checkpoints` they go with their job."""
    for folder in (path, *(path / name for name in _SUBFOLDERS)):
        for file in folder.glob(".*.partial"):
            match = PARTIAL.fullmatch(file.name)
            if match and (folder != path or match["name"] in (*_SUMMARIES, "settings.json")):
                file.unlink()


def _take_over(folder: RunFolder, code: UserCode | None, *, replaces: bool, supersedes: bool) -> bool:
    """Whether the run that the folder holds goes on. If not, it has been cleared."""
    path = folder.path
    with as_input_error(f"{path / 'settings.json'} is not from a brittle run; choose another --out"):
        stored = json.loads((path / "settings.json").read_bytes())
        check_format(path, stored["format"], FORMAT)
        other = difference(stored["run"], folder.identity)
    if other and supersedes:
        folder.clear()
        return False
    if other:
        raise OtherRunError(f"{path} holds a run {other}. Choose another --out.")
    _remove_partials(path)
    if code is None:
        return True
    if (path / "results.json").exists():
        if not replaces:
            raise OtherRunError(f"{path} holds a finished run.")
        folder.clear()
        return False
    if not folder.finished() and not any((path / "checkpoints").rglob("*.safetensors")):
        return False
    changed = first_changed(stored["files"])
    if reason := f"{changed} has changed" if changed else code.contradiction(folder):
        raise OtherRunError(f"{path} holds an interrupted run, and since then {reason}. Choose another --out.")
    return True


@contextmanager
def open_run(
    path: Path,
    identity: dict[str, Any],
    code: UserCode | None = None,
    *,
    replaces: bool = True,
    supersedes: bool = False,
    outputs: Sequence[str] = (),
) -> Iterator[RunFolder]:
    """Start a run in a folder, or go on with the one that has the same identity. One process holds it at a time.

    Nobody can see all that a user's `code` reads, so a finished run of it is never reused.
    A run that `supersedes` clears one of another identity, where it would otherwise be refused.
    """
    folder = RunFolder(path, identity, outputs)
    settings = path / "settings.json"
    lock = filelock.FileLock(path / ".lock", blocking=False)
    with as_input_error(f"Cannot use {path} as the run folder"):
        path.mkdir(parents=True, exist_ok=True)
        taken = [name for name in (*outputs, *_SUMMARIES, *_SUBFOLDERS) if (path / name).exists()]
        taken += [".lock"] if (path / ".lock").exists() and (path / ".lock").stat().st_size else []
        if taken and not settings.exists():
            raise InputError(f"{path} is no run folder, and its {taken[0]} would be overwritten. Choose another --out.")
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another command is writing to {path}. Wait for it, or choose another --out.") from None
    try:
        if not settings.exists() or not _take_over(folder, code, replaces=replaces, supersedes=supersedes):
            files = digests(code.files if code else ())
            write_atomically(settings, json.dumps({"format": FORMAT, "run": folder.identity, "files": files}, indent=1))
        yield folder
    finally:
        lock.release()


def default_path(label: str, identity: dict[str, Any]) -> Path:
    words = re.sub(r"[^A-Za-z0-9_.]+", "-", label)[:60].strip("-.")
    return Path("brittle-runs") / f"{words}-{short_digest(stored_form(identity))}"


@contextmanager
def run_folder(
    out: str | Path | None,
    label: str,
    identity: dict[str, Any],
    code: UserCode | None = None,
    outputs: Sequence[str] = (),
    *,
    supersedes: bool = False,
) -> Iterator[RunFolder]:
    """`out`, or else a folder named after the settings, with a new number where the last one cannot be reused."""
    first = default_path(label, identity)
    numbers = [path.name.rpartition("-")[2] for path in first.parent.glob(f"{first.name}-*")]
    last = max((int(number) for number in numbers if number.isdecimal()), default=1)
    with ExitStack() as stack:
        try:
            path = Path(out).expanduser() if out else first if last == 1 else Path(f"{first}-{last}")
            opening = open_run(path, identity, code, replaces=bool(out), supersedes=supersedes, outputs=outputs)
            folder = stack.enter_context(opening)
        except OtherRunError:
            if out:
                raise
            folder = stack.enter_context(open_run(Path(f"{first}-{last + 1}"), identity, code, outputs=outputs))
        yield folder
