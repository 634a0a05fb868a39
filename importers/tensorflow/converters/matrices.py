"""Matrix products, diagonals and bands."""

from importers.common import diagonals
from importers.common.nodes import Unsupported
from importers.common.static import static_ints
from importers.tensorflow.converters.elementwise import conjugate
from importers.tensorflow.converters.table import converter
from importers.tensorflow.nodes import Node
from span import ops
from span.ir.dtypes import FLOAT32, DType
from span.ir.expr import Expr, const
from span.ir.known import concrete, known_dims
from span.ops.shapes import index_scalar, size_product


@converter("MatMul", "SparseMatMul", ignored=["a_is_sparse", "b_is_sparse"])
def matmul(a: Expr, b: Expr, *, transpose_a: bool, transpose_b: bool, node: Node) -> Expr:
    if node.op_type == "SparseMatMul":
        a, b = ops.cast(a, FLOAT32), ops.cast(b, FLOAT32)
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


@converter("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(a: Expr, b: Expr, *, adj_x: bool, adj_y: bool, Tout: DType | None = None) -> Expr:
    if Tout is not None:
        a, b = ops.cast(a, Tout), ops.cast(b, Tout)
    return (conjugate(a.mT) if adj_x else a) @ (conjugate(b.mT) if adj_y else b)


@converter("Einsum")
def einsum(inputs: list[Expr], *, equation: str) -> Expr:
    return ops.einsum(*inputs, equation=equation)


@converter("Cross")
def cross(a: Expr, b: Expr) -> Expr:
    def turned(x: Expr) -> Expr:
        return ops.gather(x, const([1, 2, 0]), axis=-1)

    return turned(a * turned(b) - turned(a) * b)


@converter("MatrixBandPart")
def band_part(x: Expr, lower: Expr, upper: Expr) -> Expr:
    """A negative count keeps that whole triangle."""
    offsets = diagonals.diagonal_offsets(ops.size(x, -2), ops.size(x, -1))
    for count, distance in ((lower, -offsets), (upper, offsets)):
        if (known := concrete(count)) is None or known >= 0:
            limit = index_scalar(count)
            inside = ops.less_equal(distance, limit)
            x = ops.where(
                inside if known is not None else ops.logical_or(inside, ops.less(limit, 0)), x, const(0, x.dtype)
            )
    return x


@converter("Diag")
def diag(x: Expr) -> Expr:
    return ops.reshape(diagonals.diagonal_matrix(ops.reshape(x, [-1])), 2 * ops.sizes(x))


@converter("DiagPart")
def diag_part(x: Expr) -> Expr:
    half = ops.sizes(x)[: x.rank // 2]
    return ops.reshape(diagonals.diagonal_part(ops.reshape(x, 2 * [size_product(half)])), half)


@converter("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", ignored=["align"])
def matrix_diag(
    diagonal: Expr,
    k: Expr | None = None,
    rows: Expr | None = None,
    columns: Expr | None = None,
    fill: Expr | None = None,
) -> Expr:
    """With neither size given the matrices are square; with one, the other is the least that fits."""
    offset, length = _offset(k), ops.size(diagonal, -1)
    sizes = [None if size is None or known_dims(size) == [-1] else index_scalar(size) for size in (rows, columns)]
    if any(sizes):
        return diagonals.diagonal_matrix(
            diagonal, offset, sizes[0] or length + max(-offset, 0), sizes[1] or length + max(offset, 0), fill
        )
    return diagonals.diagonal_matrix(diagonal, offset, fill=fill)


@converter("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", ignored=["align"])
def matrix_diag_part(x: Expr, k: Expr | None = None, padding: Expr | None = None) -> Expr:
    return diagonals.diagonal_part(x, _offset(k))


@converter("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", ignored=["align"])
def matrix_set_diag(x: Expr, diagonal: Expr, k: Expr | None = None) -> Expr:
    return diagonals.set_diagonal(x, diagonal, _offset(k))


def _offset(k: Expr | None) -> int:
    """Alignment and padding matter only to a band of several diagonals."""
    offsets = {0} if k is None else set(static_ints(k, "the diagonal"))
    if len(offsets) > 1:
        raise Unsupported("it takes a band of several diagonals")
    return offsets.pop()
