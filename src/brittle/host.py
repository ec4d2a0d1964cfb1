"""Calls between compiled JAX code and ordinary Python objects.

A Gymnasium environment or a user's function enters a compiled loop as an integer ticket, so one training loop
serves every environment and agent, and is compiled once for all objects of the same shapes.
"""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

_objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_tickets = itertools.count()
_users_x64: list[bool] = []
_failures: list[BaseException] = []
_methods: dict[tuple[int, str], Callable[..., Any]] = {}


def ticket(target: object) -> np.ndarray:
    """Valid for as long as the caller keeps `target` alive."""
    number = next(_tickets)
    _objects[number] = target
    return np.asarray(number, np.int32)


def call(ticket: Any, method: str, results: tuple[jax.ShapeDtypeStruct, ...], *arguments: Any) -> Any:
    """From traced code, call a method that takes arrays and returns a tuple of arrays."""

    def invoke(number: Any, *arrays: Any) -> tuple[np.ndarray, ...]:
        try:
            with users_numerics():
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


def narrowed(obs: np.ndarray) -> np.ndarray:
    """Observations as compiled code takes them. JAX would wrap a large integer round."""
    return obs.astype(np.float32) if obs.dtype.itemsize > 4 else obs


@contextmanager
def numerics() -> Iterator[None]:
    """Single precision, and all of it: a GPU's default products keep ten bits, which changes an agent's actions.

    The process's own JAX settings stay as they are, since the user's agent or environment may rest on them.
    """
    _users_x64.append(bool(jax.config.read("jax_enable_x64")))
    try:
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            yield
    finally:
        _users_x64.pop()


def users_numerics() -> AbstractContextManager[Any]:
    """For the user's code, when it is called from within `numerics`."""
    return jax.enable_x64(True) if any(_users_x64) else nullcontext()


@functools.cache
def _compiled(structure: Any, method: str) -> Callable[..., Any]:
    return jax.jit(lambda leaves, *arrays: getattr(jax.tree.unflatten(structure, leaves), method)(*arrays))


def _bound(module: Any, method: str) -> Callable[..., Any]:
    """Kept while the module lives, since flattening it for each call would take longer than the call."""
    key = id(module), method
    if key not in _methods:
        leaves, structure = jax.tree.flatten(module)
        _methods[key] = functools.partial(_compiled(structure, method), tuple(leaves))
        weakref.finalize(module, _methods.pop, key)
    return _methods[key]


def batched(module: Any, method: str, *arrays: np.ndarray) -> np.ndarray:
    """From Python, run a module's method on any number of observations, padded so that few shapes are compiled."""
    count, is_large = len(arrays[0]), arrays[0][:1].size > 1000
    size = 8 if is_large else 32 if count <= 32 else 128 if count <= 1024 else 1024
    run, parts = _bound(module, method), []
    arrays = (narrowed(arrays[0]), *arrays[1:])
    for start in range(0, count, size):
        rows = [array[start : start + size] for array in arrays]
        if missing := size - len(rows[0]):
            rows = [np.concatenate([part, np.zeros((missing, *part.shape[1:]), part.dtype)]) for part in rows]
        with numerics():
            parts.append(np.asarray(run(*rows)))
    return np.concatenate(parts)[:count]
