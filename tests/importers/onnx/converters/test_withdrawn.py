import pytest

from tests.support.matching import sample
from tests.support.onnx_models import check_node, ints


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("Affine", {"alpha": 2.0, "beta": -1.0}),
        ("Scale", {"scale": 0.3}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, -2.0, 3.0]}),
        ("Crop", {"border": [1, 2, 3, 0]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 3]}),
    ],
)
def test_as_onnxruntime_runs_them(op, attrs):
    check_node(op, sample(2, 3, 5, 7), opset=8, **attrs)


def test_dynamic_slice():
    check_node("DynamicSlice", sample(3, 5), ints(1), ints(-1), ints(1), opset=8)
