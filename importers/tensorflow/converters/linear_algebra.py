"""Solving and factoring. Singular vectors and eigenvectors are refused, since their signs are arbitrary."""

from importers.common.diagonals import diagonal_offsets
from importers.tensorflow.converters.elementwise import conjugate
from importers.tensorflow.converters.table import converter
from span import ops
from span.ir.expr import Expr, unpack
from span.ops import linear_algebra
from span.ops.determinant import determinant


@converter("MatrixDeterminant")
def matrix_determinant(x: Expr) -> Expr:
    return determinant(x)


@converter("Cholesky")
def cholesky(x: Expr) -> Expr:
    return linear_algebra.cholesky(x)


@converter("MatrixSolve")
def solve(x: Expr, right: Expr, *, adjoint: bool) -> Expr:
    return linear_algebra.solve(conjugate(x.mT) if adjoint else x, right)


@converter("MatrixInverse")
def inverse(x: Expr, *, adjoint: bool) -> Expr:
    return solve(x, ops.cast(ops.equal(_offsets(x), 0), x.dtype), adjoint=adjoint)


@converter("MatrixTriangularSolve")
def triangular_solve(x: Expr, right: Expr, *, lower: bool, adjoint: bool) -> Expr:
    triangle = (ops.less_equal if lower else ops.greater_equal)(_offsets(x), 0)
    return solve(ops.where(triangle, x, 0), right, adjoint=adjoint)


@converter("Svd", ignored=["compute_uv", "full_matrices"])
def singular_values(x: Expr) -> Expr:
    return unpack(linear_algebra.svd(x))[1]


@converter("SelfAdjointEigV2", ignored=["compute_v"])
def eigenvalues(x: Expr) -> Expr:
    return linear_algebra.symmetric_eigenvalues(x)


def _offsets(x: Expr) -> Expr:
    return diagonal_offsets(ops.size(x, -2), ops.size(x, -1))
