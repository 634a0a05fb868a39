"""Complex numbers and Fourier transforms."""

import math
from collections.abc import Sequence

import numpy as np

from importers.common.columns import columns_to_image
from importers.pytorch.axes import reshaped
from importers.pytorch.converters.arithmetic import divide, multiply
from importers.pytorch.converters.joining import pad, roll
from importers.pytorch.converters.views import unfold
from importers.pytorch.promotion import as_float
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import kind
from span.ir.expr import Expr
from span.ops.fourier import fit_length
from span.ops.shapes import Size, index_scalar, size_product

# The power of the length that a forward transform is divided by. An inverse one takes the rest.
_FORWARD_POWER = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


def _is_complex(x: Expr) -> bool:
    return kind(x.dtype) == "complex"


def _as_complex(x: Expr) -> Expr:
    return x if _is_complex(x) else ops.make_complex(as_float(x), 0.0)


@aten("real", aliasing="part")
def real(x: Expr) -> Expr:
    return ops.real(x) if _is_complex(x) else x


@aten("view_as_real", aliasing="part")
def as_pairs(x: Expr) -> Expr:
    return ops.stack([ops.real(x), ops.imag(x)], -1)


@aten("view_as_complex", aliasing="part")
def from_pairs(x: Expr) -> Expr:
    return ops.make_complex(ops.select(x, -1, 0), ops.select(x, -1, 1))


@aten("conj", "_conj", aliasing="part")
@aten("conj_physical", aliasing="same")
@aten("_conj_physical")
def conjugate(x: Expr) -> Expr:
    return ops.make_complex(ops.real(x), -ops.imag(x)) if _is_complex(x) else x


@aten("angle")
def angle(x: Expr) -> Expr:
    if _is_complex(x):
        return ops.atan2(ops.imag(x), ops.real(x))
    x = as_float(x)
    return ops.where(ops.is_nan(x), x, ops.cast(ops.less(x, 0), x.dtype) * math.pi)


aten("imag", aliasing="part")(lambda x: ops.imag(x))
aten("complex")(lambda real, imag: ops.make_complex(real, imag))
aten("polar")(lambda radius, angle: ops.make_complex(radius * ops.cos(angle), radius * ops.sin(angle)))


def _divided(x: Expr, lengths: Sequence[Size], power: float) -> Expr:
    count = ops.cast(index_scalar(size_product(lengths)), np.float64)
    return x * ops.cast(ops.power(count, -power), x.dtype) if power else x


def _transform(x: Expr, axes: Sequence[int], inverse: bool) -> Expr:
    for axis in axes:
        x = ops.fft(_as_complex(x), axis=axis, inverse=inverse)
    return x


@aten("_fft_c2c")
def complex_to_complex(x: Expr, dim: list[int], normalization: float, forward: bool) -> Expr:
    """`normalization` is twice the power of the length that the plain sum is divided by."""
    return _divided(
        _transform(x, dim, not forward), [ops.size(x, axis) for axis in dim], normalization / 2 - (not forward)
    )


@aten("_fft_r2c")
def real_to_complex(x: Expr, dim: list[int], normalization: float, onesided: bool) -> Expr:
    last = ops.rfft(as_float(x), dim[-1]) if onesided else _transform(x, dim[-1:], False)
    return _divided(_transform(last, dim[:-1], False), [ops.size(x, axis) for axis in dim], normalization / 2)


@aten("_fft_c2r")
def complex_to_real(x: Expr, dim: list[int], normalization: float, last_dim_size: Size) -> Expr:
    signal = ops.irfft(_as_complex(_transform(x, dim[:-1], True)), last_dim_size, dim[-1])
    return _divided(signal, [ops.size(signal, axis) for axis in dim], normalization / 2 - 1)


