import pytest

from tests.support.matching import sample
from tests.support.onnx_models import check_node

ML = "ai.onnx.ml::"
WEIGHTS = {"coefficients": sample(15).tolist(), "intercepts": [0.1, -0.2, 0.3]}


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
def test_linear_models(transform):
    labels = {"classlabels_strings": ["x", "y", "z"]}
    check_node(ML + "LinearClassifier", sample(7, 5), post_transform=transform, outputs=2, **WEIGHTS, **labels)
    check_node(ML + "LinearRegressor", sample(7, 5), post_transform=transform, targets=3, **WEIGHTS)


def test_probit():
    attrs = {"coefficients": [1.0], "intercepts": [0.0], "post_transform": "PROBIT"}
    check_node(ML + "LinearRegressor", sample(7, 1, low=0.05, high=0.95), **attrs)
