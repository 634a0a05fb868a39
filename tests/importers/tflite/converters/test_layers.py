import struct

import numpy as np
import pytest

import span
from importers import from_tflite
from tests.support.importing import check_import, op_names
from tests.support.matching import sample
from tests.support.tflite_building import Tensor, apply, build, check, constant, feed, packed
from tests.support.tflite_reference import Reference

IMAGE = sample(2, 9, 7, 4)
WINDOWS = [
    {"padding": "SAME", "stride_h": 2, "stride_w": 1},
    {"padding": "VALID", "stride_h": 1, "stride_w": 2, "dilation_h_factor": 2, "fused_activation_function": "RELU"},
    {"padding": "SAME", "stride_h": 3, "stride_w": 2, "dilation_w_factor": 3, "fused_activation_function": "RELU6"},
]
STRIDED = WINDOWS[0]


def int8_weights(*shape, axis=None, limit=127):
    scales = 0.01 if axis is None else sample(shape[axis], low=0.002, high=0.02)
    return sample(*shape, dtype="int8", low=-limit, high=limit), (scales, 0, axis or 0)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("groups", [1, 2])
def test_conv_2d(window, groups):
    check(apply("CONV_2D", feed(IMAGE), sample(6, 3, 2, 4 // groups), sample(6), **window))


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("multiplier", [1, 3])
def test_depthwise_conv_2d(window, multiplier):
    weights, bias = sample(1, 3, 2, 4 * multiplier), sample(4 * multiplier)
    check(apply("DEPTHWISE_CONV_2D", feed(IMAGE), weights, bias, depth_multiplier=multiplier, **window))


@pytest.mark.parametrize(
    ("window", "padding", "size"),
    [((2, 2), "SAME", (10, 12)), ((3, 4), "SAME", (9, 12)), ((3, 2), "VALID", (12, 12)), ((1, 5), "SAME", (10, 11))],
)
def test_transpose_conv_with_a_bias(window, padding, size):
    operands = [1, *size, 3], sample(3, *window, 16), feed(sample(1, 5, 6, 16)), sample(3)
    options = {"padding": padding, "stride_h": 2, "stride_w": 2, "fused_activation_function": "RELU"}
    check(apply("TRANSPOSE_CONV", *operands, out="float32", **options))


def test_transpose_conv_to_a_shape_given_at_run_time():
    check(
        apply(
            "TRANSPOSE_CONV", feed(np.int32([2, 17, 7, 3])), sample(3, 3, 2, 4), feed(IMAGE), out="float32", **STRIDED
        )
    )


@pytest.mark.parametrize(("window", "padding", "size"), [(2, 1, (18, 14)), (3, 1, (18, 14)), (3, 2, (19, 15))])
def test_mediapipe_transposed_convolution(window, padding, size):
    operands = feed(IMAGE), sample(5, window, window, 4), sample(5)
    out, options = Tensor(shape=(2, *size, 5)), struct.pack("<3i", padding, 2, 2)
    check(apply("Convolution2DTransposeBias", *operands, out=out, custom=options), kernels="default")


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_conv_3d_and_its_transpose(padding):
    options = {"padding": padding, "stride_d": 2, "stride_h": 1, "stride_w": 3, "dilation_h_factor": 2}
    weights, x = sample(2, 3, 2, 3, 4), feed(sample(1, 5, 7, 6, 3))
    forward = apply("CONV_3D", x, weights, sample(4), **options, fused_activation_function="RELU")
    check([forward, apply("CONV_3D_TRANSPOSE", list(x.shape), weights, forward, sample(3), out="float32", **options)])


@pytest.mark.parametrize("keep_num_dims", [False, True])
@pytest.mark.parametrize("bias", [None, sample(5)])
def test_fully_connected(keep_num_dims, bias):
    check(apply("FULLY_CONNECTED", feed(sample(1, 3, 4)), sample(5, 4), bias, keep_num_dims=keep_num_dims))


def test_fully_connected_flattens_to_its_depth():
    check(apply("FULLY_CONNECTED", feed(IMAGE), sample(5, 28), sample(5), fused_activation_function="RELU"))


@pytest.mark.parametrize("adj_x", [False, True])
@pytest.mark.parametrize("adj_y", [False, True])
def test_batch_matmul(adj_x, adj_y):
    a, b = sample(2, 1, *[3, 5][:: -1 if adj_x else 1]), sample(4, *[5, 7][:: -1 if adj_y else 1])
    check(apply("BATCH_MATMUL", feed(a), feed(b), adj_x=adj_x, adj_y=adj_y))


@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("asymmetric", [False, True])
def test_hybrid_fully_connected_rounds_its_input_as_the_kernel_does(axis, asymmetric):
    x = feed(sample(3, 16, low=-0.3) * np.float32([[1], [0], [9]]))
    weights = constant(*int8_weights(5, 16, axis=axis))
    check(apply("FULLY_CONNECTED", x, weights, sample(5), asymmetric_quantize_inputs=asymmetric))


@pytest.mark.parametrize("axis", [None, 0])
def test_hybrid_convolutions(axis):
    check(apply("CONV_2D", feed(IMAGE + 0.5), constant(*int8_weights(6, 3, 2, 4, axis=axis)), sample(6), **STRIDED))


def test_hybrid_depthwise_transposed_and_batched():
    x = feed(IMAGE + 0.5)
    check(apply("DEPTHWISE_CONV_2D", x, constant(*int8_weights(1, 3, 2, 8, axis=3)), sample(8), **STRIDED))
    weights = constant(*int8_weights(3, 3, 2, 4, axis=0))
    check(apply("TRANSPOSE_CONV", [2, 18, 7, 3], weights, x, sample(3), out="float32", **STRIDED))
    for asymmetric in (False, True):
        check(
            apply("BATCH_MATMUL", feed(IMAGE[0]), constant(*int8_weights(4, 5)), asymmetric_quantize_inputs=asymmetric)
        )


def test_hybrid_weights_stored_as_uint8():
    values, q = int8_weights(5, 16)
    check(apply("FULLY_CONNECTED", feed(sample(3, 16)), constant(values.view(np.uint8), q), sample(5)))


@pytest.mark.parametrize("bits", [2, 4])
def test_packed_weights(bits):
    values, q = int8_weights(5, 8, axis=0, limit=2 ** (bits - 1))
    mod = check(
        apply("FULLY_CONNECTED", feed(sample(3, 8)), packed(values, bits, q), None, asymmetric_quantize_inputs=True)
    )
    assert op_names(mod) == ["dynamic_fake_quantize", "unpack_bits", "dequantize", "linear"]


def test_a_symbolic_image_size():
    x = feed(IMAGE, signature=[-1, -1, -1, 4], name="image")
    content = build(apply("CONV_2D", x, sample(6, 3, 2, 4), sample(6), **STRIDED))
    other = [sample(3, 4, 11, 4)]
    mod = check_import(lambda **options: from_tflite(content, **options), other, Reference(content)(other))
    assert str(mod.inputs["image"]) == "Tensor[(image_dim0, image_dim1, image_dim2, 4), float32]"


def test_shuffled_weights_are_refused():
    with pytest.raises(span.UnsupportedOpError, match="SHUFFLED4x16INT8"):
        from_tflite(build(apply("FULLY_CONNECTED", feed(sample(1, 16)), sample(4, 16), None, weights_format=1)))
