"""Factorisations and solvers for the matrices in the last two axes. They are LAPACK's, and only NumPy runs them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from span.ir import dims
from span.ir.dims import Dim, Shape
from span.ir.dtypes import INT64, Array
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType, TupleType
from span.ops.checks import FLOATS, broadcast_shapes, check_shape, common_dtype, same_dim


def _sides(x: Expr) -> tuple[Shape, Dim, Dim]:
    if x.rank < 2:
        raise ValueError("it takes matrices")
    common_dtype(x, kinds=FLOATS)
    return x.shape[:-2], x.shape[-2], x.shape[-1]


def _square(x: Expr) -> TensorType:
    batch, rows, columns = _sides(x)
    return TensorType((*batch, *[same_dim(rows, columns, "the sides of the matrices")] * 2), x.dtype)


def _tensors(x: Expr, *shapes: Sequence[Dim]) -> TupleType:
    return TupleType(tuple(TensorType((*x.shape[:-2], *shape), x.dtype) for shape in shapes))


def _for_each_matrix(routine: Callable[..., Sequence[Array]], results: Sequence[Array], x: Array, *rest: Array) -> Any:
    """Fills `results` with what a LAPACK routine, which takes no batch, gives first."""
    for index in np.ndindex(x.shape[:-2]) if x.size else ():
        for result, value in zip(results, routine(x[index], *(operand[index] for operand in rest)), strict=False):
            result[index] = value
    return results


def _lapack(name: str, x: Array) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, (x,))


@op(np.linalg.solve)
def solve(a: Expr, b: Expr) -> TensorType:
    """The matrices `x` for which `a @ x` is `b`. A singular `a` is an error."""
    batch, rows, columns = _sides(b)
    side = same_dim(_square(a).shape[-1], rows, "the numbers of rows")
    return TensorType((*broadcast_shapes(a.shape[:-2], batch), side, columns), common_dtype(a, b))


@op(np.linalg.cholesky)
def cholesky(x: Expr) -> TensorType:
    """The lower factor, from the lower triangle. A matrix that is not positive definite is an error."""
    return _square(x)


@op()
def matrix_exp(x: Expr) -> TensorType:
    return _square(x)


@matrix_exp.def_kernel
def _run_matrix_exp(x: Array) -> Any:
    from scipy.linalg import expm

    return expm(x.astype(np.float64)) if x.size else x


@op(np.linalg.eigvalsh)
def symmetric_eigenvalues(x: Expr) -> TensorType:
    """In ascending order, from the lower triangle."""
    return TensorType(_square(x).shape[:-1], x.dtype)


@op(lambda x: tuple(np.linalg.svd(x, full_matrices=False)))
def svd(x: Expr) -> TupleType:
    """Gives (u, s, vh) with `s` descending. The sign of each pair of vectors is arbitrary."""
    _, rows, columns = _sides(x)
    rank = dims.minimum(rows, columns)
    return _tensors(x, [rows, rank], [rank], [rank, columns])


@op()
def lu_factor(x: Expr) -> TupleType:
    """Both triangular factors in one matrix, and for each row in turn the row that it was swapped with."""
    batch, rows, columns = _sides(x)
    return TupleType((x.tensor_type, TensorType((*batch, dims.minimum(rows, columns)), INT64)))


@lu_factor.def_kernel
def _run_lu_factor(x: Array) -> Any:
    swaps = np.zeros((*x.shape[:-2], min(x.shape[-2:])), np.int64)
    return _for_each_matrix(_lapack("getrf", x), [np.zeros_like(x), swaps], x)


@op()
def householder_qr(x: Expr) -> TupleType:
    """R with the reflectors below its diagonal, and the reflectors' scales."""
    _, rows, columns = _sides(x)
    return _tensors(x, [rows, columns], [dims.minimum(rows, columns)])


@householder_qr.def_kernel
def _run_householder_qr(x: Array) -> Any:
    scales = np.zeros((*x.shape[:-2], min(x.shape[-2:])), x.dtype)
    return _for_each_matrix(_lapack("geqrf", x), [np.zeros_like(x), scales], x)


@op()
def householder_product(reflectors: Expr, scales: Expr) -> TensorType:
    """The leading columns of Q, as many as `reflectors` has, from what `householder_qr` gives."""
    check_shape(scales, (*_sides(reflectors)[0], dims.UNKNOWN), "the scales")
    return TensorType(reflectors.shape, common_dtype(reflectors, scales))


@householder_product.def_kernel
def _run_householder_product(reflectors: Array, scales: Array) -> Any:
    rows, columns = reflectors.shape[-2:]
    if not scales.shape[-1] <= columns <= rows:
        raise ValueError(f"{scales.shape[-1]} reflectors do not fit a matrix of {rows} by {columns}")
    if not scales.shape[-1]:
        return np.broadcast_to(np.eye(rows, columns), reflectors.shape)
    return _for_each_matrix(_lapack("orgqr", reflectors), [np.zeros_like(reflectors)], reflectors, scales)[0]
