"""Arguments that are named like secrets are stored only as hashes."""

import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

_PREFIX = "hashed:"
_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|credential|cookie|keys?(_|$)|(^|_)(auth|authorization|pwd|pass)(_|$)"
)
_SECRET_IN_URL = re.compile(r"://[^/\s:]*:[^/\s]+@|[?&;]\w*(token|key|secret|password)=", re.IGNORECASE)
_SHORTEST_SCRUBBED = 4  # shorter values would match all over a message


def _is_secret_name(name: object) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", str(name)).lower()
    return _SECRET_NAME.search(words) is not None


def _with_secrets(change: Callable[[Any], Any], value: Any, secret: bool = False) -> Any:
    if isinstance(value, Mapping):
        return {name: _with_secrets(change, part, secret or _is_secret_name(name)) for name, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_with_secrets(change, part, secret) for part in value)
    if value is None or isinstance(value, bool) or is_hashed(value):
        return value
    return change(value) if secret or (isinstance(value, str) and _SECRET_IN_URL.search(value)) else value


@functools.cache
def _hash(text: str) -> str:
    """Slow to compute, since a password may be easy to guess."""
    return _PREFIX + hashlib.pbkdf2_hmac("sha256", text.encode(errors="replace"), b"brittle", 200_000).hex()[:32]


def is_hashed(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(is_hashed, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str) and value.startswith(_PREFIX)


def redacted(arguments: Any) -> Any:
    return _with_secrets(lambda value: _hash(str(value)), arguments)


def secrets_in(arguments: Any) -> list[str]:
    found: list[Any] = []
    _with_secrets(found.append, arguments)
    return list(map(str, found))


def scrubbed(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SCRUBBED:
            text = text.replace(secret, "[secret]").replace(repr(secret)[1:-1], "[secret]")
    return text
