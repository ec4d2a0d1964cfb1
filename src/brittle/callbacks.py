"""Calls from compiled JAX code to ordinary Python objects.

A Gymnasium environment or a user's function enters a compiled loop as an integer ticket, so one training loop
serves every environment and agent, and is compiled once for all objects of the same shapes.
"""

import itertools
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from brittle.host import is_on_cpu, users_numerics

_objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_tickets = itertools.count()
_failures: list[BaseException] = []


def ticket(target: object) -> np.ndarray:
    """Valid for as long as the caller keeps `target` alive."""
    number = next(_tickets)
    _objects[number] = target
    return np.asarray(number, np.int32)


def holder_of(ticket: Any) -> Any:
    return _objects[int(np.asarray(ticket))]


def call(ticket: Any, method: str, results: tuple[jax.ShapeDtypeStruct, ...], *arguments: Any) -> Any:
    """From traced code, call a method that takes arrays and returns a tuple of arrays."""

    def invoke(number: Any, *arrays: Any) -> tuple[Any, ...]:
        try:
            with users_numerics():
                return getattr(holder_of(number), method)(*(np.asarray(array).copy() for array in arrays))
        except BaseException as error:
            _failures.append(error)
            raise

    def fill(_context: Any, buffers: Any, *arrays: Any) -> None:
        for buffer, value in zip(buffers, invoke(*arrays), strict=True):
            np.asarray(buffer)[...] = value

    def typed(*arrays: Any) -> tuple[np.ndarray, ...]:
        return tuple(np.asarray(value, like.dtype) for value, like in zip(invoke(*arrays), results, strict=True))

    if is_on_cpu():  # about 20 times as fast as io_callback, but needs host memory
        return buffer_callback(fill, results, has_side_effect=True)(ticket, *arguments)
    return io_callback(typed, results, ticket, *arguments)


@contextmanager
def original_errors() -> Iterator[None]:
    """Raise what the Python object raised, in place of XLA's wrapping of it."""
    _failures.clear()
    try:
        yield
    except Exception:
        if _failures:
            raise _failures.pop() from None
        raise
