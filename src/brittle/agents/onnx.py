"""ONNX models, run by onnxruntime as black boxes."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from brittle.envs.spaces import Spaces
from brittle.errors import InputError, import_extra
from brittle.usercode import UserFile

_DTYPES = {"float": np.float32, "double": np.float64}


def _external_locations(message: Any) -> Iterator[str]:
    """Tensors can be anywhere in a model: in initialisers, attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _external_locations(part)


def _weight_files(path: Path) -> tuple[str, ...]:
    """Those that a model names as external data, inside its own folder."""
    model = import_extra("onnx", "onnx").load(path, format="protobuf", load_external_data=False)
    names = {name for name in _external_locations(model) if isinstance(name, str)}  # bytes, if it is not UTF-8
    inside = (
        name for name in names if name.isprintable() and not Path(name).is_absolute() and ".." not in Path(name).parts
    )
    return tuple(sorted(name for name in inside if (path.parent / name).is_file()))


class OnnxFunction:
    """A batch of observations -> one output of the model."""

    def __init__(self, path: Path, action_start: int) -> None:
        self._file = UserFile(path.resolve(), _weight_files(path.resolve()))
        self._action_start = action_start
        self.output = ""

    @property
    def files(self) -> frozenset[Path]:
        return frozenset(self._file.path.parent / name for name in (self._file.path.name, *self._file.companions))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "session"}

    @functools.cached_property
    def session(self) -> Any:
        # Importing onnxruntime starts an uploader, which `disable_telemetry_events` alone leaves running.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        runtime = import_extra("onnxruntime", "onnx")
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        return runtime.InferenceSession(self._file.path, options, providers=["CPUExecutionProvider"])

    def input_for(self, obs: np.ndarray) -> tuple[np.ndarray, int | None]:
        """The observations in the model's layout, and its batch size: None if free, 0 if it has no batch axis."""
        inputs = self.session.get_inputs()
        if len(inputs) != 1:
            raise InputError(f"The model takes {len(inputs)} inputs; brittle needs one. Wrap it in a Python function.")
        shape = inputs[0].shape
        kind = inputs[0].type.removeprefix("tensor(").removesuffix(")")
        layouts = [
            obs,
            obs[:, None],
            *([obs.transpose(0, 3, 1, 2), obs.transpose(0, 2, 3, 1)] if obs.ndim == 4 else []),
        ]
        for batched in (True, False):
            wanted = shape[batched:]
            for layout in layouts:
                sizes = layout.shape[1:]
                if len(sizes) == len(wanted) and all(
                    not isinstance(w, int) or w == s for w, s in zip(wanted, sizes, strict=True)
                ):
                    size = 0 if not batched else shape[0] if isinstance(shape[0], int) else None
                    return layout.astype(_DTYPES.get(kind, kind)), size
        raise InputError(
            f"The model takes the shape {shape}, but the environment's observations have {obs.shape[1:]}. Check --env."
        )

    def run(self, obs: np.ndarray, output: str) -> np.ndarray:
        rows, size = self.input_for(obs)
        step = len(rows) if size is None else max(size, 1)
        name = self.session.get_inputs()[0].name
        parts = []
        for start in range(0, len(rows), step):
            part = np.resize(rows[start : start + step], (step, *rows.shape[1:]))
            answer = np.asarray(self.session.run([output], {name: part[0] if size == 0 else part})[0])
            parts.append(answer.reshape(step, -1) if answer.size % step == 0 else np.empty((step, 0)))
        return np.concatenate(parts)[: len(rows)]

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        answer = self.run(obs, self.output)
        return answer + self._action_start if answer.shape[1] == 1 else answer


def read_onnx(path: Path, spaces: Spaces, probes: np.ndarray, output: str | None) -> OnnxFunction:
    """Of several outputs, the one that decides: those that hold scores or whole actions must agree."""
    function = OnnxFunction(path, spaces.action_start)
    names = [candidate.name for candidate in function.session.get_outputs()]
    if output is not None and output not in names:
        raise InputError(f"The model has no output {output!r}. Give --output one of {', '.join(names)}.")
    repeatable = {}
    random = {}
    for name in [output] if output else names:
        answer = function.run(probes, name)
        if answer.shape[1] == spaces.n_actions:
            choices = answer.argmax(1)
        elif answer.shape[1] == 1 and (answer.dtype.kind in "biu" or output or len(names) == 1):
            choices = answer[:, 0]
        else:
            continue
        (repeatable if np.array_equal(answer, function.run(probes, name)) else random)[name] = choices
    usable = repeatable or random
    if not usable:
        raise InputError(
            f"No output of the model ({', '.join(names)}) holds an action or {spaces.n_actions} scores. Check --env."
        )
    function.output = next(iter(usable))
    if any(not np.array_equal(choices, usable[function.output]) for choices in usable.values()):
        raise InputError(f"The outputs {', '.join(usable)} give different actions. Name the right one with --output.")
    return function
