import numpy as np
from onnx import TensorProto

import span
from importers import from_onnx
from tests.support.matching import assert_matches, sample
from tests.support.onnx_models import (
    both_ways,
    check_node,
    floats,
    node_model,
)


def drawn(op, *operands, **attrs):
    model, inputs = node_model(op, *operands, **attrs)
    mod, _ = from_onnx(model)
    span.verify_span(mod)
    return span.run(mod, inputs)


def test_distributions():
    [normal] = drawn("RandomNormal", shape=[200, 100], mean=3.0, scale=2.0, seed=1.0)
    [uniform] = drawn("RandomUniformLike", sample(200, 100), low=-1.0, high=3.0, dtype=TensorProto.DOUBLE)
    [coins] = drawn("Bernoulli", np.full((200, 100), 0.25, "float32"))
    np.testing.assert_allclose([normal.mean(), normal.std(), uniform.mean(), coins.mean()], [3, 2, 1, 0.25], atol=0.1)
    assert (uniform.dtype, uniform.shape, set(coins.flat)) == (np.float64, (200, 100), {0, 1})
    assert -1 <= uniform.min() < uniform.max() < 3


def test_multinomial():
    [classes] = drawn("Multinomial", np.log(floats([1, 1e-30, 3])), sample_size=20_000)
    np.testing.assert_allclose(np.bincount(classes[0]) / 20_000, [0.25, 0, 0.75], atol=0.03)


def test_dropout_in_training_scales_what_it_keeps():
    x = sample(200, 100)
    y, kept = drawn("Dropout", x, np.float32(0.75), np.array(True), outputs=2)
    assert_matches(y, x * kept * 4)
    assert abs(kept.mean() - 0.25) < 0.03


@both_ways
def test_dropout_for_inference_changes_nothing(given):
    check_node("Dropout", sample(3, 5), np.float32(0.75), given(False), outputs=2)
