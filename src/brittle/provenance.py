"""The user's files that a command depends on: their code, and whatever is opened while it loads and plays."""

import functools
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

_SYSTEM = (
    *map(Path, ("/proc", "/sys", "/dev", "/etc", "/usr/share", sysconfig.get_path("stdlib"))),
    Path(__file__).parent,
    platformdirs.user_cache_path("brittle"),
)
_recordings: list[dict[str, bool]] = []  # for each path: whether it was only read


def _is_own(path: Path) -> bool:
    installed = {"site-packages", "dist-packages", "__pycache__"} & {*path.parts}
    return not installed and not any(map(path.is_relative_to, _SYSTEM)) and path.is_file()


def _note_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _recordings and not isinstance(arguments[0], int):
        path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100 - `resolve` would raise events of its own
        for opened in _recordings:
            opened[path] = opened.get(path, True) and not arguments[2] & (os.O_WRONLY | os.O_RDWR)


@functools.cache
def _listen() -> None:
    sys.addaudithook(_note_open)  # which can never be removed


@contextmanager
def files_read() -> Iterator[set[Path]]:
    """Gives a set that is filled on leaving. A file that is also written, such as a log, is no input."""
    _listen()
    found: set[Path] = set()
    _recordings.append({})
    try:
        yield found
    finally:
        opened = _recordings.pop()
        found.update(filter(_is_own, (Path(path) for path, only_read in opened.items() if only_read)))


@contextmanager
def glancing() -> Iterator[None]:
    """Files that are opened here, only to see what they are, do not count as read."""
    suspended = _recordings.copy()
    _recordings.clear()
    try:
        yield
    finally:
        _recordings.extend(suspended)


def own_modules() -> dict[str, Path]:
    """The file of each imported module that is not installed."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {name: Path(file) for name, file in files.items() if isinstance(file, str) and _is_own(Path(file))}


def sha256_of(path: Path) -> str | None:
    """None where the file is gone."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digests(paths: Iterable[Path]) -> dict[str, str | None]:
    return {str(path): sha256_of(path) for path in sorted(paths)}


def first_changed(recorded: dict[str, str | None]) -> str | None:
    return next((path for path, digest in recorded.items() if sha256_of(Path(path)) != digest), None)
