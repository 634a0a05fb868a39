"""Matrix products, and other operators on matrices."""

import numpy as np

from importers.onnx.converters.activations import scaled
from importers.onnx.converters.operands import as_size, choice
from importers.onnx.table import converter
from importers.onnx.value_types import dtype_of
from span import ops
from span.ir.dtypes import STRING
from span.ir.expr import Expr, const
from span.ops.determinant import determinant
from span.ops.indexing import lower_triangle


@converter("MatMul", since=1)
def matmul(a: Expr, b: Expr) -> Expr:
    return a @ b


# Before opset 7, `broadcast` only allowed what is now always allowed.
@converter("Gemm", since=1, ignored=["broadcast"])
def gemm(
    a: Expr, b: Expr, c: Expr | None = None, *, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0
) -> Expr:
    if b.rank != 2:
        raise ValueError(f"B must be a matrix, not {b.type}")
    product = scaled((a.mT if transA and a.rank > 1 else a) @ (b.mT if transB else b), alpha)
    return product if c is None or beta == 0 else product + scaled(c, beta)


@converter("Einsum", since=12)
def einsum(*operands: Expr, equation: str) -> Expr:
    return ops.einsum(*operands, equation=equation)


@converter("com.microsoft::MatMulInteger16", since=1)
def matmul_integer16(a: Expr, b: Expr) -> Expr:
    wide = np.uint32 if a.dtype == b.dtype == np.uint16 else np.int32
    return ops.cast(a, wide) @ ops.cast(b, wide)


@converter("com.microsoft::CDist", since=1)
def distances(a: Expr, b: Expr, *, metric: str = "sqeuclidean") -> Expr:
    difference = ops.expand_dims(a, axes=[1]) - b
    squares = ops.reduce_sum(difference * difference, axes=[2])
    return ops.sqrt(squares) if choice("metric", metric, {"sqeuclidean": False, "euclidean": True}) else squares


@converter("Det", since=11)
def det(x: Expr) -> Expr:
    return determinant(x)


@converter("Trilu", since=14)
@converter("com.microsoft::Trilu", since=1)
def trilu(x: Expr, k: Expr | None = None, *, upper: int = 1) -> Expr:
    diagonal = 0 if k is None else as_size(k)
    below = lower_triangle(ops.size(x, -2), ops.size(x, -1), diagonal - 1 if upper else diagonal)
    zero = const("" if x.dtype == STRING else 0, x.dtype)
    return ops.where(below, zero, x) if upper else ops.where(below, x, zero)


@converter("EyeLike", since=9)
def eye_like(x: Expr, *, dtype: int | None = None, k: int = 0) -> Expr:
    rows, columns = ops.sizes(x)
    return ops.cast(ops.one_hot(ops.iota(rows) + k, columns), x.dtype if dtype is None else dtype_of(dtype))
