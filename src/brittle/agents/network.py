"""A feed-forward network that carries its own preprocessing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from brittle.agents.products import add_bias, convolve, multiply
from brittle.envs.spaces import Spaces, channels_first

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


class Inputs(eqx.Module):
    """`clip((x - offset) / scale)`. Images turn channels-last first, and all else is flattened."""

    offset: Array
    scale: Array
    clip: Array
    image: bool = eqx.field(static=True, default=False)
    n_states: int = eqx.field(static=True, default=0)  # above 0: `x - offset` is made one-hot instead

    def __call__(self, obs: Array) -> Array:
        if self.n_states:
            return jax.nn.one_hot((obs.reshape(len(obs)) - self.offset).astype(jnp.int32), self.n_states)
        x = obs.astype(jnp.float32)
        if not self.image:
            x = x.reshape(len(x), -1)
        elif x.ndim == 3:
            x = x[..., None]
        elif channels_first(x.shape[1:]):
            x = x.transpose(0, 2, 3, 1)
        return jnp.clip((x - self.offset[None]) / self.scale[None], -self.clip[None], self.clip[None])


def make_inputs(
    shape: tuple[int, ...],
    offset: np.ndarray | float = 0.0,
    scale: np.ndarray | float = 1.0,
    clip: np.ndarray | float = np.inf,
    *,
    image: bool = False,
    n_states: int = 0,
) -> Inputs:
    """`shape` is that of the features: flat, or channels-last."""
    arrays = (jnp.asarray(np.broadcast_to(value, shape), jnp.float32) for value in (offset, scale, clip))
    return Inputs(*arrays, image=image, n_states=n_states)


def standardising(spaces: Spaces, observations: np.ndarray, wider: np.ndarray | None = None) -> Inputs:
    """Inputs that standardise `observations`, but never magnify `wider` ones more than tenfold."""
    if spaces.kind == "discrete":
        return make_inputs((), float(spaces.low), n_states=spaces.n_states)
    if spaces.kind == "image":
        frames = observations[:: max(1, len(observations) // 1000)].astype(np.float32)
        frames = frames[..., None] if frames.ndim == 3 else frames
        frames = frames.transpose(0, 2, 3, 1) if channels_first(frames.shape[1:]) else frames
        mean = frames.mean(0)
        # The typical frame's, since a stack's blank frames at an episode's start would inflate the overall deviation.
        typical, overall = float(np.median((frames - mean).std((1, 2, 3)))), float((frames - mean).std())
        # Pixels that vary most, such as a score's digits, are scaled down so that they do not drown small objects.
        return make_inputs(
            mean.shape, mean, 2 * np.maximum(frames.std(0), max(typical, overall / 4) or 0.5), image=True
        )
    rows = observations.reshape(len(observations), -1).astype(np.float64)
    spread = rows.std(0)
    if wider is not None:
        spread = np.maximum(spread, 0.1 * wider.reshape(len(wider), -1).astype(np.float64).std(0))
    unscaled = (spread < 1e-8) | spaces.categorical.ravel()
    return make_inputs(spread.shape, rows.mean(0), np.where(unscaled, 1.0, spread))


@jax.custom_jvp
def _recalled(computed: Array, known: Array) -> Array:
    """`known`, with the derivative of `computed`. The compiler then drops the work that only the value needed."""
    return known


_recalled.defjvps(lambda tangent, *_: tangent, None)


class Layer(eqx.Module):
    weight: Array  # (in, out), or (height, width, in, out) for a convolution
    bias: Array
    activation: str = eqx.field(static=True)
    stride: int = eqx.field(static=True, default=0)  # 0 for a dense layer

    def sums(self, x: Array) -> Array:
        """Before the activation."""
        y = convolve(x, self.weight, self.stride) if self.stride else multiply(x.reshape(len(x), -1), self.weight)
        threaded = self.stride and self.weight.size >= _LARGE_CONVOLUTION
        return add_bias(y, self.bias) if threaded else y + jnp.broadcast_to(self.bias, y.shape)


class Network(eqx.Module):
    inputs: Inputs
    layers: tuple[Layer, ...]

    def __call__(self, obs: Array) -> Array:
        return self.traced(obs)[0]

    def traced(self, obs: Array, known: Sequence[Array] = ()) -> tuple[Array, tuple[Array, ...]]:
        """The outputs, and the hidden layers' sums. Given those as `known`, a gradient needs no second pass."""
        x, sums = self.inputs(obs), []
        for index, layer in enumerate(self.layers):
            sums.append(_recalled(layer.sums(x), known[index]) if index < len(known) else layer.sums(x))
            x = ACTIVATIONS[layer.activation](sums[-1])
        return x, tuple(sums[:-1])

    def scores(self, obs: Array) -> Array:
        return self(obs)

    @property
    def n_outputs(self) -> int:
        return len(self.layers[-1].bias)

    def parameters(self) -> Array:
        """All weights as one vector, which an optimiser updates in a few operations."""
        return ravel_pytree(self.layers)[0]

    def with_parameters(self, parameters: Array) -> "Network":
        return replace(self, layers=ravel_pytree(self.layers)[1](parameters))

    def then(self, matrix: Array) -> "Network":
        """The network whose outputs are this one's times `matrix`."""
        last = self.layers[-1]
        weight, bias = (
            jnp.matmul(part, matrix.astype(part.dtype), precision="highest") for part in (last.weight, last.bias)
        )
        return replace(self, layers=(*self.layers[:-1], Layer(weight, bias, "identity")))


@dataclass(frozen=True)
class Architecture:
    dense: tuple[int, ...]
    convolutions: tuple[tuple[int, int, int], ...] = ()  # filters, size, stride
    activation: str = "relu"


COMPACT_CNN = Architecture((128,), ((16, 6, 3), (32, 3, 2)))
NATURE_CNN = Architecture((512,), ((32, 8, 4), (64, 4, 2), (64, 3, 1)))


def default_architecture(inputs: Inputs, activation: str = "relu") -> Architecture:
    large_image = inputs.image and min(inputs.offset.shape[:2]) >= 12
    return COMPACT_CNN if large_image else Architecture((64, 64), activation=activation)


def _orthogonal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    rows, columns = math.prod(shape[:-1]), shape[-1]
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r))
    return (q if rows >= columns else q.T).reshape(shape)


def new_network(
    inputs: Inputs, output_gains: Sequence[float], seed: int, architecture: Architecture | None = None
) -> Network:
    """An orthogonally initialised network, with one output for each gain."""
    architecture = architecture or default_architecture(inputs)
    rng = np.random.default_rng(seed)

    def layer(shape: tuple[int, ...], gain: float | np.ndarray, activation: str, stride: int = 0) -> Layer:
        weight = jnp.asarray(gain * _orthogonal(rng, shape), jnp.float32)
        return Layer(weight, jnp.asarray(np.zeros(shape[-1], np.float32)), activation, stride)

    layers, shape = [], (inputs.n_states,) if inputs.n_states else inputs.offset.shape
    for filters, size, stride in architecture.convolutions:
        layers.append(layer((size, size, shape[-1], filters), math.sqrt(2), architecture.activation, stride))
        shape = (*((extent - size) // stride + 1 for extent in shape[:-1]), filters)
    for width in architecture.dense:
        layers.append(layer((math.prod(shape), width), math.sqrt(2), architecture.activation))
        shape = (width,)
    layers.append(layer((math.prod(shape), len(output_gains)), np.asarray(output_gains), "identity"))
    return Network(inputs, tuple(layers))
