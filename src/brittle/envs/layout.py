"""Which features of a flattened observation belong to which key."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np


class Part(NamedTuple):
    key: str
    space: str
    size: int


Layout = tuple[Part, ...]


def leaves(space: gym.Space[Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, gym.Space[Any]]]:
    """The spaces within Dicts and Tuples, with their keys, in the order of flattening."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for key, inner in space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space):
            yield from leaves(inner, (*path, str(key)))
    else:
        yield ".".join(path), space


def _part(key: str, space: gym.Space[Any]) -> Part:
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        counts = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec
        text = f"{np.ravel(counts).tolist()} values from {np.ravel(space.start).tolist()}"
    else:
        text = f"shape {space.shape}"
    return Part(key, text, gym.spaces.flatdim(space))


def layout_of(space: gym.Space[Any]) -> Layout:
    """Empty for a space that is not flattened."""
    if isinstance(space, gym.spaces.Box | gym.spaces.Discrete):
        return ()
    return tuple(_part(key, leaf) for key, leaf in leaves(space))


def describe_layout(layout: Layout) -> str:
    return ", ".join(f"{part.key} ({part.space})".strip() for part in layout) or "one array"


def positions(wanted: Layout, held: Layout) -> np.ndarray:
    """For each feature in the order `wanted`, its index in the order `held`. Both have the same parts."""
    starts = dict(zip(held, np.cumsum([0, *(part.size for part in held)]), strict=False))
    return np.concatenate([starts[part] + np.arange(part.size) for part in wanted])
