"""What each kind of Keras layer computes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from brittle.agents.request import WAY_OUT
from brittle.agents.wiring import Signal, Wiring
from brittle.errors import InputError
from brittle.networks import ACTIVATIONS

_OTHER_NAMES = {"linear": "identity", "swish": "silu", "hardsilu": "hardswish"}
_ARITHMETIC = {"Add": "Add", "Subtract": "Sub", "Multiply": "Mul", "Divide": "Div", "TrueDivide": "Div"}
_MERGING = _ARITHMETIC | {"Maximum": "Max", "Minimum": "Min"}
# As Keras 2 names the operators between tensors.
TENSORFLOW_FUNCTIONS = {
    "__operators__.add": "Add",
    "math.add": "Add",
    "math.subtract": "Subtract",
    "math.multiply": "Multiply",
    "math.truediv": "Divide",
    "math.reduce_mean": "Mean",
    "math.reduce_max": "Max",
}
IDLE = ("InputLayer", "Identity", "Dropout", "SpatialDropout2D", "GaussianNoise", "GaussianDropout", "AlphaDropout")


@dataclass(frozen=True)
class Call:
    """A layer, and what it is given."""

    wiring: Wiring
    kind: str
    config: dict[str, Any]
    weights: list[np.ndarray]
    operands: list[Any]  # signals, and numbers
    version: str

    @property
    def x(self) -> Signal:
        return self.operands[0]

    def refusal(self, what: str) -> InputError:
        return InputError(f"The layer {self.config.get('name')} {what}, which brittle cannot rebuild. {WAY_OUT}")

    def axis(self) -> int:
        """Among those of one observation."""
        axes = np.ravel(self.config.get("axis", -1))
        if len(axes) != 1 or not axes[0]:
            raise self.refusal("works along several axes, or along the batch")
        return int(axes[0]) % (len(self.x.shape) + 1) - 1

    def along(self, values: Any) -> np.ndarray:
        """One for each place on the layer's axis, ready to broadcast."""
        return np.reshape(values, (-1, *[1] * (len(self.x.shape) - 1 - self.axis())))

    def scale_and_centre(self) -> list[Any]:
        """Those two weights, which a normalisation may lack, and then its others."""
        rest = iter(self.weights)
        size = self.x.shape[self.axis()]
        scale = next(rest) if self.config.get("scale", True) else np.ones(size)
        centre = next(rest) if self.config.get("center", True) else np.zeros(size)
        return [scale, centre, *rest]


def _activated(call: Call, x: Signal) -> Signal:
    given = call.config.get("activation") or "linear"
    if isinstance(given, dict) and given["class_name"] in ("LeakyReLU", "ReLU", "ELU", "Softmax"):
        return applied(Call(call.wiring, given["class_name"], given["config"], [], [x], call.version))
    name = str(given).replace("_", "")
    name = _OTHER_NAMES.get(name, name)
    if name == "leakyrelu":
        return call.wiring.operator("LeakyRelu", x, alpha=0.2)
    if name == "hardsigmoid" and not call.version.startswith("3"):
        return call.wiring.operator("HardSigmoid", x, alpha=0.2)
    if name not in (*ACTIVATIONS, "softmax", "logsoftmax"):
        raise call.refusal(f"has the activation {given.get('config') if isinstance(given, dict) else given}")
    return call.wiring.activated(x, name)


def _dense(call: Call) -> Signal:
    if len(call.weights) > 2:
        raise call.refusal("is quantised")
    return _activated(call, call.wiring.dense(call.x, *call.weights))


def _over_windows(call: Call, operator: str, *weights: np.ndarray, **settings: Any) -> Signal:
    """ONNX has the channels first."""
    padding = call.config.get("padding", "valid")
    if padding not in ("valid", "same"):
        raise call.refusal(f"has {padding} padding")
    if padding == "same":
        settings["auto_pad"] = "SAME_UPPER"
    if call.config.get("data_format") == "channels_first":
        return call.wiring.operator(operator, call.x, *weights, **settings)
    last = len(call.x.shape) - 1
    y = call.wiring.operator(operator, call.wiring.transposed(call.x, (last, *range(last))), *weights, **settings)
    return call.wiring.transposed(y, (*range(1, last + 1), 0))


def _convolution(call: Call) -> Signal:
    kernel, *bias = call.weights
    config = call.config
    rank = kernel.ndim - 2
    settings = {"strides": config.get("strides", [1] * rank), "dilations": config.get("dilation_rate", [1] * rank)}
    weight = kernel.transpose(rank + 1, rank, *range(rank))
    return _activated(call, _over_windows(call, "Conv", weight, *bias, group=config.get("groups", 1), **settings))


def _pooling(call: Call, operator: str) -> Signal:
    size = call.config["pool_size"]
    return _over_windows(call, operator, kernel_shape=size, strides=call.config.get("strides") or size)


def _global_pooling(call: Call, operator: str) -> Signal:
    y = _over_windows(call, operator)
    return y if call.config.get("keepdims") else y.reshaped(-1)


