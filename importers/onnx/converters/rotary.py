"""onnxruntime's rotary position embedding."""

from importers.onnx.converters.heads import merge_heads, split_heads
from importers.onnx.converters.operands import flag, refuse_if_set
from importers.onnx.table import converter
from span import ops
from span.ir.expr import Expr
from span.ops.shapes import Size, index_scalar


def rotated(x: Expr, positions: Expr, cos_table: Expr, sin_table: Expr, interleaved: bool) -> Expr:
    """Turns as many features as the tables cover, in pairs. `positions` is (batch, length)."""
    width = 2 * ops.size(cos_table, 1)
    cos, sin = (ops.expand_dims(ops.gather(table, positions, axis=0), axes=[1]) for table in (cos_table, sin_table))
    ranges = [(0, width, 2), (1, width, 2)] if interleaved else [(0, width // 2, 1), (width // 2, width, 1)]
    real, imaginary = (ops.slice_axis(x, 3, *bounds) for bounds in ranges)
    pairs = ops.stack([real * cos - imaginary * sin, imaginary * cos + real * sin], 4 if interleaved else 3)
    turned = ops.reshape(pairs, [*ops.sizes(x)[:3], width])
    return turned if width == x.shape[3] else ops.concat([turned, ops.slice_axis(x, 3, width)], axis=3)


def read_as(x: Expr, rows: Size, columns: Size) -> Expr:
    """A matrix as a kernel sees it that takes its rows to be `columns` long, whatever its shape says."""
    if x.shape[1] == columns:
        return x
    return ops.reshape(ops.slice_axis(ops.reshape(x, [-1]), 0, 0, rows * columns), [rows, columns])


@converter("com.microsoft::RotaryEmbedding", since=1)
def rotary_embedding(
    x: Expr,
    positions: Expr,
    cos: Expr,
    sin: Expr,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Expr:
    refuse_if_set(is_packed_batching=is_packed_batching, scale=scale != 1)
    heads = x
    if x.rank == 3:
        heads = split_heads(x, num_heads or ops.size(x, 2) // (2 * ops.size(cos, 1)))
    if positions.rank < 2:
        positions = ops.expand_dims(index_scalar(positions) + ops.iota(ops.size(heads, 2)), axes=[0])
    if rotary_embedding_dim:
        cos, sin = (read_as(table, ops.size(table, 0), rotary_embedding_dim // 2) for table in (cos, sin))
    y = rotated(heads, positions, cos, sin, flag("interleaved", interleaved))
    return merge_heads(y) if x.rank == 3 else y
