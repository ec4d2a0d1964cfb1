"""A whole pickled `nn.Sequential`, whose standard layers carry all their settings."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from brittle.agents.base import NetworkAgent
from brittle.agents.heads import agent_ending_in
from brittle.agents.observing import Sizes
from brittle.agents.request import WAY_OUT, Request
from brittle.agents.statistics import Statistics
from brittle.agents.unpickle import Module
from brittle.agents.wiring import Signal, Wiring, begin_wiring
from brittle.envs.spaces import channels_last_shape
from brittle.errors import InputError
from brittle.networks import ACTIVATIONS

_ATARI_SIDE = 84
_MOST_MODULES = 1000
_IDLE = ("Dropout", "Dropout1d", "Dropout2d", "AlphaDropout")  # once deployed
# For the activations with settings: PyTorch's defaults, and ONNX's operator with its names for them.
_ADJUSTABLE: dict[str, tuple[dict[str, Any], str, tuple[str, ...]]] = {
    "LeakyReLU": ({"negative_slope": 0.01}, "LeakyRelu", ("alpha",)),
    "ELU": ({"alpha": 1.0}, "Elu", ("alpha",)),
    "CELU": ({"alpha": 1.0}, "Celu", ("alpha",)),
    "GELU": ({"approximate": "none"}, "Gelu", ("approximate",)),
    "Hardtanh": ({"min_val": -1.0, "max_val": 1.0}, "Clip", ("min", "max")),
}


def _cannot_rebuild(what: str) -> InputError:
    return InputError(f"The module has {what}, which brittle cannot rebuild. {WAY_OUT}")


def _tensor(module: Module, name: str, default: Any = None) -> Any:
    found = {**module["_parameters"], **module["_buffers"]}.get(name)
    return default if found is None else found


def _pair(value: Any) -> list[int]:
    return np.broadcast_to(value, 2).tolist()


def _convolution(wiring: Wiring, x: Signal, module: Module) -> Signal:
    weight = _tensor(module, "weight")
    if module.get("padding_mode", "zeros") != "zeros":
        raise _cannot_rebuild(f"{module['padding_mode']} padding")
    padding = module["padding"]
    margins = {"auto_pad": "SAME_UPPER"} if padding == "same" else {} if padding == "valid" else {"pads": padding * 2}
    settings = {"strides": module["stride"], "dilations": module["dilation"], "group": module["groups"]}
    return wiring.operator("Conv", x, weight, _tensor(module, "bias", np.zeros(len(weight))), **settings, **margins)


def _pooling(wiring: Wiring, x: Signal, module: Module) -> Signal:
    if module.get("divisor_override") or module.get("return_indices"):
        raise _cannot_rebuild(f"a {module.kind} with a divisor or indices")
    window = {
        "kernel_shape": _pair(module["kernel_size"]),
        "strides": _pair(module["stride"]),
        "pads": _pair(module["padding"]) * 2,
        "ceil_mode": int(module["ceil_mode"]),
    }
    if module.kind == "MaxPool2d":
        return wiring.operator("MaxPool", x, dilations=_pair(module["dilation"]), **window)
    return wiring.operator("AveragePool", x, count_include_pad=int(module["count_include_pad"]), **window)


def _normalisation(wiring: Wiring, x: Signal, module: Module) -> Signal:
    shape = module.get("normalized_shape") or x.shape[:1]
    weight = _tensor(module, "weight", np.ones(shape))
    bias = _tensor(module, "bias", np.zeros(shape))
    epsilon = module["eps"] or float(np.finfo(np.float32).eps)
    if module.kind == "LayerNorm":
        return wiring.operator("LayerNormalization", x, weight, bias, axis=-len(shape), epsilon=epsilon)
    if module.kind == "RMSNorm":
        return wiring.operator("RMSNormalization", x, weight, axis=-len(shape), epsilon=epsilon)
    if module.kind == "GroupNorm":
        return wiring.operator("GroupNormalization", x, weight, bias, num_groups=module["num_groups"], epsilon=epsilon)
    moments = [_tensor(module, name) for name in ("running_mean", "running_var")]
    if moments[0] is None:
        raise _cannot_rebuild("a batch normalisation that keeps no statistics")
    return wiring.operator("BatchNormalization", x, weight, bias, *moments, epsilon=epsilon)


def _flattening(_: Wiring, x: Signal, module: Module) -> Signal:
    # From axis 0 it is written for one observation without a batch.
    if module["start_dim"] not in (0, 1, -len(x.shape)) or module["end_dim"] != -1:
        raise _cannot_rebuild("a Flatten of only some axes")
    return x.reshaped(-1)


def _softmax(wiring: Wiring, x: Signal, module: Module) -> Signal:
    if len(x.shape) > 1 and module["dim"] not in (-1, len(x.shape)):
        raise _cannot_rebuild("a softmax along an inner axis")
    return wiring.activated(x, module.kind.lower())


def _activation(wiring: Wiring, x: Signal, module: Module) -> Signal:
    defaults, operator, names = _ADJUSTABLE.get(module.kind, ({}, "", ()))
    settings = {name: module.get(name, default) for name, default in defaults.items()}
    if settings != defaults:
        return wiring.operator(operator, x, **dict(zip(names, settings.values(), strict=True)))
    if module.kind.lower() not in ACTIVATIONS or module.get("beta", 1) != 1:
        raise _cannot_rebuild(f"a layer of the kind {module.kind}")
    return wiring.activated(x, module.kind.lower())


_LAYERS: dict[str, Callable[[Wiring, Signal, Module], Signal]] = {
    "Linear": lambda wiring, x, module: wiring.dense(x, _tensor(module, "weight").T, _tensor(module, "bias")),
    "Embedding": lambda wiring, x, module: wiring.dense(x, _tensor(module, "weight")),
    "PReLU": lambda wiring, x, module: wiring.operator(
        "PRelu", x, _tensor(module, "weight").reshape(-1, *[1] * (len(x.shape) - 1))
    ),
    "Flatten": _flattening,
    "Conv1d": _convolution,
    "Conv2d": _convolution,
    **dict.fromkeys(("MaxPool2d", "AvgPool2d"), _pooling),
    **dict.fromkeys(("LayerNorm", "RMSNorm", "GroupNorm", "BatchNorm1d", "BatchNorm2d"), _normalisation),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
}


def _in_order(module: Module, room: Iterator[int]) -> Iterator[Module]:
    if next(room, None) is None:
        raise InputError(f"The module has over {_MOST_MODULES} layers.")
    if module.kind == "Sequential":
        for child in module["_modules"].values():
            yield from _in_order(child, room)
    elif module.kind not in _IDLE:
        yield module


def _taken(layers: list[Module], request: Request) -> Sizes:
    """The shape of an observation, as far as the first layer with weights shows it."""
    first = next((layer for layer in layers if layer.kind in ("Linear", "Embedding", "Conv1d", "Conv2d")), None)
    if first is None:
        raise _cannot_rebuild(f"only {', '.join(layer.kind for layer in layers)}")
    if not first.kind.startswith("Conv"):
        return (first["in_features" if first.kind == "Linear" else "num_embeddings"],)
    channels = first["in_channels"]
    source = request.needed_source()
    shape = source.spaces.shape
    if first.kind == "Conv1d" or len(shape) != 3 or shape[0] == channels:
        return (channels, *[None] * len(first["stride"]))
    if source.shows_raw_screen and channels != shape[-1]:
        return channels, _ATARI_SIDE, _ATARI_SIDE
    return (channels, *(shape if shape[-1] == channels else channels_last_shape(shape))[:2])


def read_module(module: Module, request: Request, statistics: Statistics | None) -> NetworkAgent:
    layers = list(_in_order(module, iter(range(_MOST_MODULES))))
    normalises = bool(layers) and "Norm" in layers[0].kind
    wiring, x = begin_wiring(request, _taken(layers, request), statistics, scales_pixels=normalises)
    for layer in layers:
        x = _LAYERS.get(layer.kind, _activation)(wiring, x, layer)
    return agent_ending_in(wiring, x, request)


def modules_in(content: Any, path: str = "") -> dict[str, Module]:
    """The whole modules in a checkpoint, by the dotted path to each."""
    if isinstance(content, Module) and content.kind not in ("ModuleDict", "ModuleList"):
        return {path: content}
    if isinstance(content, Module):
        content = content["_modules"]
    parts = content.items() if isinstance(content, dict) else enumerate(content) if isinstance(content, list) else ()
    found: dict[str, Module] = {}
    for key, part in parts if path.count(".") < 1 else ():
        found |= modules_in(part, f"{path}.{key}".lstrip("."))
    return found
