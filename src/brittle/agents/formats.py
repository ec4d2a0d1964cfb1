"""Which reader a file needs, going by what it holds."""

import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors

from brittle import hdf5
from brittle.agents.base import Agent
from brittle.agents.extras import Extras, entries_of
from brittle.agents.keras import file as keras_file
from brittle.agents.keras.model import read_model
from brittle.agents.pytorch.acting import is_idle
from brittle.agents.pytorch.modules import modules_in, read_module
from brittle.agents.pytorch.state_dict import Checkpoint, holds_layers
from brittle.agents.q_table import read_table, table_in
from brittle.agents.request import WAY_OUT, Request
from brittle.agents.statistics import Statistics
from brittle.agents.unpickle import read_npy, read_torch
from brittle.errors import InputError

# Gives the statistics to apply, from those that the file holds itself.
Chooser = Callable[[Callable[[], Statistics | None]], Statistics | None]
_PICKLES = (".pkl", ".pickle", ".p")  # the oldest protocols have no signature
_SAFETENSORS_TYPES = {"BF16": jnp.bfloat16, "BOOL": np.bool_}
_KINDS = "a Stable-Baselines3 zip, PyTorch's or Keras's weights, safetensors, a Q-table or ONNX"


def _no_statistics() -> None:
    return None


def _read_safetensors(data: bytes) -> dict[str, np.ndarray]:
    """The library's own reader for NumPy lacks bfloat16."""
    arrays = {}
    for name, tensor in sorted(safetensors.deserialize(data)):
        code = tensor["dtype"]
        dtype = _SAFETENSORS_TYPES.get(code) or f"<{code[0].lower()}{int(code[1:]) // 8}"
        arrays[name] = np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])
    return arrays


def _from_modules(content: Any, request: Request, chosen: Chooser) -> Agent:
    modules = modules_in(content)
    part = request.options.acting
    acting = [name for name in modules if (name == part if part else len(modules) == 1 or not is_idle(name))]
    if len(acting) != 1:
        options = " or ".join(f"--acting {name}" for name in acting or modules)
        raise InputError(f"It is unclear which module of {request.name} acts. Name it: {options}.")
    others = {key: entry for key, entry in entries_of(content).items() if "._parameters." not in f".{key}"}
    extras = Extras({key: entry for key, entry in others.items() if "._modules." not in f".{key}"}, request.name)
    return read_module(modules[acting[0]], request, chosen(extras.statistics if acting[0] else _no_statistics))


def _from_content(content: Any, request: Request, chosen: Chooser, *, ordered: bool) -> Agent:
    if holds_layers(content):
        if modules_in(content):
            return _from_modules(content, request, chosen)
        checkpoint = Checkpoint(content, request, ordered=ordered)
        return checkpoint.agent(chosen(checkpoint.extras.statistics))
    keys = list(map(str, content))[:8] if isinstance(content, dict) else []
    if {"actions", "acts", "action"} & set(keys):
        raise InputError(f"{request.name} holds {', '.join(keys)}: it is a log, and no agent.")
    if (table := table_in(content)) is None:
        held = ", ".join(keys) or f"a {type(content).__name__}"
        raise InputError(f"{request.name} is no agent: it holds {held}, and neither layers' weights nor a table.")
    return read_table(table, request)


def _from_keras(file: keras_file.KerasFile, request: Request, chosen: Chooser) -> Agent:
    if not any(file.weights.values()):
        raise InputError(
            f"{request.name} is HDF5, but holds no Keras weights. If it is a log, `brittle clone` reads it."
        )
    if file.model is None:
        return _from_content(keras_file.as_state_dict(file.weights), request, chosen, ordered=file.is_ordered)
    return read_model(file, request, chosen(_no_statistics))


def _from_zip(data: bytes, request: Request, chosen: Chooser) -> Agent:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.namelist()
        if keras_file.MEMBERS.issubset(members):
            return _from_keras(keras_file.read_zip(archive, request.name), request, chosen)
        if any(member.endswith("/data.pkl") for member in members):
            return _from_content(read_torch(data), request, chosen, ordered=True)
        if not members or not all(member.endswith(".npy") for member in members):
            raise InputError(f"{request.name} is a zip of {', '.join(members[:4]) or 'nothing'}, and not {_KINDS}.")
        arrays = {member.removesuffix(".npy"): read_npy(archive.read(member)) for member in members}
    return _from_content(arrays, request, chosen, ordered=True)


def read_weights(path: Path, data: bytes, request: Request, chosen: Chooser) -> Agent:
    """Of any format that has no reader for its statistics and its environment, as Stable-Baselines3's has."""
    if data.startswith(b"PK"):
        return _from_zip(data, request, chosen)
    if data.startswith(hdf5.SIGNATURE):
        return _from_keras(keras_file.read_h5(data, request.name), request, chosen)
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        return _from_content(read_npy(data), request, chosen, ordered=True)
    if data[8:9] == b"{" and data[4:8] == bytes(4):
        return _from_content(_read_safetensors(data), request, chosen, ordered=False)
    if data.startswith(b"\x80") or path.suffix.lower() in _PICKLES:
        return _from_content(read_torch(data), request, chosen, ordered=True)
    if path.suffix.lower() == ".pb":
        raise InputError(f"{path} belongs to a TensorFlow SavedModel, which is code. Save it as .keras. {WAY_OUT}")
    if path.suffix.lower() == ".onnx" or data.startswith(b"\x08"):
        from brittle.agents.onnx.reader import read_onnx  # onnx is slow to import

        return read_onnx(path, request, chosen(_no_statistics))
    raise InputError(f"{path} is corrupt, or no agent: not {_KINDS}.")
