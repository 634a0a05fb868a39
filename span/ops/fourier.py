"""The discrete Fourier transform."""

import numpy as np

from span.ir.attributes import Axis, normal_axis
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.ops import elementwise as el
from span.ops.checks import COMPLEX, common_dtype
from span.ops.shapes import Size, concat, size
from span.ops.slicing import flip, pad, slice_axis


@op(lambda x, *, axis, inverse: (np.fft.ifft if inverse else np.fft.fft)(x, axis=axis))
def fft(x: Expr, *, axis: Axis, inverse: bool = False) -> TensorType:
    """The transform of complex values along one axis. The inverse divides by the length."""
    return TensorType(x.shape, common_dtype(x, kinds=COMPLEX))


def fit_length(x: Expr, axis: int, length: Size) -> Expr:
    """`x` cut, or padded with zeros, to `length` along `axis`."""
    axis = normal_axis(axis, x.rank)
    missing = length - size(x, axis)
    return x if missing == 0 else pad(x, [0] * x.rank, [missing if at == axis else 0 for at in range(x.rank)])


def rfft(x: Expr, axis: int = -1) -> Expr:
    """The non-negative frequencies of a real signal."""
    return slice_axis(fft(el.make_complex(x, 0.0), axis=axis), axis, 0, size(x, axis) // 2 + 1)


def irfft(x: Expr, length: Size, axis: int = -1) -> Expr:
    """The real signal of that `length` whose non-negative frequencies are `x`."""
    half = fit_length(x, axis, length // 2 + 1)
    mirrored = flip(slice_axis(half, axis, 1, (length + 1) // 2), [axis])
    whole = concat([half, el.make_complex(el.real(mirrored), -el.imag(mirrored))], axis)
    return el.real(fft(whole, axis=axis, inverse=True))
