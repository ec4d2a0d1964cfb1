"""Reads PyTorch weights, tables and VecNormalize statistics without running anything that they name.

No name in a pickle is ever imported. Arrays and tensors are rebuilt here from their bytes, the classes of a few
libraries become inert records, and any other name is refused.
"""

import io
import math
import pickle
import pickletools
import re
import zipfile
from typing import Any, BinaryIO

import jax.numpy as jnp
import numpy as np

from brittle.errors import InputError
from brittle.limits import MAX_AGENT_BYTES, check_archive, check_size

_STORAGES = {
    "FloatStorage": np.float32,
    "DoubleStorage": np.float64,
    "HalfStorage": np.float16,
    "BFloat16Storage": jnp.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}
_INERT_PACKAGES = ("stable_baselines3.", "gym.", "gymnasium.", "numpy.random.", "argparse.", "torch.optim.", "pathlib.")
_INERT_NAMES = re.compile(
    r"collections\.deque|functools\.partial|builtins\.(float|int|list|dict)|numpy\.(core\.multiarray\.)?zeros"
    r"|torch\.(device|Size|b?float\d+|nn\.backends\.thnn\._get_thnn_function_backend)"
)
_NORMALISERS = re.compile(r"Running(MeanStd|Stat)|Normali[sz]|Scaler")  # every project has a class of its own
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


class Record:
    """Stands for an object: it keeps the object's state and has none of its code."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def extend(self, items: Any) -> None:
        """A deque's items are never needed."""


class _ModuleRecord(Record):
    """The name of each subclass is that of the PyTorch layer that it stands for."""


class StateDict(dict[Any, Any]):
    """An OrderedDict, on which PyTorch lists the network's modules, those without weights too."""

    _metadata: Any = ()

    @property
    def modules(self) -> list[str]:
        return [str(name) for name in self._metadata]


class Module(dict[str, Any]):
    """The attributes of one of PyTorch's standard layers."""

    kind: str


def _from_bytes(data: Any, dtype: Record, shape: Any = (), order: str = "C", axes: Any = None) -> np.ndarray:
    code = dtype.arguments[0]
    byte_order = dtype.state[1]
    if code[0] not in "biuf":
        return np.empty(0)  # text and objects are never needed
    data = data.encode("latin1") if isinstance(data, str) else data  # as Python 2 wrote bytes
    array = np.frombuffer(data, byte_order + code).reshape(shape, order="F" if order == "F" else "C")
    return array if axes is None else array.transpose(axes)


class _Array(Record):
    def array(self) -> Any:
        _, shape, dtype, fortran, data = self.state
        if isinstance(data, list) and not shape:  # as `np.save` wraps a dict
            return data[0]
        return _from_bytes(data, dtype, shape, "F" if fortran else "C")


class _Tensor(Record):
    def array(self) -> np.ndarray:
        storage, offset, shape, strides = self.arguments[:4]
        dtype = np.dtype(storage["dtype"])
        data = storage["data"]
        check_size("A tensor", math.prod(shape) * dtype.itemsize, MAX_AGENT_BYTES)
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if min(offset, *strides, 0) < 0 or (math.prod(shape) and (last + 1) * dtype.itemsize > len(data)):
            raise ValueError("a tensor reaches past its data")
        return np.ndarray(shape, dtype, data, offset * dtype.itemsize, [s * dtype.itemsize for s in strides])


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO) -> None:
        start = file.tell()
        for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
            # The unpickler would make room for this many entries.
            if opcode.name.endswith("PUT") and int(argument or 0) > count:
                raise ValueError("an entry's number is out of range")
        file.seek(start)
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, dict[str, Any]] = {}

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        builders = {
            "collections.OrderedDict": StateDict,
            "collections.defaultdict": lambda _factory=None: {},
            "builtins.set": list,
            "builtins.frozenset": list,
            "builtins.bytes": lambda: b"",
            "_codecs.encode": lambda text, _encoding: text.encode("latin1"),  # how protocol 2 writes bytes
            "numpy.dtype": Record,
            "numpy.ndarray": Record,
            "numpy.core.multiarray._reconstruct": _Array,
            "numpy.core.multiarray.scalar": lambda dtype, data: _from_bytes(data, dtype)[()],
            "numpy.core.numeric._frombuffer": _from_bytes,
            "torch._utils._rebuild_tensor_v2": _Tensor,
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
            "torch.storage._load_from_bytes": _read_legacy,  # how `pickle` itself writes a tensor
        }
        if full_name in builders:
            return builders[full_name]
        if module == "torch" and name in _STORAGES:
            return name
        if module.startswith("torch.nn.modules."):
            return type(name, (_ModuleRecord,), {})
        if full_name.startswith(_INERT_PACKAGES) or _INERT_NAMES.fullmatch(full_name) or _NORMALISERS.search(name):
            return Record
        raise InputError(
            f"The file would run {full_name} when unpickled, and brittle runs no code from files. "
            "Save plain data (a state dict, or a table as a `dict`), export to ONNX, or give a Python function."
        )

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":  # the older format adds each class's source, which is dropped
            return pid[1]
        return self.storages.setdefault(pid[2], {"dtype": _STORAGES[pid[1]]})


