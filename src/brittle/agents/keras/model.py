"""From a Keras model's description to an agent."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from brittle.agents.base import NetworkAgent
from brittle.agents.heads import agent_ending_in
from brittle.agents.keras.file import KerasFile, layers_in
from brittle.agents.keras.layers import IDLE, TENSORFLOW_FUNCTIONS, Call, applied, array_in
from brittle.agents.observing import Sizes
from brittle.agents.request import WAY_OUT, Request
from brittle.agents.statistics import Statistics
from brittle.agents.wiring import Signal, Wiring, begin_wiring
from brittle.errors import InputError

_MODELS = ("Sequential", "Functional", "Model")
_SCALING = (
    "Rescaling",
    "Normalization",
    "BatchNormalization",
    "LayerNormalization",
    "Multiply",
    "Divide",
    "TrueDivide",
)
_MOST_LAYERS = 300


class Use(NamedTuple):
    """One call of a layer, which a model may call several times."""

    layer: str
    number: int = 0
    output: int = 0


def _is_use(value: Any) -> bool:
    return isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str)


def _operands(given: Any) -> list[Use | np.ndarray]:
    """From any of the ways in which Keras has written what a layer is called with."""
    if isinstance(given, dict) and "args" in given:
        return _operands(given["args"])
    if isinstance(given, dict) and given.get("class_name") == "__keras_tensor__":
        return [Use(*given["config"]["keras_history"])]
    if isinstance(given, dict) and "class_name" not in given:
        return _operands(list(given.values()))
    if _is_use(given):
        first = array_in(given[2]) if given[0] == "_CONSTANT_VALUE" else Use(*given[:3])
        return [first, *(_operands(given[3]["y"]) if given[3:] and "y" in given[3] else [])]
    if isinstance(given, list):
        is_array = all(isinstance(part, int | float) for part in given)
        return [array_in(given)] if is_array else [operand for part in given for operand in _operands(part)]
    return [array_in(given)]


def _keywords(node: Any) -> dict[str, Any]:
    """Those with which Keras 2 calls one of TensorFlow's functions."""
    return node[3] if _is_use(node) and node[3:] else {}


def _kind(layer: dict[str, Any]) -> str:
    is_standard = layer.get("module", "keras").startswith(("keras", "tf_keras")) or layer["class_name"] in _MODELS
    kind = layer["class_name"] if is_standard else f"{layer.get('module')}.{layer['class_name']}"
    return TENSORFLOW_FUNCTIONS.get(layer["config"].get("function"), kind) if kind == "TFOpLambda" else kind


@dataclass(frozen=True)
class _Graph:
    """A model, or one within it, whose layers' weights are named after `prefix`."""

    model: dict[str, Any]
    file: KerasFile
    prefix: str = ""

    @functools.cached_property
    def layers(self) -> dict[str, dict[str, Any]]:
        return {layer.get("name", layer["config"]["name"]): layer for layer in layers_in(self.model)}

    @property
    def is_sequential(self) -> bool:
        return self.model["class_name"] == "Sequential"

    @property
    def outputs(self) -> list[Any]:
        return [Use([*self.layers][-1])] if self.is_sequential else _operands(self.model["config"]["output_layers"])

    def _node(self, use: Use) -> Any:
        nodes = self.layers[use.layer].get("inbound_nodes") or [[]]
        return nodes[min(use.number, len(nodes) - 1)]  # a model within another counts its own making as a call

    def reads(self, use: Use) -> list[Any]:
        """Nothing, for the layer that is given the model's input."""
        if not self.is_sequential:
            return _operands(self._node(use)) if self._node(use) else []
        names = list(self.layers)
        return [Use(name) for name in names[: names.index(use.layer)][-1:]]

    def needed(self, result: Use) -> list[Use]:
        """Each after those that it reads."""
        order: dict[Use, None] = {}

        def visit(use: Use) -> None:
            for read in self.reads(use):
                if isinstance(read, Use) and read not in order:
                    visit(read)
            order[use] = None

        visit(result)
        return list(order)

    def result(self, use: Use, wiring: Wiring, x: Signal) -> Signal:
        signals: dict[Use, Signal] = {}
        for one in self.needed(use):
            layer = self.layers[one.layer]
            operands = [signals[read] if isinstance(read, Use) else read for read in self.reads(one)] or [x]
            name = self.prefix + one.layer
            if _kind(layer) not in _MODELS:
                config = layer["config"] | _keywords(self._node(one))
                weights = self.file.weights.get(name, [])
                signals[one] = applied(Call(wiring, _kind(layer), config, weights, operands, self.file.version))
            elif len(operands) == 1 and isinstance(operands[0], Signal):
                inner = _Graph(layer, self.file, f"{name}/")
                signals[one] = inner.result(inner.outputs[one.output], wiring, operands[0])
            else:
                raise InputError(f"The inner model {name} has several inputs, which brittle cannot rebuild. {WAY_OUT}")
        return signals[use]


def _taken(graph: _Graph, first: str, request: Request) -> Sizes:
    """The shape of an observation, which a Sequential need not state."""
    config = graph.layers[first]["config"]
    built = graph.model.get("build_config") or {}
    if shape := config.get("batch_shape") or config.get("batch_input_shape") or built.get("input_shape"):
        return tuple(shape[1:])
    if graph.layers[first]["class_name"] == "Dense":
        return graph.file.weights[first][0].shape[:1]
    return request.needed_source().spaces.shape


def _wired(graph: _Graph, result: Use, request: Request, statistics: Statistics | None) -> tuple[Wiring, Signal]:
    needed = graph.needed(result)
    inputs = [use.layer for use in needed if not graph.reads(use)]
    if len(inputs) > 1:
        raise InputError(
            f"{request.name} has the inputs {', '.join(inputs)}, and brittle gives a Keras model one. {WAY_OUT}"
        )
    kinds = (_kind(graph.layers[use.layer]) for use in needed)
    first = next((kind for kind in kinds if kind not in (*IDLE, "Permute", "Reshape", "Flatten")), "")
    scales = first in (*_SCALING, "Lambda")  # a Lambda is refused for its own reason
    wiring, x = begin_wiring(request, _taken(graph, inputs[0], request), statistics, scales_pixels=scales)
    return wiring, graph.result(result, wiring, x)


def read_model(file: KerasFile, request: Request, statistics: Statistics | None) -> NetworkAgent:
    assert file.model is not None
    graph = _Graph(file.model, file)
    if file.model["class_name"] not in _MODELS or not graph.layers:
        raise InputError(f"{request.name} is of the class {file.model['class_name']}, whose `call` is code. {WAY_OUT}")
    if len(graph.layers) > _MOST_LAYERS:
        raise InputError(f"{request.name} has over {_MOST_LAYERS} layers. {WAY_OUT}")
    part = request.options.acting
    if part and part not in graph.layers:
        raise InputError(f"{request.name} has no layer {part}. Give --acting one of {', '.join(graph.layers)}.")
    outputs = {use.layer: _wired(graph, use, request, statistics) for use in ([Use(part)] if part else graph.outputs)}
    size = request.actions and request.actions.size
    fitting = [name for name, (_, x) in outputs.items() if x.size == size or (not size and x.size > 1)] or list(outputs)
    if len(fitting) > 1:
        options = " or ".join(f"--acting {name}" for name in fitting)
        raise InputError(f"It is unclear which output of {request.name} acts. Name it: {options}.")
    return agent_ending_in(*outputs[fitting[0]], request)
