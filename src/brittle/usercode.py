"""Code that the user names as `module:name` or `file.py:name`, and files that jobs open."""

import functools
import hashlib
import importlib
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from brittle import provenance, watchdog
from brittle.errors import InputError, as_input_error


def is_reference(text: str) -> bool:
    return re.fullmatch(r"(.+\.py|[\w.]+):[\w./-]+", text) is not None


@dataclass(frozen=True)
class UserFile:
    """A file that jobs open for themselves, so that it must go with them to other machines."""

    path: Path
    companions: tuple[str, ...] = ()  # files that it names, relative to its folder


class _Imported(NamedTuple):
    module: ModuleType
    files: dict[str, str | None]  # its own, those of the modules that it brought in, and the data that they read
    neighbours: list[str]  # those modules' names


_imported: dict[Path, _Imported] = {}


def _import_file(path: Path) -> ModuleType:
    if path not in _imported:
        name = f"_brittle_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
        module = ModuleType(name)
        sys.modules[name] = module
        module.__file__ = str(path)
        known = set(sys.modules)
        sys.path.append(str(path.parent))
        with watchdog.inside(watchdog.Activity.IMPORT), provenance.files_read() as read:
            # From the source, since cached bytecode misses an edit that keeps the file's size and second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        added = {name: file for name, file in provenance.own_modules().items() if name not in known}
        _imported[path] = _Imported(module, provenance.digests({*read, *added.values()}), list(added))
    return _imported[path].module


def forget_changed_files() -> None:
    """So that a later command in this process imports them again."""
    for path, imported in list(_imported.items()):
        if provenance.first_changed(imported.files):
            del _imported[path]
            for name in imported.neighbours:
                sys.modules.pop(name, None)


def code_files() -> set[Path]:
    """The user's own modules, and the data that files named as `file.py:name` read on import."""
    return {*provenance.own_modules().values(), *(Path(file) for one in _imported.values() for file in one.files)}


@dataclass(frozen=True)
class Reference:
    """A callable that travels to other processes by name, so what its module holds need not be picklable."""

    text: str
    copy: Path | None = None  # of its file, on another machine

    @functools.cached_property
    def file(self) -> Path | None:
        location = self.text.rpartition(":")[0]
        return self.copy or (Path(location).resolve() if location.endswith(".py") else None)

    @property
    def name(self) -> str:
        return self.text.rpartition(":")[2]

    def module(self) -> ModuleType:
        location = self.text.rpartition(":")[0]
        if self.file in _imported:
            return _imported[self.file].module
        with as_input_error(f"Cannot import {location}"):
            if file := self.file:
                return _import_file(file)
            if str(Path.cwd()) not in sys.path:
                sys.path.append(str(Path.cwd()))
            with watchdog.inside(watchdog.Activity.IMPORT):
                return importlib.import_module(location)

    def resolve(self) -> Any:
        try:
            return functools.reduce(getattr, self.name.split("."), self.module())
        except AttributeError:
            raise InputError(f"{self.text}: the module has nothing named {self.name!r}.") from None


def resolve(code: Any) -> Any:
    return code.resolve() if isinstance(code, Reference) else code


def name_of(code: Any) -> str:
    if isinstance(code, Reference):
        return code.text
    return getattr(code, "__name__", type(code).__name__)
