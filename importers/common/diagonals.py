"""Diagonals and bands of the matrices in the last two axes. A positive `offset` is above the main diagonal."""

from span import ops
from span.ir.expr import Expr, Operand, const
from span.ops.shapes import Size, index_scalar


def diagonal_offsets(rows: Size, columns: Size) -> Expr:
    """For each element of a matrix, the offset of the diagonal that it is on."""
    return ops.iota(columns) - ops.expand_dims(ops.iota(rows), axes=[1])


def diagonal_part(x: Expr, offset: int = 0) -> Expr:
    """One diagonal of each matrix, along the last axis."""
    *batch, rows, columns = ops.sizes(x)
    first_row, first_column = max(-offset, 0), max(offset, 0)
    length = ops.minimum(index_scalar(rows - first_row), index_scalar(columns - first_column))
    positions = ops.iota(length) * (columns + 1) + (first_row * columns + first_column)
    return ops.gather(ops.reshape(x, [*batch, rows * columns]), positions, axis=-1)


def set_diagonal(x: Expr, diagonal: Expr, offset: int = 0) -> Expr:
    """`x` with one diagonal of each matrix replaced."""
    return _on_diagonal(diagonal, x, ops.size(x, -2), ops.size(x, -1), offset)


def diagonal_matrix(
    diagonal: Expr, offset: int = 0, rows: Size | None = None, columns: Size | None = None, fill: Operand | None = None
) -> Expr:
    """Matrices with the last axis of `diagonal` on one diagonal; by default, the smallest square ones."""
    side = ops.size(diagonal, -1) + abs(offset) if offset else ops.size(diagonal, -1)
    fill = const(0, diagonal.dtype) if fill is None else fill
    return _on_diagonal(diagonal, fill, side if rows is None else rows, side if columns is None else columns, offset)


def _on_diagonal(diagonal: Expr, elsewhere: Operand, rows: Size, columns: Size, offset: int) -> Expr:
    start = max(offset, 0)
    missing = columns - start - ops.size(diagonal, -1)
    if start or missing != 0:
        batch = [0] * (diagonal.rank - 1)
        diagonal = ops.pad(diagonal, [*batch, start], [*batch, missing])
    by_column = ops.expand_dims(diagonal, axes=[-2])
    return ops.where(ops.equal(diagonal_offsets(rows, columns), offset), by_column, elsewhere)
