"""Following a graph for inputs of known shapes. Shape arithmetic is worked out, and loops are written out."""

import itertools
import math
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from brittle.agents.onnx.values import Computed, Recorder, Unconvertible, Value, first_line
from brittle.errors import InputError
from brittle.networks.onnx.program import OPERATORS

Scope = MutableMapping[str, Value | Unconvertible]
_MOST_NODES = 5000  # with loops written out
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
# Inputs after the first that must be constant. Most were attributes in earlier opsets.
_SETTINGS = {
    "Expand": ("shape",),
    "OneHot": ("depth", "values"),
    "Pad": ("pads", "value", "axes"),
    "Reshape": ("shape",),
    "Slice": ("starts", "ends", "axes", "steps"),
    "Split": ("split",),
    "Squeeze": ("axes",),
    "Tile": ("repeats",),
    "Trilu": ("k",),
    "Unsqueeze": ("axes",),
    **{operator: ("axes",) for operator in OPERATORS if operator.startswith("Reduce")},
}


def _constant(value: Value) -> np.ndarray:
    if isinstance(value, Computed):
        raise NotImplementedError("a shape or a count depends on the inputs")
    return value


def _array(tensor: Any) -> np.ndarray:
    return numpy_helper.to_array(tensor)


def _attribute(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [text.decode() for text in value]
    if attribute.type == attribute.TENSOR:
        return _array(value)
    return value.decode() if isinstance(value, bytes) else value


class Tracer:
    def __init__(self, model: Any, record: Recorder) -> None:
        self._record = record
        self._opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
        self._visits = itertools.count()
        # Operators that are rewritten as others, or that leave no step in the program.
        self._rewritten: dict[str, Callable[..., Value | Sequence[Value]]] = {
            "Cast": lambda x, *, to, saturate=1: self.cast(x, self._dtype(to)),
            "CastLike": lambda x, like, saturate=1: self.cast(x, like.dtype),
            "Constant": self._literal,
            "ConstantOfShape": self._filled,
            "Dropout": self._dropout,
            "Gemm": self._gemm,
            "Identity": lambda x: x,
            "LogSoftmax": lambda x, **settings: self._softmax("LogSoftmax", x, **settings),
            "Max": lambda *operands: self._extreme("Max", *operands),
            "Min": lambda *operands: self._extreme("Min", *operands),
            "Range": self._range,
            "Shape": lambda x, *, start=0, end=None: np.array(x.shape[start:end], np.int64),
            "Size": lambda x: np.array(x.size, np.int64),
            "Softmax": lambda x, **settings: self._softmax("Softmax", x, **settings),
            "Split": self._split,
        }
        self._with_bodies = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}

    def follow(self, graph: Any, scope: Scope) -> None:
        """Adds every value to `scope`. A node that cannot be converted spoils only what depends on it."""
        scope.update({tensor.name: _array(tensor) for tensor in graph.initializer})
        for node in graph.node:
            try:
                results = self._node(node, scope)
            except InputError:
                raise
            except Unconvertible as obstacle:
                results = [obstacle] * len(node.output)
            except Exception as error:  # onnxruntime will say whether the model is at fault
                cause = first_line(error)
                results = [Unconvertible(f"its {node.op_type} cannot be converted ({cause})")] * len(node.output)
            absent = Unconvertible(f"it uses an optional output of {node.op_type}")
            scope.update(zip(node.output, itertools.chain(results, itertools.repeat(absent)), strict=False))

    def _node(self, node: Any, scope: Scope) -> Sequence[Value]:
        operator = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        self._count_visit()
        if operator in _RANDOM:
            raise Unconvertible(f"it draws random numbers ({operator})")
        operands = [known(scope, name) if name else None for name in node.input]
        settings = {attribute.name: _attribute(attribute) for attribute in node.attribute}
        if named := _SETTINGS.get(operator):
            given = zip(named, operands[1:], strict=False)
            settings |= {name: _constant(value).tolist() for name, value in given if value is not None}
            operands = operands[:1]
        if operator == "Split":
            settings["num_outputs"] = len(node.output)
        if operator in self._with_bodies:
            return self._with_bodies[operator](scope, *operands, **settings)
        if operator in self._rewritten:
            results = self._rewritten[operator](*operands, **settings)
            return results if isinstance(results, Sequence) else [results]
        if operator not in OPERATORS:
            raise Unconvertible(f"brittle cannot convert its operator {operator}")
        return self._record.results(operator, *operands, **settings)

    def _count_visit(self) -> None:
        if next(self._visits) > _MOST_NODES:
            raise Unconvertible(f"it has over {_MOST_NODES:,} operations, with its loops written out")

    @staticmethod
    def _dtype(code: int) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(code)

    def cast(self, x: Value, dtype: np.dtype[Any]) -> Value:
        if isinstance(x, Computed) and dtype.kind == "f":
            dtype = np.dtype(np.float32)
        return x if x.dtype == dtype else self._record("Cast", x, to=dtype.name)

    @staticmethod
    def _literal(**settings: Any) -> Value:
        ((form, value),) = settings.items()
        dtypes = {"value": None, "value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}
        return np.asarray(value, dtypes[form])

    def _filled(self, shape: Value, *, value: np.ndarray | None = None) -> Value:
        filling = np.zeros((), np.float32) if value is None else value.reshape(())
        return self._record("Expand", filling, shape=_constant(shape).tolist())

    def _range(self, *operands: Value) -> Value:
        start, limit, delta = (_constant(operand).item() for operand in operands)
        self._record.reserve((max(0, math.ceil((limit - start) / delta)),))
        return np.arange(start, limit, delta, dtype=operands[0].dtype)

    @staticmethod
    def _dropout(x: Value, _ratio: Value | None = None, training: Value | None = None, **_: Any) -> Value:
        if training is not None and _constant(training):
            raise Unconvertible("it draws random numbers (Dropout, in training mode)")
        return x

    def _gemm(self, left: Value, right: Value, bias: Value | None = None, **settings: float) -> Value:
        """Weights are transposed here, once."""

        def scaled(x: Value, name: str) -> Value:
            return x if settings.get(name, 1) == 1 else self._record("Mul", x, np.array(settings[name], x.dtype))

        left = self._record("Transpose", left) if settings.get("transA") else left
        right = self._record("Transpose", right) if settings.get("transB") else right
        product = scaled(self._record("MatMul", left, right), "alpha")
        return product if bias is None else self._record("Add", product, scaled(bias, "beta"))

    def _softmax(self, operator: str, x: Value, *, axis: int | None = None) -> Value:
        if self._opset >= 13:
            return self._record(operator, x, axis=-1 if axis is None else axis)
        axis = 1 if axis is None else axis
        if math.prod(x.shape[axis:]) == x.shape[-1]:
            return self._record(operator, x)
        rows = self._record("Flatten", x, axis=axis)
        return self._record("Reshape", self._record(operator, rows), shape=x.shape)

    def _extreme(self, operator: str, *operands: Value) -> Value:
        """Against a constant it is half of a clip, and gets a clip's gradient."""
        x, *bounds = sorted(operands, key=lambda operand: isinstance(operand, np.ndarray))
        if [type(bound) for bound in bounds] == [np.ndarray] and isinstance(x, Computed) and x.dtype.kind == "f":
            return self._record("Clip", x, *([] if operator == "Max" else [None]), *bounds)
        return self._record(operator, *operands)

    def _split(self, x: Value, *, num_outputs: int, split: Sequence[int] = (), axis: int = 0) -> list[Value]:
        sizes = split or [math.ceil(x.shape[axis] / num_outputs)] * num_outputs
        edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
        return [self._record("Slice", x, starts=[start], ends=[end], axes=[axis]) for start, end in edges]

    def _body(self, graph: Any, outer: Scope, *arguments: Value) -> list[Value]:
        self._count_visit()
        scope: Scope = ChainMap({}, outer)
        scope.update(zip((value.name for value in graph.input), arguments, strict=True))
        self.follow(graph, scope)
        return [known(scope, value.name) for value in graph.output]

    def _branch(self, scope: Scope, condition: Any, *, then_branch: Any, else_branch: Any) -> list[Value]:
        if isinstance(condition, np.ndarray):
            return self._body(then_branch if condition.item() else else_branch, scope)
        scalar = self._record("Reshape", condition, shape=[])
        both = zip(self._body(then_branch, scope), self._body(else_branch, scope), strict=True)
        return [self._record("Where", scalar, *pair) for pair in both]

    def _stacked(self, turns: list[list[Value]]) -> list[Value]:
        return [
            self._record("Concat", *(self._record("Unsqueeze", part, axes=[0]) for part in parts), axis=0)
            for parts in zip(*turns, strict=True)
        ]

    def _loop(self, scope: Scope, limit: Any, going: Any, *initial: Any, body: Any) -> list[Value]:
        most = math.inf if limit is None else _constant(limit).item()
        going = np.array(True) if going is None else going
        carried = list(initial)
        turns: list[list[Value]] = []
        while len(turns) < most and _constant(going).item():
            going, *results = self._body(body, scope, np.array(len(turns), np.int64), going, *carried)
            carried = results[: len(initial)]
            turns.append(results[len(initial) :])
        return carried + self._stacked(turns)

    def _scan(self, scope: Scope, *operands: Any, body: Any, num_scan_inputs: int, **axes: list[int]) -> list[Value]:
        if any(map(any, axes.values())):
            raise NotImplementedError("it runs backwards, or along a later axis")
        carried = list(operands[:-num_scan_inputs])
        sequences = operands[-num_scan_inputs:]
        turns: list[list[Value]] = []
        for turn in range(sequences[0].shape[0]):
            items = (self._record("Gather", sequence, np.array(turn)) for sequence in sequences)
            results = self._body(body, scope, *carried, *items)
            turns.append(results[len(carried) :])
            carried = results[: len(carried)]
        return carried + self._stacked(turns)


def known(scope: Scope, name: str) -> Value:
    value = scope.get(name, Unconvertible(f"its value {name!r} is no dense tensor"))
    if isinstance(value, Unconvertible):
        raise Unconvertible(*value.args)
    return value
