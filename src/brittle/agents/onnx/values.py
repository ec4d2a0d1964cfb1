"""The values of a graph that is followed for one observation, and the program that computes one of them."""

import itertools
import json
import math
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from brittle.networks.onnx.program import MOST_ELEMENTS, Constant, Listing, Program, Step, apply, check_elements
from brittle.networks.operations import on_device

_LARGEST_CONSTANT = 2**16  # of those that are no weights, and so are written out


class Unconvertible(Exception):
    """The message completes "It is a black box, since ...". It also stands in for a value that cannot be computed."""


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


@dataclass(frozen=True, eq=False)
class Call:
    operator: str
    operands: tuple["Value | None", ...]
    settings: dict[str, Any]
    results: list["Computed"] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Computed:
    """A value that depends on the inputs. All others are NumPy arrays."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    observed: bool  # it depends on the observation
    call: Call | None = field(default=None, repr=False)  # None for an operand of the program

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Value = np.ndarray | Computed


def is_observed(value: Value | None) -> bool:
    return isinstance(value, Computed) and value.observed


def _is_weight(value: Any) -> bool:
    is_real = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return is_real and value.size > 1 and bool(np.isfinite(value).all())


def _narrowed(value: np.ndarray) -> np.ndarray:
    """The same array if it is narrow already, so that a weight that is used twice is stored once."""
    dtype = np.float32 if value.dtype.kind == "f" else jax.dtypes.canonicalize_dtype(value.dtype)
    with np.errstate(over="ignore"):
        return value.astype(dtype, copy=False)


def _result_types(operator: str, operands: tuple[Value | None, ...], settings: dict[str, Any]) -> tuple[Any, ...]:
    """Without computing anything. Operators see as NumPy arrays just what they will in the program."""
    is_fixed = not any(isinstance(operand, Computed) for operand in operands)
    abstract = {
        index: jax.ShapeDtypeStruct(operand.shape, jax.dtypes.canonicalize_dtype(operand.dtype))
        for index, operand in enumerate(operands)
        if operand is not None and (is_fixed or isinstance(operand, Computed) or _is_weight(operand))
    }

    def run(traced: dict[int, Any]) -> tuple[Any, ...]:
        return apply(operator, [traced.get(index, operand) for index, operand in enumerate(operands)], settings)

    return jax.eval_shape(run, abstract)


class Recorder:
    """Works out what it can at once, and records the rest."""

    def __init__(self) -> None:
        self._calls: list[Call] = []
        self._room = MOST_ELEMENTS

    def reserve(self, shape: tuple[int, ...]) -> None:
        check_elements(shape, self._room)
        self._room -= math.prod(shape)

    def results(self, operator: str, *operands: Value | None, **settings: Any) -> list[Value]:
        is_fixed = not any(isinstance(operand, Computed) for operand in operands)
        if not is_fixed:
            operands = tuple(_narrowed(one) if isinstance(one, np.ndarray) else one for one in operands)
        types = _result_types(operator, operands, settings)
        for result in types:
            self.reserve(result.shape)
        if is_fixed:
            with np.errstate(all="ignore"):
                return [np.asarray(result) for result in apply(operator, operands, settings)]
        call = Call(operator, operands, settings)
        call.results.extend(Computed(one.shape, one.dtype, any(map(is_observed, operands)), call) for one in types)
        self._calls.append(call)
        return list(call.results)

    def __call__(self, operator: str, *operands: Value | None, **settings: Any) -> Value:
        return self.results(operator, *operands, **settings)[0]

    def calls_behind(self, value: Computed) -> list[Call]:
        """In order."""
        needed = {value.call}
        for call in reversed(self._calls):
            if call in needed:
                needed.update(operand.call for operand in call.operands if isinstance(operand, Computed))
        return [call for call in self._calls if call in needed]

    def program(self, operands: list[Computed], result: Computed) -> Program:
        calls = self.calls_behind(result)
        fixed = {id(one): one for call in calls for one in call.operands if isinstance(one, np.ndarray)}.values()
        weights = [array for array in fixed if _is_weight(array)]
        constants = [array for array in fixed if not _is_weight(array)]
        if any(array.size > _LARGEST_CONSTANT for array in constants):
            raise Unconvertible(f"it has a table of over {_LARGEST_CONSTANT:,} whole or infinite numbers")
        values = itertools.chain(operands, weights, constants, *(call.results for call in calls))
        numbers: dict[int, int | None] = {id(value): number for number, value in enumerate(values)}
        numbers[id(None)] = None
        listing = Listing(
            operand_shapes=[list(operand.shape) for operand in operands],
            constants=[
                Constant(dtype=array.dtype.name, shape=list(array.shape), values=array.ravel().tolist())
                for array in constants
            ],
            steps=[
                Step(operator=call.operator, reads=[numbers[id(one)] for one in call.operands], settings=call.settings)
                for call in calls
            ],
            result=numbers[id(result)] or 0,
        )
        return Program(tuple(map(on_device, weights)), json.dumps(listing))
