"""Decoding image files. Only the NumPy target runs it, through Pillow."""

import io

import numpy as np

from span.ir.dims import UNKNOWN
from span.ir.dtypes import Array
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.support.extras import require

# Of Pillow's other formats, some start an outside program.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


@op()
def decode_image(encoded: Expr, *, grey: bool = False) -> TensorType:
    """From the bytes of a file to (height, width, channels): red, green and blue, or one of grey."""
    if encoded.rank != 1 or encoded.dtype != np.uint8:
        raise ValueError("it takes a vector of uint8")
    return TensorType((UNKNOWN, UNKNOWN, 1 if grey else 3), np.uint8)


@decode_image.def_kernel
def _run_decode_image(encoded: Array, *, grey: bool) -> Array:
    with require("PIL.Image", "Decoding an image").open(io.BytesIO(encoded.tobytes()), formats=_FORMATS) as image:
        return np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))
