"""An agent as an ONNX model: raw observations in, and the environment's own actions out."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from brittle.agents.base import Agent, NetworkAgent
from brittle.agents.crop import CropAgent
from brittle.envs.actions import BoxActions, DiscreteActions
from brittle.networks import MASK, MEMORY, Inputs, Network, Operation
from brittle.networks.distributions import ILLEGAL
from brittle.networks.operations import LASTING, RECENT, Activation, Choice, Clip, Concatenate, Dense, History, Slice

_OPSET = 20
_IR_VERSION = 9
_OPERATIONS = (Dense, Activation, Clip, Slice, Concatenate, Choice, History)
_OPERATORS = {
    "identity": "Identity",
    "leakyrelu": "LeakyRelu",
    "hardswish": "HardSwish",
    **{name: name.title() for name in ("relu", "tanh", "elu", "celu", "selu", "gelu", "mish")},
    **{name: name.title() for name in ("sigmoid", "softplus", "softsign")},
}


class _Graph:
    """Values are their names. An operand that is no name becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self._names = (f"v{number}" for number in itertools.count())

    def _named(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        self.constants.append(
            numpy_helper.from_array(array.astype("f4" if array.dtype.kind == "f" else "i8"), next(self._names))
        )
        return self.constants[-1].name

    def __call__(self, operator: str, *operands: Any, name: str = "", **attributes: Any) -> str:
        name = name or next(self._names)
        self.nodes.append(helper.make_node(operator, list(map(self._named, operands)), [name], **attributes))
        return name

    def input(self, name: str, kind: int, shape: tuple[int, ...]) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["batch", *shape]))
        return name

    def output(self, name: str, value: str, kind: int, shape: tuple[int, ...]) -> None:
        self.outputs.append(helper.make_tensor_value_info(self("Identity", value, name=name), kind, ["batch", *shape]))

    def columns(self, x: str, start: int, stop: int) -> str:
        return self("Slice", x, [start], [stop], [1])

    def real(self, x: str) -> str:
        return self("Cast", x, to=TensorProto.FLOAT)

    def is_at(self, index: str, count: int) -> str:
        """From a column of indices, to rows that are true at them."""
        return self("Equal", index, np.arange(count)[None])

    def best(self, scores: str, mask: str | None) -> str:
        """As a column."""
        return self("ArgMax", self("Where", mask, scores, ILLEGAL) if mask else scores, axis=1)


_COMPOSITES: dict[str, Callable[[_Graph, str], str]] = {
    "silu": lambda graph, x: graph("Mul", x, graph("Sigmoid", x)),
    "relu6": lambda graph, x: graph("Clip", x, 0.0, 6.0),
    "hardtanh": lambda graph, x: graph("Clip", x, -1.0, 1.0),
    "hardsigmoid": lambda graph, x: graph("HardSigmoid", x, alpha=1 / 6),
    "logsigmoid": lambda graph, x: graph("Neg", graph("Softplus", graph("Neg", x))),
    "tanhshrink": lambda graph, x: graph("Sub", x, graph("Tanh", x)),
}


def can_export(agent: Agent) -> bool:
    if not isinstance(agent, NetworkAgent) or agent.network.inputs.image:
        return False
    return all(isinstance(operation, _OPERATIONS) for operation in agent.network.operations)


def _preprocessed(graph: _Graph, inputs: Inputs, obs: str) -> str:
    flat = graph("Flatten", obs, axis=1)
    if inputs.n_states:
        return graph.real(graph.is_at(graph("Sub", flat, int(inputs.offset)), inputs.n_states))
    x = graph("Div", graph("Sub", flat, inputs.offset), inputs.scale)
    return graph("Min", graph("Max", x, -inputs.clip), inputs.clip) if np.isfinite(inputs.clip).any() else x


