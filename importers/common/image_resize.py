"""TensorFlow's two resize flags, which TFLite shares."""

from typing import Literal

from span import ops
from span.ir.expr import Expr
from span.ops.shapes import IndexVector


def resize_image(
    x: Expr, size: IndexVector, mode: Literal["nearest", "linear"], *, align_corners: bool, half_pixel_centers: bool
) -> Expr:
    """Resizes a batch of images, channels last, to (height, width). The dtype stays."""
    if align_corners and half_pixel_centers:
        raise ValueError("align_corners and half_pixel_centers exclude each other")
    centred = "tf_half_pixel_for_nn" if mode == "nearest" else "half_pixel"
    coordinates = "align_corners" if align_corners else centred if half_pixel_centers else "asymmetric"
    rounding = "round_prefer_ceil" if align_corners and mode == "nearest" else "floor"
    return ops.resize(x, size, axes=[1, 2], mode=mode, coordinates=coordinates, rounding=rounding)
