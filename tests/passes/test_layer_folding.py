import pytest

import span
from span import ops
from span.passes import fold_into_layers
from tests.support.rewrites import check_pass, module, node, op_names, tensor, weight

LAYERS = {
    "conv": lambda x: (ops.conv(x, weight("w", 6, 2, 3, 3), weight("b", 6), groups=2), 1),
    "channels last": lambda x: (ops.conv(x, weight("w", 6, 7, 3, 3), channels_last=True), 3),
    "conv_transpose": lambda x: (ops.conv_transpose(x, weight("w", 4, 3, 2, 2), strides=2, groups=2), 1),
    "linear": lambda x: (ops.linear(x, weight("w", 6, 7), weight("b", 6)), 3),
    "matmul": lambda x: (x @ weight("w", 7, 6) + weight("b", 6), 3),
}


def normalised(x, axis):
    statistics = [weight(name, 6) for name in ("gamma", "beta", "mean")]
    return ops.batch_norm(x, *statistics, weight("variance", 6, low=0.1), axis=axis, epsilon=1e-2)


@pytest.mark.parametrize("case", LAYERS)
def test_batch_norm_scales_and_shifts_fold(case):
    layer, axis = LAYERS[case](tensor("x", 2, 4, 5, 7))
    shape = (6,) + (1,) * (3 - axis)
    result = (weight("top", *shape) - normalised(layer, axis) * weight("scale", *shape)) / 3.0 - 0.5
    assert op_names(check_pass(fold_into_layers, module(result))) == op_names(module(layer))


def test_the_fused_layer_is_found_by_both_modules_and_both_lines():
    conv = node("conv", LAYERS["conv"](tensor("x", 2, 4, 5, 7))[0])
    norm = node("norm", normalised(conv, 1))
    result = span.optimize(module(norm))
    fused = result.main.body
    assert [origin.node for origin in fused.span.origins] == ["norm", "conv"]
    for query in ("model.conv", "model.norm", str(conv.span.location), str(norm.span.location)):
        assert fused in result.find(query)
    assert f"/* norm @ {norm.span.location} + conv */" in str(result)
    assert fused.args[1] in result.find("w")


@pytest.mark.parametrize(
    "follow",
    [
        lambda y: y * weight("s", 6),
        lambda y: 2.0 / y,
        lambda y: normalised(y, 3),
        lambda y: y * weight("s", 1, 1, 6, 1, 1),
    ],
    ids=["along another axis", "dividing by the layer", "batch norm on another axis", "adding an axis"],
)
def test_what_is_not_a_scale_by_channel_stays(follow):
    mod = module(follow(ops.conv(tensor("x", 2, 4, 6, 6), weight("w", 6, 4, 1, 1))))
    assert fold_into_layers(mod) is mod


def test_a_scale_that_half_precision_weights_cannot_hold_stays():
    layer = ops.linear(tensor("x", 2, 3, dtype="float16"), weight("w", 4, 3, dtype="float16", low=50, high=99))
    mod = module(layer * 2000.0)
    assert fold_into_layers(mod) is mod


def test_a_shared_result_is_left_alone():
    layer, _ = LAYERS["conv"](tensor("x", 2, 4, 5, 7))
    mod = module(layer * 2.0, ops.relu(layer))
    assert fold_into_layers(mod) is mod


@pytest.mark.parametrize(("width", "expected"), [(3, ["linear"] * 2), (40, ["linear", "multiply", "linear"])])
def test_a_shared_weight_is_copied_only_if_it_is_small(width, expected):
    shared = weight("w", width, width)
    result = check_pass(fold_into_layers, module(ops.linear(ops.linear(tensor("x", 2, width), shared) * 2.0, shared)))
    assert op_names(result) == expected
    assert result.params["w"] is shared.data


@pytest.mark.parametrize(
    ("before", "value", "folds"),
    [([0, 0, 1, 2], None, True), ([0, 0, 1, 2], 1.0, False), ([1, 0, 1, 2], None, False), ([0, 0, -1, 2], None, False)],
)
def test_only_zeros_around_the_spatial_axes_become_padding(before, value, folds):
    padded = ops.pad(tensor("x", 2, 4, 5, 7), before, [0, 0, 0, 1], value)
    result = check_pass(fold_into_layers, module(ops.conv(padded, weight("w", 6, 4, 3, 3), padding=1, strides=2)))
    assert ("pad" not in op_names(result)) == folds
