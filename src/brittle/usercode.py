"""Code that the user names as `module:name` or `file.py:name`."""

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


@functools.cache
def _import_file(location: str, working_directory: Path) -> ModuleType:
    path = (working_directory / location).resolve()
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

    @property
    def name(self) -> str:
        return self.text.rpartition(":")[2]

    def module(self) -> ModuleType:
        location = self.text.rpartition(":")[0]
        with blaming(f"Cannot import {location}"):
            if location.endswith(".py"):
                return _import_file(location, Path.cwd())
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