def _plain(value: Any, seen: dict[int, Any]) -> Any:
    """Arrays for tensors, and dicts for records. `seen` keeps shared parts from multiplying."""
    if id(value) not in seen:
        seen[id(value)] = None
        if isinstance(value, _Array | _Tensor):
            array = value.array()
            seen[id(value)] = array if isinstance(array, np.ndarray) else _plain(array, seen)
        elif isinstance(value, _ModuleRecord):
            seen[id(value)] = Module(_plain(value.state, seen))
            seen[id(value)].kind = type(value).__name__
        elif isinstance(value, Record):
            seen[id(value)] = _plain(getattr(value, "arguments", ()) if value.state is None else value.state, seen)
        elif isinstance(value, dict):
            seen[id(value)] = StateDict({key: _plain(part, seen) for key, part in value.items()})
            vars(seen[id(value)])["_metadata"] = getattr(value, "_metadata", ())
        elif isinstance(value, list | tuple):
            seen[id(value)] = [_plain(part, seen) for part in value]
        else:
            seen[id(value)] = value
    return seen[id(value)]


def read_pickle(data: bytes) -> Any:
    return _plain(_Unpickler(io.BytesIO(data)).load(), {})


def _read_legacy(data: bytes) -> Any:
    """PyTorch's older format is several pickles, and then the storages."""
    file = io.BytesIO(data)
    first = _Unpickler(file).load()
    if not isinstance(first, int) or first != _LEGACY_MAGIC:
        return first
    _version = _Unpickler(file).load()
    _machine = _Unpickler(file).load()
    unpickler = _Unpickler(file)
    content = unpickler.load()
    for key in _Unpickler(file).load():
        storage = unpickler.storages[key]
        count = int.from_bytes(file.read(8), "little")
        storage["data"] = file.read(count * np.dtype(storage["dtype"]).itemsize)
    return content


def read_torch(data: bytes) -> Any:
    """What `torch.save` wrote, in its zip format or its older one; or a plain pickle."""
    if not data.startswith(b"PK"):
        return _plain(_read_legacy(data), {})
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_archive("The weights", archive, MAX_AGENT_BYTES)
        root = archive.namelist()[0].split("/")[0]
        if f"{root}/constants.pkl" in archive.namelist():
            raise InputError("This is TorchScript, which is code. Export to ONNX, or give a Python function.")
        unpickler = _Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl")))
        content = unpickler.load()
        for key, storage in unpickler.storages.items():
            storage["data"] = archive.read(f"{root}/data/{key}")
    return _plain(content, {})


def read_npy(data: bytes) -> Any:
    """What `np.save` wrote, which is a pickle after the header if it was given a dict."""
    file = io.BytesIO(data)
    is_short = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.hasobject:
        return read_pickle(file.read())
    return np.frombuffer(data, dtype, math.prod(shape), file.tell()).reshape(shape, order="F" if fortran else "C")
