"""A network: its preprocessing, then operations that each read earlier values."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle.networks.inputs import Inputs
from brittle.networks.operations import Activation, Affine, Convolution, Dense, Operation, on_device
from brittle.pytrees import Module


@jax.custom_jvp
def _recalled(computed: Array, known: Array) -> Array:
    """`known`, with the derivative of `computed`. The compiler then drops the work that only the value needed."""
    return known


_recalled.defjvps(lambda tangent, *_: tangent, None)


class Node(Module):
    operation: Operation
    reads: tuple[int, ...] = eqx.field(static=True)  # 0 is the preprocessed observation, and n the nth node's result


class Network(Module):
    inputs: Inputs
    nodes: tuple[Node, ...]  # the last gives the outputs

    @staticmethod
    def chain(inputs: Inputs, operations: Iterable[Operation]) -> "Network":
        """Each operation reads the one before it. Identities are left out, so that equal networks compile once."""
        kept = (operation for operation in operations if not _is_identity(operation))
        return Network(inputs, tuple(Node(operation, (index,)) for index, operation in enumerate(kept)))

    def __call__(self, obs: Array) -> Array:
        return self.forward(obs)[0]

    def forward(self, obs: Array, known: Sequence[Array] = ()) -> tuple[Array, tuple[Array, ...]]:
        """The outputs, and the hidden layers' preactivations. Given those as `known`, a gradient needs no new pass."""
        values = [self.inputs(obs)]
        preactivations = []
        for node in self.nodes:
            value = node.operation(*(values[index] for index in node.reads))
            if isinstance(node.operation, Affine) and len(values) < len(self.nodes):
                if known:
                    value = _recalled(value, known[len(preactivations)])
                preactivations.append(value)
            values.append(value)
        return values[-1], tuple(preactivations)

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
        return jax.eval_shape(self.__call__, jax.ShapeDtypeStruct((1, *self.inputs.offset.shape), jnp.float32)).shape[
            -1
        ]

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

    def then(self, matrix: Array | np.ndarray) -> "Network":
        """The network whose outputs are this one's times `matrix`. A final dense layer absorbs it."""
        *earlier, last = self.nodes
        layer = last.operation
        if not isinstance(layer, Dense):
            product = Dense(jnp.asarray(matrix, jnp.float32), on_device(np.zeros(matrix.shape[1])))
            return replace(self, nodes=(*self.nodes, Node(product, (len(self.nodes),))))
        weight = jnp.matmul(layer.weight, matrix.astype(np.float32), precision="highest")
        bias = jnp.matmul(layer.bias, matrix.astype(np.float32), precision="highest")
        return replace(self, nodes=(*earlier, Node(Dense(weight, bias), last.reads)))

    def reordered(self, order: np.ndarray) -> "Network":
        """The same function, of flat observations whose feature `i` is this network's feature `order[i]`."""

        def permuted(array: Array) -> Array:
            return on_device(np.asarray(array)[order])

        def adapted(node: Node) -> Node:
            if 0 not in node.reads:
                return node
            assert isinstance(node.operation, Dense), "only a dense layer can take its features in another order"
            return Node(Dense(permuted(node.operation.weight), node.operation.bias), node.reads)

        return Network(jax.tree.map(permuted, self.inputs), tuple(map(adapted, self.nodes)))


def _is_identity(operation: Operation) -> bool:
    return isinstance(operation, Activation) and operation.name == "identity"
