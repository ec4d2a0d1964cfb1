"""Find out how your reinforcement-learning agent breaks."""

from typing import Any

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `brittle --help` does not wait for JAX.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name in ("Detector", "FaultyEnv"):  # they compute in the user's own trainer, where no command has run
        from brittle.runs.runtime import configure_jax

        configure_jax()
    return _load(name)
