"""Running compiled JAX code from Python, and helpers that work alike on either side."""

import functools
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_QUICK_TO_COMPILE = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
_users_x64: list[bool] = []
_bound_functions: dict[tuple[int, Callable[..., Any], bool], Callable[..., Any]] = {}

# JAX does not read this variable itself. Handing each small call to another thread doubles its time.
if os.environ.get("JAX_CPU_ENABLE_ASYNC_DISPATCH") == "false":
    jax.config.update("jax_cpu_enable_async_dispatch", False)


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


def _in_batches(module: Any, function: Callable[..., Any], arrays: tuple[Any, ...], is_heavy: bool) -> Any:
    count = len(arrays[0])
    size = 8 if arrays[0].size > 1000 * count else 32 if count <= 32 else 128 if count <= 1024 else 1024
    run = _bound(module, function, size in (32, 128) and not is_heavy)
    with numerics() if jax.config.jax_enable_x64 else nullcontext():  # pyright: ignore[reportAttributeAccessIssue]
        parts = [run(*(_piece(array, start, size) for array in arrays)) for start in range(0, count, size)]
    if len(parts) == 1:
        return jax.tree.map(lambda piece: np.asarray(piece)[:count], parts[0])
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *parts)


def compiled(function: Callable[..., Any], *, is_heavy: bool = False) -> Callable[..., Any]:
    """For a function of a module, a batch of observations, and other arrays with a row for each.

    Given NumPy arrays, it runs compiled, on rows that are padded so that few shapes arise. Within compiled code it is
    the function itself. One that `is_heavy` repays the longer compilation of the fastest code.
    """

    @functools.wraps(function)
    def call(module: Any, obs: Any, *arrays: Any) -> Any:
        if isinstance(obs, np.ndarray):
            return _in_batches(module, function, (narrowed(obs), *arrays), is_heavy)
        return function(module, obs, *arrays)

    return call
