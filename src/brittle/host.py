"""Calls between compiled JAX code and ordinary Python objects.

A Gymnasium environment or a user's function enters a compiled loop as an integer ticket, so one training loop
serves every environment and agent, and is compiled once for all objects of the same shapes.
"""

import itertools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

_objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_tickets = itertools.count()
_failures: list[BaseException] = []
_BATCH_SIZES = (8, 32, 128, 512, 2048)


def ticket(target: object) -> np.ndarray:
    """Valid for as long as the caller keeps `target` alive."""
    number = next(_tickets)
    _objects[number] = target
    return np.asarray(number, np.int32)


def call(ticket: Any, method: str, results: tuple[jax.ShapeDtypeStruct, ...], *arguments: Any) -> Any:
    """From traced code, call a method that takes arrays and returns a tuple of arrays."""

    def invoke(number: Any, *arrays: Any) -> tuple[np.ndarray, ...]:
        try:
            values = getattr(_objects[int(np.asarray(number))], method)(*(np.asarray(a).copy() for a in arrays))
            return tuple(np.asarray(value, like.dtype) for value, like in zip(values, results, strict=True))
        except BaseException as error:
            _failures.append(error)
            raise

    def fill(_context: Any, buffers: Any, *arrays: Any) -> None:
        for buffer, value in zip(buffers, invoke(*arrays), strict=True):
            np.asarray(buffer)[...] = value

    if jax.default_backend() == "cpu":  # about 20 times as fast as io_callback, but needs host memory
        return buffer_callback(fill, results, has_side_effect=True)(ticket, *arguments)
    return io_callback(invoke, results, ticket, *arguments)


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


@jax.jit(static_argnums=1)
def _apply(module: Any, method: str, *arrays: Any) -> Any:
    return getattr(module, method)(*arrays)


def batched(module: Any, method: str, *arrays: np.ndarray) -> np.ndarray:
    """From Python, run a module's method on any number of rows, padded so that few shapes are compiled."""
    count, most = len(arrays[0]), _BATCH_SIZES[-1]
    if count > most:
        parts = ([array[start : start + most] for array in arrays] for start in range(0, count, most))
        return np.concatenate([batched(module, method, *part) for part in parts])
    size = next(size for size in _BATCH_SIZES if size >= count)
    padded = [np.concatenate([a, np.zeros((size - count, *a.shape[1:]), a.dtype)]) for a in arrays]
    return np.asarray(_apply(module, method, *padded))[:count]
