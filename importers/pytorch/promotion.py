"""torch's rules for the dtype of a result. The IR's ops never promote, so converters cast first."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from importers.pytorch.values import Number, Symbolic
from span import ops
from span.ir.dtypes import BOOL, FLOAT32, INT64, DType, compute_dtype, convert, kind
from span.ir.expr import Constant, Expr

# A tensor or a Python number.
Scalar: TypeAlias = Expr | Symbolic | Number

_CATEGORY = {"bool": 0, "uint": 1, "int": 1, "float": 2, "complex": 3}
_DTYPE_OF_NUMBER = [BOOL, INT64, FLOAT32, np.dtype(np.complex64)]


def category(dtype: DType) -> int:
    return _CATEGORY[kind(dtype)]


def promote_types(a: DType, b: DType) -> DType:
    if a == b:
        return a
    low, high = sorted((a, b), key=lambda dtype: (category(dtype), dtype.itemsize))
    if kind(high) == "float":
        return FLOAT32 if kind(low) == "float" and low.itemsize == high.itemsize else high
    if kind(high) == "complex" and kind(low) not in ("float", "complex"):
        return high
    return np.promote_types(compute_dtype(low), high)


def result_type(*operands: Scalar | None) -> DType:
    """Tensors with axes outrank those with none, which outrank numbers, unless the lesser is of a higher category."""
    tiers: list[list[DType]] = [[], [], []]
    for operand in operands:
        if isinstance(operand, Expr):
            tiers[2 if operand.rank else 1].append(operand.dtype)
        elif operand is not None:
            own = operand.expr.dtype if isinstance(operand, Symbolic) else np.asarray(operand).dtype
            tiers[0].append(_DTYPE_OF_NUMBER[category(own)])
    return functools.reduce(_outranked, [functools.reduce(promote_types, tier) for tier in tiers if tier])


def _outranked(lesser: DType, greater: DType) -> DType:
    if category(lesser) <= category(greater):
        return greater
    return np.promote_types(compute_dtype(greater), np.complex64) if kind(greater) == "float" else lesser


def inexact(dtype: DType) -> DType:
    return dtype if kind(dtype) in ("float", "complex") else FLOAT32


def as_float(x: Expr) -> Expr:
    return ops.cast(x, inexact(x.dtype))


def as_tensor(value: Scalar, dtype: DType) -> Expr:
    """A number wraps around or overflows as it does in torch."""
    if isinstance(value, Constant) and value.rank == 0 and value.name is None and value.dtype != dtype:
        return Constant(convert(value.data, dtype))
    if isinstance(value, Expr | Symbolic):
        return ops.cast(value.expr if isinstance(value, Symbolic) else value, dtype)
    with np.errstate(all="ignore"):
        return Constant(np.asarray(value).astype(dtype))


def promoted(*operands: Scalar) -> list[Expr]:
    dtype = result_type(*operands)
    return [as_tensor(operand, dtype) for operand in operands]


def compute(formula: Callable[..., Expr], *operands: Scalar, floating: bool = False, widely: bool = False) -> Expr:
    """`formula` on promoted operands. With `floating`, integers become floats first.

    torch computes narrow floats in float32. That shows if the formula has several steps (`widely`), or
    if a number would not survive the narrow type.
    """
    dtype = inexact(result_type(*operands)) if floating else result_type(*operands)
    wide = compute_dtype(dtype)
    if wide == dtype or not (widely or any(not _survives(operand, dtype) for operand in operands)):
        return formula(*(as_tensor(operand, dtype) for operand in operands))
    return ops.cast(formula(*(as_tensor(operand, wide) for operand in operands)), dtype)


def _survives(operand: Scalar, dtype: DType) -> bool:
    if isinstance(operand, Expr | Symbolic):
        return isinstance(operand, Expr) and (operand.rank > 0 or operand.dtype == dtype)
    with np.errstate(all="ignore"):
        return bool(np.asarray(operand).astype(dtype).astype(np.float64) == operand)
