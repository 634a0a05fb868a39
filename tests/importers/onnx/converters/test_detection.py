import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    check_node,
    floats,
    ints,
)

X = sample(2, 3, 9, 11)
REGIONS = floats([1, 2, 15, 9], [-6, -3, 4, 30], [5, 5, 5, 5])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(mode, samples, opset):
    attrs = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": samples}
    check_node("RoiAlign", X, REGIONS, ints(1, 0, 1), mode=mode, opset=opset, **attrs)


def test_roi_align_of_no_regions():
    check_node("RoiAlign", X, REGIONS[:0], ints(), output_height=2, output_width=3)


def test_max_roi_pool():
    check_node("MaxRoiPool", X, np.hstack([floats([1], [0], [1]), REGIONS]), pooled_shape=[2, 3], spatial_scale=0.5)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("settings", [(), (ints(4),), (ints(9), floats(0.2), floats(0.1)), (ints(9), None, floats(5))])
def test_non_max_suppression(centred, settings):
    check_node("NonMaxSuppression", sample(2, 13, 4, low=0), sample(2, 3, 13), *settings, center_point_box=centred)
