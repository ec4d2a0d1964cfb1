"""What a network's nodes compute. To add an operation, write its class and name it in OPERATIONS."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from brittle.networks.products import add_bias, convolve, multiply
from brittle.pytrees import Module

_LARGE_CONVOLUTION = 8192  # weights; only networks with such layers are trained on several threads
# Named as PyTorch's classes, in lower case, and with PyTorch's default arguments.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "elu": jax.nn.elu,
    "celu": jax.nn.celu,
    "selu": jax.nn.selu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
    "mish": jax.nn.mish,
    "relu6": jax.nn.relu6,
    "leakyrelu": jax.nn.leaky_relu,
    "sigmoid": jax.nn.sigmoid,
    "logsigmoid": jax.nn.log_sigmoid,
    "softplus": jax.nn.softplus,
    "softsign": jax.nn.soft_sign,
    "hardtanh": jax.nn.hard_tanh,
    "hardswish": jax.nn.hard_swish,
    "hardsigmoid": jax.nn.hard_sigmoid,
    "tanhshrink": lambda x: x - jnp.tanh(x),
}


def on_device(values: ArrayLike) -> Array:
    """In single precision. `jnp.asarray` would compile a program for each new shape."""
    return jax.device_put(np.array(values, np.float32, order="C"))


class Operation(Module):
    """A function of batches. Its arrays are weights, which learners train, and its static fields are settings."""

    @abstractmethod
    def __call__(self, *operands: Array) -> Array: ...


class Affine(Operation):
    """A product with weights, plus a bias. Nearly all of a network's work is in these."""

    weight: Array
    bias: Array


@final
class Dense(Affine):
    """`weight` has the axes (in, out). Each operand in the batch is flattened first."""

    def __call__(self, *operands: Array) -> Array:
        (x,) = operands
        y = multiply(x.reshape(len(x), -1), self.weight)
        return y + jnp.broadcast_to(self.bias, y.shape)


@final
class Convolution(Affine):
    """Of channels-last images, without padding. `weight` has the axes (height, width, in, out)."""

    stride: int = eqx.field(static=True)

    def __call__(self, *operands: Array) -> Array:
        (x,) = operands
        y = convolve(x, self.weight, self.stride)
        if self.weight.size >= _LARGE_CONVOLUTION:
            return add_bias(y, self.bias)
        return y + jnp.broadcast_to(self.bias, y.shape)


@final
class Activation(Operation):
    name: str = eqx.field(static=True)  # one of ACTIVATIONS

    def __call__(self, *operands: Array) -> Array:
        return ACTIVATIONS[self.name](*operands)


# Stored files use these names.
OPERATIONS: dict[str, type[Operation]] = {"dense": Dense, "convolution": Convolution, "activation": Activation}
