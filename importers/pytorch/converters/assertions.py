"""Sizes and elements as Python numbers, and checks on them."""

from typing import Any

from importers.common.builder import Builder
from importers.pytorch.promotion import Scalar, as_tensor
from importers.pytorch.table import aten
from importers.pytorch.values import Number, Symbolic, as_number
from span import ops
from span.ir.dtypes import BOOL
from span.ir.expr import Expr
from span.ops.shapes import size_product


@aten("size", "sym_size")
def size(x: Expr, dim: int | None = None) -> Any:
    return list(map(as_number, ops.sizes(x))) if dim is None else as_number(ops.size(x, dim))


@aten("numel", "sym_numel")
def element_count(x: Expr) -> Symbolic | Number:
    return as_number(size_product(ops.sizes(x)))


@aten("_shape_as_tensor")
def shape_as_tensor(x: Expr) -> Expr:
    return ops.shape_of(x)


@aten("item", "_local_scalar_dense")
def item(x: Expr) -> Symbolic | Number:
    return as_number(x)


@aten("is_nonzero")
def is_nonzero(x: Expr) -> Symbolic | Number:
    return as_number(ops.cast(x, BOOL))


@aten("_assert_scalar", "_assert_async")
def require(condition: Scalar, assert_msg: str = "an assertion of the model failed", *, builder: Builder) -> None:
    builder.require(as_tensor(condition, BOOL), assert_msg)


@aten("_assert_tensor_metadata", ignored=["size", "stride", "dtype"])
@aten("sym_constrain_range", "sym_constrain_range_for_size", ignored=["min", "max"])
@aten("_linalg_check_errors", ignored=["api_name", "is_matrix"])
def redundant_check(x: Any) -> None:
    """These say what the types already do, or what the op itself checks."""
