"""Closing in on the smallest amount of something that works."""

import math
from collections.abc import Callable
from typing import TypeVar

Amount = TypeVar("Amount", int, float)
_MOST_TRIES = 10


def count_between(low: int, high: int) -> int:
    return max(low + 1, round(math.sqrt(max(low, 1) * high)))


def smallest(
    works: Callable[[Amount], bool],
    too_small: Amount,
    enough: Amount,
    between: Callable[[Amount, Amount], Amount],
    ratio: float,
    slack: float = 0,
) -> Amount:
    """Until `enough` is within `ratio` times an amount that fails, plus `slack`, or nothing lies between them."""
    for _ in range(_MOST_TRIES):
        middle = between(too_small, enough)
        if enough <= ratio * too_small + slack or not too_small < middle < enough:
            break
        too_small, enough = (too_small, middle) if works(middle) else (middle, enough)
    return enough
