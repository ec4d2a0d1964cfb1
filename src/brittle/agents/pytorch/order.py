"""The orders in which layers could follow one another, going by their sizes and the numbers in their names."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from brittle.agents.pytorch.layers import Layer

Chain = tuple[Layer, ...]
_MOST_TRIES = 20_000


def stem(name: str) -> str:
    return re.sub(r"\d+", "", name)


def numbers(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", name)]


def _may_follow(chain: Chain, layer: Layer, rest: Sequence[Layer]) -> bool:
    """`rest` are those that are not yet in the chain."""
    if any(stem(other.name) == stem(layer.name) and numbers(other.name) < numbers(layer.name) for other in rest):
        return False
    if not chain:
        return True
    last = chain[-1]
    inside = f"{last.parent}.".lstrip(".")
    leaves_a_sequential = last.is_numbered and not layer.name.startswith(inside)
    if leaves_a_sequential and any(other.name.startswith(inside) for other in rest):
        return False
    return last.outputs == layer.inputs and not (last.kind.endswith("norm") and layer.kind.endswith("norm"))


def _is_possible(chain: Chain) -> bool:
    follows = (_may_follow(chain[:place], layer, chain[place:]) for place, layer in enumerate(chain))
    return chain[-1].kind == "linear" and all(follows)


def _is_beside_its_namesake(earlier: Layer, later: Layer) -> bool:
    """As `ln2` follows `fc2`."""
    return later.kind == "linear" or later.is_numbered or numbers(earlier.name) == numbers(later.name)


def _search(layers: Sequence[Layer], first_inputs: int, *, by_namesakes: bool) -> Iterator[Chain]:
    waiting: list[Chain] = [()]
    for _ in range(_MOST_TRIES):
        if not waiting:
            return
        chain = waiting.pop()
        rest = [layer for layer in layers if layer not in chain]
        if not rest and chain[-1].kind == "linear":
            yield chain
        for layer in reversed(rest):
            fits = (
                not by_namesakes or _is_beside_its_namesake(chain[-1], layer) if chain else layer.inputs == first_inputs
            )
            if fits and _may_follow(chain, layer, rest):
                waiting.append((*chain, layer))


def chains(layers: Sequence[Layer], *, ordered: bool) -> list[Chain]:
    """Up to two that use every layer. Where the file is `ordered`, the order of definition settles it if it can."""
    if not layers:
        return []
    if ordered and _is_possible(tuple(layers)):
        return [tuple(layers)]
    unfed = Counter(layer.inputs for layer in layers) - Counter(layer.outputs for layer in layers)
    if unfed.total() > 1:
        return []
    for by_namesakes in (True, False):
        starts = list(unfed) or sorted({layer.inputs for layer in layers})
        found = itertools.chain.from_iterable(_search(layers, width, by_namesakes=by_namesakes) for width in starts)
        if two := list(itertools.islice(found, 2)):
            return two
    return []
