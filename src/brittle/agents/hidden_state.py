"""Telling a function that remembers earlier calls from one that draws random numbers."""

import pickle
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from brittle import reachable

_FALSE_ALARMS = 1e-6  # for each comparison, of refusing a function that is only random
_LARGEST_WATCHED = 10_000  # elements of an array


def _is_key(thing: Any) -> bool:
    """A JAX random key, in its new form or its old."""
    return str(getattr(thing, "dtype", "")).startswith(("key<", "uint32"))


def _summary(thing: Any) -> Any:
    if isinstance(thing, np.ndarray):
        return thing.tobytes() if thing.size <= _LARGEST_WATCHED else None
    if isinstance(thing, reachable.SCALARS) or type(thing).__name__ in ("Tensor", "ArrayImpl", "count"):
        return repr(thing)
    return len(thing) if isinstance(thing, dict | list | set) else None


def _snapshot(function: Any) -> tuple[bytes, list[Any]]:
    """The state of the random generators that the function can reach, and that of all else."""
    things = reachable.reachable(function)
    draws = [*map(reachable.state_of, reachable.generators(function)), *map(repr, filter(_is_key, things))]
    if torch := sys.modules.get("torch"):
        held = [torch.default_generator, *(thing for thing in things if isinstance(thing, torch.Generator))]
        draws += [generator.get_state().tolist() for generator in held]
    return pickle.dumps(draws), [_summary(thing) for thing in things if not _is_key(thing)]


def _unequal(one: np.ndarray, other: np.ndarray) -> bool:
    """McNemar's test: whether two masks over the same observations are true at different rates."""
    from scipy.special import bdtr

    only_one = int(np.sum(one & ~other))
    only_other = int(np.sum(other & ~one))
    return only_one != only_other and bdtr(min(only_one, only_other), only_one + only_other, 0.5) < _FALSE_ALARMS


def keeps_state(
    function: Any,
    ask: Callable[[np.ndarray], np.ndarray],
    count: int,
    differ: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> bool:
    """For a function that has answered one probe in two ways. `ask` calls it on the probes with these numbers, in turn.

    Without a memory, two answers to one observation are as likely to differ whatever came before each.
    """
    order = np.random.default_rng(0).permutation(count)
    draws, state = _snapshot(function)
    first, again = (ask(np.arange(count)) for _ in range(2))
    shuffled, reshuffled = (ask(order)[np.argsort(order)] for _ in range(2))
    twice = ask(order.repeat(2))
    at_once, repeated = (twice[turn::2][np.argsort(order)] for turn in range(2))
    later_draws, later_state = _snapshot(function)
    if draws == later_draws and state != later_state:
        return True
    apart = differ(again, shuffled)
    if not (differ(first, again) | differ(shuffled, reshuffled)).any() and apart.sum() > 1:
        return True
    return _unequal(differ(first, again), apart) or _unequal(differ(at_once, repeated), apart)
