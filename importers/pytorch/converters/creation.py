"""Making tensors, copying them and changing their dtype. What torch leaves uninitialised is zeros here."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from importers.common.diagonals import diagonal_offsets
from importers.pytorch.axes import expanded, flattened, reshaped
from importers.pytorch.promotion import Scalar, as_tensor, result_type
from importers.pytorch.table import aten
from importers.pytorch.values import Symbolic
from span import ops
from span.ir.dtypes import FLOAT32, FLOAT64, INT64, DType, is_integer, kind
from span.ir.expr import Expr
from span.ops.fourier import fit_length
from span.ops.shapes import Size, index_scalar, size_product


def dtype_or(dtype: DType | None, default: DType) -> DType:
    return default if dtype is None else dtype


@aten("full")
def full(size: list[Size], fill_value: Scalar, dtype: DType | None = None) -> Expr:
    return expanded(as_tensor(fill_value, dtype_or(dtype, result_type(fill_value))), size)


@aten("full_like")
def full_like(x: Expr, fill_value: Scalar, dtype: DType | None = None) -> Expr:
    return full(ops.sizes(x), fill_value, dtype_or(dtype, x.dtype))


@aten("new_full")
def new_full(x: Expr, size: list[Size], fill_value: Scalar, dtype: DType | None = None) -> Expr:
    return full(size, fill_value, dtype_or(dtype, x.dtype))


def _filled_with(value: int, name: str, *strided: str) -> None:
    @aten(name, *strided, ignored=["stride", "physical_layout"])
    def make(size: list[Size], dtype: DType | None = None) -> Expr:
        return full(size, value, dtype_or(dtype, FLOAT32))

    @aten(f"{name}_like")
    def like(x: Expr, dtype: DType | None = None) -> Expr:
        return full_like(x, value, dtype)

    @aten(f"new_{name}", *(f"new_{other}" for other in strided[:1]), ignored=["stride"])
    def new(x: Expr, size: list[Size], dtype: DType | None = None) -> Expr:
        return new_full(x, size, value, dtype)


_filled_with(0, "zeros")
_filled_with(1, "ones")
_filled_with(0, "empty", "empty_strided", "empty_permuted")


@aten("fill", "zero")
def fill(x: Expr, value: Scalar = 0) -> Expr:
    return full_like(x, value)


@aten("scalar_tensor")
def scalar_tensor(value: Scalar, dtype: DType | None = None) -> Expr:
    return as_tensor(value, dtype_or(dtype, FLOAT32))


@aten("tensor")
@aten("as_tensor", aliasing="same")
def from_data(data: Any, dtype: DType | None = None) -> Expr:
    def leaves(item: Any) -> list[Any]:
        return [leaf for inner in item for leaf in leaves(inner)] if isinstance(item, list) else [item]

    def build(item: Any) -> Expr:
        if isinstance(item, list) and any(isinstance(leaf, Symbolic) for leaf in leaves(item)):
            return ops.stack(list(map(build, item)))
        return as_tensor(item, chosen)

    chosen = dtype_or(dtype, result_type(*leaves(data) or [0.0]))
    return build(data)


@aten("arange.start", "arange.start_step", "arange.start_out")
def arange(start: Scalar, end: Scalar, step: Scalar = 1, dtype: DType | None = None) -> Expr:
    whole = kind(result_type(start, end, step)) != "float"
    chosen = dtype_or(dtype, INT64 if whole else FLOAT32)
    # torch counts in float64. Whole bounds give the same in integers, whose sizes stay symbolic.
    counted = INT64 if whole or chosen == INT64 else FLOAT64
    return ops.cast(ops.arange(*(as_tensor(bound, counted) for bound in (start, end, step))), chosen)


@aten("arange")
def arange_to(end: Scalar, dtype: DType | None = None) -> Expr:
    return arange(0, end, 1, dtype)


@aten("prims::iota")
def iota(length: Size, start: Size, step: Size, dtype: DType) -> Expr:
    return ops.cast(ops.iota(length) * step + start, dtype)


def _spaced(start: Scalar, end: Scalar, steps: Size) -> Expr:
    first, last = (reshaped(as_tensor(bound, FLOAT64), []) for bound in (start, end))
    intervals = ops.cast(ops.maximum(index_scalar(steps - 1), 1), FLOAT64)
    return first + ops.cast(ops.iota(steps), FLOAT64) * (last - first) / intervals


@aten("linspace")
def linspace(start: Scalar, end: Scalar, steps: Size, dtype: DType | None = None) -> Expr:
    if dtype is not None and is_integer(dtype):
        start, end = as_tensor(start, dtype), as_tensor(end, dtype)
    return ops.cast(_spaced(start, end, steps), dtype_or(dtype, FLOAT32))


@aten("logspace")
def logspace(start: Scalar, end: Scalar, steps: Size, base: float = 10.0, dtype: DType | None = None) -> Expr:
    return ops.cast(ops.power(base, _spaced(start, end, steps)), dtype_or(dtype, FLOAT32))


@aten("eye")
def eye(n: Size, m: Size | None = None, dtype: DType | None = None) -> Expr:
    return ops.cast(ops.equal(diagonal_offsets(n, n if m is None else m), 0), dtype_or(dtype, FLOAT32))


def _triangle(inside: Callable[[Expr, Size], Expr], name: str) -> None:
    @aten(name)
    def keep(x: Expr, diagonal: Size = 0) -> Expr:
        return ops.where(inside(diagonal_offsets(ops.size(x, -2), ops.size(x, -1)), diagonal), x, as_tensor(0, x.dtype))

    @aten(f"{name}_indices")
    def positions(row: int, col: int, offset: int = 0, dtype: DType | None = None) -> Expr:
        offsets = np.arange(-row + 1, col)
        lengths = np.minimum(row + np.minimum(offsets, 0), col - np.maximum(offsets, 0))
        count = int(lengths[offsets <= offset if name == "tril" else offsets >= offset].sum())
        found = ops.nonzero(inside(diagonal_offsets(row, col), offset))
        return ops.cast(ops.reshape(found, [count, 2]).mT, dtype_or(dtype, INT64))


_triangle(ops.less_equal, "tril")
_triangle(ops.greater_equal, "triu")


@aten("clone", "lift_fresh_copy")
def clone(x: Expr) -> Expr:
    return x


@aten("copy")
def copy(x: Expr, src: Scalar) -> Expr:
    source = as_tensor(src, x.dtype)
    # Assignment lets the source have extra leading axes of size 1.
    surplus = range(source.rank - x.rank)
    return expanded(ops.squeeze(source, axes=surplus) if surplus else source, ops.sizes(x))


@aten("to", "type_as", "cpu", "cuda", aliasing="same")
@aten("_to_copy", "prims::convert_element_type")
def to(x: Expr, dtype: DType | None = None, other: Expr | None = None) -> Expr:
    return ops.cast(x, dtype_or(dtype, x.dtype) if other is None else other.dtype)


@aten("resize", aliasing="resize")
def resize(x: Expr, size: list[Size]) -> Expr:
    return ops.reshape(fit_length(flattened(x), 0, size_product(size)), size)


@aten("resize_as", aliasing="resize")
def resize_as(x: Expr, the_template: Expr) -> Expr:
    return resize(x, ops.sizes(the_template))


def _cosine_window(name: str, *default_weights: float) -> None:
    @aten(f"{name}_window")
    def convert(
        length: Size,
        periodic: bool = True,
        alpha: float | None = None,
        beta: float | None = None,
        dtype: DType | None = None,
    ) -> Expr:
        weights = [
            default if given is None else given
            for default, given in zip(default_weights, (alpha, beta, None), strict=False)
        ]
        phase = (
            ops.cast(ops.iota(length), FLOAT64) * (2 * math.pi) / ops.cast(index_scalar(length + periodic - 1), FLOAT64)
        )
        window = functools.reduce(
            ops.add, (ops.cos(phase * k) * (weight * (-1) ** k) for k, weight in enumerate(weights))
        )
        return ops.cast(ops.where(ops.equal(index_scalar(length), 1), 1, window), dtype_or(dtype, FLOAT32))


_cosine_window("hann", 0.5, 0.5)
_cosine_window("hamming", 0.54, 0.46)
_cosine_window("blackman", 0.42, 0.5, 0.08)
