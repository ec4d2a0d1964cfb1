"""Process settings that JAX reads when it starts."""

import os

import platformdirs

# The first spares a copy of the replay tables at every step. The second compiles faster, and runs no slower.
_XLA_FLAGS = "--xla_cpu_copy_insertion_use_region_analysis=true --xla_backend_optimization_level=1"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads() -> int:
    """The cores that this process may keep busy."""
    return int(os.environ.get("PJRT_NPROC", cores()))


def jax_environment() -> dict[str, str]:
    """Defaults, under the user's own settings."""
    defaults = {
        "PJRT_NPROC": "1",  # small networks train fastest on one thread, with a process a core
        "OMP_NUM_THREADS": "1",
        "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
        "XLA_FLAGS": _XLA_FLAGS,
        "JAX_COMPILATION_CACHE_DIR": str(platformdirs.user_cache_path("brittle") / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.02",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # several processes may share a GPU
    }
    return {name: os.environ.get(name, value) for name, value in defaults.items()}
