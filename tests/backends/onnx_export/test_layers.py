import itertools

import numpy as np
import pytest

import span
from span import ops
from span.ir.expr import unpack
from span.ops.determinant import determinant
from tests.support.matching import Ulps, sample

pytest.importorskip("onnxruntime")
from tests.support.exporting import check_export


def weight(*shape, dtype="float32", seed=1, **bounds):
    return span.const(sample(*shape, dtype=dtype, seed=seed, **bounds))


ROWS, IMAGE = sample(3, 4), sample(2, 4, 9, 7)
SINGLE_OPERATORS = {
    "Gemm": (lambda x: ops.linear(x, weight(5, 4), weight(5)), ROWS),
    "Softmax": (lambda x: ops.softmax(x, axis=0), ROWS),
    "LogSoftmax": (lambda x: ops.log_softmax(x, axis=1), IMAGE),
    "Gelu": (lambda x: ops.gelu(x, approximate=True), ROWS),
    "LeakyRelu": (lambda x: ops.leaky_relu(x, alpha=0.3), ROWS),
    "HardSigmoid": (lambda x: ops.hard_sigmoid(x, alpha=0.9, beta=0.4), ROWS),
    "PRelu": (lambda x: ops.prelu(x, weight(4, 1, 1)), IMAGE),
    "LayerNormalization": (lambda x: ops.layer_norm(x, weight(7), weight(9, 7), axes=[2, 3], epsilon=0.1), IMAGE),
    "BatchNormalization": (
        lambda x: ops.batch_norm(x, *(weight(4, seed=seed, low=0.1) for seed in range(4)), axis=1, epsilon=0.1),
        IMAGE,
    ),
    "InstanceNormalization": (lambda x: ops.group_norm(x, weight(4), weight(4, seed=2), groups=4, epsilon=0.1), IMAGE),
    "Einsum": (lambda x: ops.einsum(x, x, equation="...Ij,...kj->...Ik"), IMAGE),
    "GlobalAveragePool": (lambda x: ops.reduce_mean(x, axes=[2, 3], keepdims=True), IMAGE),
    "Conv": (lambda x: ops.conv(x, weight(6, 2, 3, 2), weight(6), strides=2, padding="same", groups=2), IMAGE),
    "ConvTranspose": (lambda x: ops.conv_transpose(x, weight(4, 3, 3, 2), strides=2, padding=[(1, 0), (0, -1)]), IMAGE),
    "MaxPool": (lambda x: ops.max_pool(x, window=3, strides=2, padding=1, ceil_mode=True), IMAGE),
    "AveragePool": (lambda x: ops.avg_pool(x, window=3, strides=2, padding="same"), IMAGE),
    "Resize": (lambda x: ops.resize(x, [13, 5], axes=[2, 3], mode="linear"), IMAGE),
}


@pytest.mark.parametrize("op_type", SINGLE_OPERATORS)
def test_a_layer_is_one_operator(op_type):
    assert check_export(*SINGLE_OPERATORS[op_type]) == [op_type]


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_layers_that_take_several_operators(dtype):
    def build(x):
        def parameter(*shape, **bounds):
            return weight(*shape, dtype=dtype, **bounds)

        return [
            ops.linear(x, parameter(5, 7), parameter(5)),
            ops.layer_norm(x, axes=[3], epsilon=0.1),
            ops.layer_norm(x, parameter(4, 1, 1), axes=[1], epsilon=0.1),
            ops.rms_norm(x, parameter(7), axes=[3], epsilon=0.1),
            ops.group_norm(x, parameter(4), parameter(4), groups=2, epsilon=0.1),
            ops.batch_norm(x, *[parameter(7, low=0.1)] * 4, axis=3, epsilon=0.1),
            ops.variance(x, axes=[0, 2], correction=1),
            ops.einsum(x, parameter(1, 7), equation="abcd,cd->ab"),
            ops.attention(x, x, x, causal=True),
        ]

    check_export(build, IMAGE.astype(dtype), tolerance=Ulps(2, summed=True) if dtype == "float16" else 1e-5)


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("causal", [False, True])
def test_a_query_that_sees_no_key_gives_zeros(additive, causal):
    mask = sample(2, 1, 9, 9) > 0
    mask[0, 0, 3] = False
    mask = np.where(mask, sample(9, 9), -np.inf).astype("float32") if additive else mask
    check_export(lambda x, mask: ops.attention(x, x * 2, -x, mask, causal=causal), IMAGE, mask)


def test_products_with_vectors():
    check_export(lambda v, m: [v @ v, v @ m, m.mT @ v, ops.linear(v, m.mT)], sample(3), sample(3, 5))
    check_export(lambda v, m: [v @ m.mT, m @ v], sample(3), sample(2, 5, 3))


