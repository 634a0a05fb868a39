"""Slicing, splitting, padding and reversing."""

import numpy as np

from importers.common import batched_indexing
from importers.common.blocks import padding_sides
from importers.common.builder import Builder
from importers.common.static import static, static_int, static_ints
from importers.common.strided_slice import sized_slice, strided_slice
from importers.tensorflow.converters.table import converter
from span import ops
from span.ir.dims import UNKNOWN
from span.ir.expr import Expr
from span.ir.known import known_dims
from span.ops.shapes import index_scalar, size_product, vector_sizes

converter("StridedSlice")(strided_slice)
converter("Slice")(sized_slice)


@converter("TensorStridedSliceUpdate")
def strided_slice_update(x: Expr, begin: Expr, end: Expr, strides: Expr, value: Expr, **masks: int) -> Expr:
    """The same slice, taken of the elements' positions, says where the values go."""
    sizes = ops.sizes(x)
    positions = strided_slice(ops.reshape(ops.iota(size_product(sizes)), sizes), begin, end, strides, **masks)
    updates = ops.broadcast_to(value, ops.sizes(positions))
    return ops.reshape(ops.scatter_nd(ops.reshape(x, [-1]), ops.expand_dims(positions, axes=[-1]), updates), sizes)


@converter("Split")
def split(axis: Expr, x: Expr, *, num_split: int) -> list[Expr]:
    return ops.split(x, num_split, static_int(axis, "the axis"))


@converter("SplitV", ignored=["num_split"])
def split_v(x: Expr, lengths: Expr, axis: Expr) -> list[Expr]:
    """One length may be -1, which takes what is left."""
    at, given = static_int(axis, "the axis"), vector_sizes(lengths)
    known = known_dims(lengths)
    if -1 not in known and UNKNOWN not in known:
        return ops.split(x, lengths, at)
    rest = ops.size(x, at) - sum(given) - 1
    parts = [
        ops.where(ops.less(length, 0), index_scalar(rest), length) if dim is UNKNOWN else rest if dim == -1 else length
        for dim, length in zip(known, given, strict=True)
    ]
    return ops.split(x, parts, at)


@converter("Unpack")
def unstack(x: Expr, *, num: int, axis: int, builder: Builder) -> list[Expr]:
    if (size := ops.size(x, axis)) != num:
        builder.require(ops.equal(index_scalar(size), num), f"axis {axis} must have size {num}")
    return [ops.select(x, axis, index) for index in range(num)]


@converter("Pad", "PadV2")
def pad(x: Expr, paddings: Expr, value: Expr | None = None) -> Expr:
    return ops.pad(x, *padding_sides(paddings), value)


@converter("MirrorPad")
def mirror_pad(x: Expr, paddings: Expr, *, mode: str) -> Expr:
    return ops.pad(x, *padding_sides(paddings), mode="reflect" if mode == "REFLECT" else "symmetric")


@converter("ReverseV2")
def reverse_v2(x: Expr, axes: Expr) -> Expr:
    return ops.flip(x, static_ints(axes, "the axes"))


@converter("Reverse")
def reverse(x: Expr, flags: Expr) -> Expr:
    return ops.flip(x, np.flatnonzero(static(flags, "the axes")).tolist())


@converter("ReverseSequence")
def reverse_sequence(x: Expr, lengths: Expr, *, seq_dim: int, batch_dim: int) -> Expr:
    return batched_indexing.reverse_sequence(x, lengths, time_axis=seq_dim, batch_axis=batch_dim)


@converter("Roll")
def roll(x: Expr, shifts: Expr, axes: Expr) -> Expr:
    for shift, axis in zip(
        vector_sizes(shifts if shifts.rank else [shifts]), static_ints(axes, "the axes"), strict=True
    ):
        length = ops.size(x, axis)
        x = ops.gather(x, (ops.iota(length) - index_scalar(shift)) % length, axis=axis)
    return x
