"""Scaled dot-product attention."""

import math

from span.ir.dtypes import BOOL
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.ops import elementwise as el
from span.ops.activations import softmax
from span.ops.checks import FLOATS, broadcast_shapes, common_dtype, same_dim
from span.ops.indexing import lower_triangle
from span.ops.reductions import reduce_max
from span.ops.shapes import index_scalar, size


@op()
def attention(
    query: Expr, key: Expr, value: Expr, mask: Expr | None = None, *, scale: float | None = None, causal: bool = False
) -> TensorType:
    """`softmax(query @ key.mT * scale + mask) @ value`, on (..., length, features) with broadcast batch axes.

    A bool `mask` is true where attention is allowed. `causal` lets query i see keys 0 to i. A query
    that may see no key gives zeros. `scale` defaults to one over the root of the feature count.
    """
    if min(query.rank, key.rank, value.rank) < 2:
        raise ValueError("it takes tensors of rank 2 or more")
    dtype = common_dtype(query, key, value, None if mask is None or mask.dtype == BOOL else mask, kinds=FLOATS)
    same_dim(query.shape[-1], key.shape[-1], "the feature counts of query and key")
    length = same_dim(key.shape[-2], value.shape[-2], "the lengths of key and value")
    batch = broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    if mask is not None:
        batch = broadcast_shapes((*batch, query.shape[-2], length), mask.shape)[:-2]
    return TensorType((*batch, query.shape[-2], value.shape[-1]), dtype)


@attention.def_decomposition
def _expand_attention(
    query: Expr, key: Expr, value: Expr, mask: Expr | None = None, *, scale: float | None, causal: bool
) -> Expr:
    weights = attention_weights(scaled_query(query, scale) @ el.widen(key).mT, mask, causal)
    return el.cast(weights @ el.widen(value), query.dtype)


def scaled_query(query: Expr, scale: float | None) -> Expr:
    """In float32 at least."""
    wide = el.widen(query)
    return wide / el.sqrt(el.cast(index_scalar(size(query, -1)), wide.dtype)) if scale is None else wide * scale


def attention_weights(scores: Expr, mask: Expr | None, causal: bool) -> Expr:
    if causal:
        scores = el.where(lower_triangle(size(scores, -2), size(scores, -1)), scores, -math.inf)
    if mask is not None:
        scores = el.where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + el.widen(mask)
    return softmax(scores, axis=-1) if mask is None else masked_softmax(scores)


def masked_softmax(scores: Expr, axis: int = -1) -> Expr:
    """Softmax that gives zeros, rather than NaN, for a row that is all minus infinity."""
    blocked = el.equal(reduce_max(scores, axes=[axis], keepdims=True), -math.inf)
    return el.where(blocked, 0.0, softmax(scores, axis=axis))
