"""An episode's instance of the user's class."""

import copy
from collections.abc import Callable
from typing import Any

from brittle import reachable

# Their objects hold weights, which are slow or impossible to copy, and no memory of an episode.
_MODEL_LIBRARIES = ("torch.nn.", "torch.jit.", "onnxruntime.", "stable_baselines3.", "sb3_contrib.", "keras.")


def _can_be_copied(thing: Any, shared: dict[int, Any]) -> bool:
    try:
        copy.deepcopy(thing, dict(shared))
    except Exception:
        return False
    return True


def _shared_parts(instance: Any) -> dict[int, Any]:
    things = reachable.reachable(instance)
    shared = {id(thing): thing for thing in things[1:] if type(thing).__module__.startswith(_MODEL_LIBRARIES)}
    for part in (*getattr(instance, "__dict__", {}).values(), instance):
        if not _can_be_copied(part, shared):
            shared[id(part)] = part
    return shared


class Instance:
    """Made at its first call. Only attackers fork their own, so a copy that is not exact can only weaken an attack."""

    def __init__(self, made: Any = None, shared: dict[int, Any] | None = None) -> None:
        self._made = made
        self._shared = shared

    def made_by(self, factory: Callable[[], Any]) -> Any:
        if self._made is None:
            self._made = factory()
        return self._made

    def fork(self) -> "Instance":
        if self._made is None:
            return Instance()
        if self._shared is None:
            self._shared = _shared_parts(self._made)
        return Instance(copy.deepcopy(self._made, dict(self._shared)), self._shared)
