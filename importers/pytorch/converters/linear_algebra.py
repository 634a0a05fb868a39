"""Factorisations and solvers. Where torch reports a failure in an `info` result, the run stops instead."""

import math

import numpy as np

from importers.common.diagonals import diagonal_offsets, diagonal_part
from importers.common.nodes import Unsupported
from importers.pytorch.axes import expanded, least
from importers.pytorch.converters.creation import eye
from importers.pytorch.nodes import TorchNode
from importers.pytorch.promotion import Scalar, as_tensor
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import INT32, INT64
from span.ir.expr import Expr, const, unpack
from span.ops import linear_algebra as lapack
from span.ops.determinant import determinant
from span.ops.shapes import Size, index_scalar

_ARBITRARY_SIGNS = "the signs of {} differ from one LAPACK to another, so only the values can be imported"


def _triangle(x: Expr, upper: bool, unit: bool = False) -> Expr:
    offsets = diagonal_offsets(ops.size(x, -2), ops.size(x, -1))
    kept = ops.where((ops.greater_equal if upper else ops.less_equal)(offsets, 0), x, 0)
    return ops.where(ops.equal(offsets, 0), 1, kept) if unit else kept


def _identity_like(x: Expr) -> Expr:
    return eye(ops.size(x, -1), None, x.dtype)


def _success(x: Expr) -> Expr:
    return ops.full(ops.sizes(x)[:-2], 0, INT32)


def _solve(a: Expr, b: Expr, left: bool = True) -> Expr:
    return lapack.solve(a, b) if left else lapack.solve(a.mT, b.mT).mT


@aten("linalg_solve")
def solve(a: Expr, B: Expr, left: bool = True) -> Expr:
    if B.rank == 1 or (B.rank == a.rank - 1 and B.shape == a.shape[:-1]):
        return ops.squeeze(_solve(a, ops.expand_dims(B, axes=[-1]), left), axes=[-1])
    return _solve(a, B, left)


@aten("linalg_inv", "inverse")
def inverse(x: Expr) -> Expr:
    return lapack.solve(x, _identity_like(x))


@aten("linalg_solve_triangular")
def solve_triangular(x: Expr, B: Expr, upper: bool, left: bool = True, unitriangular: bool = False) -> Expr:
    return _solve(_triangle(x, upper, unitriangular), B, left)


