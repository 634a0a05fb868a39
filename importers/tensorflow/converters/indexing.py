"""Reading and writing at computed positions."""

import numpy as np

from importers.common.batched_indexing import batched_gather
from importers.common.nodes import Unsupported
from importers.common.segments import sorted_segment_count
from importers.common.static import static_int
from importers.tensorflow.converters.table import converter
from importers.tensorflow.nodes import Node
from span import ops
from span.ir.dtypes import INT64
from span.ir.expr import Expr, const
from span.ir.known import concrete
from span.ops.indexing import Combine
from span.ops.shapes import along_axis, index_scalar

_COMBINE_OF_SUFFIX: dict[str, Combine] = {
    "Update": "replace",
    "Add": "add",
    "Mul": "multiply",
    "Max": "max",
    "Min": "min",
}


@converter("Gather", ignored=["validate_indices"])
def gather(x: Expr, indices: Expr) -> Expr:
    return ops.gather(x, indices, axis=0)


@converter("GatherV2")
def gather_v2(x: Expr, indices: Expr, axis: Expr, *, batch_dims: int) -> Expr:
    at, batch_dims = static_int(axis, "the axis"), batch_dims + indices.rank * (batch_dims < 0)
    return batched_gather(x, indices, at, batch_dims)


@converter("GatherNd")
def gather_nd(x: Expr, indices: Expr, *, bad_indices_policy: str = "") -> Expr:
    _refuse_ignoring(bad_indices_policy)
    return ops.gather_nd(x, indices)


def scattered(x: Expr, indices: Expr, updates: Expr, op_type: str, bad_indices_policy: str = "") -> Expr:
    """`x` after an op whose type ends in how it combines, such as TensorScatterAdd."""
    _refuse_ignoring(bad_indices_policy)
    if indices.rank == 1 and updates.rank == x.rank:
        indices = ops.expand_dims(indices, axes=[1])
    if op_type.endswith("Sub"):
        return ops.scatter_nd(x, indices, -updates, combine="add")
    combine = next(combine for suffix, combine in _COMBINE_OF_SUFFIX.items() if op_type.endswith(suffix))
    return ops.scatter_nd(x, indices, updates, combine=combine)


@converter(*(f"TensorScatter{how}" for how in ("Update", "Add", "Sub", "Max", "Min")), "ScatterNdNonAliasingAdd")
def tensor_scatter(x: Expr, indices: Expr, updates: Expr, *, node: Node, bad_indices_policy: str = "") -> Expr:
    return scattered(x, indices, updates, node.op_type, bad_indices_policy)


@converter("ScatterNd")
def scatter_nd(indices: Expr, updates: Expr, shape: Expr, *, bad_indices_policy: str = "") -> Expr:
    return scattered(ops.full(shape, 0, updates.dtype), indices, updates, "Add", bad_indices_policy)


@converter("InplaceUpdate", "InplaceAdd", "InplaceSub")
def update_rows(x: Expr, rows: Expr, values: Expr, *, node: Node) -> Expr:
    return scattered(
        x, ops.expand_dims(rows % ops.cast(index_scalar(ops.size(x, 0)), rows.dtype), axes=[1]), values, node.op_type
    )


@converter("Where")
def where(condition: Expr) -> Expr:
    """Arithmetic on axes goes through this, and a result of unknown length could not give a rank."""
    known = concrete(condition)
    return ops.nonzero(condition) if known is None else const(np.argwhere(known), INT64)


@converter("OneHot")
def one_hot(indices: Expr, depth: Expr, on: Expr, off: Expr, *, axis: int) -> Expr:
    return ops.where(ops.one_hot(indices, depth, axis), on, off)


@converter("InvertPermutation")
def invert_permutation(x: Expr) -> Expr:
    return ops.scatter_elements(x, x, ops.cast(ops.iota(ops.size(x, 0)), x.dtype), axis=0)


@converter("UnravelIndex")
def unravel_index(indices: Expr, dims: Expr) -> Expr:
    strides = ops.reduce_prod(dims) // ops.cumprod(dims, axis=0)
    return indices // along_axis(strides, 0, indices.rank + 1) % along_axis(dims, 0, indices.rank + 1)


@converter("DynamicPartition")
def dynamic_partition(x: Expr, partitions: Expr, *, num_partitions: int) -> list[Expr]:
    return [ops.gather_nd(x, ops.nonzero(ops.equal(partitions, part))) for part in range(num_partitions)]


@converter("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(indices: list[Expr], parts: list[Expr]) -> Expr:
    rest = ops.sizes(parts[0])[indices[0].rank :]
    flat = [ops.reshape(positions, [-1]) for positions in indices]
    rows = ops.concat([ops.reshape(part, [ops.size(at, 0), *rest]) for at, part in zip(flat, parts, strict=True)])
    positions = ops.concat(flat)
    blank = ops.full([sorted_segment_count(positions), *rest], 0, rows.dtype)
    return ops.scatter_nd(blank, ops.expand_dims(positions, axes=[1]), rows)


def _refuse_ignoring(bad_indices_policy: str) -> None:
    if bad_indices_policy == "IGNORE":
        raise Unsupported("it ignores indices that are out of range")
