"""What a network's nodes compute. To add an operation, write its class and name it in OPERATIONS."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from brittle import host
from brittle.networks.distributions import masked
from brittle.networks.products import add_bias, convolve, multiply
from brittle.pytrees import Module

RECENT = 0.1  # the rates of a history's two moving averages
LASTING = 0.01
_LEAK = 0.05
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


@jax.custom_jvp
def leaky_clip(x: Array, low: Array, high: Array) -> Array:
    """An exact clip that lets a little of the gradient through, or a saturated agent would hide from attacks."""
    return jnp.clip(x, low, high)


leaky_clip.defjvps(lambda tangent, clipped, x, *_: tangent * jnp.where(clipped == x, 1, _LEAK), None, None)


@final
class Clip(Operation):
    limit: float = eqx.field(static=True)  # either side of 0

    def __call__(self, *operands: Array) -> Array:
        (x,) = operands
        return leaky_clip(x, jnp.float32(-self.limit), jnp.float32(self.limit))


@final
class Slice(Operation):
    start: int = eqx.field(static=True)
    stop: int = eqx.field(static=True)

    def __call__(self, *operands: Array) -> Array:
        (x,) = operands
        return x[:, self.start : self.stop]


@final
class Concatenate(Operation):
    def __call__(self, *operands: Array) -> Array:
        return jnp.concatenate(operands, axis=-1)


@final
class Choice(Operation):
    """The best legal action, one-hot. It reads the scores and the mask, which is None where all are legal."""

    def __call__(self, *operands: Array) -> Array:
        scores, mask = operands
        return jax.nn.one_hot(masked(scores, mask).argmax(-1), scores.shape[-1])


@final
class LSTMCell(Operation):
    """From the gates' sums over the input, and the state, to the next state: the output and then the cell.

    The gates are in PyTorch's order: input, forget, candidate, output.
    """

    recurrent: Array  # (hidden, 4 × hidden)

    def __call__(self, *operands: Array) -> Array:
        sums, state = operands
        output, cell = jnp.split(state, 2, axis=1)
        admit, keep, candidate, reveal = jnp.split(sums + output @ self.recurrent, 4, axis=1)
        cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        return jnp.concatenate([jax.nn.sigmoid(reveal) * jnp.tanh(cell), cell], axis=1)


@final
class History(Operation):
    """A memory that needs no training, and is its own result. It reads the features and itself.

    Along the last axis it holds the features, and their changes in the last `depth` steps. A `long` one adds the
    episode's first features, two moving averages, and the highest and lowest so far. Last comes the count of steps,
    which only a long one takes past 1.
    """

    depth: int = eqx.field(static=True)
    long: bool = eqx.field(static=True, default=False)

    def shape(self, features: tuple[int, ...]) -> tuple[int, ...]:
        return (*features[:-1], features[-1] * (1 + self.depth + 5 * self.long) + 1)

    def __call__(self, *operands: Any) -> Any:
        x, memory = operands
        xp = host.namespace(x)
        steps = memory[..., -1:]
        width = x.shape[-1]
        previous, *parts = (memory[..., start : start + width] for start in range(0, memory.shape[-1] - 1, width))
        onward = [x, (x - previous) * (steps > 0), *parts[: self.depth - 1]]
        if not self.long:
            return xp.concatenate([*onward, xp.ones_like(steps)], axis=-1)
        first, recent, lasting, highest, lowest = (xp.where(steps > 0, part, x) for part in parts[self.depth :])
        averages = [recent + RECENT * (x - recent), lasting + LASTING * (x - lasting)]
        extremes = [xp.maximum(highest, x), xp.minimum(lowest, x)]
        return xp.concatenate([*onward, first, *averages, *extremes, steps + 1], axis=-1)


# Stored files use these names.
OPERATIONS: dict[str, type[Operation]] = {
    "dense": Dense,
    "convolution": Convolution,
    "activation": Activation,
    "clip": Clip,
    "slice": Slice,
    "concatenate": Concatenate,
    "choice": Choice,
    "lstm-cell": LSTMCell,
    "history": History,
}