@aten("triangular_solve")
def triangular_solve(
    x: Expr, A: Expr, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> list[Expr]:
    coefficients = _triangle(A, upper, unitriangular)
    solution = lapack.solve(coefficients.mT if transpose else coefficients, x)
    return [solution, expanded(A, [*ops.sizes(solution)[:-2], *ops.sizes(A)[-2:]])]


@aten("linalg_cholesky", "cholesky")
def cholesky(x: Expr, upper: bool = False) -> Expr:
    return lapack.cholesky(x.mT).mT if upper else lapack.cholesky(x)


@aten("cholesky_solve")
def cholesky_solve(x: Expr, input2: Expr, upper: bool = False) -> Expr:
    lower = _triangle(input2.mT if upper else input2, upper=False)
    return lapack.solve(lower.mT, lapack.solve(lower, x))


@aten("cholesky_inverse")
def cholesky_inverse(x: Expr, upper: bool = False) -> Expr:
    return cholesky_solve(_identity_like(x), x, upper)


@aten("linalg_lu_factor")
def lu_factor(x: Expr, pivot: bool = True) -> list[Expr]:
    if not pivot:
        raise Unsupported("LU without pivoting is not supported")
    packed, swaps = unpack(lapack.lu_factor(x))
    return [packed, ops.cast(swaps + 1, INT32)]


@aten("linalg_lu_factor_ex", "_lu_with_info", ignored=["check_errors"])
def lu_factor_with_info(x: Expr, pivot: bool = True) -> list[Expr]:
    """Here `info` is the first pivot that is zero, counted from 1."""
    packed, swaps = lu_factor(x, pivot)
    zeros = ops.pad(ops.equal(diagonal_part(packed), 0), [*[0] * (x.rank - 2), 1], [0] * (x.rank - 1))
    return [packed, swaps, ops.cast(ops.argmax(zeros, axis=-1), INT32)]


aten("linalg_inv_ex", ignored=["check_errors"])(lambda x: [inverse(x), _success(x)])
aten("linalg_cholesky_ex", ignored=["check_errors"])(lambda x, upper=False: [cholesky(x, upper), _success(x)])
aten("linalg_solve_ex", ignored=["check_errors"])(lambda a, B, left=True: [solve(a, B, left), _success(a)])
aten("_linalg_solve_ex", ignored=["check_errors"])(lambda a, B, left=True: [solve(a, B, left), None, None, _success(a)])
aten("linalg_det", "det")(lambda x: determinant(x))
aten("matrix_exp", "linalg_matrix_exp")(lambda x: lapack.matrix_exp(x))
aten("geqrf")(lambda x: lapack.householder_qr(x))
aten("linalg_householder_product")(lambda x, tau: lapack.householder_product(x, tau))


def _permutation(swaps: Expr, rows: Size, like: Expr) -> Expr:
    """The matrix P of `A = P @ L @ U`, from row swaps that are counted from 1."""
    positions = ops.iota(rows)

    def swap(row: Expr, order: Expr) -> list[Expr]:
        other = ops.cast(ops.gather(swaps, ops.reshape(row, [1]), axis=-1), INT64) - 1
        source = ops.where(ops.equal(positions, row), other, ops.where(ops.equal(positions, other), row, positions))
        return [row + 1, ops.gather_elements(order, source, axis=-1)]

    start = [const(0), ops.broadcast_to(positions, [*ops.sizes(swaps)[:-1], rows])]
    order = ops.while_loop(lambda row, _: ops.less(row, ops.size(swaps, -1)), swap, start)[1]
    return ops.cast(ops.one_hot(order, rows, -2), like.dtype)


@aten("lu_unpack")
def lu_unpack(packed: Expr, LU_pivots: Expr, unpack_data: bool = True, unpack_pivots: bool = True) -> list[Expr]:
    rows, nothing = ops.size(packed, -2), ops.full([0], 0, packed.dtype)
    rank = least(rows, ops.size(packed, -1))
    lower = _triangle(ops.slice_axis(packed, -1, 0, rank), upper=False, unit=True)
    factors = [lower, _triangle(ops.slice_axis(packed, -2, 0, rank), upper=True)] if unpack_data else [nothing] * 2
    return [_permutation(LU_pivots, rows, packed) if unpack_pivots else nothing, *factors]


@aten("linalg_lu")
def lu(x: Expr, pivot: bool = True) -> list[Expr]:
    packed, swaps = lu_factor(x, pivot)
    return lu_unpack(packed, swaps)


@aten("linalg_lu_solve")
def lu_solve(packed: Expr, pivots: Expr, B: Expr, left: bool = True, adjoint: bool = False) -> Expr:
    permutation, lower, upper = lu_unpack(packed, pivots)
    given = B if left else B.mT
    if adjoint == left:
        solution = permutation @ lapack.solve(lower.mT, lapack.solve(upper.mT, given))
    else:
        solution = lapack.solve(upper, lapack.solve(lower, permutation.mT @ given))
    return solution if left else solution.mT


aten("lu_solve")(lambda x, LU_data, LU_pivots: lu_solve(LU_data, LU_pivots, x))


@aten("linalg_slogdet", "slogdet")
def slogdet(x: Expr) -> list[Expr]:
    packed, swaps = unpack(lapack.lu_factor(x))
    pivots = diagonal_part(packed)
    signs = ops.where(ops.equal(swaps, ops.iota(ops.size(x, -1))), ops.sign(pivots), -ops.sign(pivots))
    return [ops.reduce_prod(signs, axes=[-1]), ops.reduce_sum(ops.log(ops.abs(pivots)), axes=[-1])]


@aten("logdet")
def logdet(x: Expr) -> Expr:
    sign, logarithm = slogdet(x)
    return ops.where(ops.less(sign, 0), math.nan, logarithm)


def _orthogonal(reflectors: Expr, scales: Expr, columns: Size) -> Expr:
    widths: list[Size] = [0] * (reflectors.rank - 1)
    return lapack.householder_product(
        ops.pad(reflectors, [*widths, 0], [*widths, columns - ops.size(reflectors, -1)]), scales
    )


@aten("linalg_qr")
def qr(x: Expr, mode: str = "reduced") -> list[Expr]:
    packed, scales = unpack(lapack.householder_qr(x))
    kept = ops.size(x, -2) if mode == "complete" else ops.size(scales, -1)
    q = ops.full([0], 0, x.dtype) if mode == "r" else _orthogonal(packed, scales, kept)
    return [q, _triangle(ops.slice_axis(packed, -2, 0, kept), upper=True)]


aten("qr")(lambda x, some=True: qr(x, "reduced" if some else "complete"))


@aten("ormqr")
def ormqr(x: Expr, input2: Expr, input3: Expr, left: bool = True, transpose: bool = False) -> Expr:
    q = _orthogonal(x, input2, ops.size(x, -2))
    q = q.mT if transpose else q
    return q @ input3 if left else input3 @ q


@aten("linalg_eigvalsh")
def eigenvalues(x: Expr, UPLO: str = "L") -> Expr:
    return lapack.symmetric_eigenvalues(x if UPLO == "L" else x.mT)


@aten("linalg_eigh", "_linalg_eigh", ignored=["compute_v"])
def eigh(x: Expr, UPLO: str = "L", *, node: TorchNode) -> list[Expr | None]:
    if node.result_is_used(1):
        raise Unsupported(_ARBITRARY_SIGNS.format("eigenvectors"))
    return [eigenvalues(x, UPLO), None]


@aten("linalg_svdvals", ignored=["driver"])
def singular_values(x: Expr) -> Expr:
    return unpack(lapack.svd(x))[1]


@aten("linalg_svd", "_linalg_svd", "svd", ignored=["driver", "full_matrices", "some", "compute_uv"])
def svd(x: Expr, *, node: TorchNode) -> list[Expr | None]:
    if node.result_is_used(0) or node.result_is_used(2):
        raise Unsupported(_ARBITRARY_SIGNS.format("singular vectors"))
    return [None, singular_values(x), None]


def _symmetric(x: Expr) -> Expr:
    return ops.where(ops.less_equal(diagonal_offsets(*ops.sizes(x)[-2:]), 0), x, x.mT)


def _significant(x: Expr, values: Expr, atol: Scalar | None, rtol: Scalar | None) -> Expr:
    """Which singular values exceed both tolerances. The relative one has a default where the absolute one is 0."""
    absolute = as_tensor(atol or 0, x.dtype)
    longer = ops.maximum(*(index_scalar(side) for side in ops.sizes(x)[-2:]))
    default = ops.where(ops.greater(absolute, 0), 0, ops.cast(longer, x.dtype) * float(np.finfo(x.dtype).eps))
    relative = default if rtol is None else as_tensor(rtol, x.dtype)
    limit = ops.maximum(absolute, relative * ops.reduce_max(values, axes=[-1]))
    return ops.greater(values, ops.expand_dims(limit, axes=[-1]))


@aten("linalg_pinv")
def pseudo_inverse(
    x: Expr,
    atol: Scalar | None = None,
    rtol: Scalar | None = None,
    rcond: Scalar | None = None,
    hermitian: bool = False,
) -> Expr:
    u, values, vh = unpack(lapack.svd(_symmetric(x) if hermitian else x))
    inverted = ops.where(_significant(x, values, atol, rtol if rcond is None else rcond), 1 / values, 0)
    return vh.mT * ops.expand_dims(inverted, axes=[-2]) @ u.mT


aten("pinverse")(lambda x, rcond=1e-15: pseudo_inverse(x, rcond=rcond))


@aten("linalg_matrix_rank")
def matrix_rank(
    x: Expr, atol: Scalar | None = None, rtol: Scalar | None = None, tol: Scalar | None = None, hermitian: bool = False
) -> Expr:
    values = singular_values(_symmetric(x) if hermitian else x)
    counted = _significant(x, values, atol, rtol) if tol is None else _significant(x, values, tol, 0)
    return ops.reduce_sum(ops.cast(counted, INT64), axes=[-1])
