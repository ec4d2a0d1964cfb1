"""The weights of a Stable-Baselines3 policy, taken layer by layer, and their wiring into a network."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from brittle.agents.request import WAY_OUT
from brittle.errors import InputError
from brittle.networks import MEMORY, Activation, Convolution, Dense, Inputs, Network, Node, Operation
from brittle.networks.operations import Concatenate, LSTMCell, Slice, on_device

_NOT_USED_TO_ACT = (
    "q_net_target.",
    "quantile_net_target.",
    "value_net.",
    "mlp_extractor.value_net.",
    "vf_features_extractor.",
    "critic.",
    "critic_target.",
    "actor_target.",
    "lstm_critic.",
    # Early releases could give gSDE's noise a network of its own.
    "sde_features_extractor.",
    "actor.sde_features_extractor.",
)
_NATURE_STRIDES = (4, 2, 1)

Layer = tuple[np.ndarray, np.ndarray]  # PyTorch's weight and bias


def cannot_rebuild(what: str) -> InputError:
    return InputError(f"This agent has {what}, which brittle cannot rebuild exactly. {WAY_OUT}")


def dense_layer(weight: np.ndarray, bias: np.ndarray, activation: str) -> list[Operation]:
    """From PyTorch's weights, which have the axes (out, in)."""
    return [Dense(on_device(weight.T), on_device(bias)), Activation(activation)]


def dense_layers(layers: Sequence[Layer], activation: str) -> list[Operation]:
    return [operation for layer in layers for operation in dense_layer(*layer, activation)]


class Weights:
    """Each is taken once, so that any that the reader did not understand is left over."""

    def __init__(self, state: dict[str, np.ndarray]) -> None:
        named = {name.replace("_orig_mod.", ""): weight for name, weight in state.items()}  # of `torch.compile`
        self._unread = {name: weight for name, weight in named.items() if not name.startswith(_NOT_USED_TO_ACT)}

    def has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self._unread)

    def take(self, name: str) -> np.ndarray:
        return self._unread.pop(name)

    def discard(self, prefix: str) -> None:
        self._unread = {name: weight for name, weight in self._unread.items() if not name.startswith(prefix)}

    def check_all_taken(self) -> None:
        if self._unread:
            raise cannot_rebuild(f"the weights {next(iter(self._unread))}")

    def _bias(self, name: str, weight: np.ndarray) -> np.ndarray:
        return self._unread.pop(name, np.zeros(len(weight), np.float32))

    def layer(self, name: str) -> Layer:
        weight = self.take(f"{name}.weight")
        return weight, self._bias(f"{name}.bias", weight)

    def sequence(self, name: str) -> list[Layer]:
        """Of a Sequential that has an activation after each layer."""
        layers = []
        while self.has(f"{name}.{2 * len(layers)}.weight"):
            layers.append(self.layer(f"{name}.{2 * len(layers)}"))
        return layers

    def extractor(self, name: str) -> list[Operation]:
        """A NatureCNN's layers. The other standard extractors only flatten."""
        if self.has(f"{name}.extractors."):
            raise cannot_rebuild("a multi-input policy with an image among its inputs")
        operations: list[Operation] = []
        for (weight, bias), stride in zip(self.sequence(f"{name}.cnn"), _NATURE_STRIDES, strict=False):
            convolution = Convolution(on_device(weight.transpose(2, 3, 1, 0)), on_device(bias), stride)
            operations += [convolution, Activation("relu")]
        return operations + dense_layers(self.sequence(f"{name}.linear"), "relu")

    def lstm(self, name: str) -> list[Operation]:
        """For each layer, the gates' sums over its input and then its cell. `wired` connects the memory."""
        if self.has(f"{name}.weight_hr_"):
            raise cannot_rebuild("an LSTM with projections")
        if self.has(f"{name}.weight_ih_l0_reverse"):
            raise cannot_rebuild("a bidirectional LSTM")
        operations: list[Operation] = []
        index = 0
        while self.has(f"{name}.weight_ih_l{index}"):
            weight = self.take(f"{name}.weight_ih_l{index}")
            bias = self._bias(f"{name}.bias_ih_l{index}", weight) + self._bias(f"{name}.bias_hh_l{index}", weight)
            recurrent = self.take(f"{name}.weight_hh_l{index}")
            operations += [*dense_layer(weight, bias, "identity"), LSTMCell(on_device(recurrent.T))]
            index += 1
        return operations


def flattening_channels_last(operations: list[Operation], channels: int) -> list[Operation]:
    """PyTorch flattens an image channels first, so the first dense layer's rows change places."""
    operations = list(operations)
    for index, operation in enumerate(operations):
        if isinstance(operation, Convolution):
            channels = len(operation.bias)
        elif isinstance(operation, Dense):
            weight = np.asarray(operation.weight)
            reordered = weight.reshape(channels, -1, weight.shape[1]).swapaxes(0, 1).reshape(weight.shape)
            operations[index] = Dense(on_device(reordered), operation.bias)
            break
    return operations


def _with_cell(network: Network, cell: LSTMCell) -> Network:
    """The cell's state joins the end of the memory, and its output is the network's."""
    hidden = len(cell.recurrent)
    start = sum(network.memory_shape)
    stop = start + 2 * hidden
    sums = len(network.nodes)
    state = sums + 2
    nodes = [*network.nodes, Node(Slice(start, stop), (MEMORY,)), Node(cell, (sums, sums + 1))]
    if network.memory_shape:
        nodes.append(Node(Concatenate(), (network.remembered, state)))
    output = Node(Slice(0, hidden), (state,))
    return replace(network, nodes=(*nodes, output), memory_shape=(stop,), remembered=len(nodes))


def wired(inputs: Inputs, operations: list[Operation]) -> Network:
    network = Network(inputs, ())
    for operation in operations:
        network = _with_cell(network, operation) if isinstance(operation, LSTMCell) else network.followed_by(operation)
    return network
