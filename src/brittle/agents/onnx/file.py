"""A model's file, and the weight files beside it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from onnx import inliner, shape_inference

from brittle.errors import InputError
from brittle.limits import MAX_AGENT_BYTES, check_size
from brittle.networks.onnx.program import check_elements
from brittle.usercode import UserFile


def parts_of(message: Any, kind: str) -> Iterator[Any]:
    """Tensors can be anywhere in a model: in initialisers, attributes, subgraphs and functions."""
    if kind == message.DESCRIPTOR.name:
        yield message
    elif message.DESCRIPTOR.name != "TensorProto":
        for field, value in message.ListFields():
            if field.message_type is not None:
                for part in [value] if hasattr(value, "ListFields") else value:
                    yield from parts_of(part, kind)


def _weight_file(path: Path, name: str | bytes) -> Path:
    """`name` is bytes if it is not UTF-8."""
    if isinstance(name, str) and name.isprintable() and not Path(name).is_absolute() and ".." not in Path(name).parts:
        file = path.parent / name
        if file.resolve().is_relative_to(path.parent) and file.is_file():
            return file
    raise InputError(f"{path.name} keeps weights in {name!r}, which is no file in its own folder. Copy that there.")


def _take_in_weights(model: Any, path: Path) -> tuple[str, ...]:
    """Gives the names of the files that held them."""
    names = set()
    total = 0
    for tensor in parts_of(model, "TensorProto"):
        if tensor.data_location != tensor.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = _weight_file(path, entries.get("location", ""))
        offset = int(entries.get("offset", 0))
        length = max(0, int(entries.get("length", 0)) or file.stat().st_size - offset)
        total += length
        check_size(f"{path.name}, with its weight files,", total, MAX_AGENT_BYTES)
        with file.open("rb") as opened:
            opened.seek(offset)
            tensor.raw_data = opened.read(length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        names.add(entries["location"])
    return tuple(sorted(names))


def _check_shapes(model: Any) -> None:
    """Before onnxruntime allocates them. This also sees past operators that cannot be converted."""
    for sparse in parts_of(model, "SparseTensorProto"):
        check_elements(sparse.dims)
    with suppress(shape_inference.InferenceError):  # onnxruntime is more lenient, and it decides what is a valid model
        for value in shape_inference.infer_shapes(model).graph.value_info:
            check_elements([max(1, dimension.dim_value) for dimension in value.type.tensor_type.shape.dim])


def open_model(path: Path) -> tuple[Any, UserFile]:
    """The model with all its weights, and its local functions written out."""
    path = path.resolve()
    model = onnx.load(path, format="protobuf", load_external_data=False)
    if model.functions:
        model = inliner.inline_local_functions(model)
    _check_shapes(model)
    return model, UserFile(path, _take_in_weights(model, path))
