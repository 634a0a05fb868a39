import numpy as np
import pytest
from onnx import TensorProto

from tests.support.matching import sample
from tests.support.onnx_models import (
    Fixed,
    both_ways,
    check_node,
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
