"""A model as it is deployed: run by onnxruntime."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from brittle.agents.onnx.inputs import ModelInputs
from brittle.errors import as_input_error, import_extra
from brittle.usercode import UserFile


def open_session(model: Path | bytes) -> Any:
    # Importing onnxruntime starts an uploader, which `disable_telemetry_events` alone leaves running.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    with as_input_error("The model is corrupt, or needs what onnxruntime lacks"):
        return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


@dataclass(eq=False)
class Runtime:
    model: UserFile | bytes
    inputs: ModelInputs
    renewals: list[str] = field(default_factory=list)  # for each state, the output that gives its next value

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "session"}

    def __deepcopy__(self, _: dict[int, Any]) -> Self:
        return self  # forks of an episode share the session, which keeps nothing between calls

    @functools.cached_property
    def session(self) -> Any:
        return open_session(self.model.path if isinstance(self.model, UserFile) else self.model)

    def first_memory(self) -> np.ndarray:
        return np.zeros(self.inputs.memory_size)

    def step(
        self, outputs: Sequence[str], obs: np.ndarray, mask: np.ndarray | None, memory: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Those outputs with a row for each observation, and the next memory."""
        results = self.session.run([*outputs, *self.renewals], self.inputs.feed(obs, mask, memory))
        rows = len(obs) * self.inputs.copies
        answers = [
            answer.reshape(rows, -1)[: len(obs)] if answer.size % rows == 0 else np.empty((len(obs), 0))
            for answer in map(np.asarray, results[: len(outputs)])
        ]
        if memory.size:
            begun = [1.0] if self.inputs.episode_start else []
            memory = np.concatenate([*map(np.ravel, results[len(outputs) :]), begun])
        return answers, memory

    def episode(
        self, outputs: Sequence[str], obs: np.ndarray, mask: np.ndarray | None
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """One observation at a time. The memories are those before each step, and after the last."""
        memories = [self.first_memory()]
        steps = []
        for row in range(len(obs)):
            one = slice(row, row + 1)
            answers, memory = self.step(outputs, obs[one], None if mask is None else mask[one], memories[-1])
            steps.append(answers)
            memories.append(memory)
        return [np.concatenate(parts) for parts in zip(*steps, strict=True)], np.stack(memories)


class _Player:
    """A batch of observations -> actions or scores. With state, it serves one episode."""

    def __init__(self, runtime: Runtime, output: str, obs_shape: tuple[int, ...], action_start: int) -> None:
        self._runtime = runtime
        self._output = output
        self._obs_shape = obs_shape
        self._action_start = action_start
        self._memory = runtime.first_memory()

    def _answer(self, obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if np.shape(obs)[1:] != self._obs_shape or not np.ndim(obs):
            raise ValueError(f"the model takes a batch of observations of shape {self._obs_shape}")
        if len(obs) == 1 or self._runtime.inputs.takes_batches:
            (answer,), self._memory = self._runtime.step([self._output], obs, mask, self._memory)
        else:
            (answer,), _ = self._runtime.episode([self._output], obs, mask)
        return answer + self._action_start if answer.shape[1] == 1 else answer


class _PlainPlayer(_Player):
    def __call__(self, obs: np.ndarray) -> np.ndarray:
        return self._answer(obs, None)


class _MaskedPlayer(_Player):
    def __call__(self, obs: np.ndarray, action_mask: np.ndarray) -> np.ndarray:
        return self._answer(obs, action_mask)


def as_code(runtime: Runtime, output: str, obs_shape: tuple[int, ...], action_start: int) -> Any:
    """What `agent_from_code` takes: a function, or for a model with state, what makes one for each episode."""
    kind = _MaskedPlayer if runtime.inputs.mask else _PlainPlayer
    new_player = functools.partial(kind, runtime, output, obs_shape, action_start)
    return new_player if runtime.inputs.memory_size else new_player()