def test_determinants():
    check_export(determinant, sample(2, 3, 3))


PADDINGS = [0, "same", "same_lower", [(1, 2), (0, 1)], [(3, 0), (-1, 3)]]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_convolutions(dtype):
    def build(x):
        filters, bias = weight(4, 2, 3, 2, dtype=dtype, low=-9, high=9), weight(4, dtype=dtype, low=-9, high=9)
        geometries = [{"strides": strides, "dilations": spread} for strides in (1, (2, 3)) for spread in (1, 2)]
        transposed = [0, [(1, 2), (0, -1)], [(-1, 0), (1, -4)]]
        return [
            op(x, filters, bias, groups=2, padding=padding, **geometry)
            for op, paddings in ((ops.conv, PADDINGS), (ops.conv_transpose, transposed))
            for padding in paddings
            for geometry in geometries
        ]

    check_export(build, sample(2, 4, 9, 7, dtype=dtype, low=-9999, high=9999), tolerance=1e-5)


@pytest.mark.parametrize(
    ("pool", "options"),
    [
        (ops.max_pool, {}),
        (ops.argmax_pool, {}),
        (ops.avg_pool, {}),
        (ops.avg_pool, {"count_padding": True}),
        (ops.avg_pool, {"divisor": 2}),
    ],
)
@pytest.mark.parametrize("spatial", [(9, 7), pytest.param((8, 10), marks=pytest.mark.conformance)])
def test_pooling(pool, options, spatial):
    cases = itertools.product([0, 1, "same", "same_lower", [(1, 0), (-1, 1)]], (1, 2, (4, 3)), (1, 2), (False, True))
    geometries = [dict(zip(("padding", "strides", "dilations", "ceil_mode"), case, strict=True)) for case in cases]
    check_export(lambda x: [pool(x, window=(3, 2), **options, **g) for g in geometries], sample(2, 3, *spatial))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int32"])
def test_zeros_that_pad_a_max_pool_can_win(dtype):
    x = sample(1, 2, 5, 3, low=-100, high=-1).astype("int8").astype(dtype)
    check_export(lambda x: ops.max_pool(ops.pad(x, [0, 0, 1, 1], [0, 0, 1, 1]), window=2), x)


RARER_COORDINATES = ["half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"]


@pytest.mark.parametrize(
    "coordinates",
    [
        "half_pixel",
        "align_corners",
        "asymmetric",
        *(pytest.param(name, marks=pytest.mark.conformance) for name in RARER_COORDINATES),
    ],
)
def test_resizing(coordinates):
    ways = [
        *({"mode": "nearest", "rounding": way} for way in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
        {"mode": "linear"},
        {"mode": "linear", "antialias": True},
        {"mode": "cubic", "cubic_coefficient": -0.5, "exclude_outside": True},
        {"mode": "cubic"},
    ]

    def build(x):
        height, width = ops.sizes(x)[2:]
        targets = [
            ([2 * height, 2 * width], None),
            ([3 * height, width], span.const([3.0, 1.0])),
            ([1, 21], None),
            ([height * 3 // 2, width], span.const([1.5, 1.05])),
        ]
        return [ops.resize(x, *to, axes=[2, 3], coordinates=coordinates, **way) for to in targets for way in ways]

    check_export(build, sample(1, 2, 6, 14))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("with_lengths", [False, True])
def test_recurrent_layers(dtype, reverse, with_lengths):
    def build(x, h, lengths):
        def parameters(rows, biases):
            shapes = [(rows, 4), (rows, 2), *[(rows,)] * biases]
            return [weight(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]

        lengths = lengths if with_lengths else None
        lstm = ops.lstm(x, *parameters(8, 1), h, -h, lengths, reverse=reverse)
        return [*unpack(lstm), *unpack(ops.gru(x, *parameters(6, 2), h, lengths, reverse=reverse))]

    emitted = check_export(build, sample(5, 3, 4, dtype=dtype), sample(3, 2, dtype=dtype), np.array([5, 0, 2]))
    assert set(emitted) >= ({"LSTM", "GRU"} if dtype == "float32" else {"Loop"})


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int4", "int32"])
@pytest.mark.parametrize("ties", ["even", "away"])
def test_quantize_and_dequantize(dtype, ties):
    def build(x):
        results = []
        for shape, options in [((), {}), ((6,), {"axis": 1}), ((3, 2), {"axis": -1, "block_size": 4})]:
            scale, zero = span.const(np.full(shape, 0.5, "float32")), span.const(3, dtype)
            stored = ops.quantize(x, scale, zero, ties=ties, **options)
            results += [stored, ops.dequantize(stored, scale, zero, **options)]
        return results

    check_export(build, np.arange(-9, 9, dtype="float32").reshape(3, 6) ** 3 / 4, tolerance=0, symbolic=False)
