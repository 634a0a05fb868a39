import io

import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    both_ways,
    check_node,
    integers,
    ints,
)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("outside", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample(mode, outside, align):
    grid = sample(2, 3, 9, 2, low=-1.8, high=1.8)
    check_node("GridSample", sample(2, 3, 5, 7), grid, mode=mode, padding_mode=outside, align_corners=align, opset=20)


def test_grid_sample_of_a_volume():
    check_node("GridSample", sample(2, 1, 3, 5, 7), sample(2, 2, 3, 1, 3, low=-1.2), opset=20)


@both_ways
@pytest.mark.parametrize("align", [0, 1])
def test_affine_grid(given, align):
    check_node("AffineGrid", sample(2, 2, 3), given(ints(2, 1, 3, 5)), align_corners=align, opset=20)


@both_ways
def test_col2im(given):
    operands = sample(2, 12, 15), given(ints(6, 7)), given(ints(3, 2))
    check_node("Col2Im", *operands, strides=[2, 1], dilations=[1, 3], pads=[1, 0, 0, 1])


def test_deform_conv():
    operands = (
        sample(2, 4, 5, 7),
        sample(6, 2, 2, 3),
        sample(2, 24, 3, 5, low=-2, high=2),
        sample(6),
        sample(2, 12, 3, 5),
    )
    attrs = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 0, 0], "opset": 19}
    check_node("DeformConv", *operands, **attrs)


def test_image_decoder():
    image, pixels, file = pytest.importorskip("PIL.Image"), integers(3, 5, 3), io.BytesIO()
    image.fromarray(pixels).save(file, "PNG")
    encoded = np.frombuffer(file.getvalue(), np.uint8)
    check_node("ImageDecoder", encoded, pixel_format="BGR", opset=20, expected=[pixels[..., ::-1]])
