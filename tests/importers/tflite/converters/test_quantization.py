"""Quantised operators equal the reference kernels' results exactly. Scales that are powers of two make ties."""

import numpy as np
import pytest

import span
from importers import from_tflite
from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.tflite_building import Tensor, apply, build, check, check_against, constant, feed, packed
from tests.support.tflite_quantized import encoding, every, layer, noise

DTYPES = ["uint8", "int8", "int16"]
BYTES = DTYPES[:2]
STRIDED = {"padding": "SAME", "stride_h": 2, "stride_w": 1}
ties = pytest.mark.parametrize("ties", [False, True], ids=["ordinary", "ties"])


@ties
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("activation", "groups"), [("NONE", 1), ("RELU_N1_TO_1", 2)])
def test_conv_2d(dtype, ties, activation, groups):
    q, weights, bias, out = layer(dtype, (18, 3, 2, 4 // groups), 0, ties)
    x = feed(noise(dtype, 2, 19, 23, 4), q)
    mod = check(apply("CONV_2D", x, weights, bias, out=out, **STRIDED, fused_activation_function=activation))
    assert op_names(mod) == ["transpose", "quantized_conv"]


@ties
@pytest.mark.parametrize("op_type", ["CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"])
def test_int16_with_a_narrow_bias(op_type, ties):
    q, weights, bias, out = layer("int16", (6, 4) if op_type[0] == "F" else (6, 3, 2, 4), 0, ties, "int32")
    x = feed(noise("int16", 2, 19, 23, 4), q)
    operands = ([2, 38, 23, 6], weights, x) if op_type[0] == "T" else (x, weights)
    check(apply(op_type, *operands, bias, out=out, quantized_bias_type=2, **({} if op_type[0] == "F" else STRIDED)))


@ties
@pytest.mark.parametrize("dtype", DTYPES)
def test_depthwise_conv_2d(dtype, ties):
    q, weights, bias, out = layer(dtype, (1, 3, 2, 8), 3, ties)
    x = feed(noise(dtype, 2, 19, 23, 4), q)
    check(apply("DEPTHWISE_CONV_2D", x, weights, bias, out=out, **STRIDED, depth_multiplier=2, dilation_w_factor=2))


@ties
@pytest.mark.parametrize("dtype", DTYPES)
def test_transpose_conv(dtype, ties):
    q, weights, bias, out = layer(dtype, (6, 3, 2, 4), 0, ties)
    x = feed(noise(dtype, 2, 19, 23, 4), q)
    check(
        apply("TRANSPOSE_CONV", [2, 37, 23, 6], weights, x, bias, out=out, **STRIDED, fused_activation_function="RELU")
    )


@ties
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("biased", [False, True])
def test_fully_connected(dtype, ties, axis, biased):
    q, weights, bias, out = layer(dtype, (33, 7), axis, ties)
    x = feed(noise(dtype, 5, 101, 7), q)
    check(apply("FULLY_CONNECTED", x, weights, bias if biased else None, out=out, keep_num_dims=True))


@pytest.mark.parametrize("op_type", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_int4_weights(op_type):
    shape, axis = {"C": ((5, 3, 3, 3), 0), "D": ((1, 3, 3, 3), 3), "F": ((5, 6), 0)}[op_type[0]]
    q, weights, bias, out = layer("int8", shape, axis, True)
    weights = packed(noise("int8", *shape) >> 4, 4, weights.q)
    x = feed(noise("int8", 2, 9, 8, 3), q)
    check(apply(op_type, x, weights, bias, out=out, **({} if op_type[0] == "F" else STRIDED)))


@ties
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_batch_matmul(dtype, ties):
    a, b = (
        feed(noise(dtype, 3, 41, 5), encoding(dtype, 1.3, ties)),
        feed(noise(dtype, 1, 67, 5), encoding(dtype, 2.1, ties)),
    )
    check(apply("BATCH_MATMUL", a, b, out=Tensor(dtype, encoding(dtype, 5.3, ties)), adj_y=True))


def test_batch_matmul_to_int32():
    a, b = feed(noise("int8", 3, 4, 5), (0.5, 0)), feed(noise("int8", 5, 7), (0.25, 0))
    check(apply("BATCH_MATMUL", a, b, out=Tensor("int32", (0.125, 0))))


@ties
@pytest.mark.parametrize(
    ("op_type", "dtype"),
    [(op_type, dtype) for op_type in ("ADD", "SUB", "MUL", "DIV") for dtype in DTYPES]
    + [("PRELU", "uint8"), ("PRELU", "int8"), ("SQUARED_DIFFERENCE", "int8")],
)
def test_arithmetic(op_type, dtype, ties):
    right = encoding(dtype, 4.3, ties, offset=20)
    values = noise(dtype, 211, 97 if ties else 1, seed=1)
    left, numerators = encoding(dtype, 1.3, ties), noise(dtype, 211, 97)
    if op_type == "DIV":
        # For the smallest quotients the kernel shifts by more than 31 bits, which C leaves undefined.
        numerators[np.abs(numerators.astype(int) - left[1]) <= 16] = left[1] + 17
    a, b = feed(numerators, left), feed(values + (values == right[1]), right)
    options = {"fused_activation_function": "RELU6"} if len(op_type) == 3 and not ties else {}
    check(apply(op_type, a, b, out=Tensor(dtype, encoding(dtype, 4.9, ties, offset=-31)), **options))


def test_int16_add_with_powers_of_two_that_is_not_marked_so():
    a, b = feed(noise("int16", 999), (2**-14, 0)), feed(noise("int16", 999, seed=1), (2**-12, 0))
    check(apply("ADD", a, b, out=Tensor("int16", (2**-12, 0)), pot_scale_int16=False))


@pytest.mark.parametrize("op_type", ["EQUAL", "NOT_EQUAL", "LESS", "GREATER_EQUAL"])
@pytest.mark.parametrize("dtype", BYTES)
def test_comparisons(op_type, dtype):
    a, b = feed(every(dtype), encoding(dtype, 0.3)), feed(every(dtype)[:, None], encoding(dtype, 0.7, offset=3))
    check(apply(op_type, a, b, out="bool"))


@pytest.mark.parametrize("extent", [0.9, 5.3, 8, 43.1])
@pytest.mark.parametrize(
    ("op_type", "dtypes", "options"),
    [
        ("ABS", ["int8", "int16"], {}),
        ("ELU", ["int8"], {}),
        ("EXP", ["int8", "int16"], {}),
        ("GELU", DTYPES, {}),
        ("GELU", DTYPES, {"approximate": True}),
        ("HARD_SWISH", BYTES, {}),
        ("LEAKY_RELU", DTYPES, {"alpha": 0.3}),
        ("LOG", ["int8", "int16"], {}),
        ("RELU", DTYPES, {}),
        ("RELU6", DTYPES, {}),
        ("RELU_0_TO_1", BYTES, {}),
        ("RELU_N1_TO_1", BYTES, {}),
        ("RSQRT", ["int8", "int16"], {}),
        ("SQRT", ["int8", "int16"], {}),
    ],
)
def test_activations_at_every_value(op_type, dtypes, options, extent):
    for dtype in dtypes:
        q = encoding(dtype, extent)
        x = feed(every(dtype, q[1] if "SQRT" in op_type else None), q)
        check(apply(op_type, x, out=Tensor(dtype, encoding(dtype, 4.1, offset=-40)), **options))


@pytest.mark.parametrize("extent", [0.9, 5.3, 8, 16, 43.1])
@pytest.mark.parametrize("dtype", DTYPES)
def test_sigmoid_and_tanh_at_every_value(dtype, extent):
    x = feed(every(dtype), encoding(dtype, extent))
    unit = (2**-15, 0) if dtype == "int16" else encoding(dtype, 0.5, offset=-128)
    check(apply("LOGISTIC", x, out=Tensor(dtype, unit)))
    check(apply("TANH", x, out=Tensor(dtype, encoding(dtype, 1, offset=0))))


@pytest.mark.parametrize(("extent", "beta"), [(0.9, 1.0), (7.3, 0.6), (43.1, 1.0)])
@pytest.mark.parametrize(
    ("dtype", "out"),
    [("uint8", "uint8"), ("int8", "int8"), ("int8", "int16"), ("uint8", "int16"), ("int16", "int16")],
)
def test_softmax(dtype, out, extent, beta):
    q = (2**-15, 0) if dtype == "int16" else (1 / 256 ** np.dtype(out).itemsize, np.iinfo(out).min)
    check(apply("SOFTMAX", feed(noise(dtype, 3, 401, 11), encoding(dtype, extent)), out=Tensor(out, q), beta=beta))


@pytest.mark.parametrize("extent", [0.9, 7.3, 43.1])
@pytest.mark.parametrize("dtype", BYTES)
def test_log_softmax_and_l2_normalization(dtype, extent):
    x = feed(noise(dtype, 3, 401, 11), encoding(dtype, extent))
    check(apply("LOG_SOFTMAX", x, out=Tensor(dtype, (1 / 16, np.iinfo(dtype).max))))
    check(apply("L2_NORMALIZATION", x, out=Tensor(dtype, encoding(dtype, 1, offset=0))))


@pytest.mark.parametrize("op_type", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("activation", ["NONE", "RELU6"])
def test_pooling(op_type, dtype, activation):
    x = feed(noise(dtype, 2, 19, 23, 4), encoding(dtype, 9))
    check(apply(op_type, x, filter_height=3, filter_width=2, **STRIDED, fused_activation_function=activation))


@pytest.mark.parametrize("op_type", ["MEAN", "SUM"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("extent", [1.3, 2.9], ids=["same", "rescaled"])
@pytest.mark.parametrize(("axes", "keep_dims"), [([1, 2], True), ([-1], False)])
def test_reductions(op_type, dtype, extent, axes, keep_dims):
    x = feed(noise(dtype, 97, 2, 3, 20), encoding(dtype, 1.3), signature=[-1, -1, 3, 20])
    check(apply(op_type, x, axes, out=Tensor(dtype, encoding(dtype, extent)), keep_dims=keep_dims))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("flags", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
@pytest.mark.parametrize("size", [[37, 5], [18, 28], [1, 13]])
def test_resize(dtype, flags, size):
    x = feed(noise(dtype, 2, 9, 7, 5), encoding(dtype, 1))
    check([apply(op_type, x, size, **flags) for op_type in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")])


@pytest.mark.parametrize("dtype", DTYPES)
def test_quantize_and_dequantize(dtype):
    q = encoding(dtype, 4, ties=True)
    check(apply("QUANTIZE", feed(np.float32(np.arange(-600, 600) * q[0] / 4)), out=Tensor(dtype, q)))
    check(apply("DEQUANTIZE", feed(every(dtype), encoding(dtype, 1.3)), out="float32"), tolerance=0)


def test_quantize_and_dequantize_per_channel():
    q = [0.01, 0.02, 0.005], [3, -4, 0], 1
    stored = apply("QUANTIZE", feed(sample(2, 3, 5)), out=Tensor("int8", q, (2, 3, 5)))
    mod = check([stored, apply("DEQUANTIZE", stored, out="float32")])
    assert [(given.zero_point, given.axis) for given in mod.quantization.values()] == [((3, -4, 0), 1)]


@ties
@pytest.mark.parametrize(
    ("old", "new"), [("int8", "uint8"), ("uint8", "int8"), ("int8", "int8"), ("int16", "int8"), ("int8", "int16")]
)
def test_requantize(old, new, ties):
    check(apply("QUANTIZE", feed(every(old), encoding(old, 1.3, ties)), out=Tensor(new, encoding(new, 4.7, ties, 11))))


@pytest.mark.parametrize("dtype", BYTES)
def test_padding_is_the_zero_point(dtype):
    x = feed(noise(dtype, 1, 3, 4, 2), encoding(dtype, 1))
    check([apply("PAD", x, [[0, 0], [1, 2], [0, 1], [0, 0]]), apply("SPACE_TO_BATCH_ND", x, [2, 3], [[1, 0], [0, 2]])])


def test_uint8_concatenation_rescales():
    a, b = feed(every("uint8"), (0.013, 100)), feed(every("uint8"), (0.02, 128))
    check(apply("CONCATENATION", a, b, out=Tensor("uint8", (0.02, 128))))


def test_float16_weights_and_fake_quant():
    check(apply("ADD", feed(sample(3, 5)), apply("DEQUANTIZE", sample(5, dtype="float16"), out="float32")))
    check(apply("FAKE_QUANT", feed(sample(3, 55)), min=-0.7, max=0.53, num_bits=5))


def test_an_operator_that_would_ignore_its_scales_is_refused():
    with pytest.raises(span.UnsupportedOpError, match="only its float form"):
        from_tflite(build(apply("SQUARE", feed(noise("int8", 3, 2), (0.1, 0)))))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(("axes", "keep_dims"), [([0, 2], True), ([-1], False)])
def test_product(dtype, axes, keep_dims):
    x = feed(noise(dtype, 2, 97, 2), encoding(dtype, 1.3))
    check(apply("REDUCE_PROD", x, axes, out=Tensor(dtype, encoding(dtype, 1.1)), keep_dims=keep_dims))


def test_int32_arithmetic_ignores_scales():
    check(apply("ADD", feed(np.int32([5, -9]), (0.5, 0)), feed(np.int32([1, 2]), (0.1, 0))))


def test_quantize_to_four_bits_saturates():
    stored = apply("QUANTIZE", feed(sample(3, 6)), out=Tensor("int4", (0.09, 0)))
    check(apply("DEQUANTIZE", stored, out="float32"))


def test_fully_connected_to_a_wider_result():
    q, weights, bias, _ = layer("uint8", (33, 7), None, False)
    check(apply("FULLY_CONNECTED", feed(noise("uint8", 101, 7), q), weights, bias, out=Tensor("int16", (1e-4, 0))))


def test_16_bit_weights():
    x, weights = feed(noise("int16", 101, 7), (1e-4, 0)), constant(noise("int16", 33, 7), (3e-5, 0))
    check(apply("FULLY_CONNECTED", x, weights, None, out=Tensor("int16", (3e-4, 0))))


@pytest.mark.parametrize("dtype", DTYPES)
def test_quantize_from_float16(dtype):
    check(apply("QUANTIZE", feed(sample(301, dtype="float16")), out=Tensor(dtype, encoding(dtype, 0.9))))


def test_dequantize_gives_the_declared_float_type():
    """LiteRT's CPU kernel always gives float32, but the operators after it expect what is declared."""
    check_against(
        apply("DEQUANTIZE", feed(every("int8"), (0.25, 3)), out="float16"), np.float16(every("int8") / 4 - 0.75)
    )
