"""A network: its preprocessing, then operations that each read earlier values."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.networks.inputs import Inputs
from brittle.networks.operations import Activation, Affine, Convolution, Dense, Operation, on_device
from brittle.pytrees import Module


@jax.custom_jvp
def _recalled(computed: Array, known: Array) -> Array:
    """`known`, with the derivative of `computed`. The compiler then drops the work that only the value needed."""
    return known


_recalled.defjvps(lambda tangent, *_: tangent, None)


MEMORY = -1
MASK = -2


class Node(Module):
    operation: Operation
    # 0 is the preprocessed observation, and n the nth node's result. There are also MEMORY and MASK.
    reads: tuple[int, ...] = eqx.field(static=True)


class Network(Module):
    inputs: Inputs
    nodes: tuple[Node, ...]  # the last gives the outputs
    memory_shape: tuple[int, ...] = eqx.field(static=True, default=())  # zeros at an episode's start; () for none
    remembered: int = eqx.field(static=True, default=0)  # the node whose result is the next step's memory

    @staticmethod
    def chain(inputs: Inputs, operations: Iterable[Operation]) -> "Network":
        return Network(inputs, ()).followed_by(*operations)

    def __call__(self, obs: Array) -> Array:
        """Each observation is taken as an episode's first."""
        return self.step(self.init(obs), obs)[1]

    def init(self, obs: Any) -> Any:
        """The memory of episodes that begin with these observations."""
        return host.namespace(obs).zeros((len(obs), *self.memory_shape), np.float32) if self.memory_shape else ()

    def step(self, memory: Any, obs: Array, mask: Array | None = None) -> tuple[Any, Array]:
        """The next memory, and the outputs."""
        values = self._values({MEMORY: memory, MASK: mask}, obs, ())
        return values[self.remembered] if self.memory_shape else (), values[len(self.nodes)]

    def forward(self, obs: Array, known: Sequence[Array] = ()) -> tuple[Array, tuple[Array, ...]]:
        """The outputs, and the hidden layers' preactivations. Given those as `known`, a gradient needs no new pass."""
        values = self._values({}, obs, known)
        return values[len(self.nodes)], tuple(values[index] for index in self._hidden_layers)

    @property
    def _hidden_layers(self) -> list[int]:
        return [index for index, node in enumerate(self.nodes[:-1], 1) if isinstance(node.operation, Affine)]

    def _values(self, given: dict[int, Any], obs: Array, known: Sequence[Array]) -> dict[int, Any]:
        values = given | {0: self.inputs(obs)}
        recalled = dict(zip(self._hidden_layers, known, strict=False))
        for index, node in enumerate(self.nodes, 1):
            value = node.operation(*(values[read] for read in node.reads))
            values[index] = _recalled(value, recalled[index]) if index in recalled else value
        return values

    @property
    def operations(self) -> tuple[Operation, ...]:
        return tuple(node.operation for node in self.nodes)

    @property
    def is_chain(self) -> bool:
        return all(node.reads == (index,) for index, node in enumerate(self.nodes))

    @property
    def is_convolutional(self) -> bool:
        return any(isinstance(operation, Convolution) for operation in self.operations)

    @property
    def n_outputs(self) -> int:
        last = self.nodes[-1].operation
        if isinstance(last, Dense):  # the usual case needs no tracing
            return len(last.bias)
        return jax.eval_shape(self.__call__, jax.ShapeDtypeStruct((1, *self.inputs.offset.shape), jnp.float32)).shape[1]

    @property
    def n_parameters(self) -> int:
        return sum(weights.size for weights in jax.tree.leaves(self.nodes))

    def is_finite(self) -> bool:
        return all(np.isfinite(weights).all() for weights in jax.tree.leaves(self.nodes))

    def parameters(self) -> Array:
        """All weights as one vector, which an optimiser updates in a few operations."""
        return jnp.concatenate([weights.ravel() for weights in jax.tree.leaves(self.nodes)])

    def with_parameters(self, parameters: Array) -> "Network":
        leaves, structure = jax.tree.flatten(self.nodes)
        parts = jnp.split(parameters, list(itertools.accumulate(leaf.size for leaf in leaves[:-1])))
        shaped = [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
        return replace(self, nodes=jax.tree.unflatten(structure, shaped))

    def followed_by(self, *operations: Operation) -> "Network":
        """Each reads the one before it. Identities are left out, so that equal networks compile once."""
        kept = (operation for operation in operations if not _is_identity(operation))
        added = (Node(operation, (index,)) for index, operation in enumerate(kept, len(self.nodes)))
        return replace(self, nodes=(*self.nodes, *added))

    def then(self, matrix: Array | np.ndarray, offset: Any = None) -> "Network":
        """The network whose outputs are this one's times `matrix`, plus `offset`. A final dense layer absorbs that."""
        *earlier, last = self.nodes
        layer = last.operation
        if not isinstance(layer, Dense):
            bias = np.zeros(matrix.shape[1]) if offset is None else offset
            return self.followed_by(Dense(jnp.asarray(matrix, jnp.float32), on_device(bias)))
        weight = jnp.matmul(layer.weight, matrix.astype(np.float32), precision="highest")
        bias = jnp.matmul(layer.bias, matrix.astype(np.float32), precision="highest")
        bias = bias if offset is None else bias + offset.astype(np.float32)
        return replace(self, nodes=(*earlier, Node(Dense(weight, bias), last.reads)))

    def reordered(self, order: np.ndarray) -> "Network":
        """The same function, of flat observations whose feature `i` is this network's feature `order[i]`."""
        inputs = jax.tree.map(lambda array: on_device(np.asarray(array)[order]), self.inputs)
        readers = [node for node in self.nodes if 0 in node.reads]
        if all(isinstance(node.operation, Dense) for node in readers):
            nodes = (_with_rows(node, order) if 0 in node.reads else node for node in self.nodes)
            return replace(self, inputs=inputs, nodes=tuple(nodes))
        restoring = Node(Dense(on_device(np.eye(len(order))[order]), on_device(np.zeros(len(order)))), (0,))
        later = (Node(node.operation, tuple(read + (read >= 0) for read in node.reads)) for node in self.nodes)
        return replace(self, inputs=inputs, nodes=(restoring, *later), remembered=self.remembered + 1)


def _with_rows(node: Node, order: np.ndarray) -> Node:
    assert isinstance(node.operation, Dense)
    return Node(Dense(on_device(np.asarray(node.operation.weight)[order]), node.operation.bias), node.reads)


def _is_identity(operation: Operation) -> bool:
    return isinstance(operation, Activation) and operation.name == "identity"
