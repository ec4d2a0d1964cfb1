"""Operators that move, repeat or pick elements."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def namespace(*operands: Any) -> Any:
    return jnp if any(isinstance(operand, jax.Array) for operand in operands) else np


def _reshape(x: Any, *, shape: Sequence[int], allowzero: int = 0) -> Any:
    return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)])


def _squeeze(x: Any, *, axes: int | Sequence[int] | None = None) -> Any:
    return x.squeeze(None if axes is None else tuple(np.ravel(axes).tolist()))


def _slice(
    x: Any, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] = (), steps: Sequence[int] = ()
) -> Any:
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True):
        index[axis] = slice(*bounds)
    return x[tuple(index)]


def _gather(x: Any, indices: Any, *, axis: int = 0) -> Any:
    if isinstance(indices, np.ndarray) and indices.ndim == 0:  # a slice's gradient needs no scatter
        return x[(slice(None),) * (axis % x.ndim) + (int(indices),)]
    return namespace(x, indices).take(x, indices, axis)


def _gather_nd(x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    if batch_dims:
        raise NotImplementedError("it has batch_dims")
    xp = namespace(x, indices)
    return xp.asarray(x)[tuple(xp.moveaxis(indices, -1, 0))]


def _scatter_nd(x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    places = jnp.asarray(x).at[tuple(jnp.moveaxis(indices, -1, 0))]
    return {"none": places.set, "add": places.add}[reduction](updates)


def _one_hot(indices: Any, *, depth: float | Sequence[float], values: Sequence[float], axis: int = -1) -> Any:
    count = int(np.ravel(depth)[0])
    whole = indices.astype(np.int32)
    hot = jax.nn.one_hot(jnp.where(whole < 0, whole + count, whole), count, dtype=bool, axis=axis)
    return jnp.where(hot, values[1], values[0])


def _pad(
    x: Any, *, pads: Sequence[int], value: float | Sequence[float] = 0, axes: Sequence[int] = (), mode: str = "constant"
) -> Any:
    widths = [(0, 0)] * x.ndim
    half = len(pads) // 2
    for axis, before, after in zip(axes or range(x.ndim), pads[:half], pads[half:], strict=True):
        widths[axis] = (before, after)
    filling = {"constant_values": np.ravel(value)[0].item()} if mode == "constant" else {}
    return namespace(x).pad(x, widths, mode, **filling)


def _triangle(x: Any, *, k: int = 0, upper: int = 1) -> Any:
    return namespace(x).triu(x, k) if upper else namespace(x).tril(x, k)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Concat": lambda *parts, axis: namespace(*parts).concatenate(parts, axis),
    "Expand": lambda x, *, shape: namespace(x).broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Flatten": lambda x, *, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": _gather,
    "GatherElements": lambda x, indices, *, axis=0: namespace(x, indices).take_along_axis(x, indices, axis),
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Reshape": _reshape,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Tile": lambda x, *, repeats: namespace(x).tile(x, repeats),
    "Transpose": lambda x, *, perm=None: x.transpose(perm),
    "Trilu": _triangle,
    "Unsqueeze": lambda x, *, axes: namespace(x).expand_dims(x, tuple(np.ravel(axes).tolist())),
}
