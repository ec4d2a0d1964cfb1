"""Code that the user names as `module:name` or `file.py:name`, and files that jobs open."""

import functools
import hashlib
import importlib
import importlib.util
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from brittle.errors import InputError, blaming


def is_reference(text: str) -> bool:
    return re.fullmatch(r"(.+\.py|[\w.]+):[\w./-]+", text) is not None


@dataclass(frozen=True)
class UserFile:
    """A file that jobs open for themselves, so that it must go with them to other machines."""

    path: Path
    companions: tuple[str, ...] = ()  # files that it names, relative to its folder


@functools.cache
def _absolute(location: str, working_directory: Path) -> Path:
    return (working_directory / location).resolve()


@functools.cache
def _import_file(path: Path) -> ModuleType:
    name = f"_brittle_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    return module


@dataclass(frozen=True)
class Reference:
    """A callable that travels to other processes by name, so what its module holds need not be picklable."""

    text: str
    copy: Path | None = None  # of its file, on another machine

    @property
    def file(self) -> Path | None:
        location = self.text.rpartition(":")[0]
        return self.copy or (_absolute(location, Path.cwd()) if location.endswith(".py") else None)

    @property
    def name(self) -> str:
        return self.text.rpartition(":")[2]

    def module(self) -> ModuleType:
        location = self.text.rpartition(":")[0]
        with blaming(f"Cannot import {location}"):
            if file := self.file:
                return _import_file(file)
            if str(Path.cwd()) not in sys.path:
                sys.path.append(str(Path.cwd()))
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
