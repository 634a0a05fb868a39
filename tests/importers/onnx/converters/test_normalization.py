import pytest

from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.onnx_models import check_node, floats, node_model, run_in_onnxruntime

STATISTICS = sample(3), sample(3, seed=1), sample(3, seed=2), sample(3, low=0.1)


@pytest.mark.parametrize(("opset", "attrs"), [(7, {"spatial": 1}), (9, {"momentum": 0.5}), (15, {"training_mode": 0})])
def test_batch_norm_for_inference(opset, attrs):
    mod = check_node("BatchNormalization", sample(2, 3, 5, 7), *STATISTICS, opset=opset, epsilon=0.01, **attrs)
    assert op_names(mod) == ["batch_norm"]


def test_batch_norm_for_training():
    check_node("BatchNormalization", sample(2, 3, 5), *STATISTICS, training_mode=1, momentum=0.7, outputs=3)


def test_batch_norm_for_each_position():
    statistics = [sample(3, 5, low=0.1, seed=seed) for seed in range(4)]
    check_node("BatchNormalization", sample(2, 3, 5), *statistics, opset=7, spatial=0)


def test_layer_norm_without_a_bias():
    check_node("LayerNormalization", sample(2, 3, 4, 8), sample(8))


def test_layer_norm_with_its_statistics():
    check_node("LayerNormalization", sample(2, 3, 5), sample(3, 5), sample(3, 5, seed=1), axis=1, outputs=3)


def test_layer_norm_of_float16_does_not_overflow():
    x = sample(3, 7, dtype="float16", low=-900, high=900)
    check_node("LayerNormalization", x, sample(7, dtype="float16"), tolerance=1e-3)


def test_rms_norm():
    check_node("RMSNormalization", sample(2, 3, 5), sample(5), opset=23)
    check_node("SimplifiedLayerNormalization", sample(2, 3, 5), sample(5), opset=14, epsilon=0.1)


def test_instance_and_group_norm():
    check_node("InstanceNormalization", sample(2, 3, 5, 7), *STATISTICS[:2])
    check_node("GroupNormalization", sample(2, 6, 5), sample(6), sample(6, seed=1), num_groups=3, opset=21)


def test_group_norm_has_a_scale_for_each_group_before_opset_21():
    x, scale, bias = sample(2, 6, 5), *STATISTICS[:2]
    expected = run_in_onnxruntime(
        *node_model("GroupNormalization", x, scale.repeat(2), bias.repeat(2), num_groups=3, opset=21)
    )
    check_node("GroupNormalization", x, scale, bias, num_groups=3, opset=18, expected=expected)


def test_other_norms():
    check_node("LRN", sample(2, 7, 3, 5), size=3, alpha=0.5, bias=2.0)
    check_node("LpNormalization", floats([1, -2, 3], [0, 0, 0]), p=1)
    check_node("MeanVarianceNormalization", sample(2, 3, 5, 7), opset=9)
