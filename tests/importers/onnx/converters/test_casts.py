import numpy as np
import onnx
import pytest
from onnx import TensorProto

from tests.support.onnx_models import (
    check_node,
    floats,
    ints,
)


@pytest.mark.parametrize("to", [TensorProto.INT8, TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.STRING])
def test_from_float(to):
    check_node("Cast", floats(-2.7, 0, 0.4, 100.5), to=to)


def test_special_values_and_integers_as_text():
    check_node("Cast", floats(np.nan, np.inf, -np.inf, 1e-9), to=TensorProto.STRING)
    check_node("Cast", ints(-3, 2**60 + 1), to=TensorProto.STRING)


def test_from_text():
    check_node("Cast", np.array(["1e-5", "-INF", "NaN", "3.25"], object), to=TensorProto.FLOAT)
    check_node("Cast", np.array(["-7", str(2**60 + 1)], object), to=TensorProto.INT64)


@pytest.mark.parametrize(("saturate", "overflow"), [(1, 448), (0, np.nan)])
def test_float8_saturates_unless_told_not_to(saturate, overflow):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
    expected = floats(0.3125, overflow, -overflow).astype(dtype)
    x = floats(0.3, 1e4, -np.inf)
    check_node("Cast", x, opset=19, to=TensorProto.FLOAT8E4M3FN, saturate=saturate, expected=[expected], tolerance=0)


@pytest.mark.parametrize(
    ("mode", "powers"), [("up", [1, 2, 2, 0.5]), ("down", [1, 1, 1, 0.25]), ("nearest", [1, 1, 2, 0.25])]
)
def test_e8m0_rounds_to_a_power_of_two(mode, powers):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E8M0)
    x, expected = floats(1, 1.25, 1.5, 0.3), floats(*powers).astype(dtype)
    check_node("Cast", x, opset=24, to=TensorProto.FLOAT8E8M0, round_mode=mode, expected=[expected], tolerance=0)
