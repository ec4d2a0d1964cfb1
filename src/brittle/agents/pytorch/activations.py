"""Which activation follows each layer of a state dict, which names none."""

import itertools

from brittle.agents.pytorch.numbering import Numbering
from brittle.agents.pytorch.order import Chain
from brittle.errors import InputError
from brittle.networks import ACTIVATIONS

Places = list[bool | None]  # whether one follows each layer; None where only the network's `forward` could tell


def _places(chain: Chain, numbering: Numbering) -> Places:
    """Of the gaps between two linear layers, one at most holds an activation."""
    places = numbering.activations_between([layer.name for layer in chain])
    linear = [index for index, layer in enumerate(chain) if layer.kind == "linear"]
    if chain[0].is_embedding and places:
        places[0] = None
    for gap in range(linear[0]):
        places[gap] = None if places[gap] and chain[gap].is_numbered and chain[gap + 1].is_numbered else False
    for start, stop in itertools.pairwise(linear):
        open_gaps = [gap for gap in range(start, stop) if places[gap] is not False]
        has_its_own = any(layer.kind == "prelu" for layer in chain[start:stop])
        for gap in open_gaps if has_its_own or len(open_gaps) > 1 else ():
            places[gap] = False if has_its_own else None
    return places


def _readings(chain: Chain, places: Places, name: str) -> tuple[list[str], list[str]]:
    """For the layers before the last. They differ where the file leaves it open."""
    is_normalised = [layer.kind != "linear" for layer in chain]
    late = [place or (place is None and not is_normalised[gap + 1]) for gap, place in enumerate(places)]
    early = [place or (place is None and is_normalised[gap + 1]) for gap, place in enumerate(places)]
    return [name if place else "identity" for place in late], [name if place else "identity" for place in early]


def _either(*lists: list[str]) -> str:
    return " or ".join(f"--activation {','.join(names)}" for names in lists)


def activations_of(chain: Chain, numbering: Numbering, given: str | None, file: str, ending: str | None) -> list[str]:
    """`ending` is the last, where the file settles it. A list from the user overrules all that the file shows."""
    named = [name.strip() for name in (given or "").lower().replace("_", "").split(",")]
    is_list = len(named) > 1 or (bool(given) and len(chain) == 1 and ending is None)
    places = _places(chain, numbering)
    is_linear = all(place is False for place in places)
    if is_linear and not numbering.knows_modules and all(layer.kind == "linear" for layer in chain):
        places[:] = [None] * len(places)
    if ending is None and not is_list:
        hidden, _ = _readings(chain, places, named[0] or "relu")
        raise InputError(
            f"{file} does not show whether a tanh ends its network. Name the activation after each layer, as in "
            f"{_either([*hidden, 'tanh'], [*hidden, 'identity'])}."
        )
    if (is_list or any(place is not False for place in places)) and not set(named) <= ACTIVATIONS.keys():
        raise InputError(
            f"{file} does not say which activation its network uses. Name it with --activation "
            f"(CleanRL's DQN has relu, and its PPO tanh): one of {', '.join(ACTIVATIONS)}."
        )
    if is_list:
        if len(named) != len(chain):
            layers = ", ".join(layer.name for layer in chain)
            raise InputError(
                f"--activation lists {len(named)} names. Give one, or one for each of the layers {layers}."
            )
        return named
    assert ending is not None
    late, early = ([*names, ending] for names in _readings(chain, places, named[0]))
    if late != early:
        raise InputError(
            f"{file} does not show whether an activation follows the layer {chain[places.index(None)].name}. Name one "
            f"for each of {', '.join(layer.name for layer in chain)}: {_either(late, early)}."
        )
    return late