def _flattening(call: Call) -> Signal:
    """Keras moves the channels last first."""
    has_channels_first = call.config.get("data_format") == "channels_first"
    axes = (*range(1, len(call.x.shape)), 0) if has_channels_first else ()
    return call.wiring.transposed(call.x, axes).reshaped(-1)


def _scaled(call: Call, factor: Any, offset: Any) -> Signal:
    return call.wiring.operator("Add", call.wiring.operator("Mul", call.x, factor), offset)


def _batch_norm(call: Call) -> Signal:
    scale, centre, mean, variance = call.scale_and_centre()
    factor = scale / np.sqrt(variance.astype(float) + call.config.get("epsilon", 1e-3))
    return _scaled(call, call.along(factor), call.along(centre - factor * mean))


def _layer_norm(call: Call) -> Signal:
    if call.axis() != len(call.x.shape) - 1 or call.config.get("rms_scaling"):
        raise call.refusal("normalises along an inner axis, or by the root mean square")
    epsilon = call.config.get("epsilon", 1e-3)
    return call.wiring.operator("LayerNormalization", call.x, *call.scale_and_centre(), epsilon=epsilon)


def _standardising(call: Call) -> Signal:
    if call.config.get("invert"):
        raise call.refusal("is inverted")
    moments = call.weights[:2] or [array_in(call.config[name]) for name in ("mean", "variance")]
    mean, variance = (moment if call.config.get("axis") in (None, []) else call.along(moment) for moment in moments)
    centred = call.wiring.operator("Sub", call.x, mean)
    return call.wiring.operator("Div", centred, np.maximum(np.sqrt(variance), 1e-7))


def _rectifier(call: Call) -> Signal:
    config = call.config
    if config.get("threshold"):
        raise call.refusal("has a threshold")
    slope = config.get("negative_slope", config.get("alpha", 0))
    y = call.wiring.operator("LeakyRelu", call.x, alpha=slope) if slope else call.wiring.activated(call.x, "relu")
    return y if config.get("max_value") is None else call.wiring.operator("Min", y, config["max_value"])


def _softmax(call: Call) -> Signal:
    if call.axis() != len(call.x.shape) - 1:
        raise call.refusal("is a softmax along an inner axis")
    return call.wiring.activated(call.x, "softmax")


def _merging(call: Call) -> Signal:
    return functools.reduce(functools.partial(call.wiring.operator, _MERGING[call.kind]), call.operands)


def _reduction(call: Call) -> Signal:
    keepdims = int(call.config.get("keepdims", False))
    return call.wiring.operator(f"Reduce{call.kind}", call.x, axes=[call.axis() + 1], keepdims=keepdims)


def array_in(value: Any) -> np.ndarray:
    """A constant, as Keras writes it in JSON."""
    return np.array(value["config"]["value"] if isinstance(value, dict) else value, float)


_LAYERS: dict[str, Callable[[Call], Signal]] = {
    "Dense": _dense,
    "Activation": lambda call: _activated(call, call.x),
    "Flatten": _flattening,
    "Reshape": lambda call: call.x.reshaped(*call.config["target_shape"]),
    "Permute": lambda call: call.wiring.transposed(call.x, tuple(axis - 1 for axis in call.config["dims"])),
    "Rescaling": lambda call: _scaled(call, array_in(call.config["scale"]), array_in(call.config["offset"])),
    "Normalization": _standardising,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "ELU": lambda call: call.wiring.operator("Elu", call.x, alpha=call.config["alpha"]),
    "PReLU": lambda call: call.wiring.operator("PRelu", call.x, *call.weights),
    "Softmax": _softmax,
    "Concatenate": lambda call: call.wiring.operator("Concat", *call.operands, axis=call.axis() + 1),
    "Average": lambda call: call.wiring.operator(
        "Div", call.wiring.operator("Sum", *call.operands), len(call.operands)
    ),
    **dict.fromkeys(IDLE, lambda call: call.x),
    **dict.fromkeys(("ReLU", "LeakyReLU"), _rectifier),
    **dict.fromkeys(("Conv1D", "Conv2D"), _convolution),
    **dict.fromkeys(("MaxPooling1D", "MaxPooling2D"), functools.partial(_pooling, operator="MaxPool")),
    **dict.fromkeys(("AveragePooling1D", "AveragePooling2D"), functools.partial(_pooling, operator="AveragePool")),
    "GlobalMaxPooling2D": functools.partial(_global_pooling, operator="GlobalMaxPool"),
    "GlobalAveragePooling2D": functools.partial(_global_pooling, operator="GlobalAveragePool"),
    **dict.fromkeys(_MERGING, _merging),
    **dict.fromkeys(("Mean", "Max"), _reduction),
}


def applied(call: Call) -> Signal:
    if call.kind == "Lambda":
        raise InputError(
            f"The layer {call.config['name']} is a Lambda, which is code, and brittle runs no code from files. If an "
            "earlier layer ranks the actions, as a dueling network's advantages do, name it with --acting. "
            f"Otherwise: {WAY_OUT}"
        )
    if call.kind not in _LAYERS:
        raise call.refusal(f"is of the kind {call.config.get('function', call.kind)}")
    return _LAYERS[call.kind](call)
