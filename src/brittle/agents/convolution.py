"""A convolution without padding, on channels-last images."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_MANY_FILTERS = 32


@jax.custom_vjp
def _product(rows: Array, weight: Array) -> Array:
    """`rows @ weight`. For the weights' gradient it transposes the small operand, where XLA would take the large."""
    return rows @ weight


def _product_gradients(operands: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    (rows, weight), as_written = operands, jax.lax.optimization_barrier
    return slope @ weight.T, as_written(as_written(slope.T) @ rows).T


_product.defvjp(lambda rows, weight: (rows @ weight, (rows, weight)), _product_gradients)


def convolve(x: Array, weight: Array, stride: int) -> Array:
    if jax.default_backend() != "cpu":
        return jax.lax.conv_general_dilated(
            x, weight, (stride,) * 2, "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
    # On a CPU, XLA's convolution gradient is ten times slower inside a loop than patches and a matrix product.
    size, _, channels, filters = weight.shape
    tops, lefts = (np.arange(0, extent - size + 1, stride) for extent in x.shape[1:3])
    corners = np.stack(np.meshgrid(tops, lefts * channels, indexing="ij"), axis=-1).reshape(-1, 2)

    def patches(image: Array) -> Array:
        return jax.vmap(lambda at: jax.lax.dynamic_slice(image, (at[0], at[1]), (size, size * channels)))(corners)

    # The branch makes XLA store the input. It would otherwise compute a pixel again for each patch that holds it.
    stored = jax.lax.cond(jnp.isnan(x.ravel()[0]), lambda: x * jnp.nan, lambda: x)
    rows = jax.vmap(patches)(stored.reshape(*x.shape[:2], -1)).reshape(-1, size * size * channels)
    multiply = _product if filters >= _MANY_FILTERS else jnp.matmul
    return multiply(rows, weight.reshape(-1, filters)).reshape(len(x), len(tops), len(lefts), filters)