def _history(graph: _Graph, history: History, x: str, memory: str, width: int) -> str:
    (size,) = history.shape((width,))
    steps = graph.columns(memory, size - 1, size)
    has_begun = graph("Greater", steps, 0.0)
    previous, *parts = (graph.columns(memory, start, start + width) for start in range(0, size - 1, width))
    onward = [x, graph("Mul", graph("Sub", x, previous), graph.real(has_begun)), *parts[: history.depth - 1]]
    if not history.long:
        return graph("Concat", *onward, graph("Max", steps, 1.0), axis=1)
    first, recent, lasting, highest, lowest = (graph("Where", has_begun, part, x) for part in parts[history.depth :])
    averages = [
        graph("Add", average, graph("Mul", graph("Sub", x, average), rate))
        for average, rate in ((recent, RECENT), (lasting, LASTING))
    ]
    extremes = [graph("Max", highest, x), graph("Min", lowest, x)]
    return graph("Concat", *onward, first, *averages, *extremes, graph("Add", steps, 1.0), axis=1)


def _applied(graph: _Graph, operation: Operation, operands: list[Any], network: Network) -> str:
    x = operands[0]
    match operation:
        case Dense():
            return graph("Gemm", x, operation.weight, operation.bias)
        case Activation(name=name):
            return _COMPOSITES[name](graph, x) if name in _COMPOSITES else graph(_OPERATORS[name], x)
        case Clip(limit=limit):
            return graph("Clip", x, -float(limit), float(limit))
        case Slice():
            return graph.columns(x, operation.start, operation.stop)
        case Concatenate():
            return graph("Concat", *operands, axis=1)
        case Choice():
            return graph.real(graph.is_at(graph.best(*operands), network.n_outputs))
    assert isinstance(operation, History)
    return _history(graph, operation, *operands, width=network.inputs.width)


def _outputs(graph: _Graph, network: Network, obs: str, mask: str | None, memory: str) -> str:
    values = {0: _preprocessed(graph, network.inputs, obs), MASK: mask}
    if network.memory_shape:
        values[MEMORY] = graph.input(f"{memory}_in", TensorProto.FLOAT, network.memory_shape)
    for index, node in enumerate(network.nodes, 1):
        values[index] = _applied(graph, node.operation, [values[read] for read in node.reads], network)
    if network.memory_shape:
        graph.output(f"{memory}_out", values[network.remembered], TensorProto.FLOAT, network.memory_shape)
    return values[len(network.nodes)]


def _randomised(graph: _Graph, agent: CropAgent, own: str, obs: str, mask: str | None) -> str:
    """Of the admitted actions, the one that draws the highest random number."""
    values = _outputs(graph, agent.values, obs, mask, "values_memory")
    gaps = graph("Abs", graph("Sub", graph("GatherElements", values, own, axis=1), values))
    near = graph("LessOrEqual", gaps, float(agent.omega))
    admitted = graph("Or", graph("And", near, mask) if mask else near, graph.is_at(own, agent.actions.size))
    return graph.best(graph("RandomUniformLike", values), admitted)


def to_onnx(agent: Agent) -> Any:
    """Of an agent that `can_export` and whose Box actions need no squashing, or of its defence by CRoP."""
    base = agent.base if isinstance(agent, CropAgent) else agent
    assert isinstance(base, NetworkAgent) and base.outputs != "squashed"
    actions = base.actions
    graph = _Graph()
    obs = graph.input("obs", TensorProto.INT64 if base.network.inputs.n_states else TensorProto.FLOAT, base.obs_shape)
    mask = graph.input("action_mask", TensorProto.BOOL, (actions.size,)) if base.takes_mask else None
    outputs = _outputs(graph, base.network, obs, mask, "memory")
    if isinstance(actions, BoxActions):
        clipped = graph("Min", graph("Max", graph.columns(outputs, 0, actions.size), actions.low), actions.high)
        graph.output(
            "action", graph("Reshape", clipped, [-1, *actions.env_shape]), TensorProto.FLOAT, actions.env_shape
        )
    else:
        assert isinstance(actions, DiscreteActions)
        index = graph.best(outputs, mask)
        if isinstance(agent, CropAgent):
            index = _randomised(graph, agent, index, obs, mask)
        index = graph("Squeeze", index, [1])
        graph.output("action", graph("Add", index, actions.start) if actions.start else index, TensorProto.INT64, ())
    *memories, action = graph.outputs
    made = helper.make_graph(graph.nodes, "agent", graph.inputs, [action, *memories], graph.constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(made, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="brittle")
    onnx.checker.check_model(model, full_check=True)
    return model
