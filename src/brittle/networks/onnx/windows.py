"""Convolution and pooling. Arrays have the axes (batch, channel, *space)."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from brittle.networks.onnx.arithmetic import per_channel
from brittle.networks.products import convolve

_LARGEST_WINDOW = 256  # each of its places is an operation to compile


@dataclass(frozen=True)
class _Window:
    kernel_shape: Sequence[int]
    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    pads: Sequence[int] = ()
    auto_pad: str = "NOTSET"
    ceil_mode: int = 0

    @property
    def steps(self) -> Sequence[int]:
        return self.strides or [1] * len(self.kernel_shape)

    @property
    def gaps(self) -> Sequence[int]:
        return self.dilations or [1] * len(self.kernel_shape)

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.kernel_shape, self.gaps, strict=True)]

    def _margins(self, axis: int, extent: int) -> tuple[int, int, int]:
        """The padding before and after, and how far `ceil_mode` lets the last window hang over that."""
        step = self.steps[axis]
        span = self.spans[axis]
        if self.auto_pad.startswith("SAME"):
            total = max(0, (math.ceil(extent / step) - 1) * step + span - extent)
            before = (total + (self.auto_pad == "SAME_LOWER")) // 2
            return before, total - before, 0
        before, after = self.pads[axis :: len(self.kernel_shape)] or (0, 0)
        overhang = -(before + extent + after - span) % step
        starts_inside = after + overhang < span
        return before, after, overhang if self.ceil_mode and starts_inside else 0

    def padded(self, x: Array, padding: float = 0.0, overhang: float = 0.0) -> Array:
        margins = [(0, 0, 0)] * 2 + [self._margins(axis, extent) for axis, extent in enumerate(x.shape[2:])]
        x = jnp.pad(x, [margin[:2] for margin in margins], constant_values=padding)
        return jnp.pad(x, [(0, margin[2]) for margin in margins], constant_values=overhang)

    def views(self, padded: Array) -> list[Array]:
        """What each place in the window sees, wherever the window goes. The gradient of these is quick on a CPU."""
        if math.prod(self.kernel_shape) > _LARGEST_WINDOW:
            raise NotImplementedError(f"its window has over {_LARGEST_WINDOW} places")
        along_each_axis = [
            [slice(start, start + extent - span + 1, step) for start in range(0, span, gap)]
            for extent, span, gap, step in zip(padded.shape[2:], self.spans, self.gaps, self.steps, strict=True)
        ]
        return [padded[:, :, *index] for index in itertools.product(*along_each_axis)]


def _convolution(x: Array, weight: Array, bias: Array | None = None, *, group: int = 1, **settings: Any) -> Array:
    settings["kernel_shape"] = weight.shape[2:]
    window = _Window(**settings)
    x = window.padded(x)
    is_square = x.ndim == 4 and weight.shape[2] == weight.shape[3] and len(set(window.steps)) == 1
    if is_square and group == 1 and set(window.gaps) == {1}:
        y = convolve(x.transpose(0, 2, 3, 1), weight.transpose(2, 3, 1, 0), window.steps[0]).transpose(0, 3, 1, 2)
    else:
        patches = jnp.stack(window.views(x), axis=2)
        filters = weight.reshape(group, len(weight) // group, -1)
        y = jnp.einsum("bgip,goi->bgop", patches.reshape(len(x), group, filters.shape[2], -1), filters)
        y = y.reshape(len(x), len(weight), *patches.shape[3:])
    return y if bias is None else y + per_channel(bias, y)


def _max_pool(x: Array, *, storage_order: int = 0, **settings: Any) -> Array:
    window = _Window(**settings)
    return functools.reduce(jnp.maximum, window.views(window.padded(x, -jnp.inf, -jnp.inf)))


def _average_pool(x: Array, *, count_include_pad: int = 0, **settings: Any) -> Array:
    window = _Window(**settings)
    counted = window.padded(jnp.ones((1, 1, *x.shape[2:]), x.dtype), count_include_pad)
    total, count = (functools.reduce(jnp.add, window.views(part)) for part in (window.padded(x), counted))
    return total / count


OPERATORS: dict[str, Callable[..., Any]] = {
    "AveragePool": _average_pool,
    "Conv": _convolution,
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), keepdims=True),
    "GlobalMaxPool": lambda x: x.max(tuple(range(2, x.ndim)), keepdims=True),
    "MaxPool": _max_pool,
}
