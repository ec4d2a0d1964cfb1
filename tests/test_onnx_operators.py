"""Each operator, converted, against onnxruntime."""

import jax
import numpy as np
import onnx
import pytest
from onnx_models import model_of

from brittle.agents.onnx.runtime import open_session
from brittle.agents.onnx.tracing import Tracer, known
from brittle.agents.onnx.values import Computed, Recorder, Unconvertible

WEIGHTS = {
    "channels": (4,),
    "shift": (4,),
    "row": (6,),
    "matrix": (6, 3),
    "square": (6, 6),
    "filters": (3, 4, 3, 3),
    "oblong": (6, 2, 2, 3),
    "line": (2, 5, 3),
    "three": (3,),
    "state": (2, 4, 2),
    "half": np.float32(0.5),
    "yes": np.True_,
    "codes": np.arange(-9, 9, dtype=np.int8).reshape(6, 3),
    **{name: np.array(number) for name, number in {"zero": 0, "one": 1, "last": -1, "count": 3}.items()},
    **{
        f"{name}{gates}": (2, 2 * gates * (1 + (name == "B")), *sizes)
        for gates in (1, 3, 4)
        for name, sizes in {"W": (6,), "R": (2,), "B": ()}.items()
    },
}
UNARY = """Abs Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu LogSoftmax Mish Neg
Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign Tanh Transpose Flatten GlobalAveragePool
GlobalMaxPool Trilu ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare"""


def ints(name, *values):
    return f"{name} = Constant<value_ints={list(values)}>() "


PLANE = ints("s", 20, 6) + "p = Reshape(x, s) "
SEQUENCE = ints("s", 5, 4, 6) + "p = Reshape(x, s) "
BOTH_WAYS = 'hidden_size=2, direction="bidirectional"'
CASES = [
    *(f"y = {operator}(x)" for operator in UNARY.split()),
    *(f"y = {operator}(x, row)" for operator in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "PRelu")),
    *(
        f"c = {operator}(x, row) y = Where(c, x, row)"
        for operator in ("Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal")
    ),
    *(
        f"a = Less(x, row) b = Less(x, half) n = Not(b) c = {operator}(a, n) y = Where(c, x, row)"
        for operator in ("And", "Or", "Xor")
    ),
    "t = Tanh(x) h = Mul(t, half) a = Asin(h) b = Acos(t) c = Atanh(h) d = Tan(h) y = Concat<axis=1>(a, b, c, d)",
    "a = Abs(x) r = Sqrt(a) l = Log(r) p = Pow(a, half) q = Pow(x, count) y = Sum(l, p, q)",
    "l = Log(x) n = IsNaN(l) i = IsInf(l) c = Or(n, i) y = Where(c, x, l)",
    "m = Mul(x, row) i = Cast<to=7>(m) d = Div(i, count) r = Mod(i, count) s = Add(d, r) y = Cast<to=1>(s)",
    "y = Mod<fmod=1>(x, half)",
    "n = Neg(x) y = Max(x, n, row)",
    "y = Clip(x, , half)",
    'y = Gelu<approximate="tanh">(x)',
    "a = Elu<alpha=0.3>(x) b = LeakyRelu<alpha=0.3>(x) c = HardSigmoid<alpha=0.4>(x) y = Sum(a, b, c)",
    "y = Softmax<axis=1>(x)",
    ints("a", 1, -1) + "y = ReduceProd<keepdims=0>(x, a)",
    "y = ReduceSum<noop_with_empty_axes=1>(x)",
    "r = Round(x) i = ArgMax<axis=-1, select_last_index=1>(r) y = Cast<to=1>(i)",
    "i = ArgMax<axis=2>(x) y = GatherElements<axis=2>(x, i)",
    "i = ArgMax<axis=3, keepdims=0>(x) y = Gather(matrix, i)",
    "y = Gather<axis=-2>(x, last)",
    "i = Constant<value=int64[2,2] {0,3,0,1}>() y = GatherND(x, i)",
    "i = Constant<value=int64[1,3] {0,1,2}>() u = Constant<value=float[1,6] {1,2,3,4,5,6}>() y = ScatterND(x, i, u)",
    "i = ArgMax<axis=1>(x) j = Sub(i, one) v = Constant<value_floats=[2.0, 5.0]>() y = OneHot<axis=1>(j, count, v)",
    ints("a", -1, 1) + ints("b", -(2**63), 2**63 - 1) + ints("c", 3, 1) + ints("d", -2, 2) + "y = Slice(x, a, b, c, d)",
    "a, y = Split<axis=2, num_outputs=2>(x)",
    ints("s", 1, 5) + "a, y = Split<axis=-1>(x, s)",
    ints("s", 0, 0, -1) + "y = Reshape(x, s)",
    ints("a", 0, -1) + "s = Squeeze(x) y = Unsqueeze(s, a)",
    ints("s", 2, 1, 1, 1) + "e = Expand(x, s) y = Tile(e, s)",
    ints("p", 0, 0, 1, 2, 0, 0, 3, 0) + 'a = Pad(x, p, half) b = Pad<mode="reflect">(x, p) y = Add(a, b)',
    "s = Shape<start=-1>(x) z = ConstantOfShape<value=float[1] {2}>(s) y = Mul(x, z)",
    "r = Range(last, count, one) f = CastLike(r, x) t = Transpose<perm=[0,2,3,1]>(x) y = Add(t, f)",
    "y = Dropout(x, half)",
    PLANE + "y = Gemm<alpha=0.5, beta=2.0>(p, matrix, three)",
    PLANE + "y = Gemm<transA=1, transB=1>(square, p)",
    "w = DequantizeLinear(codes, three) t = Neg(w) y = MatMul(x, t)",
    'y = Einsum<equation="bchw,wk->bkh">(x, matrix)',
    "y = LayerNormalization<epsilon=0.1>(x, row, row)",
    "y = InstanceNormalization(x, channels, shift)",
    "v = Abs(shift) y = BatchNormalization<epsilon=0.1>(x, channels, shift, channels, v)",
    "y = Conv<pads=[1,0,2,1], strides=[2,2]>(x, filters, three)",
    'y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, filters)',
    'y = Conv<auto_pad="SAME_UPPER", strides=[1,2]>(x, filters)',
    "y = Conv<group=2, dilations=[2,1]>(x, oblong, row)",
    ints("s", 4, 5, 6) + "p = Reshape(x, s) y = Conv<pads=[2,0]>(p, line)",
    "y = MaxPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(x)",
    "y = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
    "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
    "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1, ceil_mode=1>(x)",
    SEQUENCE + f"y = LSTM<{BOTH_WAYS}>(p, W4, R4, B4, , state, state)",
    SEQUENCE + f"a, h, c = LSTM<{BOTH_WAYS}>(p, W4, R4) y = Concat<axis=0>(h, c)",
    SEQUENCE + f"y = GRU<{BOTH_WAYS}>(p, W3, R3, B3, , state)",
    SEQUENCE + f"a, y = GRU<{BOTH_WAYS}, linear_before_reset=1>(p, W3, R3, B3)",
    SEQUENCE + f'y = RNN<{BOTH_WAYS}, activations=["Relu", "Tanh"]>(p, W1, R1, B1)',
    "e, y = Loop(count, yes, x) <body = b (int64 i, bool go, float[1,4,5,6] v) => "
    "(bool on, float[1,4,5,6] w, float[1,4,5,6] o) { on = Less(i, one) w = MatMul(v, square) o = Tanh(w) }>",
    PLANE + "e, y = Scan<num_scan_inputs=1, body = b (float[6] t, float[6] v) => (float[6] u, float[6] o) "
    "{ u = Add(t, v) o = Neg(u) }>(row, p)",
    *(
        f"m = ReduceMax<keepdims=0>({tested}) c = {test}(m, half) y = If(c) <"
        "then_branch = t () => (float[1,4,5,6] a) { a = Neg(x) }, "
        "else_branch = e () => (float[1,4,5,6] b) { b = Abs(x) }>"
        for tested in ("x", "row")
        for test in ("Less", "Greater")
    ),
]
OTHER_OPSETS = [
    (10, "y = Softmax<axis=2>(x)"),
    (10, "y = Clip<min=-0.5, max=0.2>(x)"),
    (9, "s = Slice<starts=[1], ends=[3], axes=[2]>(x) y = Pad<pads=[0,0,0,1,0,0,0,1], value=2.0>(s)"),
    (11, "m = ReduceMean<axes=[1]>(x) s = Squeeze<axes=[1]>(m) y = Unsqueeze<axes=[3]>(s)"),
    (21, "y = GroupNormalization<num_groups=2>(x, channels, shift)"),
    (23, "y = RMSNormalization(x, row)"),
    (24, "y = Swish<alpha=2.0>(x)"),
]


