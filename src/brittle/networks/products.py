"""A network's products and sums, in forms that XLA runs fast on a CPU, and alike on any number of threads."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from brittle.host import is_on_cpu

_MANY_FILTERS = 32
_MANY_WEIGHTS = 10**6
_as_written = jax.lax.optimization_barrier


@jax.custom_vjp
def _product(rows: Array, weight: Array) -> Array:
    """`rows @ weight`. For the weights' gradient it transposes the small operand, where XLA would take the large."""
    return rows @ weight


def _product_gradients(operands: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    rows, weight = operands
    if len(rows) < len(weight):
        return slope @ weight.T, _as_written(rows.T) @ slope
    return slope @ weight.T, _as_written(_as_written(slope.T) @ rows).T


_product.defvjp(lambda rows, weight: (rows @ weight, (rows, weight)), _product_gradients)


def multiply(rows: Array, weight: Array) -> Array:
    return _product(rows, weight) if weight.size >= _MANY_WEIGHTS and is_on_cpu() else rows @ weight


@jax.custom_vjp
def add_bias(sums: Array, bias: Array) -> Array:
    """Its gradient is a matrix product, since XLA's long sums round differently with the number of threads."""
    return sums + jnp.broadcast_to(bias, sums.shape)


def _bias_gradients(_: None, slope: Array) -> tuple[Array, Array]:
    rows = slope.reshape(-1, slope.shape[-1])
    return slope, _as_written(jnp.ones(len(rows))) @ rows


add_bias.defvjp(lambda sums, bias: (add_bias(sums, bias), None), _bias_gradients)


def pick(scores: Array, action: Array) -> Array:
    """`scores[..., action]` as a masked sum, whose gradient needs no scatter."""
    return jnp.sum(scores * jax.nn.one_hot(action, scores.shape[-1]), axis=-1)


def clipped(vector: Array, longest: float) -> Array:
    """Shortened to this Euclidean length. A long vector is summed in blocks, so that no sum is split among threads."""
    if vector.size < _MANY_WEIGHTS:
        return jnp.asarray(optax.clip_by_global_norm(longest).update(vector, optax.EmptyState())[0])
    blocks = jnp.pad(vector, (0, -vector.size % 2048)).reshape(-1, 2048)
    return vector * jnp.minimum(1, longest / jnp.sqrt(_as_written(jnp.sum(blocks**2, axis=1)).sum()))


def _patches(x: Array, size: int, stride: int) -> Array:
    """With the axes (image, top, left, row, column × channel)."""
    channels = x.shape[-1]
    tops, lefts = (np.arange(0, extent - size + 1, stride) for extent in x.shape[1:3])
    corners = np.stack(np.meshgrid(tops, lefts * channels, indexing="ij"), axis=-1).reshape(-1, 2)

    def of_one(image: Array) -> Array:
        return jax.vmap(lambda at: jax.lax.dynamic_slice(image, (at[0], at[1]), (size, size * channels)))(corners)

    # The branch makes XLA store the input. It would otherwise compute a pixel again for each patch that holds it.
    stored = jax.lax.cond(jnp.isnan(x.ravel()[0]), lambda: x * jnp.nan, lambda: x)
    return jax.vmap(of_one)(stored.reshape(*x.shape[:2], -1)).reshape(len(x), len(tops), len(lefts), size, -1)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _tiled_patches(x: Array, size: int, stride: int, shape: tuple[int, ...]) -> Array:
    """Where a patch is a whole number of strides, the gradient is a few shifted sums in place of a scatter."""
    return _patches(x, size, stride)


def _overlap_add(size: int, stride: int, shape: tuple[int, ...], _: None, slope: Array) -> tuple[Array]:
    count = size // stride
    tiles = slope.reshape(*slope.shape[:3], count, stride, count, -1).transpose(3, 5, 0, 1, 4, 2, 6)
    total = sum(
        jnp.pad(tiles[down, across], [(0, 0), (down, count - 1 - down), (0, 0), (across, count - 1 - across), (0, 0)])
        for down, across in itertools.product(range(count), repeat=2)
    )
    covered = jnp.reshape(total, (shape[0], stride * (slope.shape[1] + count - 1), -1, shape[-1]))
    return (jnp.pad(covered, [(0, whole - part) for whole, part in zip(shape, covered.shape, strict=True)]),)


_tiled_patches.defvjp(lambda x, size, stride, _: (_patches(x, size, stride), None), _overlap_add)


def convolve(x: Array, weight: Array, stride: int) -> Array:
    """Without padding, on channels-last images."""
    if not is_on_cpu():
        return jax.lax.conv_general_dilated(
            x, weight, (stride,) * 2, "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
    # XLA's own convolution gradient is ten times slower inside a loop than patches and a matrix product.
    size, _, channels, filters = weight.shape
    patches: Array = _patches(x, size, stride) if size % stride else _tiled_patches(x, size, stride, x.shape)
    rows = patches.reshape(-1, size * size * channels)
    matrix = weight.reshape(-1, filters)
    return (_product(rows, matrix) if filters >= _MANY_FILTERS else rows @ matrix).reshape(*patches.shape[:3], filters)
