"""Fourier transforms over the last one, two or three axes."""

from collections.abc import Sequence

from importers.tensorflow.converters.table import converter
from importers.tensorflow.nodes import Node
from span import ops
from span.ir.expr import Expr
from span.ops.fourier import fit_length
from span.ops.shapes import Size, vector_sizes

_AXES_OF_SUFFIX = {"": [-1], "2D": [-2, -1], "3D": [-3, -2, -1]}


@converter(*(f"{prefix}FFT{suffix}" for prefix in ("", "I") for suffix in _AXES_OF_SUFFIX))
def fft(x: Expr, *, node: Node) -> Expr:
    prefix, _, suffix = node.op_type.partition("FFT")
    for axis in _AXES_OF_SUFFIX[suffix]:
        x = ops.fft(x, axis=axis, inverse=prefix == "I")
    return x


@converter(*(f"RFFT{suffix}" for suffix in _AXES_OF_SUFFIX), ignored=["Tcomplex"])
def rfft(x: Expr, lengths: Expr) -> Expr:
    *outer, last = vector_sizes(lengths)
    return _outer_axes(ops.rfft(fit_length(x, -1, last)), outer, inverse=False)


@converter(*(f"IRFFT{suffix}" for suffix in _AXES_OF_SUFFIX), ignored=["Treal"])
def irfft(x: Expr, lengths: Expr) -> Expr:
    *outer, last = vector_sizes(lengths)
    return ops.irfft(_outer_axes(x, outer, inverse=True), last)


def _outer_axes(x: Expr, lengths: Sequence[Size], *, inverse: bool) -> Expr:
    for axis, length in enumerate(lengths, -1 - len(lengths)):
        x = ops.fft(fit_length(x, axis, length), axis=axis, inverse=inverse)
    return x
