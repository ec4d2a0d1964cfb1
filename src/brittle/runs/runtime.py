"""Process settings that JAX reads when it starts."""

import functools
import importlib
import os
import sys

import platformdirs

_XLA_FLAGS = " ".join(
    [
        "--xla_cpu_copy_insertion_use_region_analysis=true",  # spares a copy of the replay tables at every step
        "--xla_backend_optimization_level=1",  # compiles faster, and runs no slower
    ]
)

# JAX's own defaults. Any other value in its config is the user's choice.
_CACHE_CONFIG = {
    "jax_compilation_cache_dir": None,
    "jax_persistent_cache_min_compile_time_secs": 1.0,
    "jax_enable_compilation_cache": True,
}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads() -> int:
    """The cores that this process may keep busy."""
    return int(os.environ.get("PJRT_NPROC", cores()))


def _cache_and_memory() -> dict[str, str]:
    return {
        "JAX_COMPILATION_CACHE_DIR": str(platformdirs.user_cache_path("brittle") / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.02",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # several processes may share a GPU
    }


def _chosen_in_config() -> dict[str, str]:
    """As environment variables."""
    if "jax" not in sys.modules:
        return {}
    values = sys.modules["jax"].config.values
    return {name.upper(): str(values[name]) for name, default in _CACHE_CONFIG.items() if values[name] != default}


def jax_environment() -> dict[str, str]:
    """For a process that is brittle's own: defaults, under the user's settings."""
    defaults = _cache_and_memory() | {
        "PJRT_NPROC": "1",  # small networks train fastest on one thread, with a process a core
        "OMP_NUM_THREADS": "1",
        "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
        "XLA_FLAGS": _XLA_FLAGS,
    }
    return {name: os.environ.get(name, value) for name, value in defaults.items()} | _chosen_in_config()


@functools.cache
def configure_jax() -> None:
    """For the user's own process: the cache and the GPU's memory, but not its threads or its compiler's flags."""
    chosen = _chosen_in_config()
    for name, value in _cache_and_memory().items():
        if name not in chosen:
            os.environ.setdefault(name, value)
    if "jax" not in sys.modules:
        return
    # JAX read these two on import. It reads the GPU's setting later, when it first computes.
    config = sys.modules["jax"].config
    for name, kind in (("JAX_COMPILATION_CACHE_DIR", str), ("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", float)):
        if name not in chosen:
            config.update(name.lower(), kind(os.environ[name]))
    if "JAX_COMPILATION_CACHE_DIR" not in chosen:  # JAX may already have concluded that there is no cache
        importlib.import_module("jax.experimental.compilation_cache.compilation_cache").reset_cache()
