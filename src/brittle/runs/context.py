"""What a running job can use: a progress report and a place for checkpoints."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from brittle.runs.files import write_atomically

CHECKPOINT_SECONDS = 30.0


@dataclass(frozen=True)
class Context:
    report: Callable[[float], None] = lambda share_done: None
    checkpoints: Path | None = None

    def part(self, name: str, start: float, end: float) -> "Context":
        """The context of a stage that takes the job from the share `start` to `end`."""
        checkpoints = self.checkpoints and self.checkpoints / name
        return replace(self, report=lambda done: self.report(start + done * (end - start)), checkpoints=checkpoints)


class Checkpoint:
    """A list of arrays, saved now and then."""

    def __init__(self, context: Context) -> None:
        self._path = context.checkpoints and context.checkpoints / "state.safetensors"
        self._saved_at = time.monotonic()

    def load(self) -> list[np.ndarray] | None:
        if self._path is None or not self._path.exists():
            return None
        try:
            arrays = safetensors.numpy.load_file(self._path)
        except safetensors.SafetensorError:
            print(f"{self._path} is damaged, so that learner starts again.", file=sys.stderr)
            return None
        return [arrays[str(index)] for index in range(len(arrays))]

    def save_if_due(self, arrays: Sequence[np.typing.ArrayLike]) -> None:
        if self._path is not None and time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS:
            named = {str(index): np.asarray(array, order="C") for index, array in enumerate(arrays)}
            write_atomically(self._path, safetensors.numpy.save(named))
            self._saved_at = time.monotonic()
