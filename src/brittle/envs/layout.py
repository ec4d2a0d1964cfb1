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


def _parts(space: gym.Space[Any], path: tuple[str, ...]) -> Iterator[Part]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for key, inner in space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space):
            yield from _parts(inner, (*path, str(key)))
        return
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        counts = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec
        text = f"{np.ravel(counts).tolist()} values from {np.ravel(space.start).tolist()}"
    else:
        text = f"shape {space.shape}"
    yield Part(".".join(path), text, gym.spaces.flatdim(space))


def layout_of(space: gym.Space[Any]) -> Layout:
    """Empty for a space that is not flattened."""
    return () if isinstance(space, gym.spaces.Box | gym.spaces.Discrete) else tuple(_parts(space, ()))


def describe_layout(layout: Layout) -> str:
    return ", ".join(f"{part.key} ({part.space})".strip() for part in layout) or "one array"


def positions(wanted: Layout, held: Layout) -> np.ndarray:
    """For each feature in the order `wanted`, its index in the order `held`. Both have the same parts."""
    starts = dict(zip(held, np.cumsum([0, *(part.size for part in held)]), strict=False))
    return np.concatenate([starts[part] + np.arange(part.size) for part in wanted])
