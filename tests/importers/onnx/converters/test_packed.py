import numpy as np
import onnx
import pytest

from importers.onnx.converters.gguf import FORMATS
from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.onnx_models import (
    Fixed,
    check_model,
    check_node,
    check_refused,
    integers,
    ints,
    node_model,
)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("with_zero_points", [False, True])
def test_matmul_n_bits(bits, with_zero_points):
    packed, scales = Fixed(integers(7, 3, 2 * bits)), Fixed(sample(7 * 3))
    zero_points = Fixed(integers(7 * -(-3 * bits // 8))) if with_zero_points else None
    operands = sample(2, 5, 41), packed, scales, zero_points, None, sample(7)
    check_node("com.microsoft::MatMulNBits", *operands, K=41, N=7, bits=bits, block_size=16)


def test_matmul_n_bits_with_float_zero_points_and_shuffled_groups():
    groups = Fixed(integers(32, dtype="int32", low=0, high=2))
    operands = sample(5, 32), Fixed(integers(3, 2, 8)), Fixed(sample(6)), Fixed(sample(6, low=0, high=15)), groups
    check_node("com.microsoft::MatMulNBits", *operands, K=32, N=3, bits=4, block_size=16)


@pytest.mark.parametrize("zero_points", [None, Fixed(integers(5, 1))])
def test_gather_block_quantized(zero_points):
    operands = Fixed(integers(5, 16)), ints([4, 0, -2]), Fixed(sample(5, 2)), zero_points
    check_node("com.microsoft::GatherBlockQuantized", *operands, block_size=16)


@pytest.mark.skipif(not onnx.defs.has("DequantizePacked"), reason="this onnx has no DequantizePacked")
@pytest.mark.parametrize("name", FORMATS)
def test_gguf_formats_against_the_standards_reference(name):
    from onnx.reference import ReferenceEvaluator

    values, size, _ = FORMATS[name]
    model, inputs = node_model("DequantizePacked", integers(6 * size), format=name, shape=[3, 2 * values], opset=29)
    with np.errstate(all="ignore"):
        check_model(model, inputs, ReferenceEvaluator(model).run(None, inputs), tolerance=0)


def test_a_projection_that_is_left_out():
    operands = sample(2, 48), Fixed(integers(0, 3, 8)), Fixed(sample(0, 3)), None, None, sample(5)
    # onnxruntime 1.32 gives the bias, and 1.31 refuses the node.
    check_node("com.microsoft::MatMulNBits", *operands, K=48, N=5, block_size=16, expected=[np.stack([sample(5)] * 2)])


def test_shuffled_groups_with_packed_zero_points_are_refused():
    operands = sample(5, 32), integers(3, 2, 8), sample(6), integers(3), integers(32, dtype="int32", low=0, high=2)
    check_refused("g_idx", "com.microsoft::MatMulNBits", *operands, K=32, N=3, block_size=16)


@pytest.mark.parametrize("quant_type", [0, 1], ids=["fp4", "nf4"])
@pytest.mark.parametrize(("inputs", "outputs"), [(32, 3), (21, 5)])
def test_matmul_bnb4(quant_type, inputs, outputs):
    count = inputs * outputs
    operands = sample(2, 3, inputs), Fixed(integers(-(-count // 2))), Fixed(sample(-(-count // 16)))
    mod = check_node("com.microsoft::MatMulBnb4", *operands, K=inputs, N=outputs, block_size=16, quant_type=quant_type)
    assert "dequantize" in op_names(mod)


def test_an_index_out_of_range_gathers_zeros():
    operands = Fixed(integers(5, 16)), ints([7, -9, 1]), Fixed(sample(5, 2))
    check_node("com.microsoft::GatherBlockQuantized", *operands, block_size=16)


@pytest.mark.parametrize(("scales", "block_size"), [((5, 2), 16), ((5, 1), 0), ((1, 1), 0)])
def test_gathering_narrow_floats(scales, block_size):
    table = Fixed(sample(5, 32), onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN))
    operands = table, ints(4, 0), Fixed(sample(*scales))
    check_node("com.microsoft::GatherBlockQuantized", *operands, block_size=block_size, opset=21)
