"""A network as named tensors and a layout that JSON can hold."""

from collections import ChainMap
from dataclasses import fields
from typing import Any, NotRequired, TypedDict

import jax
import numpy as np
from jax import Array

from brittle.networks.graph import Network, Node
from brittle.networks.inputs import Inputs
from brittle.networks.onnx.program import Program
from brittle.networks.operations import OPERATIONS, Activation, Affine, Convolution, Dense, Operation

_INPUT_ARRAYS = ("offset", "scale", "clip")
# A program is built from other operations, so their module cannot name it.
_KINDS = ChainMap(OPERATIONS, {"onnx-program": Program})


class StoredLayer(TypedDict):
    activation: str
    stride: int  # 0 for a dense layer


class StoredNode(TypedDict):
    operation: str
    reads: list[int]
    settings: dict[str, object]


class StoredNetwork(TypedDict):
    """A plain chain has `layers`, which every release reads and which fingerprints hash. Any other has `nodes`."""

    image: bool
    n_states: int
    layers: NotRequired[list[StoredLayer]]
    nodes: NotRequired[list[StoredNode]]
    memory_shape: NotRequired[list[int]]
    remembered: NotRequired[int]


def _as_layers(network: Network) -> list[StoredLayer] | None:
    """None unless it is a chain of dense and convolutional layers, each with at most one activation."""
    layers: list[StoredLayer] = []
    for operation in network.operations:
        if isinstance(operation, Dense | Convolution):
            stride = operation.stride if isinstance(operation, Convolution) else 0
            layers.append(StoredLayer(activation="identity", stride=stride))
        elif isinstance(operation, Activation) and layers and layers[-1]["activation"] == "identity":
            layers[-1]["activation"] = operation.name
        else:
            return None
    return layers if network.is_chain else None


def _field_names(kind: type[Operation], *, static: bool) -> list[str]:
    return [field.name for field in fields(kind) if field.metadata.get("static", False) == static]


def _as_stored(node: Node) -> StoredNode:
    kind = type(node.operation)
    return StoredNode(
        operation=next(name for name, listed in _KINDS.items() if listed is kind),
        reads=list(node.reads),
        settings={name: getattr(node.operation, name) for name in _field_names(kind, static=True)},
    )


def pack(network: Network, prefix: str, tensors: dict[str, Array]) -> StoredNetwork:
    """Adds the network's arrays to `tensors`."""
    layout = StoredNetwork(image=network.inputs.image, n_states=network.inputs.n_states)
    operations = network.operations
    if layers := _as_layers(network):
        layout["layers"] = layers
        operations = [operation for operation in operations if isinstance(operation, Affine)]
    else:
        layout["nodes"] = [_as_stored(node) for node in network.nodes]
    if network.memory_shape:
        layout["memory_shape"] = list(network.memory_shape)
        layout["remembered"] = network.remembered
    tensors |= {f"{prefix}.{name}": getattr(network.inputs, name) for name in _INPUT_ARRAYS}
    for index, operation in enumerate(operations):
        for name in _field_names(type(operation), static=False):
            key = f"{prefix}.{index}.{name}"
            weights = getattr(operation, name)
            is_list = isinstance(weights, tuple)
            tensors |= {f"{key}.{place}": part for place, part in enumerate(weights)} if is_list else {key: weights}
    return layout


def unpack(layout: StoredNetwork, prefix: str, tensors: dict[str, np.ndarray]) -> Network:
    def array(name: str) -> Array:
        return jax.device_put(tensors[f"{prefix}.{name}"])

    def arrays(name: str) -> tuple[Array, ...]:
        count = sum(key.startswith(f"{prefix}.{name}.") for key in tensors)
        return tuple(array(f"{name}.{place}") for place in range(count))

    def operation(kind: type[Operation], index: int, **settings: Any) -> Operation:
        read = arrays if kind is Program else array
        weights: dict[str, Any] = {name: read(f"{index}.{name}") for name in _field_names(kind, static=False)}
        return kind(**weights, **settings)

    inputs = Inputs(*map(array, _INPUT_ARRAYS), image=layout["image"], n_states=layout["n_states"])
    if "nodes" in layout:
        nodes = (
            Node(operation(_KINDS[node["operation"]], index, **node["settings"]), tuple(node["reads"]))
            for index, node in enumerate(layout["nodes"])
        )
        return Network(inputs, tuple(nodes), tuple(layout.get("memory_shape", ())), layout.get("remembered", 0))
    operations = []
    for index, layer in enumerate(layout.get("layers", ())):
        stride = layer["stride"]
        operations.append(operation(Convolution, index, stride=stride) if stride else operation(Dense, index))
        operations.append(Activation(layer["activation"]))
    return Network.chain(inputs, operations)
