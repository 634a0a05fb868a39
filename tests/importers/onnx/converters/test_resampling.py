import pytest

from importers import from_onnx
from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.onnx_models import Fixed, both_ways, check_node, floats, integers, ints, node_model

X = sample(2, 3, 5, 7)
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_by_scales_and_by_sizes(mode, coordinates):
    attrs = {"mode": mode, "coordinate_transformation_mode": coordinates, "opset": 19}
    check_node("Resize", X, None, Fixed(floats(1, 1, 1.7, 0.65)), **attrs)
    check_node("Resize", X, None, None, Fixed([2, 3, 1, 12]), **attrs)


@both_ways
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_ties_of_nearest(given, rounding):
    attrs = {"nearest_mode": rounding, "coordinate_transformation_mode": "asymmetric"}
    check_node("Resize", X, Fixed(floats()), Fixed(floats()), given(ints(2, 3, 10, 21)), opset=11, **attrs)


@both_ways
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_before_opset_11(given, mode):
    check_node("Resize", X, given(floats(1, 1, 0.7, 2.5)), mode=mode, opset=10)
    check_node("Upsample", X, given(floats(1, 1, 2, 1.5)), mode=mode, opset=9)
    check_node("Upsample", X, scales=[1.0, 1.0, 3.0, 2.0], mode=mode, opset=7)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialias(mode):
    check_node("Resize", sample(1, 2, 11, 13), None, None, ints(4, 5), axes=[2, 3], mode=mode, antialias=1)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio(policy):
    check_node("Resize", X, None, None, Fixed([9, 9]), axes=[2, 3], keep_aspect_ratio_policy=policy)


def test_crop_and_resize():
    region = Fixed(floats(0, 0, 0.2, -0.3, 1, 1, 1.2, 0.8))
    attrs = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    check_node("Resize", X, region, None, Fixed([2, 3, 4, 9]), mode="linear", **attrs)


def test_integers():
    check_node("Resize", integers(1, 2, 3, 5), None, Fixed(floats(1, 1, 2, 2)), mode="linear")


def test_a_whole_scale_keeps_the_symbols():
    model, _ = node_model("Resize", X, None, Fixed(floats(1, 1, 2, 0.5)))
    mod, _ = from_onnx(model, shape={"in0": ("n", 3, "h", "w")})
    assert str(mod.outputs["out0"]) == "Tensor[(n, 3, 2*h, floordiv(w, 2)), float32]"
    assert op_names(mod).count("resize") == 1
