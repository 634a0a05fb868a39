"""What the attention operators share. Inside them, tensors are (batch, heads, length, features)."""

from span import ops
from span.ir.dims import provably_equal
from span.ir.expr import Expr
from span.ops.elementwise import widen
from span.ops.shapes import Size, index_scalar


def split_heads(x: Expr, heads: Size) -> Expr:
    batch, length, hidden = ops.sizes(x)
    return ops.transpose(ops.reshape(x, [batch, length, heads, hidden // heads]), perm=(0, 2, 1, 3))


def merge_heads(x: Expr) -> Expr:
    batch, heads, length, features = ops.sizes(x)
    return ops.reshape(ops.transpose(x, perm=(0, 2, 1, 3)), [batch, length, heads * features])


def for_each_head(x: Expr, query: Expr) -> Expr:
    """Keys or values that a group of query heads shares, repeated for each of them."""
    if provably_equal(x.shape[1], query.shape[1]):
        return x
    heads = ops.size(query, 1)
    return ops.gather(x, ops.iota(heads) // (heads // ops.size(x, 1)), axis=1)


def scaled_scores(query: Expr, key: Expr, scale: float) -> Expr:
    """In float32 or better, for the forms that the IR's `attention` lacks. A `scale` of 0 is the usual one."""
    scores = widen(query) @ widen(key).mT
    return scores * scale if scale else scores / ops.sqrt(ops.cast(index_scalar(ops.size(query, 3)), scores.dtype))
