"""What a log says of the policy: probabilities, their logarithms or logits; of every action, or of the one taken."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from brittle.demos.action_columns import number_in
from brittle.demos.names import plain

_OWNER = r"(?:(?:infos?|old|behaviou?r|policy|actions?|acts?)_?)*"
_KINDS = {
    "logarithms": r"log_?(?:prob(?:abilit(?:y|ies)|s)?|p|pi)",
    "logits": r"logits?|dist_inputs",
    "probabilities": r"prob(?:abilit(?:y|ies)|a|s)?",
    "perhaps": r"p|pi|policy",  # a position or a pressure may be called so
}
_TOLERANCE = 0.05


def _families(names: Iterable[str]) -> dict[tuple[str, str], dict[str, str]]:
    """By their kind and stem: each name, with what follows the stem."""
    families = defaultdict(dict)
    for name in names:
        for kind, pattern in _KINDS.items():
            if found := re.fullmatch(rf"({_OWNER}(?:{pattern}))(?:_?(\d+)|_(.+))?", plain(name)):
                families[kind, found[1]][name] = found[2] or found[3] or ""
                break
    return families


def _as_probabilities(kind: str, values: np.ndarray) -> np.ndarray | None:
    """None where they cannot be, as with the density of a Box action."""
    with np.errstate(over="ignore", invalid="ignore"):
        if kind == "logits":
            values = np.exp(values - values.max(1, keepdims=True))
            return values / values.sum(1, keepdims=True) if values.shape[1] > 1 else None
        values = np.exp(values) if kind == "logarithms" else values
        fits = ((values >= 0) & (values <= 1 + 1e-4)).all(1)
        if values.shape[1] > 1 or kind == "perhaps":
            fits &= (np.abs(values.sum(1) - 1) < _TOLERANCE) & (values.shape[1] > 1)
    return values if fits.mean() > 0.5 else None


def read_probabilities(
    names: Iterable[str], read: Callable[[list[str]], np.ndarray]
) -> tuple[dict[str, Any], set[str]]:
    """A log's fields for them, and all the names that speak of the policy. `read` sets columns side by side."""
    fields: dict[str, Any] = {}
    spent = set()
    for (kind, _), family in _families(names).items():
        members = sorted(family, key=number_in)
        values = _as_probabilities(kind, read(members).astype(float))
        if values is None and (kind == "perhaps" or not all(re.fullmatch(r"\d*", end) for end in family.values())):
            continue
        spent |= set(members)
        if values is not None and (not fields or values.shape[1] > fields["probabilities"].shape[1]):
            fields = {"probabilities": values, "probability_names": tuple(family[name] for name in members)}
    return fields, spent
