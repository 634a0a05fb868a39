import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    check_node,
    integers,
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


def test_skip_norms():
    skip, vectors, outputs = sample(2, 3, 8, seed=1), [sample(8, seed=seed) for seed in range(3)], ["y", "", "", "sum"]
    check_node(MS + "SkipLayerNormalization", X, skip, *vectors, outputs=outputs, epsilon=0.01)
    check_node(MS + "SkipLayerNormalization", X, skip[0], vectors[0])
    check_node(MS + "SkipSimplifiedLayerNormalization", X, skip, *vectors[:2], outputs=outputs, epsilon=0.01)


def test_embed_layer_norm():
    tokens, segments = (integers(2, 3, dtype="int32", low=0, high=high) for high in (7, 2))
    tables, mask = (sample(7, 8), sample(5, 8), sample(2, 8)), np.array([[1, 1, 1], [1, 0, 0]], "int32")
    check_node(MS + "EmbedLayerNormalization", tokens, segments, *tables, sample(8), sample(8, seed=1), mask, outputs=3)
