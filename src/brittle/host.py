"""Running compiled JAX code from Python, and helpers that work alike on either side."""

import functools
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from brittle.errors import InputError

_QUICK_TO_COMPILE = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
_RIGHT_ON_A_GPU = {
    "xla_gpu_deterministic_ops": True,  # or a seed does not repeat
    "xla_gpu_enable_dynamic_slice_fusion": False,  # it doubles a call into Python, so environments would step twice
}
_bound_functions: dict[tuple[int, Callable[..., Any], bool, bool], Callable[..., Any]] = {}

# JAX does not read this variable itself. Handing each small call to another thread doubles its time.
if os.environ.get("JAX_CPU_ENABLE_ASYNC_DISPATCH") == "false":
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def narrowed(obs: np.ndarray) -> np.ndarray:
    """Observations as compiled code takes them. JAX would wrap a large integer round."""
    return obs.astype(np.float32) if obs.dtype.itemsize > 4 else obs


def is_large(obs: Any) -> bool:
    """For a batch of observations, or its shape and type: whether each is as large as an image."""
    return obs.size > 1000 * obs.shape[0]


def has_gpu() -> bool:
    if jax.default_backend() == "cpu":
        return False
    if (platforms := jax.config.jax_platforms) and "cpu" not in platforms:  # pyright: ignore[reportAttributeAccessIssue]
        raise InputError(f"brittle needs the CPU beside the GPU. Set JAX_PLATFORMS={platforms},cpu, or unset it.")
    return True


def is_on_cpu() -> bool:
    """Whether what is being traced will run there."""
    device = jax.config.jax_default_device or jax.default_backend()  # pyright: ignore[reportAttributeAccessIssue]
    return getattr(device, "platform", device) == "cpu"


class _Settings(NamedTuple):
    x64: bool
    device: Any  # None for JAX's first

    @staticmethod
    def now() -> "_Settings":
        return _Settings(jax.config.jax_enable_x64, jax.config.jax_default_device)  # pyright: ignore[reportAttributeAccessIssue]

    @contextmanager
    def applied(self) -> Iterator[None]:
        with jax.enable_x64(self.x64), jax.default_device(self.device):
            yield


_outer_settings: list[_Settings] = []  # the first are the user's


@contextmanager
def numerics(*, large: bool = False) -> Iterator[None]:
    """Single precision, and all of it: a GPU's default products keep ten bits, which changes an agent's actions.

    Only work on `large` observations goes to a GPU. The rest is many tiny operations, each a launch of its own there.
    The process's own JAX settings stay as they are, since the user's agent or environment may rest on them.
    """
    _outer_settings.append(_Settings.now())
    try:
        device = "cpu" if has_gpu() and not large else _outer_settings[0].device
        with _Settings(False, device).applied(), jax.default_matmul_precision("highest"):
            yield
    finally:
        _outer_settings.pop()


def users_numerics() -> AbstractContextManager[Any]:
    """For the user's code, when it is called from within `numerics`."""
    is_changed = _outer_settings and (_outer_settings[0].x64 or has_gpu())
    return _outer_settings[0].applied() if is_changed else nullcontext()


def moved_here(tree: Any) -> Any:
    """Arrays on the other device would be copied anew for each call."""
    return jax.device_put(jax.device_get(tree) if has_gpu() else tree)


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
def _quick_to_compile() -> dict[str, Any]:
    """With XLA's fusion emitters a small network trains twice as fast on a CPU, and takes twice as long to compile."""
    try:
        jax.jit(lambda: None, compiler_options=_QUICK_TO_COMPILE).lower().compile()
    except jax.errors.JaxRuntimeError:  # they are no stable interface, and a release without them is only slower
        return {}
    return _QUICK_TO_COMPILE


def compiler_options(*, brief: bool) -> dict[str, Any]:
    return (_quick_to_compile() if brief else {}) | (_RIGHT_ON_A_GPU if has_gpu() else {})


@functools.cache
def jit(function: Callable[..., Any], *, brief: bool = True) -> Callable[..., Any]:
    """`brief` programs run for less time than the fastest code would take to compile."""
    return jax.jit(function, compiler_options=compiler_options(brief=brief))


@functools.cache
def _jitted(structure: Any, function: Callable[..., Any], brief: bool, large: bool) -> Callable[..., Any]:
    def run(leaves: list[Any], *arrays: Any) -> Any:
        with numerics(large=large):
            return function(jax.tree.unflatten(structure, leaves), *arrays)

    run.__name__ = function.__name__
    return jit(run, brief=brief)


def _bound(module: Any, function: Callable[..., Any], brief: bool, large: bool) -> Callable[..., Any]:
    """Kept while the module lives, since flattening it for each call would take longer than the call."""
    key = id(module), function, brief, large
    if key not in _bound_functions:
        leaves, structure = jax.tree.flatten(module)
        with numerics(large=large):
            _bound_functions[key] = functools.partial(
                _jitted(structure, function, brief, large), tuple(moved_here(leaves))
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
    large = is_large(arrays[0])
    size = 8 if large else 32 if count <= 32 else 128 if count <= 1024 else 1024
    run = _bound(module, function, size in (32, 128) and not is_heavy, large)
    with numerics(large=large) if jax.config.jax_enable_x64 or has_gpu() else nullcontext():  # pyright: ignore[reportAttributeAccessIssue]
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
