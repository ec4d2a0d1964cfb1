"""How observations reach a network whose file does not describe its environment."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from brittle.agents.origin import Origin
from brittle.agents.request import Request
from brittle.agents.statistics import Statistics
from brittle.envs.sb3_atari import AtariSettings
from brittle.envs.source import EnvSource
from brittle.envs.spaces import Spaces, channels_first, channels_last_shape
from brittle.errors import InputError
from brittle.networks import Inputs, make_inputs

Sizes = tuple[int | None, ...]  # None where any will do
_BRIGHTEST = 255


def is_picture(shape: tuple[int, ...]) -> bool:
    """Whether `Inputs` can tell its channels in either layout."""
    return len(shape) == 3 and not channels_first(channels_last_shape(shape))


def preprocessing(spaces: Spaces, statistics: Statistics | None) -> Inputs:
    if spaces.kind == "discrete":
        return make_inputs((), float(spaces.low), n_states=spaces.n_states)
    columns = [] if statistics is None else [statistics.mean, statistics.deviation, statistics.clip]
    if not is_picture(spaces.shape):
        return make_inputs((spaces.low.size,), *map(np.ravel, columns))
    columns = [column.transpose(1, 2, 0) if channels_first(spaces.shape) else column for column in columns]
    return make_inputs(channels_last_shape(spaces.shape), *columns, image=True)


def _layouts(shape: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    own_order = tuple(range(len(shape)))
    yield own_order, shape
    yield own_order, (1, *shape)
    if len(shape) == 2:
        yield own_order, (*shape, 1)
    if len(shape) == 3:
        yield from ((axes, tuple(shape[axis] for axis in axes)) for axes in ((2, 0, 1), (1, 2, 0)))


def layout_for(wanted: Sizes, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The order of the observation's axes, and then its shape, that a model takes."""
    for axes, sizes in _layouts(shape):
        if len(sizes) == len(wanted) and all(one in (None, size) for one, size in zip(wanted, sizes, strict=True)):
            return axes, sizes
    return None


def showing_frames(source: EnvSource, wanted: Sizes) -> tuple[EnvSource, Origin]:
    """With the Atari preprocessing and the stack that a model's frames imply."""
    shape = tuple(size or 0 for size in wanted)
    if len(shape) != 3 or not math.prod(shape) or layout_for(wanted, source.spaces.shape):
        return source, Origin()
    shown = source.showing_agent(shape, AtariSettings())
    return shown, Origin(atari=shown.atari)


def with_pixels(request: Request, statistics: Statistics | None, *, scales_them: bool) -> Statistics | None:
    """Most training code divides pixels by 255 before its network, and that leaves no trace in the file."""
    spaces = request.needed_source().spaces
    chosen = request.options.pixels
    has_pixels = spaces.dtype == np.uint8 and spaces.high.max() == _BRIGHTEST
    if has_pixels and not (chosen or statistics or scales_them):
        raise InputError(
            f"{request.name} does not show whether it takes pixels from 0 to 255, or divided by 255. "
            "Pass --pixels raw or --pixels unit."
        )
    if chosen != "unit":
        return statistics
    if statistics:
        return replace(statistics, mean=_BRIGHTEST * statistics.mean, deviation=_BRIGHTEST * statistics.deviation)
    mean, deviation, clip = (np.full(spaces.shape, value, float) for value in (0, _BRIGHTEST, np.inf))
    return Statistics(mean, deviation, clip, "")
