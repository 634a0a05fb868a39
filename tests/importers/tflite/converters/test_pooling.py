import pytest

from tests.support.matching import sample
from tests.support.tflite_building import apply, check, feed

IMAGE = sample(2, 9, 7, 3, low=-3, high=8)


@pytest.mark.parametrize("op_type", ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"])
@pytest.mark.parametrize(("padding", "activation"), [("SAME", "NONE"), ("VALID", "RELU6")])
def test_pooling(op_type, padding, activation):
    window = {"filter_height": 4, "filter_width": 3, "stride_h": 2, "stride_w": 3}
    check(apply(op_type, feed(IMAGE), padding=padding, fused_activation_function=activation, **window))


@pytest.mark.parametrize("op_type", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize("flags", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
@pytest.mark.parametrize("size", [[17, 4], [6, 14], [1, 13]])
def test_resize(op_type, flags, size):
    check(apply(op_type, feed(IMAGE), size, **flags))
