import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    check_node,
    check_refused,
    node_model,
    run_in_onnxruntime,
)

MS = "com.microsoft::"
X = sample(2, 3, 8)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", {}), ("Clip", [-0.2, 0.5]), ("HardSigmoid", [0.3, 0.4]), ("LeakyRelu", [0.2])],
)
def test_fused_conv(activation, parameters):
    operands = sample(2, 3, 5, 7), sample(4, 3, 3, 2), sample(4), sample(2, 4, 3, 6)
    check_node(MS + "FusedConv", *operands, activation=activation, activation_params=parameters or None)


def test_fused_products():
    check_node(
        MS + "FusedGemm", sample(3, 5), sample(7, 5), sample(7), transB=1, activation="LeakyRelu", activation_alpha=0.2
    )
    check_node(MS + "FusedMatMul", sample(5, 2, 3), sample(2, 7, 5), transA=1, transBatchA=1, transB=1, alpha=0.3)


def test_gelus():
    check_node(MS + "Gelu", X)
    check_node(MS + "BiasGelu", X, sample(8))
    check_node(MS + "FastGelu", X * 3, sample(8))
    check_node(MS + "QuickGelu", X)


@pytest.mark.parametrize("activation", ["Celu", "ParametricSoftplus"])
def test_fused_gemm_with_a_rare_activation(activation):
    parameters = {"activation_alpha": 0.2, "activation_beta": None if activation == "Celu" else 0.7}
    check_node(MS + "FusedGemm", sample(3, 5), sample(5, 7), activation=activation, **parameters)


def test_a_transposed_product_with_a_vector_is_refused():
    check_refused("transA", MS + "FusedMatMul", sample(3, 3), sample(3), transA=1)


def test_gemm_fast_gelu_is_its_two_parts():
    expected = run_in_onnxruntime(*node_model(MS + "FastGelu", X @ sample(8, 5), sample(5)))
    check_node(MS + "GemmFastGelu", X, sample(8, 5), sample(5), expected=expected)
