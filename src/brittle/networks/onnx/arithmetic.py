"""Operators on each element, reductions, products and normalisations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle.networks.onnx.layout import namespace
from brittle.networks.operations import ACTIVATIONS, leaky_clip

_NUMPY_NAMES = {
    "Abs": "abs",
    "Acos": "arccos",
    "Add": "add",
    "And": "logical_and",
    "Asin": "arcsin",
    "Atan": "arctan",
    "Atanh": "arctanh",
    "Ceil": "ceil",
    "Cos": "cos",
    "Cosh": "cosh",
    "Equal": "equal",
    "Exp": "exp",
    "Floor": "floor",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "IsNaN": "isnan",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Log": "log",
    "MatMul": "matmul",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Reciprocal": "reciprocal",
    "Round": "round",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Sub": "subtract",
    "Tan": "tan",
    "Where": "where",
    "Xor": "logical_xor",
}
_ACTIVATION_NAMES = ("HardSwish", "Mish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")


def _numpy(name: str) -> Callable[..., Any]:
    return lambda *operands: getattr(namespace(*operands), name)(*operands)


def _of_any_number(name: str) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(_numpy(name), operands)


def _divide(x: Any, y: Any) -> Any:
    """Whole numbers round towards zero."""
    xp = namespace(x, y)
    return xp.divide(x, y) if x.dtype.kind == "f" else xp.floor_divide(x - xp.fmod(x, y), y)


def _power(x: Any, exponent: Any) -> Any:
    if isinstance(exponent, np.ndarray) and exponent.ndim == 0 and float(exponent).is_integer():
        return x ** int(exponent)
    return namespace(x, exponent).power(x, exponent).astype(x.dtype)


def _clip(x: Any, low: Any = None, high: Any = None, *, min: float = -np.inf, max: float = np.inf) -> Any:
    low = min if low is None else low
    high = max if high is None else high
    xp = namespace(x, low, high)
    if xp is np or x.dtype.kind != "f":
        return xp.clip(x, low, high).astype(x.dtype)
    return leaky_clip(*jnp.broadcast_arrays(x, jnp.float32(low), jnp.float32(high)))


def _cast(x: Any, *, to: str, saturate: int = 1) -> Any:
    return x.astype(to if namespace(x) is np else jax.dtypes.canonicalize_dtype(to))


def _dequantise(x: Any, scale: Any, zero: Any = None, *, axis: int = 1) -> Any:
    along = [-1 if index == axis % x.ndim else 1 for index in range(x.ndim)]
    shifted = x.astype(np.float32) - (0 if zero is None else zero.reshape(along).astype(np.float32))
    return shifted * scale.reshape(along)


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def operator(x: Any, *, axes: Sequence[int] = (), keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        chosen = tuple(axes) if axes or noop_with_empty_axes else None
        return reduce(x, axis=chosen, keepdims=bool(keepdims)).astype(x.dtype)

    return operator


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceL1": lambda x, **along: abs(x).sum(**along),
    "ReduceL2": lambda x, **along: (x * x).sum(**along) ** 0.5,
    "ReduceLogSumExp": jax.nn.logsumexp,
    "ReduceMax": lambda x, **along: x.max(**along),
    "ReduceMean": lambda x, **along: x.mean(**along),
    "ReduceMin": lambda x, **along: x.min(**along),
    "ReduceProd": lambda x, **along: x.prod(**along),
    "ReduceSum": lambda x, **along: x.sum(**along),
    "ReduceSumSquare": lambda x, **along: (x * x).sum(**along),
}


def _argmax(x: Any, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
    if select_last_index:
        return x.shape[axis] - 1 - _argmax(namespace(x).flip(x, axis), axis=axis, keepdims=keepdims)
    return x.argmax(axis, keepdims=bool(keepdims))


def _standardised(x: Array, first_axis: int, epsilon: float) -> Array:
    axes = tuple(range(first_axis % x.ndim, x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    return centred * jax.lax.rsqrt((centred * centred).mean(axes, keepdims=True) + epsilon)


def per_channel(values: Any, x: Any) -> Any:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _layer_norm(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    return _standardised(x, axis, epsilon) * scale + (0 if bias is None else bias)


def _rms_norm(x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Array:
    return x * jax.lax.rsqrt((x * x).mean(tuple(range(axis % x.ndim, x.ndim)), keepdims=True) + epsilon) * scale


def _group_norm(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    standard = _standardised(x.reshape(len(x), num_groups, -1), 2, epsilon).reshape(x.shape)
    return standard * per_channel(scale, x) + per_channel(bias, x)


def _instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    return _group_norm(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


def _batch_norm(
    x: Array, *columns: Array, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0, spatial: int = 1
) -> Array:
    if training_mode:
        raise NotImplementedError("it was exported in training mode")
    scale, bias, mean, variance = (per_channel(column, x) for column in columns)
    return (x - mean) * (scale * jax.lax.rsqrt(variance + epsilon)) + bias


def _is_infinite(x: Any, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return ((x == -np.inf) & bool(detect_negative)) | ((x == np.inf) & bool(detect_positive))


OPERATORS: dict[str, Callable[..., Any]] = {
    **{operator: _numpy(name) for operator, name in _NUMPY_NAMES.items()},
    **{operator: ACTIVATIONS[operator.lower()] for operator in _ACTIVATION_NAMES},
    **{operator: _reduction(reduce) for operator, reduce in _REDUCTIONS.items()},
    "ArgMax": _argmax,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Celu": lambda x, *, alpha=1.0: jax.nn.celu(x, alpha),
    "Clip": _clip,
    "DequantizeLinear": _dequantise,
    "Div": _divide,
    "Einsum": lambda *operands, equation: jnp.einsum(equation, *operands),
    "Elu": lambda x, *, alpha=1.0: jax.nn.elu(x, alpha),
    "Erf": jax.lax.erf,
    "Gelu": lambda x, *, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
    "GroupNormalization": _group_norm,
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: jnp.clip(alpha * x + beta, 0, 1),
    "InstanceNormalization": _instance_norm,
    "IsInf": _is_infinite,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, *, alpha=0.01: jax.nn.leaky_relu(x, alpha),
    "LogSoftmax": lambda x, *, axis=-1: jax.nn.log_softmax(x, axis),
    "Max": _of_any_number("maximum"),
    "Min": _of_any_number("minimum"),
    "Mod": lambda x, y, *, fmod=0: _numpy("fmod" if fmod else "mod")(x, y),
    "Pow": _power,
    "PRelu": lambda x, slope: jnp.where(x >= 0, x, slope * x),
    "RMSNormalization": _rms_norm,
    "Selu": lambda x, *, alpha=1.6732632, gamma=1.050701: gamma * jax.nn.elu(x, alpha),
    "Softmax": lambda x, *, axis=-1: jax.nn.softmax(x, axis),
    "Sum": _of_any_number("add"),
    "Swish": lambda x, *, alpha=1.0: x * jax.nn.sigmoid(alpha * x),
}
