"""A picture as the tensor that an input takes."""

import io
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from span.data.preprocessing import Preprocessing
from span.errors import InputError
from span.ir.dims import Dim, Shape, format_shape
from span.ir.dtypes import Array, is_integer
from span.ir.types import TensorType
from span.support.extras import require

ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"BM", b"GIF8", b"RIFF", b"II*\0", b"MM\0*")
# Pillow knows more, and hands some of them to other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_MODE_OF_CHANNELS: dict[Dim, str] = {1: "L", 3: "RGB", 4: "RGBA"}


class _Layout(NamedTuple):
    height: Dim
    width: Dim
    channels: int
    channels_first: bool


@dataclass(frozen=True)
class Picture:
    """A Pillow image, the right way up. `encoded` is its file, for a model that decodes it itself."""

    image: Any
    encoded: bytes | None = field(default=None, repr=False)

    @staticmethod
    def decode(encoded: bytes) -> "Picture":
        pillow = require("PIL.Image", "Reading a picture")
        try:
            with pillow.open(io.BytesIO(encoded), formats=_FORMATS) as image:
                return Picture(require("PIL.ImageOps", "Reading a picture").exif_transpose(image), encoded)
        except pillow.UnidentifiedImageError as error:
            raise InputError(f"it is not a picture in one of the formats {', '.join(_FORMATS)}") from error
        except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
            raise InputError(f"the picture cannot be decoded: {error}") from error

    @property
    def usual_type(self) -> TensorType:
        """For a model that does not say what it takes: PyTorch's layout, at the picture's own size."""
        return TensorType((1, 3, self.image.height, self.image.width))

    def as_array(self, type_: TensorType, preprocessing: Preprocessing) -> tuple[Array, list[str]]:
        """An array of the shape of `type_`, and the steps that made it."""
        if self.encoded is not None and type_.dtype == np.uint8 and len(type_.shape) == 1 and not type_.static_shape:
            return np.frombuffer(self.encoded, np.uint8), ["the bytes of a picture's file"]
        layout = self._layout(type_.shape)
        pixels, steps = self._pixels(layout, preprocessing.bgr)
        if not is_integer(type_.dtype) or preprocessing.changes_values:
            pixels, scaling = preprocessing.apply(pixels, 1 / 255)
            steps += scaling or ["from 0 to 255"]
        elif type_.dtype == np.int8:
            pixels = (np.rint(pixels) - 128).astype(np.int8)
            steps.append("from -128 to 127")
        else:
            pixels = np.rint(pixels).astype(np.uint8)
            steps.append("from 0 to 255")
        pixels = pixels.transpose(2, 0, 1) if layout.channels_first else pixels
        rank = len(type_.shape)
        if rank > 2:
            return pixels.reshape((1,) * (rank - 3) + pixels.shape), steps
        return pixels.reshape((1, -1)[-rank:] if self._is_flat(type_.shape) else pixels.shape[1:]), steps

    def _is_flat(self, shape: Shape) -> bool:
        """Whether the input is one row that holds every pixel of a grey picture."""
        return len(shape) in (1, 2) and shape[-1] == math.prod(self.image.size)

    def _layout(self, shape: Shape) -> _Layout:
        if self._is_flat(shape):
            return _Layout(self.image.height, self.image.width, 1, True)
        if len(shape) == 2 and shape[0] != 1 and isinstance(shape[0], int) == isinstance(shape[1], int):
            return _Layout(shape[0], shape[1], 1, True)
        if len(shape) >= 3:
            first, middle, last = shape[-3:]
            if isinstance(last, int) and last in _MODE_OF_CHANNELS and (first != 3 or last == 3):
                return _Layout(first, middle, last, False)
            if isinstance(first, int) and first in _MODE_OF_CHANNELS:
                return _Layout(middle, last, first, True)
            if len(shape) == 3 and not isinstance(first, int) and isinstance(last, int):
                return _Layout(middle, last, 1, True)
        raise InputError(
            f"a picture needs an axis of 1, 3 or 4 channels beside its height and width, but the shape is "
            f"{format_shape(shape)}; set the shape, or give an array"
        )

    def _pixels(self, layout: _Layout, bgr: bool) -> tuple[Array, list[str]]:
        """(height, width, channels), from 0 to 255."""
        mode = _MODE_OF_CHANNELS[layout.channels]
        size = tuple(
            wanted if isinstance(wanted, int) else own
            for wanted, own in zip((layout.width, layout.height), self.image.size, strict=True)
        )
        if self.image.mode == "F":
            raise InputError("a picture of floats has no agreed range; save its values as a .npy file")
        # Pillow clips 16-bit grey at 255 when it converts it to 8 bits.
        deep = self.image.mode.startswith("I")
        image = self.image.convert("F" if deep else "RGBA" if self.image.mode == "P" else mode)
        image = image if deep else image.convert(mode)
        pixels = np.atleast_3d(np.asarray(image.resize(size, require("PIL.Image", "A picture").Resampling.BILINEAR)))
        if deep:
            grey = pixels / 257
            pixels = np.concatenate([grey, grey, grey, np.full_like(grey, 255)][: layout.channels], axis=-1)
        if bgr and layout.channels > 1:
            pixels, mode = pixels[..., [2, 1, 0, 3][: layout.channels]], mode.replace("RGB", "BGR")
        steps = [f"a picture in {'grey' if mode == 'L' else mode}"]
        return pixels, steps + ([f"resized to {size[0]}x{size[1]}"] if size != self.image.size else [])
