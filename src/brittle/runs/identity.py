"""What must be the same for a command to go on with an earlier one's work."""

import functools
import hashlib
import importlib.metadata
import json
import platform
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brittle import redaction

if TYPE_CHECKING:
    from brittle.runs.folder import RunFolder

_PACKAGE = Path(__file__).parent.parent
_PRESENTATION = ("cli", "report")  # these packages measure nothing


@dataclass(frozen=True)
class UserCode:
    """An agent or environment that brittle cannot hash whole, and what can be checked of it."""

    files: Collection[Path]
    contradiction: Callable[["RunFolder"], str | None] = lambda _folder: None  # how stored work no longer holds


def versions() -> dict[str, str]:
    packages = ("brittle", "jax", "equinox", "optax", "gymnasium", "numpy")
    return {"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in packages}


def short_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


@functools.cache
def methods_version() -> str:
    """A digest of the measuring code and its libraries, which nobody can forget to raise."""
    paths = [
        path for path in sorted(_PACKAGE.rglob("*.py")) if path.relative_to(_PACKAGE).parts[0] not in _PRESENTATION
    ]
    libraries = {name: version for name, version in versions().items() if name != "python"}
    return short_digest([libraries, *(path.read_text(encoding="utf-8") for path in paths)])


def stored_form(identity: dict[str, Any]) -> dict[str, Any]:
    hidden = {"env_kwargs": redaction.redacted(identity["env_kwargs"])} if "env_kwargs" in identity else {}
    return json.loads(json.dumps(identity | hidden | {"methods": methods_version()}, default=str))


def difference(stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    if stored.get("methods") != wanted["methods"]:
        return "made with another version of brittle or of its libraries"
    changes = [
        f"{key} was {stored.get(key)!r} and is now {wanted.get(key)!r}"
        for key in {**stored, **wanted}
        if stored.get(key) != wanted.get(key)
    ]
    return f"with other settings: {'; '.join(changes)}" if changes else None
