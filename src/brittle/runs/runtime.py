"""Process settings that JAX reads when it starts."""

import os

import platformdirs


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def jax_environment(threads: int) -> dict[str, str]:
    """Defaults, under the user's own settings. Small networks train fastest on one thread."""
    defaults = {
        "PJRT_NPROC": str(threads),
        "OMP_NUM_THREADS": str(threads),
        "JAX_COMPILATION_CACHE_DIR": str(platformdirs.user_cache_path("brittle") / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # several processes may share a GPU
    }
    return {name: os.environ.get(name, value) for name, value in defaults.items()}
