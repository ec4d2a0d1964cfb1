"""New networks, for learners to train."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jax import Array

from brittle.networks.graph import Network
from brittle.networks.inputs import Inputs
from brittle.networks.operations import Activation, Convolution, Dense, Operation, on_device

_HIDDEN_GAIN = math.sqrt(2)


@dataclass(frozen=True)
class Architecture:
    dense: tuple[int, ...]
    convolutions: tuple[tuple[int, int, int], ...] = ()  # filters, size, stride
    activation: str = "relu"


_THUMBNAIL_CNN = Architecture((128,), ((16, 6, 3), (32, 3, 2)))
_COMPACT_CNN = Architecture((128,), ((16, 8, 4), (32, 3, 2)))
NATURE_CNN = Architecture((512,), ((32, 8, 4), (64, 4, 2), (64, 3, 1)))


def default_architecture(inputs: Inputs, activation: str = "relu") -> Architecture:
    side = min(inputs.offset.shape[:2]) if inputs.image else 0
    if side < 12:
        return Architecture((64, 64), activation=activation)
    return _THUMBNAIL_CNN if side < 64 else _COMPACT_CNN


def _orthogonal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    rows = math.prod(shape[:-1])
    columns = shape[-1]
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r))
    return (q if rows >= columns else q.T).reshape(shape)


def new_network(
    inputs: Inputs, output_gains: Sequence[float], seed: int, architecture: Architecture | None = None
) -> Network:
    """An orthogonally initialised network, with one output for each gain."""
    architecture = architecture or default_architecture(inputs)
    rng = np.random.default_rng(seed)

    def weights(shape: tuple[int, ...], gain: float | np.ndarray = _HIDDEN_GAIN) -> tuple[Array, Array]:
        return on_device(gain * _orthogonal(rng, shape)), on_device(np.zeros(shape[-1]))

    activation = Activation(architecture.activation)
    operations: list[Operation] = []
    shape = (inputs.n_states,) if inputs.n_states else inputs.offset.shape
    for filters, size, stride in architecture.convolutions:
        operations += [Convolution(*weights((size, size, shape[-1], filters)), stride=stride), activation]
        shape = (*((extent - size) // stride + 1 for extent in shape[:-1]), filters)
    for width in architecture.dense:
        operations += [Dense(*weights((math.prod(shape), width))), activation]
        shape = (width,)
    operations.append(Dense(*weights((math.prod(shape), len(output_gains)), np.asarray(output_gains))))
    return Network.chain(inputs, operations)