def converted(body, opset, x):
    model = model_of(f"(float{list(x.shape)} x) => (float y)", body, opset, **WEIGHTS)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    record = Recorder()
    operand = Computed(x.shape, x.dtype, observed=True)
    scope = {"x": operand}
    Tracer(model, record).follow(model.graph, scope)
    return model, record.program([operand], known(scope, "y"))


@pytest.mark.parametrize(("opset", "body"), [*((20, body) for body in CASES), *OTHER_OPSETS], ids=str)
def test_an_operator_gives_what_onnxruntime_gives(opset, body):
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip("needs a later onnx")
    x = np.random.default_rng(1).normal(size=(2, 1, 4, 5, 6)).astype(np.float32)
    model, program = converted(body, opset, x[0])
    session = open_session(model.SerializeToString())
    expected = np.stack([session.run(None, {"x": row})[0] for row in x])
    found = jax.jit(lambda rows: program(rows))(x)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("body", ["y = Clip(x, , half)", "y = Min(half, x)"])
def test_a_saturated_clip_lets_some_gradient_through(body):
    x = np.array([[0.0, 3.0]], np.float32)
    _, program = converted(body, 20, x[0])
    np.testing.assert_allclose(jax.grad(lambda rows: program(rows).sum())(x), [[1, 0.05]])


def test_a_loop_without_end_is_given_up():
    body = 'y = Loop("", yes, x) <body = b (int64 i, bool go, float[2] v) => (bool go, float[2] v) { n = Identity(i) }>'
    with pytest.raises(Unconvertible, match="over 5,000 operations"):
        converted(body, 20, np.zeros(2, np.float32))
