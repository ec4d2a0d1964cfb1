"""A file that a command writes: never one of its inputs, and without `force` never one that is not brittle's."""

import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

from brittle.agents import native
from brittle.agents.base import Agent
from brittle.errors import InputError, as_input_error
from brittle.provenance import sha256_of
from brittle.runs.files import write_atomically

_RECORDED_ARRAYS = {"format", "observations", "actions", "rewards", "next_observations", "terminated", "truncated"}
_OPTIONAL_ARRAYS = {"atari", "action_bounds", "action_masks"}


def _receipt(path: Path) -> Path:
    """A table has no room for a mark of its writer, so brittle remembers the hashes of those that it wrote."""
    return platformdirs.user_cache_path("brittle") / "written" / str(sha256_of(path))


def note_written(path: Path) -> None:
    with suppress(OSError):  # without it, replacing the file takes --force
        _receipt(path).parent.mkdir(parents=True, exist_ok=True)
        _receipt(path).touch()


def is_recording(path: Path) -> bool:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return {name.removesuffix(".npy") for name in archive.namelist()} - _OPTIONAL_ARRAYS == _RECORDED_ARRAYS
    return _receipt(path).exists()


def _is_or_holds(given: Path, path: Path) -> bool:
    return given.exists() and any(place.exists() and place.samefile(given) for place in (path, *path.resolve().parents))


def writable(out: str | Path, is_own: Callable[[Path], bool], inputs: Iterable[Path], *, force: bool) -> Path:
    """Checked before the work, so that none is lost. `is_own` knows the files that this command writes."""
    path = Path(out).expanduser()
    with as_input_error(f"Cannot write to {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            return path
        if not path.is_file():
            raise InputError(f"--out {path} is a {'folder' if path.is_dir() else 'device'}. Name a file.")
        if any(_is_or_holds(given, path) for given in inputs):
            raise InputError(f"--out {path} would overwrite the input. Name another file.")
        if not force and path.stat().st_size and not is_own(path):
            raise InputError(
                f"{path} exists, and is nothing that this command wrote. Name another file, or replace it with --force."
            )
    return path


def save_agent(agent: Agent, path: str | Path, *, force: bool = False) -> None:
    """Write a network agent, whole, in brittle's format."""
    write_atomically(writable(path, native.is_agent_file, (), force=force), native.to_bytes(agent))
