"""Factorisation, triangular systems and Fourier transforms."""

from collections.abc import Sequence

from span import ops
from span.ir.expr import Expr
from span.ops import linear_algebra
from span.ops.fourier import irfft, rfft
from span.ops.indexing import lower_triangle


def cholesky(a: Expr, *, lower: bool = False) -> Expr:
    """Only the chosen triangle is read, and the other is zero in the result."""
    return linear_algebra.cholesky(a) if lower else linear_algebra.cholesky(a.mT).mT


def triangular_solve(a: Expr, b: Expr, *, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str) -> Expr:
    """Only the chosen triangle of `a` is read, and with `unit_diagonal` not its diagonal."""
    side = ops.size(a, -1)
    below, above = lower_triangle(side, side), ops.logical_not(lower_triangle(side, side, -1))
    a = ops.where(below if lower else above, a, 0.0)
    if unit_diagonal:
        a = ops.where(ops.logical_and(below, above), 1.0, a)
    # x @ a = b is a.mT @ x.mT = b.mT.
    a = a.mT if (transpose_a != "NO_TRANSPOSE") == left_side else a
    return linear_algebra.solve(a, b) if left_side else linear_algebra.solve(a, b.mT).mT


def fft(operand: Expr, *, fft_type: str, fft_length: Sequence[int]) -> Expr:
    """It acts on the last axes, of which only the very last has a real side."""
    is_real, inverse = fft_type in ("RFFT", "IRFFT"), fft_type in ("IFFT", "IRFFT")
    x = rfft(operand) if fft_type == "RFFT" else operand
    for axis in range(operand.rank - len(fft_length), operand.rank - is_real):
        x = ops.fft(x, axis=axis, inverse=inverse)
    return irfft(x, fft_length[-1]) if fft_type == "IRFFT" else x
