"""Fourier transforms and filter banks. A last axis of 2 holds real and imaginary parts, and one of 1 a real value."""

import onnx

from importers.common.nodes import Unsupported
from importers.onnx.converters.operands import as_size, on_axis, scalar
from importers.onnx.table import converter
from importers.onnx.value_types import dtype_of
from span import ops
from span.ir.dtypes import FLOAT64
from span.ir.expr import Expr, const
from span.ops.elementwise import widen
from span.ops.fourier import fit_length
from span.ops.shapes import along_axis


def _as_complex(x: Expr) -> Expr:
    if x.shape[-1] not in (1, 2):
        raise Unsupported("its last axis must be known to have size 1 or 2; fix it with shape=")
    x = widen(x)
    return ops.make_complex(ops.select(x, -1, 0), ops.select(x, -1, 1) if x.shape[-1] == 2 else 0.0)


def _spectrum(signal: Expr, axis: int, inverse: int, onesided: int) -> Expr:
    result: Expr = ops.fft(signal, axis=axis, inverse=bool(inverse))
    return ops.slice_axis(result, axis, 0, ops.size(signal, axis) // 2 + 1) if onesided else result


def _as_pairs(z: Expr, like: Expr) -> Expr:
    return ops.cast(ops.stack([ops.real(z), ops.imag(z)], -1), like.dtype)


@converter("DFT", since=17)
def dft_by_attribute(
    x: Expr, length: Expr | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Expr:
    return dft(x, length, const(axis), inverse=inverse, onesided=onesided)


@converter("DFT", since=20)
def dft(x: Expr, length: Expr | None = None, axis: Expr | None = None, *, inverse: int = 0, onesided: int = 0) -> Expr:
    def along(signal: Expr, axis: int) -> Expr:
        if inverse and onesided:
            count = 2 * (ops.size(signal, axis) - 1) if length is None else as_size(length)
            return ops.make_complex(ops.irfft(signal, count, axis), 0.0)
        return _spectrum(
            signal if length is None else fit_length(signal, axis, as_size(length)), axis, inverse, onesided
        )

    # A negative axis counts the axis of the parts too, which the complex tensor lacks.
    result = on_axis(
        _as_complex(x), const(-1) if axis is None else ops.where(ops.less(axis, 0), axis + x.rank, axis), along
    )
    return (
        ops.cast(ops.expand_dims(ops.real(result), axes=[-1]), x.dtype)
        if inverse and onesided
        else _as_pairs(result, x)
    )


@converter("STFT", since=17)
def stft(x: Expr, step: Expr, window: Expr | None = None, length: Expr | None = None, *, onesided: int = 1) -> Expr:
    # Exporters also leave out the last axis of a real signal.
    signal = _as_complex(ops.expand_dims(x, axes=[-1]) if x.rank == 2 else x)
    total, hop = ops.size(x, 1), as_size(step)
    width = ops.size(window, 0) if window is not None else total if length is None else as_size(length)
    frames: Expr = ops.gather(
        signal, along_axis(ops.iota((total - width) // hop + 1) * hop, 0, 2) + ops.iota(width), axis=1
    )
    if window is not None:
        frames = frames * ops.make_complex(widen(window), 0.0)
    return _as_pairs(_spectrum(frames, 2, 0, onesided), x)


@converter("MelWeightMatrix", since=17)
def mel_weight_matrix(
    bands: Expr, length: Expr, rate: Expr, lowest: Expr, highest: Expr, *, output_datatype: int = onnx.TensorProto.FLOAT
) -> Expr:
    def real(x: Expr) -> Expr:
        return ops.cast(scalar(x), FLOAT64)

    # Evenly spaced on the mel scale, whose constant factor cancels out.
    low, high = (ops.log1p(real(hertz) / 700) for hertz in (lowest, highest))
    steps = ops.cast(ops.iota(as_size(bands) + 2), FLOAT64)
    edges = ops.floor(
        (real(length) + 1) * (700 * ops.expm1(steps * ((high - low) / (real(bands) + 2)) + low)) / real(rate)
    )
    left, centre, right = (ops.slice_axis(edges, 0, at, at + as_size(bands)) for at in range(3))
    bins = along_axis(ops.cast(ops.iota(as_size(length) // 2 + 1), FLOAT64), 0, 2)
    slope = ops.where(ops.less(bins, centre), (bins - left) / (centre - left), (right - bins) / (right - centre))
    return ops.cast(ops.where(ops.equal(bins, centre), 1, ops.maximum(slope, 0)), dtype_of(output_datatype))