def _add_transforms(name: str) -> None:
    inverse, hermitian = name.startswith("i"), "h" in name

    @aten(f"fft_{name}n")
    def over_axes(x: Expr, s: list[Size] | None = None, dim: list[int] | None = None, norm: str | None = None) -> Expr:
        axes = list(range(-len(s) if s else -x.rank, 0)) if dim is None else dim
        wanted = s or [-1] * len(axes)
        scaling = 2 * (1 - _FORWARD_POWER[norm] if inverse else _FORWARD_POWER[norm])
        to_real = name in ("irfft", "hfft")
        for axis, length in list(zip(axes, wanted, strict=True))[: len(axes) - to_real]:
            x = x if length == -1 else fit_length(x, axis, length)
        if to_real:
            length = 2 * (ops.size(x, axes[-1]) - 1) if wanted[-1] == -1 else wanted[-1]
            return complex_to_real(conjugate(x) if hermitian else x, axes, scaling, length)
        if name in ("fft", "ifft"):
            return complex_to_complex(x, axes, scaling, not inverse)
        spectrum = real_to_complex(x, axes, scaling, True)
        return conjugate(spectrum) if hermitian else spectrum

    @aten(f"fft_{name}2")
    def over_two(x: Expr, s: list[Size] | None = None, dim: Sequence[int] = (-2, -1), norm: str | None = None) -> Expr:
        return over_axes(x, s, list(dim), norm)

    @aten(f"fft_{name}")
    def over_one(x: Expr, n: Size | None = None, dim: int = -1, norm: str | None = None) -> Expr:
        return over_axes(x, None if n is None else [n], [dim], norm)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _add_transforms(_name)


def _add_shift(name: str, sign: int) -> None:
    @aten(f"fft_{name}")
    def convert(x: Expr, dim: list[int] | None = None) -> Expr:
        axes = list(range(x.rank)) if dim is None else dim
        return roll(x, [ops.size(x, axis) // 2 * sign for axis in axes], axes) if axes else x


_add_shift("fftshift", 1)
_add_shift("ifftshift", -1)


def _centred_window(window: Expr | None, length: int, n_fft: int, like: Expr) -> Expr:
    before = (n_fft - length) // 2
    window = ops.full([length], 1, real(like).dtype) if window is None else window
    return window if length == n_fft else ops.pad(window, [before], [n_fft - length - before])


@aten("stft")
def stft(
    x: Expr,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Expr | None = None,
    center: bool = False,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Expr:
    taper = _centred_window(window, win_length or n_fft, n_fft, x)
    frames = multiply(
        unfold(pad(x, [n_fft // 2] * 2, pad_mode) if center else x, -1, n_fft, hop_length or n_fft // 4), taper
    )
    if _is_complex(frames):
        spectrum = complex_to_complex(frames, [-1], normalized, True).mT
    else:
        spectrum = real_to_complex(frames, [-1], normalized, onesided is not False).mT
    return spectrum if (_is_complex(frames) if return_complex is None else return_complex) else as_pairs(spectrum)


@aten("istft")
def istft(
    x: Expr,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Expr | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Size | None = None,
    return_complex: bool = False,
) -> Expr:
    """The number of frequencies already tells whether the spectrum is `onesided`."""
    hop, taper = hop_length or n_fft // 4, _centred_window(window, win_length or n_fft, n_fft, x)
    spectra = x if x.rank == 3 else ops.expand_dims(x, axes=[0])
    if return_complex:
        frames = complex_to_complex(spectra, [1], 2 - normalized, False)
    else:
        frames = complex_to_real(spectra, [1], 2 - normalized, n_fft)
    count = ops.size(x, -1)
    total, column = n_fft + hop * (count - 1), ops.reshape(taper, [n_fft, 1])

    def overlap_add(columns: Expr) -> Expr:
        whole = columns_to_image(columns, [total], [n_fft], strides=[hop], dilations=[1], padding=[(0, 0)])
        start = n_fft // 2 * center
        return ops.slice_axis(whole, -1, start, total - start if length is None else start + length)

    signal = divide(
        overlap_add(multiply(frames, column)), overlap_add(ops.broadcast_to(column * column, [1, n_fft, count]))
    )
    signal = signal if length is None else fit_length(signal, -1, length)
    return reshaped(signal, [*ops.sizes(x)[:-2], ops.size(signal, -1)])
