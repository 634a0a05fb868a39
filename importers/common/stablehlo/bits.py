"""Operations on the bits of integers and floats. Where one element becomes several, the low bits come first."""

import numpy as np

from importers.common.nodes import Unsupported
from span import ops
from span.ir.dtypes import DType, as_dtype, float_limits, integer_range, is_float, is_integer
from span.ir.expr import Expr, const


def width(dtype: DType) -> int:
    if is_integer(dtype):
        low, high = integer_range(dtype)
        return (high - low).bit_length()
    return int(float_limits(dtype).bits) if is_float(dtype) else 1 if dtype.kind == "b" else 8 * dtype.itemsize


def _read_as(x: Expr, dtype: DType) -> Expr:
    """Between integers a cast keeps the bits, and more targets have one."""
    return ops.cast(x, dtype) if is_integer(x.dtype) and is_integer(dtype) else ops.bitcast(x, dtype=dtype)


def _unsigned(x: Expr) -> Expr:
    return _read_as(x, as_dtype(f"uint{width(x.dtype)}"))


def shift_right_logical(lhs: Expr, rhs: Expr) -> Expr:
    return ops.cast(ops.shift_right(_unsigned(lhs), _unsigned(rhs)), lhs.dtype)


def shift_right_arithmetic(lhs: Expr, rhs: Expr) -> Expr:
    """The top bit is repeated, even that of an unsigned integer."""
    signed = f"int{width(lhs.dtype)}"
    return ops.cast(ops.shift_right(ops.cast(lhs, signed), ops.cast(rhs, signed)), lhs.dtype)


def _doublings(bits: int) -> list[int]:
    return [1 << power for power in range(bits.bit_length() - 1)]


def popcnt(operand: Expr) -> Expr:
    """Neighbouring fields of 1, 2, 4, ... bits add up their counts."""
    counts, bits = _unsigned(operand), width(operand.dtype)
    for field in _doublings(bits):
        mask = const((2**bits - 1) // (2**field + 1), counts.dtype)
        counts = ops.bitwise_and(counts, mask) + ops.bitwise_and(ops.shift_right(counts, field), mask)
    return ops.cast(counts, operand.dtype)


def count_leading_zeros(operand: Expr) -> Expr:
    """Once the highest bit is copied into all below it, the zeros that are left are the leading ones."""
    smeared = _unsigned(operand)
    for distance in _doublings(width(operand.dtype)):
        smeared = ops.bitwise_or(smeared, ops.shift_right(smeared, distance))
    return ops.cast(popcnt(ops.bitwise_not(smeared)), operand.dtype)


def bitcast_convert(operand: Expr, *, dtype: DType) -> Expr:
    """A narrower dtype adds a last axis, and a wider one takes it away."""
    have, want = width(operand.dtype), width(dtype)
    if have == want:
        return operand if operand.dtype == dtype else _read_as(operand, dtype)
    if min(have, want) < 4 or max(have, want) % min(have, want) or "c" in (operand.dtype.kind, dtype.kind):
        raise Unsupported(f"the bits of {operand.dtype} cannot be regrouped as {dtype}")
    wide = as_dtype(f"uint{max(have, want)}")
    offsets = const(np.arange(0, max(have, want), min(have, want)).astype(wide))
    if want < have:
        parts = ops.shift_right(ops.expand_dims(_unsigned(operand), axes=[-1]), offsets)
        return _read_as(ops.cast(parts, f"uint{want}"), dtype)
    return _read_as(ops.reduce_sum(ops.shift_left(ops.cast(_unsigned(operand), wide), offsets), axes=[-1]), dtype)


def reduce_precision(operand: Expr, *, exponent_bits: int, mantissa_bits: int) -> Expr:
    """Ties go to even. What the exponent cannot hold becomes infinity or zero, and nothing is subnormal."""
    info = float_limits(operand.dtype)
    dropped, result = int(info.nmant) - mantissa_bits, operand
    if dropped <= 0 and exponent_bits >= info.nexp:
        return operand
    if info.bits < 16:
        raise Unsupported(f"it cannot narrow {operand.dtype} any further")
    if dropped > 0:
        bits = _unsigned(operand)
        rounded = bits + ops.bitwise_and(ops.shift_right(bits, dropped), 1) + (2 ** (dropped - 1) - 1)
        result = ops.bitcast(ops.shift_left(ops.shift_right(rounded, dropped), dropped), dtype=operand.dtype)
    if exponent_bits < info.nexp:
        bias, size = 2 ** (exponent_bits - 1) - 1, ops.abs(result)
        result = ops.where(ops.less(size, 2.0 ** (1 - bias)), result * 0.0, result)
        result = ops.where(ops.greater_equal(size, 2.0 ** (bias + 1)), ops.sign(operand) * np.inf, result)
    return ops.where(ops.is_nan(operand), operand, result)


def in_total_order(x: Expr) -> Expr:
    """Integers that order as IEEE 754's totalOrder does: -NaN, -inf, ..., -0, 0, ..., inf, NaN."""
    bits = ops.bitcast(x, dtype=f"int{8 * x.dtype.itemsize}")
    return ops.where(ops.less(bits, 0), ops.bitwise_xor(bits, integer_range(bits.dtype)[1]), bits)
