"""A network, put together layer by layer."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from brittle.agents.observing import Sizes, is_picture, layout_for, preprocessing, showing_frames, with_pixels
from brittle.agents.onnx.values import Computed, Recorder, Value
from brittle.agents.origin import Origin
from brittle.agents.request import Request
from brittle.agents.statistics import Statistics
from brittle.envs.spaces import Spaces, channels_first, channels_last_shape
from brittle.errors import InputError
from brittle.networks import Activation, Dense, Inputs, Network, Node, Operation, make_inputs
from brittle.networks.operations import on_device

_SOFTMAXES = {"softmax": "Softmax", "logsoftmax": "LogSoftmax"}


@dataclass(frozen=True)
class Signal:
    """A node's result, for one observation. The node holds these numbers in this order, whatever its own shape."""

    node: int
    shape: tuple[int, ...]
    activation: str = ""  # if one made it
    before: "Signal | None" = None  # that activation

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshaped(self, *shape: int) -> "Signal":
        return replace(self, shape=np.broadcast_to(0, self.size).reshape(shape).shape)


class Wiring:
    """Dense layers and plain activations become the network's own operations, and all others ONNX's."""

    def __init__(self, inputs: Inputs, obs_shape: tuple[int, ...], origin: Origin) -> None:
        self.obs_shape = obs_shape
        self.origin = origin
        self._inputs = inputs
        self._nodes: list[Node] = []

    def _added(self, operation: Operation, shape: tuple[int, ...], *operands: Signal) -> Signal:
        self._nodes.append(Node(operation, tuple(operand.node for operand in operands)))
        return Signal(len(self._nodes), shape)

    def computed(self, compute: Callable[..., Value], *operands: Signal) -> Signal:
        """`compute` gets a recorder of ONNX operators, and then each operand as a batch of one."""
        record = Recorder()
        given = [Computed((operand.size,), np.dtype(np.float32), observed=True) for operand in operands]
        shaped = (record("Reshape", x, shape=[1, *operand.shape]) for x, operand in zip(given, operands, strict=True))
        result = compute(record, *shaped)
        flat = record("Reshape", result, shape=[-1])
        assert isinstance(flat, Computed)
        return self._added(record.program(given, flat), result.shape[1:], *operands)

    def operator(self, name: str, *operands: Any, **settings: Any) -> Signal:
        """An operand that is no signal is a constant."""

        def compute(record: Recorder, *values: Value) -> Value:
            rest = iter(values)
            given = (next(rest) if isinstance(one, Signal) else np.asarray(one, np.float32) for one in operands)
            return record(name, *given, **settings)

        return self.computed(compute, *(operand for operand in operands if isinstance(operand, Signal)))

    def transposed(self, x: Signal, axes: tuple[int, ...]) -> Signal:
        if list(axes) == sorted(axes):
            return x
        return self.operator("Transpose", x, perm=[0, *(axis + 1 for axis in axes)])

    def dense(self, x: Signal, weight: np.ndarray, bias: np.ndarray | None = None) -> Signal:
        """Along the last axis. `weight` has the axes (in, out)."""
        width, size = weight.shape
        if x.shape[-1] != width:
            raise InputError(f"A layer takes {width} inputs, and would be given the shape {x.shape}. Check --env.")
        bias = np.zeros(size) if bias is None else bias.reshape(size)
        if x.size > width:
            return self.operator("Add", self.operator("MatMul", x, weight), bias)
        return self._added(Dense(on_device(weight), on_device(bias)), (*x.shape[:-1], size), x)

    def activated(self, x: Signal, name: str) -> Signal:
        """`name` is one of ACTIVATIONS, or a softmax along the last axis."""
        if name == "identity":
            return x
        y = self.operator(_SOFTMAXES[name], x) if name in _SOFTMAXES else self._added(Activation(name), x.shape, x)
        return replace(y, activation=name, before=x)

    def network(self, result: Signal) -> Network:
        """Of the nodes that the result needs."""
        needed = {0, result.node}
        for index in range(result.node, 0, -1):
            if index in needed:
                needed.update(self._nodes[index - 1].reads)
        places = {index: place for place, index in enumerate(sorted(needed))}
        kept = (self._nodes[index - 1] for index in places if index)
        return Network(
            self._inputs, tuple(Node(one.operation, tuple(map(places.__getitem__, one.reads))) for one in kept)
        )


def logits_behind(x: Signal) -> Signal:
    return x.before.reshaped(*x.shape) if x.before and x.activation in _SOFTMAXES else x


def _noting(origin: Origin, statistics: Statistics | None, shape: tuple[int, ...]) -> Origin:
    if statistics is None:
        return origin
    statistics.check(shape)
    return replace(origin, layout=statistics.layout).noting(statistics.note)


def _of_flat_features(width: int, statistics: Statistics | None) -> tuple[Wiring, Signal]:
    origin = _noting(Origin(), statistics, (width,))
    columns = () if statistics is None else (statistics.mean, statistics.deviation, statistics.clip)
    return Wiring(make_inputs((width,), *columns), (width,), origin), Signal(0, (width,))


def _of_states(spaces: Spaces, width: int) -> tuple[Wiring, Signal]:
    is_one_hot = width == spaces.n_states
    note = f"It is shown each state {'one-hot' if is_one_hot else 'as a number'}."
    wiring = Wiring(preprocessing(spaces, None), (), Origin().noting(note))
    x = Signal(0, (spaces.n_states,))
    return wiring, x if is_one_hot else wiring.dense(x, spaces.low + np.arange(spaces.n_states)[:, None])


def _in_env_order(wiring: Wiring, shape: tuple[int, ...]) -> Signal:
    if is_picture(shape) and channels_first(shape):
        return wiring.transposed(Signal(0, channels_last_shape(shape)), (2, 0, 1))
    return Signal(0, shape)


def begin_wiring(
    request: Request, wanted: Sizes, statistics: Statistics | None, *, scales_pixels: bool = False
) -> tuple[Wiring, Signal]:
    """With the observation in the shape that the first layer takes."""
    sizes = tuple(size or 1 for size in wanted)
    width = math.prod(sizes)
    is_flat = width == max(sizes, default=1)
    if request.source is None and is_flat:
        wiring, x = _of_flat_features(width, statistics)
        return wiring, x.reshaped(*sizes)
    source, origin = showing_frames(request.needed_source(), wanted)
    spaces = source.spaces
    if spaces.n_states and width in (1, spaces.n_states) and not statistics:
        wiring, x = _of_states(spaces, width)
        return wiring, x.reshaped(*sizes)
    layout = layout_for(wanted, spaces.shape)
    if layout is None and width == spaces.low.size and (is_flat or len(spaces.shape) == 1):
        layout = tuple(range(len(spaces.shape))), sizes
    if layout is None:
        if is_flat:  # a Zoo run's stack may yet make it fit, and `fit` names the cause if not
            return begin_wiring(replace(request, source=None), wanted, statistics)
        taken = [size or "any" for size in wanted]
        raise InputError(
            f"{request.name} takes the shape {taken}, but {source.name} gives {spaces.shape}. Check --env."
        )
    statistics = with_pixels(replace(request, source=source), statistics, scales_them=scales_pixels)
    origin = _noting(origin, statistics, spaces.shape)
    wiring = Wiring(preprocessing(spaces, statistics), spaces.shape, origin)
    axes, shape = layout
    return wiring, wiring.transposed(_in_env_order(wiring, spaces.shape), axes).reshaped(*shape)
