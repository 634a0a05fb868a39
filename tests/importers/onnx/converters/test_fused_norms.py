import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    check_node,
    floats,
    integers,
)

MS = "com.microsoft::"
X = sample(2, 3, 8)


def test_skip_norms():
    skip, vectors, outputs = sample(2, 3, 8, seed=1), [sample(8, seed=seed) for seed in range(3)], ["y", "", "", "sum"]
    check_node(MS + "SkipLayerNormalization", X, skip, *vectors, outputs=outputs, epsilon=0.01)
    check_node(MS + "SkipLayerNormalization", X, skip[0], vectors[0])
    check_node(MS + "SkipSimplifiedLayerNormalization", X, skip, *vectors[:2], outputs=outputs, epsilon=0.01)


def test_embed_layer_norm():
    tokens, segments = (integers(2, 3, dtype="int32", low=0, high=high) for high in (7, 2))
    tables, mask = (sample(7, 8), sample(5, 8), sample(2, 8)), np.array([[1, 1, 1], [1, 0, 0]], "int32")
    check_node(MS + "EmbedLayerNormalization", tokens, segments, *tables, sample(8), sample(8, seed=1), mask, outputs=3)


def test_a_sum_of_float16_is_not_rounded_before_it_is_normalised():
    operands = (x.astype("float16") for x in (X + 300, sample(2, 3, 8, seed=1), sample(8)))
    check_node(MS + "SkipLayerNormalization", *operands, tolerance=1e-3)


@pytest.mark.parametrize(("dtype", "with_segments"), [("uint8", True), ("int8", False)])
def test_quantised_embed_layer_norm(dtype, with_segments):
    tokens, mask = integers(2, 3, dtype="int32", low=0, high=7), np.array([[1, 1, 1], [1, 0, 0]], "int32")
    stored = [integers(*shape, dtype=dtype, seed=at) for at, shape in enumerate([(7, 8), (5, 8), (2, 8), (8,), (8,)])]
    scales, zero_points = list(floats(0.01, 0.02, 0.03, 0.04, 0.05)), list(integers(5, dtype=dtype))
    if not with_segments:
        stored[2] = scales[2] = zero_points[2] = None
    operands = tokens, tokens % 2 if with_segments else None, *stored, mask, *scales, *zero_points
    check_node(MS + "QEmbedLayerNormalization", *operands, outputs=2)


@pytest.mark.parametrize("skip_shape", [(2, 3, 5, 6), (2, 1, 1, 6), (2, 6)])
@pytest.mark.parametrize("silu", [0, 1])
def test_skip_group_norm_against_the_formula_in_its_schema(skip_shape, silu):
    """Only onnxruntime's GPU builds have a kernel."""
    x, skip = sample(2, 3, 5, 6), sample(*skip_shape, seed=1)
    scale, shift, bias = (sample(6, seed=seed) for seed in range(3))
    total = x + (skip[:, None, None] if skip.ndim == 2 else skip) + bias
    groups = total.reshape(2, 15, 2, 3)
    normal = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 0.25)
    y = scale * normal.reshape(x.shape) + shift
    expected = [y / (1 + np.exp(-y)) if silu else y, total]
    attrs = {"groups": 2, "epsilon": 0.25, "activation": silu}
    check_node(MS + "SkipGroupNorm", x, scale, shift, skip, bias, outputs=2, expected=expected, static=[3], **attrs)
    check_node(MS + "GroupNorm", total, scale, shift, expected=expected[:1], static=[3], **attrs)
