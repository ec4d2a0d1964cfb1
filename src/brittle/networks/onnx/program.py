"""A list of ONNX operators, as one operation of a network."""

import json
import math
from collections.abc import Sequence
from typing import Any, TypedDict, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle.errors import InputError
from brittle.networks.onnx import arithmetic, layout, recurrent, windows
from brittle.networks.operations import Operation

OPERATORS = arithmetic.OPERATORS | layout.OPERATORS | recurrent.OPERATORS | windows.OPERATORS
MOST_ELEMENTS = 2**28  # a gibibyte in single precision


class Constant(TypedDict):
    dtype: str
    shape: list[int]
    values: list[Any]


class Step(TypedDict):
    operator: str
    reads: list[int | None]
    settings: dict[str, Any]


class Listing(TypedDict):
    """Values are numbered in order: the operands, the weights, the constants, and then each step's results."""

    operand_shapes: list[list[int]]
    constants: list[Constant]
    steps: list[Step]
    result: int


def check_elements(shape: Sequence[int], limit: int = MOST_ELEMENTS) -> None:
    if math.prod(shape) > limit:
        raise InputError(
            f"The model makes an array of shape {tuple(shape)}, which takes it past the limit of {MOST_ELEMENTS:,} "
            "numbers. It is probably corrupt: export it again."
        )


def apply(operator: str, operands: Sequence[Any], settings: dict[str, Any]) -> tuple[Any, ...]:
    with jax.numpy_rank_promotion("allow"):
        results = OPERATORS[operator](*operands, **settings)
    return results if isinstance(results, tuple) else (results,)


@final
class Program(Operation):
    """It is written for one observation, as the model is deployed, so no row of a batch can affect another."""

    weights: tuple[Array, ...]
    listing: str = eqx.field(static=True)  # a Listing, as JSON, which is quick to hash and can be stored

    def __call__(self, *operands: Array | None) -> Array:
        listing: Listing = json.loads(self.listing)
        constants = [np.array(one["values"], one["dtype"]).reshape(one["shape"]) for one in listing["constants"]]

        def of_one(*rows: Array | None) -> Array:
            shapes = listing["operand_shapes"]
            # Only a mask can be absent, and then every action is legal.
            given = [jnp.ones(shape, bool) if row is None else row for row, shape in zip(rows, shapes, strict=True)]
            values = [*given, *map(jnp.asarray, self.weights), *constants]
            for step in listing["steps"]:
                read = [None if index is None else values[index] for index in step["reads"]]
                if layout.namespace(*read) is np:  # it would be computed before its size could be checked
                    raise ValueError(f"{step['operator']} reads only constants")
                for result in apply(step["operator"], read, step["settings"]):
                    check_elements(result.shape)
                    values.append(result)
            return values[listing["result"]]

        return jax.vmap(of_one)(*operands)
