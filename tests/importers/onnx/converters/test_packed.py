import numpy as np
import onnx
import pytest

from importers.onnx.converters.gguf import FORMATS
from tests.support.matching import sample
from tests.support.onnx_models import (
    Fixed,
    check_model,
    check_node,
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
