"""Calls between compiled JAX code and ordinary Python objects.

A Gymnasium environment or a user's function enters a compiled loop as an integer ticket, so one training loop
serves every environment and agent, and is compiled once for all objects of the same shapes.
"""

import functools
import itertools
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

_QUICK_TO_COMPILE = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
_objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_tickets = itertools.count()
_users_x64: list[bool] = []
_failures: list[BaseException] = []
_bound_functions: dict[tuple[int, Callable[..., Any], bool], Callable[..., Any]] = {}

# JAX does not read this variable itself. Handing each small call to another thread doubles its time.
if os.environ.get("JAX_CPU_ENABLE_ASYNC_DISPATCH") == "false":
    jax.config.update("jax_cpu_enable_async_dispatch", False)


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

    if jax.default_backend() == "cpu":  # about 20 times as fast as io_callback, but needs host memory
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


def namespace(array: Any) -> Any:
    """`numpy` for an array from Python, and `jax.numpy` within compiled code."""
    return np if isinstance(array, np.ndarray) else jnp


def rows_of(tree: Any, rows: np.ndarray | slice) -> Any:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def where_rows(mask: Any, chosen: Any, otherwise: Any) -> Any:
    return namespace(mask).where(mask.reshape(-1, *[1] * (np.ndim(chosen) - 1)), chosen, otherwise)


def renewed(tree: Any, rows: Any, fresh: Any) -> Any:
    """With the chosen rows from `fresh`, as where an episode has just begun."""
    return jax.tree.map(lambda old, new: where_rows(rows, new, old), tree, fresh)


@functools.cache
def compiler_options(*, brief: bool) -> dict[str, Any] | None:
    """With XLA's fusion emitters a small network trains twice as fast on a CPU, and takes twice as long to compile."""
    if not brief:
        return None
    try:
        jax.jit(lambda: None, compiler_options=_QUICK_TO_COMPILE).lower().compile()
    except jax.errors.JaxRuntimeError:  # they are no stable interface, and a release without them is only slower
        return None
    return _QUICK_TO_COMPILE


@functools.cache
def jit(function: Callable[..., Any], *, brief: bool = True) -> Callable[..., Any]:
    """`brief` programs run for less time than the fastest code would take to compile."""
    return jax.jit(function, compiler_options=compiler_options(brief=brief))


@functools.cache
def _jitted(structure: Any, function: Callable[..., Any], brief: bool) -> Callable[..., Any]:
    def run(leaves: list[Any], *arrays: Any) -> Any:
        with numerics():
            return function(jax.tree.unflatten(structure, leaves), *arrays)

    run.__name__ = function.__name__
    return jit(run, brief=brief)


def _bound(module: Any, function: Callable[..., Any], brief: bool) -> Callable[..., Any]:
    """Kept while the module lives, since flattening it for each call would take longer than the call."""
    key = id(module), function, brief
    if key not in _bound_functions:
        leaves, structure = jax.tree.flatten(module)
        with numerics():
            _bound_functions[key] = functools.partial(
                _jitted(structure, function, brief), tuple(jax.device_put(leaves))
            )
        weakref.finalize(module, _bound_functions.pop, key)
    return _bound_functions[key]


def padded(array: np.ndarray, size: int) -> np.ndarray:
    """With rows of zeros up to `size`, so that one compiled program serves many lengths."""
    if len(array) >= size:
        return array
    rows = np.zeros((size, *array.shape[1:]), array.dtype)
    rows[: len(array)] = array
    return rows


def _piece(array: Any, start: int, size: int) -> Any:
    """A mask or a memory that does not exist stays as it is."""
    return padded(array[start : start + size], size) if isinstance(array, np.ndarray) else array


def _in_batches(module: Any, function: Callable[..., Any], arrays: tuple[Any, ...]) -> Any:
    count = len(arrays[0])
    size = 8 if arrays[0].size > 1000 * count else 32 if count <= 32 else 128 if count <= 1024 else 1024
    run = _bound(module, function, size in (32, 128))
    with numerics() if jax.config.jax_enable_x64 else nullcontext():  # pyright: ignore[reportAttributeAccessIssue]
        parts = [run(*(_piece(array, start, size) for array in arrays)) for start in range(0, count, size)]
    if len(parts) == 1:
        return jax.tree.map(lambda piece: np.asarray(piece)[:count], parts[0])
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *parts)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of a module, a batch of observations, and other arrays with a row for each.

    Given NumPy arrays, it runs compiled, on rows that are padded so that few shapes arise. Within compiled code it is
    the function itself.
    """

    @functools.wraps(function)
    def call(module: Any, obs: Any, *arrays: Any) -> Any:
        if isinstance(obs, np.ndarray):
            return _in_batches(module, function, (narrowed(obs), *arrays))
        return function(module, obs, *arrays)

    return call
