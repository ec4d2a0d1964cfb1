"""Closing in on the smallest amount of something that works."""

import math
from collections.abc import Callable
from typing import NamedTuple

_MOST_TRIES = 40


def smallest_count(
    works: Callable[[int], bool], too_few: int, enough: int, ratio: float, slack: int = 0, stride: float = math.inf
) -> int:
    """Until `enough` is within `ratio` times a count that fails, plus `slack`, or nothing lies between them.

    Where the answer is probably near `enough`, a `stride` makes it step down by that factor, squared each time.
    """
    while enough > max(ratio * too_few + slack, too_few + 1):
        middle = max(math.sqrt(max(too_few, 1) * enough), enough / stride)
        middle = min(max(too_few + 1, round(middle)), enough - 1)
        stride *= stride
        if works(middle):
            enough = middle
        else:
            too_few = middle
    return enough


def rounded(size: float) -> float:
    return float(f"{size:.2g}")


class Bracket(NamedTuple):
    too_small: float  # 0 where nothing failed
    enough: float  # infinite where nothing worked

    @staticmethod
    def of(known: dict[float, bool]) -> "Bracket":
        enough = min((size for size, worked in known.items() if worked), default=math.inf)
        return Bracket(max((size for size in known if size < enough), default=0.0), enough)


def smallest_size(
    works: Callable[[float], bool], known: dict[float, bool], guess: float, *, stride: float, ratio: float, most: float
) -> Bracket:
    """Strides outwards from a guess, further each time, and then bisects. Every size tried is added to `known`."""
    reach = 1.0
    least = most * 1e-6
    for _ in range(_MOST_TRIES):
        low, high = Bracket.of(known)
        if high <= max(ratio * low, least) or low >= most:
            break
        middle = math.sqrt(low * high) if low else 0.0 if high < math.inf else guess
        near_the_guess = min(max(middle, guess / reach), guess * reach)
        size = min(rounded(max(near_the_guess, least)), most)
        if low < size < high:
            known[size] = works(size)
        elif near_the_guess == middle:
            break  # two digits allow nothing between them
        reach = min(stride * reach**2, 1e9)
    return Bracket.of(known)
