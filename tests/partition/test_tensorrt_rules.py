"""Each rule, with a call that it accepts and one that it refuses."""

import numpy as np
import pytest

import span
from span import ops, var
from span.data.generation import complete_inputs
from span.ops.control import check, opaque
from span.ops.fourier import rfft
from span.partition import partition_for
from span.partition.tensorrt import RULE_SETS
from tests.support.matching import assert_matches, sample

# The operators of TensorRT's ONNX parser that a region may export to.
PARSED = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Cast Ceil Clip
    Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DFT DequantizeLinear Div Einsum Elu Equal Erf Exp
    Expand Flatten Floor Gather GatherElements GatherND Gelu Gemm GlobalAveragePool Greater GreaterOrEqual GRU
    GroupNormalization HardSigmoid HardSwish Identity InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu
    Less LessOrEqual Log LogSoftmax LSTM MatMul Max MaxPool Min Mod Mul Neg NonMaxSuppression NonZero Not Or Pad Pow
    PRelu QuantizeLinear RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Resize RMSNormalization Round ScatterElements ScatterND Shape
    Sigmoid Sign Sin Sinh Slice Softmax Softplus Split Sqrt Squeeze Sub Tan Tanh Tile TopK Transpose Trilu Unsqueeze
    Where Xor
"""


def x(*shape, dtype="float32", name="x"):
    return var(name, shape or (2, 4, 7, 9), dtype)


def w(*shape):
    return span.const(sample(*shape, low=0.5, high=1))


def given(*shape, dtype="float32"):
    return var("given", shape, dtype)


def batched(*shape):
    return x("batch", *shape)


def batch_norm(data, axis=1, scale=None):
    channels = w(data.shape[axis])
    return ops.batch_norm(data, scale or channels, channels, channels, channels, axis=axis, epsilon=1e-3)


def group_norm(data):
    return ops.group_norm(data, w(4), w(4), groups=2, epsilon=1e-3)


def resize(sizes=(14, 18), axes=(2, 3), mode="linear", **options):
    return ops.resize(x(), sizes, axes=axes, mode=mode, **options)


def pad(before=(0, 0, 1, 2), value=1.5, **options):
    return ops.pad(x(), before, [0, 0, 2, 0], value, **options)


def quantize(zero=0, dtype="int8", scale=None):
    return ops.quantize(x(), scale or span.const(0.1), span.const(zero, dtype))


def attention(*shape):
    return ops.attention(*[x(*shape)] * 3)


def scatter(combine):
    return ops.scatter_nd(x(5, 3), span.const([[1], [3]]), given(2, 3), combine=combine)


def first(parts):
    return parts[0].tuple_value


CONSERVATIVE = [
    (ops.relu(x(dtype="float16")), ops.relu(x(dtype="int32")), "float32 or float16, not int32"),
    (ops.cast(x(), "float16"), ops.cast(x(), "float64"), "float32 or float16, not float64"),
    (ops.relu(batched(3)), ops.relu(x(2, "length")), "only dimension 0 may be dynamic, but dimension 1"),
    (first(ops.split(batched(6), 2, 1)), first(ops.split(x(2, 6), given(2, dtype="int64"), 1)), "dimension 1 is"),
    (ops.tanh(batched(3)), ops.shape_of(batched(3)), "arithmetic on dynamic shapes"),
    (ops.sigmoid(x()), ops.less(x(), 0.5), "only the permissive rules offload less"),
    (ops.conv(x(), w(5, 4, 3, 3), w(5)), ops.conv(x(), given(5, 4, 3, 3)), "convolution's weights"),
    (ops.conv_transpose(x(), w(4, 5, 3, 3)), ops.conv_transpose(x(), w(4, 5, 3, 3), given(5)), "convolution's"),
    (ops.linear(x(), w(5, 9)), ops.linear(x(), given(5, 9)), "dense layer's weights"),
    (x() @ w(9, 5), x() @ given(9, 5), "dense layer's weights"),
    (x() @ given(4, 9, 5), x(7, 9) @ given(9, 5), "dense layer's weights"),
    (ops.clip(x(), 0, 6), ops.clip(x(), 0, given()), "clip's bounds"),
    (ops.reduce_mean(x(), axes=[2, 3]), ops.reduce_mean(x()), "a reduction must leave dimension 0"),
    (ops.variance(x(), axes=[1]), ops.variance(x(), axes=[0]), "a reduction must leave dimension 0"),
    (ops.variance(x(), axes=[3]), ops.variance(x(), axes=[3], correction=1), "variance must be biased"),
    (ops.softmax(x(), axis=1), ops.softmax(x(), axis=-4), "softmax must leave dimension 0"),
    (batch_norm(x()), batch_norm(x(), 0), "a normalisation must leave dimension 0"),
    (batch_norm(x(), 3), batch_norm(x(), 2), "dimension 1 or the last"),
    (batch_norm(x(2, 3)), batch_norm(x(2, 3), scale=given(3)), "normalisation's parameters"),
    (ops.layer_norm(x(), w(9), axes=[3], epsilon=0.1), ops.layer_norm(x(), axes=[1], epsilon=0.1), "last axes only"),
    (ops.rms_norm(x(), axes=[2, 3], epsilon=0.1), ops.rms_norm(x(5), axes=[0], epsilon=0.1), "leave dimension 0"),
    (group_norm(x()), group_norm(x(3, 4)), "1 to 3 spatial"),
    (ops.max_pool(x(), window=3, padding=1), ops.max_pool(x(), window=2, padding=2), "below its window"),
    (ops.avg_pool(x(), window=2, padding="same"), ops.avg_pool(x(), window=2, divisor=1), "divisor"),
    (
        ops.avg_pool(x(), window=3, padding=1, count_padding=True),
        ops.avg_pool(x(), window=3, padding=[(0, 1), (0, 1)], count_padding=True),
        "uneven padding",
    ),
    (ops.reshape(x(), [8, -1]), ops.tile(x(6), given(1, dtype="int64")), "target sizes"),
    (ops.reshape(batched(4, 3), [-1, 12]), ops.reshape(batched(4, 3), [-1, 3]), "dynamic batch must stay"),
    (ops.expand_dims(batched(3), axes=[1]), ops.tile(batched(3), [2, 1]), "dynamic batch must stay"),
    (resize(), resize(sizes=[4], axes=[0]), "resizing must leave dimension 0"),
    (ops.transpose(x(), perm=[0, 2, 3, 1]), ops.transpose(x(), perm=[1, 0, 2, 3]), "a transpose must leave"),
    (ops.concat([x(), w(2, 1, 7, 9)], 1), ops.concat([x(), w(1, 4, 7, 9)], 0), "joining tensors must leave"),
    (first(ops.split(x(), 2, 1)), first(ops.split(x(), 2, 0)), "a split must leave"),
    (first(ops.split(x(), [1, 6], 2)), first(ops.split(x(6), given(2, dtype="int64"))), "split's sizes"),
    (ops.select(x(), 1, 2), ops.gather(x(), given(3, dtype="int64"), axis=1), "gather's indices"),
    (ops.select(x(), 3, -1), ops.select(x(), 0, 1), "a gather must leave"),
    (ops.slice_axis(x(), 2, 1, 6, 2), ops.slice(x(), given(1, dtype="int64"), [2], axes=[0]), "slice's bounds"),
    (ops.slice_axis(x(), 3, -4), ops.flip(x(), [3]), "steps must be positive"),
    (ops.slice(x(), [0, 1], [2, 3], axes=[0, 1]), ops.slice_axis(x(), 0, 1), "a slice must leave"),
    (pad(), pad(value=given()), "pad's value"),
    (pad(value=None), pad(value=None, mode="reflect"), "mode must be constant"),
    (pad(before=[0, 1, 0, 0]), pad(before=[1, 0, 0, 0]), "a pad must leave"),
    (ops.max_pool(x(1, 2, 5, 5, 5), window=2), ops.max_pool(x(1, 2, 5), window=2), "2 or 3 spatial"),
    (resize(mode="nearest"), resize(mode="cubic"), "cannot be cubic"),
]
PERMISSIVE = [
    (ops.relu(x(*[2] * 8)), ops.relu(x(*[2] * 9)), "at most 8 dimensions"),
    (ops.exp(x(dtype="bfloat16")), ops.exp(x(dtype="float64")), "does not compute on float64"),
    (x(2, "length", dtype="int64") + 1, x(dtype="int16") + 1, "does not compute on int16"),
    (ops.where(given(9, dtype="bool"), x(), 0), ops.where(given(9, dtype="bool"), x(dtype="uint8"), 0), "on uint8"),
    (ops.nonzero(x()), ops.nonzero(x(dtype="int32")), "nonzero takes float32, float16, not int32"),
    (ops.cast(x(dtype="uint8"), "float32"), ops.cast(x(), "uint8"), "does not compute on uint8"),
    (ops.conv(x(1, 2, 5, 5, 5), given(3, 2, 2, 2, 2)), ops.conv(x(1, 2, *[3] * 4), w(1, 2, *[2] * 4)), "at most 3"),
    (ops.conv(x(1, 4, "h", "w"), w(5, 4, 3, 3)), ops.conv(x(1, "c", 7, 9), w(5, 4, 3, 3)), "channels must be static"),
    (ops.avg_pool(x(), window=2, strides=2), ops.avg_pool(x(), window=2, dilations=2), "cannot be dilated"),
    (ops.max_pool(x(1, 1, 9, 316), window=(9, 316)), ops.max_pool(x(1, 1, 317, 317), window=317), "100,000"),
    (resize(sizes=[3, 4]), resize(sizes=[3, 4], antialias=True), "antialias"),
    (resize(coordinates="align_corners"), resize(coordinates="half_pixel_symmetric"), "half_pixel_symmetric"),
    (quantize(), quantize(zero=3), "zero points of 0"),
    (ops.dequantize(x(dtype="int8"), span.const(0.1), span.const(0, "int8")), quantize(dtype="uint8"), "to int8"),
    (quantize(scale=w(2)), quantize(scale=given()), "scales must be constant"),
    (attention(2, 3, 5, 4), attention(3, 5, 4), "(batch, heads, length, features)"),
    (first(ops.top_k(x(4000), 3839)), first(ops.top_k(x(4000), 3840)), "constant k below 3840"),
    (scatter("add"), ops.bitwise_not(x(dtype="int32")), "no layer for bitwise_not"),
    (ops.real(rfft(x())), ops.fft(x(dtype="complex128"), axis=1), "does not compute on complex128"),
    (ops.abs(x()), check(given(dtype="bool"), message="no"), "run-time check"),
    (ops.sin(x()), opaque(x(), op_type="Warp", type=x().type), "no converter"),
    (ops.cumsum(x(), axis=0), ops.cumprod(x(), axis=0), "TensorRT has no layer for cumprod"),
]
CASES = [
    pytest.param(rules, *case, id=f"{rules}-{case[1].label}")
    for rules, cases in (("conservative", CONSERVATIVE), ("permissive", PERMISSIVE))
    for case in cases
]


def module_around(call):
    origin = span.Origin("test", "node", "Layer", "block.0", (span.Frame("net.py", 12),))
    return span.Module.from_expr(span.set_span(call, origin))


def assert_exports_to_what_tensorrt_parses(mod):
    assert {node.op_type for node in span.to_onnx(mod).graph.node} <= set(PARSED.split())


@pytest.mark.parametrize(("rules", "accepted", "refused", "reason"), CASES)
def test_rule(rules, accepted, refused, reason):
    mod = module_around(accepted)
    partition = span.partition_for_tensorrt(mod, rules)
    assert partition.rejected == [] and len(partition.regions) + len(partition.dropped) == 1
    assert span.partition_for_tensorrt(mod, "permissive").rejected == []
    inputs = complete_inputs(mod)
    assert_matches(span.run(partition.mod, inputs), span.run(mod, inputs), tolerance=0)
    assert_exports_to_what_tensorrt_parses(mod)

    partition = span.partition_for_tensorrt(module_around(refused), rules)
    [rejection] = partition.rejected
    assert reason in rejection.reason and partition.regions == []
    assert rejection.span.describe() == "node (Layer, module block.0) at net.py:12"


def test_every_rule_has_a_case():
    cases = [case.values for case in CASES]
    for name, accelerator in RULE_SETS.items():
        refused = [call for rules, _, call, _ in cases if rules == name or name == "conservative"]
        rules = {*accelerator.common, *(rule for listed in accelerator.ops.values() for rule in listed)}
        decisive = set()
        for call in refused:
            in_order = [*accelerator.common, *accelerator.ops.get(call.op.name, ())]
            decisive.add(next((rule for rule in in_order if rule(call)), None))
        inherited = set() if name == "permissive" else {r for rs in RULE_SETS["permissive"].ops.values() for r in rs}
        # The dtype rules are one rule, made anew for each row of the table.
        assert [rule for rule in rules - decisive - inherited if "_takes" not in rule.__qualname__] == []


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32", "int64", "bool"])
def test_accepted_elementwise_ops_export_to_what_tensorrt_parses(dtype):
    permissive, calls = RULE_SETS["permissive"], []
    data = x(dtype=dtype)
    for name in permissive.ops:
        for count in (1, 2, 3):
            try:
                calls.append(span.Call(name, [data] * count))
            except span.TypeCheckError:
                continue
    accepted = [call for call in calls if not permissive.refusal(call)]
    assert len(accepted) > 3
    assert_exports_to_what_tensorrt_parses(span.Module.from_expr(span.Tuple(accepted)))


def test_recurrent_layers_need_the_permissive_rules():
    state = span.const(np.zeros((3, 5), np.float32))
    mod = module_around(ops.lstm(x("time", 3, 7), w(20, 7), w(20, 5), w(20), state, state))
    assert span.partition_for_tensorrt(mod).rejected[0].reason == "only the permissive rules offload lstm"
    [region] = span.partition_for_tensorrt(mod, "permissive").regions
    assert_exports_to_what_tensorrt_parses(span.Module(region))


@pytest.mark.parametrize(
    "call",
    [
        ops.max_pool(x(1, 2, 5), window=2),
        resize(mode="cubic"),
        scatter("add"),
        ops.clip(x(dtype="int32"), 0, 6),
        ops.gather(w(30, 8), given(2, 5, dtype="int64"), axis=0),
    ],
    ids=lambda call: call.label,
)
def test_a_current_tensorrt_takes_what_the_default_rules_refuse(call):
    assert partition_for(module_around(call), "tensorrt").rejected == []
    default = span.partition_for_tensorrt(module_around(call))
    assert len(default.rejected) == 1 and "--for tensorrt" in str(default)


def test_unknown_rules():
    with pytest.raises(span.UsageError, match="choose from conservative, permissive"):
        span.partition_for_tensorrt(module_around(ops.relu(x())), "lax")
