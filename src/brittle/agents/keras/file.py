"""The description and the weights in a Keras file."""

import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from brittle.hdf5 import datasets_of, open_hdf5
from brittle.limits import MAX_AGENT_BYTES

MEMBERS = {"config.json", "model.weights.h5"}  # of a `.keras` zip
Weights = dict[str, list[np.ndarray]]  # by layer, with a slash after the name of each model that holds it


@dataclass(frozen=True)
class KerasFile:
    model: dict[str, Any] | None  # None where the weights were saved alone
    weights: Weights
    version: str
    is_ordered: bool = True  # whether `weights` are in the order of definition


def layers_in(model: dict[str, Any]) -> list[dict[str, Any]]:
    config = model["config"]
    return config if isinstance(config, list) else config.get("layers", [])


def _names(group: Any, attribute: str) -> list[str]:
    return [name.decode() if isinstance(name, bytes) else str(name) for name in group.attrs.get(attribute, ())]


def _listed_weights(file: Any) -> Weights:
    """The layout of `.h5`. A model within the model keeps all its layers' weights in one list."""
    root = file.get("model_weights", file)
    weights: Weights = {}
    for layer in _names(root, "layer_names"):
        for name in _names(root[layer], "weight_names"):
            array = np.asarray(root[layer][name])
            weights.setdefault(layer, []).append(array)
            if len(path := name.split("/")) > 1 and path[-2] != layer:
                weights.setdefault(f"{layer}/{path[-2]}", []).append(array)
    return weights


def _numbered_weights(file: Any) -> Weights:
    """The layout of `.keras` and `.weights.h5`, by the path to each layer's group."""
    numbered: dict[str, dict[int, np.ndarray]] = {}
    for path, dataset in datasets_of(file).items():
        group, _, number = path.replace("\\", "/").rpartition("/vars/")
        if number.isdigit() and not group.startswith("optimizer"):
            numbered.setdefault(group.replace("_layer_checkpoint_dependencies", "layers"), {})[int(number)] = dataset[
                ()
            ]
    return {group: [arrays[number] for number in sorted(arrays)] for group, arrays in numbered.items()}


def _groups(model: dict[str, Any], names: str = "", path: str = "") -> Iterator[tuple[str, str]]:
    """Each layer's name, and its group, which is named after its class and numbered within that."""
    seen: Counter[str] = Counter()
    for layer in layers_in(model):
        kind = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", layer["class_name"]).lower()
        group = f"{path}layers/{kind}_{seen[kind]}".removesuffix("_0")
        seen[kind] += 1
        name = names + layer["config"]["name"]
        yield name, group
        yield from _groups(layer, f"{name}/", f"{group}/")


def read_h5(data: bytes, name: str) -> KerasFile:
    with open_hdf5(io.BytesIO(data), name, MAX_AGENT_BYTES, "keras") as file:
        described = file.attrs.get("model_config")
        version = np.asarray(file.attrs.get("keras_version", "")).astype(str).item()
        listed = _listed_weights(file)
        weights = listed or _numbered_weights(file)
    return KerasFile(None if described is None else json.loads(described), weights, version, is_ordered=bool(listed))


def read_zip(archive: zipfile.ZipFile, name: str) -> KerasFile:
    model = json.loads(archive.read("config.json"))
    weights = read_h5(archive.read("model.weights.h5"), name).weights
    version = json.loads(archive.read("metadata.json"))["keras_version"]
    if not layers_in(model):
        return KerasFile(model, weights, version)
    return KerasFile(model, {layer: weights.get(group, []) for layer, group in _groups(model)}, version)


def as_state_dict(weights: Weights) -> dict[str, np.ndarray]:
    """Of weights that were saved alone, under PyTorch's names and with its axes."""
    state = {}
    for layer, arrays in weights.items():
        if any(other.startswith(f"{layer}/") for other in weights) and len(arrays) > 2:
            continue  # a model, whose layers follow
        is_batch_norm = [array.ndim for array in arrays] == [1] * 4
        is_recurrent = [array.ndim for array in arrays[:2]] == [2, 2]
        names = (
            ("weight_ih", "weight_hh", "bias") if is_recurrent else ("weight", "bias", "running_mean", "running_var")
        )
        if is_batch_norm:  # Keras's epsilon is 1e-3, and PyTorch's 1e-5
            arrays = [*arrays[:3], arrays[3] + 1e-3 - 1e-5]
        module = re.sub(r"(^|/)layers/", r"\1", layer).replace("/", ".")
        module += "_0" if re.search(r"(^|\.)(dense|batch_normalization)$", module) else ""
        state |= {f"{module}.{name}": array.T for name, array in zip(names, arrays, strict=False)}
    return state
