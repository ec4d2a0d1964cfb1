"""Objects packed for a machine that has none of the user's files."""

import functools
import hashlib
import importlib
import io
import os
import pickle
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from brittle.errors import InputError, as_input_error
from brittle.provenance import own_modules
from brittle.runs.files import write_atomically
from brittle.runs.identity import versions
from brittle.runs.runtime import jax_environment
from brittle.usercode import Reference, UserFile

_MUST_MATCH = ("brittle", "jax", "gymnasium")


class Payload(NamedTuple):
    pickled: bytes
    modules: dict[Path, dict[str, bytes]]
    versions: dict[str, str]


def _own_sources() -> dict[Path, dict[str, bytes]]:
    """The source of each imported module that is not installed, by the folder from which it was imported."""
    found: dict[Path, dict[str, bytes]] = defaultdict(dict)
    for name, path in own_modules().items():
        relative = Path(name.replace(".", "/") + ("/__init__.py" if path.stem == "__init__" else ".py"))
        if relative.parts[0] != "__main__.py" and path.match(relative.as_posix()):
            found[path.parents[len(relative.parts) - 1]][relative.as_posix()] = path.read_bytes()
    return dict(found)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="brittle-")


def _folder_with(files: dict[str, bytes], home: Path) -> Path:
    """`home` where this machine has the very same files there, since code may read others beside them; else a copy."""
    with suppress(OSError):
        if all((home / name).read_bytes() == content for name, content in files.items()):
            return home
    folder = Path(_scratch().name) / hashlib.sha256(pickle.dumps(sorted(files.items()))).hexdigest()[:16]
    for name, content in [] if folder.exists() else files.items():
        write_atomically(folder / name, content)
    return folder


def _arrived_file(path: Path, files: dict[str, bytes]) -> UserFile:
    return UserFile(_folder_with(files, path.parent) / path.name, tuple(files.keys() - {path.name}))


def _arrived_reference(text: str, file: UserFile) -> Reference:
    return Reference(text, file.path)


class _Packer(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is UserFile:
            files = {name: (obj.path.parent / name).read_bytes() for name in (obj.path.name, *obj.companions)}
            return _arrived_file, (obj.path, files)
        if type(obj) is Reference and obj.file is not None:
            return _arrived_reference, (obj.text, UserFile(obj.file))
        return super().reducer_override(obj)


def pack(thing: object) -> Payload:
    buffer = io.BytesIO()
    with as_input_error("Ray needs an agent and an environment that can be pickled, or named as file.py:name"):
        _Packer(buffer).dump(thing)
    return Payload(buffer.getvalue(), _own_sources(), versions())


def unpack(payload: Payload) -> Any:
    """In a worker process, before it has imported JAX."""
    here = versions()
    for name in _MUST_MATCH:
        if here[name] != payload.versions[name]:
            raise InputError(
                f"A node has {name} {here[name]}, and this machine has {payload.versions[name]}. "
                "Install the same version on both, so that they give the same results."
            )
    os.environ |= jax_environment()
    for home, files in payload.modules.items():
        if (folder := str(_folder_with(files, home))) not in sys.path:
            sys.path.insert(0, folder)  # first, so that an older copy on the node cannot stand in for the user's
    importlib.invalidate_caches()
    return pickle.loads(payload.pickled)
