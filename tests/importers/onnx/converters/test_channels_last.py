"""The CPU build has no kernels for these, so each is held to its twin with channels first."""

import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    check_model,
    check_node,
    node_model,
    run_in_onnxruntime,
)

MS = "com.microsoft::"
X, WEIGHT = sample(2, 4, 6, 8), sample(6, 4, 3, 2)


def last(x):
    return np.moveaxis(x, 1, -1)


def test_fused_convolutions():
    residual, attrs = sample(2, 6, 4, 7), {"activation": "Clip", "activation_params": [-0.5, 1.0]}
    [y] = run_in_onnxruntime(*node_model(MS + "FusedConv", X, WEIGHT, sample(6), residual, **attrs))
    check_node(MS + "NhwcFusedConv", last(X), WEIGHT, sample(6), last(residual), expected=[last(y)], **attrs)
    [y] = run_in_onnxruntime(*node_model("Conv", X, WEIGHT))
    check_node(MS + "NhwcConv", last(X), last(WEIGHT), expected=[last(y)])


@pytest.mark.parametrize(
    ("op", "rest", "attrs"),
    [
        ("Conv", [WEIGHT, sample(6)], {"strides": [2, 1]}),
        ("MaxPool", [], {"kernel_shape": [2, 3]}),
        ("BatchNormalization", [sample(4, low=0.1, seed=seed) for seed in range(4)], {}),
        ("DepthToSpace", [], {"blocksize": 2, "mode": "CRD"}),
    ],
)
def test_the_standards_operators_in_the_internal_domain(op, rest, attrs):
    [y] = run_in_onnxruntime(*node_model(op, X, *rest, **attrs))
    model, inputs = node_model(f"com.ms.internal.nhwc::{op}", last(X), *rest, activation="Relu", **attrs)
    model.opset_import.add(domain="com.ms.internal.nhwc", version=18)
    check_model(model, inputs, [last(np.maximum(y, 0))])
