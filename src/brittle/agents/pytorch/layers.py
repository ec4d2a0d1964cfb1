"""The layers that a state dict's tensors make."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from brittle.agents.extras import says
from brittle.agents.wiring import Signal, Wiring

Kind = Literal["linear", "layer norm", "batch norm", "rms norm", "prelu"]
Tensors = dict[str, np.ndarray]
# A noisy layer acts with its means once it is deployed.
_WEIGHT = re.compile(r"weight|(weight|w)_(mu|mean)|(mu|mean)_(weight|w)", re.IGNORECASE)
_BIAS = re.compile(r"bias|(bias|b)_(mu|mean)|(mu|mean)_(bias|b)", re.IGNORECASE)
_NOISE = r"sigma|sig|eps|epsilon|noise"
_BATCH_NORM = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True, eq=False)
class Layer:
    name: str  # the dotted path to it
    kind: Kind
    tensors: tuple[np.ndarray, ...]
    inputs: int
    outputs: int
    keys: frozenset[str]  # of the tensors that it accounts for
    is_embedding: bool = False  # a linear layer of one-hot states, which an activation may or may not follow

    @property
    def path(self) -> list[str]:
        return self.name.split(".")

    @property
    def parent(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def is_numbered(self) -> bool:
        return self.path[-1].isdigit()

    def applied(self, wiring: Wiring, x: Signal) -> Signal:
        """With PyTorch's default epsilons, which a state dict does not keep."""
        match self.kind:
            case "linear":
                return wiring.dense(x, self.tensors[0].T, *self.tensors[1:])
            case "layer norm":
                return wiring.operator("LayerNormalization", x, *self.tensors)
            case "batch norm":
                return wiring.operator("BatchNormalization", x, *self.tensors)
            case "rms norm":
                return wiring.operator("RMSNormalization", x, *self.tensors, epsilon=float(np.finfo(np.float32).eps))
            case "prelu":
                return wiring.operator("PRelu", x, *self.tensors)


def _layer(name: str, own: Tensors, previous: Layer | None, n_states: int) -> Layer | None:
    def made(kind: Kind, used: list[str], inputs: int, outputs: int, *tensors: np.ndarray) -> Layer:
        keys = frozenset(f"{name}.{key}".lstrip(".") for key in used)
        return Layer(name, kind, tensors or tuple(own[key] for key in used), inputs, outputs, keys)

    if "num_batches_tracked" in own or all(key in own for key in _BATCH_NORM):
        size = own["running_mean"].size
        own = {"weight": np.ones(size), "bias": np.zeros(size)} | own
        return made("batch norm", list(own), size, size, *(own[key] for key in _BATCH_NORM))
    weights = list(filter(_WEIGHT.fullmatch, own))
    if len(weights) != 1:
        return None
    weight = own[weights[0]]
    used = weights + [key for key in own if _BIAS.fullmatch(key) and own[key].shape == weight.shape[:1]][:1]
    if weight.ndim == 2:
        is_embedding = len(used) == 1 and len(weight) == n_states and says(name, r"emb\w*|\w*embedding")
        weight = weight.T if is_embedding else weight
        noise = [key for key in own if says(key, _NOISE)]
        layer = made("linear", used + noise, weight.shape[1], len(weight), weight, *(own[key] for key in used[1:]))
        return replace(layer, is_embedding=is_embedding)
    if weight.ndim != 1:
        return None
    if len(used) == 2:
        return made("layer norm", used, len(weight), len(weight))
    if says(name, r"rms\w*"):
        return made("rms norm", used, len(weight), len(weight))
    parent, _, number = name.rpartition(".")
    if len(weight) == 1 and number.isdigit() and previous and previous.parent == parent:
        return made("prelu", used, previous.outputs, previous.outputs)
    return None


def layers_of(tensors: Tensors, n_states: int) -> list[Layer]:
    """In the file's order. Tensors that make no layer of a known kind are left."""
    modules: dict[str, Tensors] = defaultdict(dict)
    for key, tensor in tensors.items():
        name, _, own_name = key.rpartition(".")
        modules[name][own_name] = tensor
    layers: list[Layer] = []
    for name, own in modules.items():
        if layer := _layer(name, own, layers[-1] if layers else None, n_states):
            layers.append(layer)
    return layers
