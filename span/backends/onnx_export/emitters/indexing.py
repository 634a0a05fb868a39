"""Gathering, scattering and selecting by value."""

import numpy as np

from span import ops
from span.backends.onnx_export.emitters.table import emitter, int64
from span.backends.onnx_export.operators import Site
from span.ir.dims import UNKNOWN
from span.ir.dtypes import FLOAT32, FLOAT64, INT64
from span.ir.expr import Expr, Tuple, unpack
from span.ir.known import concrete
from span.ir.types import TensorType, TupleType
from span.ops.indexing import Combine

_REDUCTIONS = {"replace": None, "add": "add", "multiply": "mul", "max": "max", "min": "min"}


@emitter("gather")
def gather(site: Site, x: Expr, indices: Expr, *, axis: int) -> Expr:
    return site.node("Gather", x, int64(indices), axis=axis)


@emitter("gather_elements")
def gather_elements(site: Site, x: Expr, indices: Expr, *, axis: int) -> Expr:
    return site.node("GatherElements", x, int64(indices), axis=axis)


def _into_new_axis(x: Expr, indices: Expr, axis: int) -> tuple[Expr, Expr]:
    """Indices of depth 0, which ONNX forbids, as zeros into an axis of size 1."""
    return ops.expand_dims(x, axes=[axis]), ops.full([*ops.sizes(indices)[:-1], 1], 0, INT64)


@emitter("gather_nd")
def gather_nd(site: Site, x: Expr, indices: Expr, *, batch_dims: int) -> Expr:
    if indices.shape[-1] == 0:
        x, indices = _into_new_axis(x, indices, batch_dims)
    return site.node("GatherND", x, int64(indices), batch_dims=batch_dims)


def _scatter(
    site: Site, op_type: str, x: Expr, indices: Expr, updates: Expr, combine: Combine, axis: int | None
) -> Expr:
    if combine in ("max", "min"):
        site.need_opset(18, f"{op_type} that takes the {combine}")
    # onnxruntime combines no narrow floats.
    wide, values = (x, updates) if combine == "replace" else map(ops.elementwise.widen, (x, updates))
    result = site.node(op_type, wide, int64(indices), values, type=wide.type, axis=axis, reduction=_REDUCTIONS[combine])
    return ops.cast(result, x.dtype)


@emitter("scatter_elements")
def scatter_elements(site: Site, x: Expr, indices: Expr, updates: Expr, *, axis: int, combine: Combine) -> Expr:
    return _scatter(site, "ScatterElements", x, indices, updates, combine, axis)


@emitter("scatter_nd")
def scatter_nd(site: Site, x: Expr, indices: Expr, updates: Expr, *, combine: Combine) -> Expr:
    if indices.shape[-1] == 0:
        return ops.squeeze(ops.scatter_nd(*_into_new_axis(x, indices, 0), updates, combine=combine), axes=[0])
    return _scatter(site, "ScatterND", x, indices, updates, combine, None)


@emitter("nonzero")
def nonzero(site: Site, x: Expr) -> Expr:
    if not x.rank:
        return ops.slice_axis(ops.nonzero(ops.reshape(x, [1])), 1, 0, 0)
    data = ops.cast(x, np.bool_) if x.dtype == FLOAT64 else x
    return site.node("NonZero", data, type=TensorType((x.rank, UNKNOWN), INT64)).mT


@emitter("top_k")
def top_k(site: Site, x: Expr, k: Expr, *, axis: int, largest: bool) -> Expr:
    if concrete(k) == 0:
        nothing = ops.slice_axis(x, axis, 0, 0)
        return Tuple([nothing, ops.full_like(nothing, 0, INT64)])
    return site.node("TopK", x, ops.reshape(int64(k), [1]), axis=axis, largest=largest)


@emitter("unique")
def unique(site: Site, x: Expr, *, sorted: bool) -> Expr:
    assert isinstance(site.type, TupleType)
    outputs = TupleType((TensorType((UNKNOWN, *x.shape[1:]), x.dtype), *site.type.fields))
    return Tuple(unpack(site.node("Unique", x, type=outputs, axis=0 if x.rank > 1 else None, sorted=sorted))[1:])


@emitter("non_max_suppression")
def non_max_suppression(site: Site, boxes: Expr, scores: Expr, limit: Expr, max_overlap: Expr, min_score: Expr) -> Expr:
    selected = site.node(
        "NonMaxSuppression",
        ops.expand_dims(ops.cast(boxes, FLOAT32), axes=[0]),
        ops.expand_dims(ops.cast(scores, FLOAT32), axes=[0, 1]),
        ops.reshape(int64(limit), [1]),
        *(ops.reshape(ops.cast(threshold, FLOAT32), [1]) for threshold in (max_overlap, min_score)),
        type=TensorType((UNKNOWN, 3), INT64),
    )
    return ops.select(selected, 1, 2)
