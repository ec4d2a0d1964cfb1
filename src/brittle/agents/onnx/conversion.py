"""A model as a network."""

import math
from typing import Any

import numpy as np

from brittle.agents.observing import is_picture, preprocessing
from brittle.agents.onnx.inputs import ModelInputs
from brittle.agents.onnx.tracing import Scope, Tracer, known
from brittle.agents.onnx.values import Call, Computed, Recorder, Unconvertible, Value, is_observed
from brittle.agents.statistics import Statistics
from brittle.envs.spaces import Spaces, channels_first, channels_last_shape
from brittle.networks import MASK, MEMORY, Network, Node
from brittle.networks.operations import Slice

_FLOAT = np.dtype(np.float32)
_ROUNDING = {"Ceil", "Floor", "Round", "Sign"}
LEAST_PROBABILITY = np.array(1e-30, np.float32)


def _loses_gradient(call: Call) -> bool:
    """Whether it rounds what was observed, or brings back a number from a comparison or a whole number."""
    observed = [operand for operand in call.operands if is_observed(operand)]
    if call.operator in _ROUNDING:
        return bool(observed)
    whole = [operand for operand in observed if operand is not None and operand.dtype.kind != "f"]
    if call.operator == "Where" and len(observed) > len(whole):
        return False
    return bool(whole or (observed and call.operator == "OneHot")) and call.results[0].dtype.kind == "f"


class Conversion:
    """The whole graph is followed at once, so that an absurd one is refused before onnxruntime runs it."""

    def __init__(self, model: Any, inputs: ModelInputs, spaces: Spaces) -> None:
        self._inputs = inputs
        self._spaces = spaces
        self._record = Recorder()
        self._tracer = Tracer(model, self._record)
        picture = is_picture(spaces.shape)
        features = channels_last_shape(spaces.shape) if picture else (spaces.n_states or spaces.low.size,)
        self._operands = {0: Computed(features, _FLOAT, observed=True)}
        self._scope: Scope = {inputs.observation.name: self._observation(self._operands[0])}
        if inputs.memory_size:
            self._operands[MEMORY] = Computed((inputs.memory_size,), _FLOAT, observed=False)
            self._scope |= self._states(self._operands[MEMORY])
        if inputs.mask:
            self._operands[MASK] = Computed((spaces.n_actions,), np.dtype(bool), observed=False)
            mask = self._record(
                "Expand", self._operands[MASK], shape=inputs.mask_shape(inputs.copies, spaces.n_actions)
            )
            self._scope[inputs.mask.name] = self._tracer.cast(mask, inputs.mask.dtype)
        self._tracer.follow(model.graph, self._scope)

    def _observation(self, features: Computed) -> Value:
        spaces = self._spaces
        record = self._record
        x: Value = features
        if spaces.kind == "discrete":
            x = record("Add", record("ArgMax", x), spaces.low)
        elif is_picture(spaces.shape) and channels_first(spaces.shape):
            x = record("Transpose", x, perm=[2, 0, 1])
        x = record("Transpose", record("Reshape", x, shape=spaces.shape), perm=self._inputs.arrangement.axes)
        x = record("Reshape", x, shape=self._inputs.observation_shape(1))
        x = record("Expand", x, shape=self._inputs.observation_shape(self._inputs.copies))
        if spaces.whole.all() and not spaces.categorical.all():  # pixels stay real numbers, which have a gradient
            return x
        return self._tracer.cast(x, self._inputs.observation.dtype)

    def _states(self, memory: Computed) -> dict[str, Value]:
        inputs = self._inputs
        record = self._record
        states = {}
        for port, place in inputs.places():
            flat = record("Slice", memory, starts=[place.start], ends=[place.stop])
            states[port] = record("Reshape", flat, shape=port.shape(inputs.copies))
        if port := inputs.episode_start:
            is_first = record("Sub", np.ones((), np.float32), record("Gather", memory, np.array(-1)))
            states[port] = record("Expand", is_first, shape=port.shape(inputs.copies))
        return {port.name: self._tracer.cast(state, port.dtype) for port, state in states.items()}

    def value(self, name: str) -> Value:
        return known(self._scope, name)

    def name_of(self, value: Value) -> str:
        for name, other in self._scope.items():
            if other is value:
                return name
        raise Unconvertible("its scores lie inside a loop or a branch, where they cannot be checked")

    def logarithm(self, probabilities: Value) -> Value:
        return self._record("Log", self._record("Max", probabilities, LEAST_PROBABILITY))

    def _check(self, result: Computed) -> None:
        calls = self._record.calls_behind(result)
        if not self._spaces.categorical.all() and (call := next(filter(_loses_gradient, calls), None)):
            raise Unconvertible(
                f"it rounds or compares what it observes, which leaves no gradient (at {call.operator})"
            )
        # Networks are run on up to a thousand small observations at once, or eight large ones.
        widest = max(value.size for call in calls for value in call.results if value.observed)
        if widest > 2**18 + 1000 * math.prod(self._operands[0].shape):
            raise Unconvertible(f"one of its layers has {widest:,} numbers, too many to compute in batches")

    def network(self, outputs: Value, renewals: list[str], statistics: Statistics | None) -> Network:
        record = self._record
        size = self._spaces.actions.size
        if not is_observed(outputs):
            raise Unconvertible("its answer does not depend on the present observation")
        if outputs.size != size * self._inputs.copies or outputs.dtype.kind != "f":
            raise Unconvertible("its action is not the ArgMax of a score for each action")
        parts = [record("Slice", record("Reshape", outputs, shape=[-1]), starts=[0], ends=[size])]
        parts += [self._tracer.cast(record("Reshape", self.value(name), shape=[-1]), _FLOAT) for name in renewals]
        parts += [np.ones(1, np.float32)] if self._inputs.episode_start else []
        result = record("Concat", *parts, axis=0)
        assert isinstance(result, Computed)
        self._check(result)
        program = Node(record.program(list(self._operands.values()), result), tuple(self._operands))
        inputs = preprocessing(self._spaces, statistics)
        if not self._inputs.memory_size:
            return Network(inputs, (program,))
        nodes = (program, Node(Slice(size, result.size), (1,)), Node(Slice(0, size), (1,)))
        return Network(inputs, nodes, (self._inputs.memory_size,), remembered=2)
