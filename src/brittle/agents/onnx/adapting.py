"""Changes to the ends of an exported graph, after which it takes one observation and gives scores or an action."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from brittle.agents.heads import GAUSSIAN_HEADS, unclear_gaussian
from brittle.agents.onnx import names
from brittle.agents.onnx.file import parts_of
from brittle.agents.onnx.inputs import Port, ports_of
from brittle.agents.onnx.outputs import last_step
from brittle.agents.request import Request
from brittle.envs.spaces import Spaces
from brittle.errors import InputError

_UNITY_OBSERVATIONS = ("obs_0", "vector_observation", "visual_observation_0")
_UNITY_DESCRIPTIONS = ("version_number", "memory_size", "is_continuous_control", "output_shape")
_ARITHMETIC = {"Div", "Mul", "Sub", "Add", "BatchNormalization", "LayerNormalization", "InstanceNormalization"}


def _keep(values: Any, kept: list[Any]) -> None:
    del values[:]
    values.extend(kept)


def _constant(graph: Any, name: str, array: np.ndarray) -> str:
    graph.initializer.append(numpy_helper.from_array(array, name))
    return name


def _fix_input(graph: Any, port: Port, value: float) -> None:
    """Its batch is then of one, as is the observation's."""
    _keep(graph.input, [one for one in graph.input if one.name != port.name])
    _constant(graph, port.name, np.full(port.shape(1), value, port.dtype))
    for other in graph.input if value else ():
        for size in other.type.tensor_type.shape.dim[:1]:
            size.dim_value = size.dim_value or 1


def _fix_spare_inputs(graph: Any, spaces: Spaces) -> list[str]:
    ports = ports_of(graph)
    is_unitys = any(port.name in _UNITY_OBSERVATIONS for port in ports)
    read = {name for node in parts_of(graph, "NodeProto") for name in node.input} | {one.name for one in graph.output}
    notes = []
    for port in ports:
        if port.name not in read and port != ports[0] and not names.says(port.name, names.MASK):
            _fix_input(graph, port, 0)
        elif port.name == "seq_lens":  # RLlib's count of the steps in each sequence
            _fix_input(graph, port, 1)
        elif is_unitys and port.name == "action_masks" and spaces.masks is None:  # every discrete model has it
            _fix_input(graph, port, 1)
            notes.append("The environment gives no masks, so its input action_masks allows every action.")
    return notes


def _join_observations(graph: Any, spaces: Spaces) -> None:
    """Where each part of a Tuple or a Dict has an input: Unity's `obs_0` and so on, or one named as its key."""
    native = spaces.native
    if not isinstance(native, gym.spaces.Tuple | gym.spaces.Dict):
        return
    parts = dict(native) if isinstance(native, gym.spaces.Dict) else {f"obs_{i}": one for i, one in enumerate(native)}
    ports = {port.name: port for port in ports_of(graph)}
    if not parts.keys() <= ports.keys() or not all(isinstance(part, gym.spaces.Box) for part in parts.values()):
        return
    nodes = []
    start = 0
    for name, part in parts.items():
        shape = part.shape or ()
        if len(ports[name].sizes) != len(shape) + 1 or ports[name].shape(1)[1:] != shape:
            raise InputError(f"The model's input {name!r} does not take a batch of the shape {shape}. Check --env.")
        columns = _constant(graph, f"{name}/columns", np.arange(start, start + math.prod(shape)).reshape(shape))
        kind = helper.np_dtype_to_tensor_dtype(ports[name].dtype)
        nodes.append(helper.make_node("Gather", ["joined_obs", columns], [f"{name}/part"], axis=1))
        nodes.append(helper.make_node("Cast", [f"{name}/part"], [name], to=kind))
        start += math.prod(shape)
    joined = helper.make_tensor_value_info(
        "joined_obs", TensorProto.FLOAT, [ports[next(iter(parts))].shape(1)[0], start]
    )
    _keep(graph.input, [joined, *(one for one in graph.input if one.name not in parts)])
    _keep(graph.node, [*nodes, *graph.node])


def _drop_unitys_other_outputs(graph: Any, chosen: str | None) -> None:
    """It gives a sample beside the deterministic action, and numbers that describe the model."""
    outputs = {output.name for output in graph.output}
    if "version_number" in outputs:
        spare = {name for name in outputs if name.endswith(_UNITY_DESCRIPTIONS) or f"deterministic_{name}" in outputs}
        _keep(graph.output, [output for output in graph.output if output.name not in spare - {chosen}])


def _width(value: Any) -> int:
    sizes = [size.dim_value for size in value.type.tensor_type.shape.dim]
    return sizes[-1] if sizes else 0


def _give_instead(graph: Any, output: Any, *steps: tuple[Any, ...]) -> None:
    """Each step is an operator, its operands and its attributes. An operand of None is the step before."""
    name = f"{output.name}/own"
    for node in graph.node:
        for names_ in (node.input, node.output):
            names_[:] = [name if one == output.name else one for one in names_]
    for number, (operator, operands, attributes) in enumerate(steps, 1):
        result = output.name if number == len(steps) else f"{output.name}/{number}"
        graph.node.append(helper.make_node(operator, [one or name for one in operands], [result], **attributes))
        name = result
    output.type.tensor_type.ClearField("shape")


def _read_head(graph: Any, request: Request) -> list[str]:
    actions = request.needed_source().spaces.actions
    options = request.options
    outputs = [
        one for one in graph.output if options.output in (None, one.name) and not names.says(one.name, names.STATE)
    ]
    acting = [one for one in outputs if len(outputs) == 1 or not names.says(one.name, names.ESTIMATE)]
    if len(acting) != 1:
        return []
    (output,) = acting
    if request.needed_source().spaces.is_continuous:
        if _width(output) == 2 * actions.size:
            if options.head not in GAUSSIAN_HEADS:
                raise unclear_gaussian(request.name)
            means = _constant(graph, f"{output.name}/means", np.arange(actions.size))
            squashing = "Tanh" if options.head == "squashed" else "Identity"
            _give_instead(graph, output, ("Gather", [None, means], {"axis": -1}), (squashing, [None], {}))
        return []
    last = last_step(graph, output.name)
    if actions.size != 2 or _width(output) > 1 or last is None or last.op_type != "Sigmoid":
        return []
    column = _constant(graph, f"{output.name}/column", np.array([-1, 1]))
    dtype = helper.tensor_dtype_to_np_dtype(output.type.tensor_type.elem_type)
    logits = _constant(graph, f"{output.name}/logits", np.array([[0, 1]], dtype))
    _give_instead(graph, output, ("Reshape", [last.input[0], column], {}), ("MatMul", [None, logits], {}))
    return ["Its one output is taken as the chance of the second action."]


def adapt(graph: Any, request: Request) -> list[str]:
    """Changes the graph in place, and gives notes for the user."""
    spaces = request.needed_source().spaces
    _drop_unitys_other_outputs(graph, request.options.output)
    _join_observations(graph, spaces)
    return _fix_spare_inputs(graph, spaces) + _read_head(graph, request)


def scales_its_input(graph: Any, port: Port) -> bool:
    """Whether it takes whole numbers, or does arithmetic on the observation before any layer."""
    reached = {port.name}
    for node in graph.node:
        if reached.intersection(node.input) and node.op_type not in ("Conv", "Gemm", "MatMul", "Shape"):
            if node.op_type in _ARITHMETIC:
                return True
            reached.update(node.output)
    return port.dtype.kind != "f"
