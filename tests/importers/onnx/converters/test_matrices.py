import numpy as np
import pytest
from onnx import TensorProto

from tests.support.matching import sample
from tests.support.onnx_models import (
    Fixed,
    both_ways,
    check_node,
    integers,
    ints,
)


@pytest.mark.parametrize("bias", [(7,), (3, 1), ()])
def test_gemm(bias):
    check_node(
        "Gemm", sample(5, 3), Fixed(sample(7, 5)), sample(*bias), opset=9, transA=1, transB=1, alpha=0.5, beta=-2.0
    )


@pytest.mark.parametrize(("a", "b"), [((2, 1, 3, 5), (7, 5, 2)), ((5,), (3, 5, 2)), ((3, 5), (5,))])
def test_matmul(a, b):
    check_node("MatMul", sample(*a), sample(*b))


def test_einsum():
    check_node("Einsum", sample(2, 3, 5), sample(2, 7, 5), equation="...ik, ...jk -> ...ji")


@both_ways
@pytest.mark.parametrize("upper", [0, 1])
def test_trilu(given, upper):
    check_node("Trilu", sample(2, 3, 5), given(np.int64(-1)), upper=upper)


def test_eye_like_and_det():
    check_node("EyeLike", sample(3, 5), k=-1, dtype=TensorProto.INT32)
    check_node("Det", sample(2, 3, 3))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances(metric):
    check_node("com.microsoft::CDist", sample(3, 4), sample(5, 4), metric=metric)


def test_onnxruntimes_forerunners_of_standard_operators():
    check_node("com.microsoft::MatMulInteger16", integers(3, 4, dtype="int16"), integers(4, 2, dtype="int16"))
    check_node("com.microsoft::Range", np.int64(1), np.int64(5))
    check_node("com.microsoft::GatherND", sample(3, 4), ints([1, 2], [0, -1]))
    check_node("com.microsoft::ExpandDims", sample(3, 4), Fixed(-1, "int32"))
