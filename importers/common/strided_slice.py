"""TensorFlow's StridedSlice and Slice, which TFLite shares."""

from span import ops
from span.ir.expr import Expr
from span.ops.shapes import Size, index_scalar, vector_sizes
from span.ops.slicing import BEFORE_START, END


def strided_slice(
    x: Expr,
    begin: Expr,
    end: Expr,
    strides: Expr,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Expr:
    """Python's subscript: entry i of the three vectors, with bit i of each mask, is one item of it."""
    items = list(zip(vector_sizes(begin), vector_sizes(end), vector_sizes(strides), strict=True))
    indexed = sum(not (ellipsis_mask | new_axis_mask) >> item & 1 for item in range(len(items)))
    if indexed > x.rank or (ellipsis_mask % (1 << len(items))).bit_count() > 1:
        raise ValueError(f"a subscript of {indexed} indices, or with two ellipses, does not fit rank {x.rank}")
    ranges: dict[int, tuple[Size, Size, Size]] = {}
    picks: dict[int, Size] = {}
    new_axes: list[int] = []
    axis = 0
    for item, (start, stop, step) in enumerate(items):
        if ellipsis_mask >> item & 1:
            axis += x.rank - indexed
        elif new_axis_mask >> item & 1:
            new_axes.append(axis - len(picks) + len(new_axes))
        else:
            open_start, open_stop = begin_mask >> item & 1, end_mask >> item & 1
            if shrink_axis_mask >> item & 1:
                picks[axis] = start
            elif not (open_start and open_stop and step == 1):
                start = _by_direction(step, 0, -1) if open_start else start
                ranges[axis] = start, _by_direction(step, END, BEFORE_START) if open_stop else stop, step
            axis += 1
    return _subscripted(x, ranges, picks, new_axes)


def _subscripted(
    x: Expr, ranges: dict[int, tuple[Size, Size, Size]], picks: dict[int, Size], new_axes: list[int]
) -> Expr:
    if ranges:
        starts, stops, steps = zip(*ranges.values(), strict=True)
        x = ops.slice(x, starts, stops, steps, axes=list(ranges))
    for axis, index in reversed(picks.items()):
        x = ops.select(x, axis, index)
    return ops.expand_dims(x, axes=new_axes) if new_axes else x


def sized_slice(x: Expr, begin: Expr, size: Expr) -> Expr:
    """`size` elements from `begin` on each axis, where a size of -1 means all that is left."""
    ranges: dict[int, tuple[Size, Size]] = {}
    for axis, (dim, start, count) in enumerate(zip(x.shape, vector_sizes(begin), vector_sizes(size), strict=True)):
        if isinstance(count, Expr):
            ranges[axis] = start, ops.where(ops.less(count, 0), END, count + start)
        elif isinstance(start, Expr) and count >= 0:
            # Unlike a slice between computed bounds, this has a known length.
            x = ops.gather(x, ops.iota(count) + start, axis=axis)
        elif start != 0 or count not in (-1, dim):
            ranges[axis] = start, END if count < 0 else start + count
    if not ranges:
        return x
    starts, stops = zip(*ranges.values(), strict=True)
    return ops.slice(x, starts, stops, axes=list(ranges))


def _by_direction(step: Size, forwards: int, backwards: int) -> Size:
    if isinstance(step, int):
        return forwards if step > 0 else backwards
    return ops.where(ops.greater(step, 0), index_scalar(forwards), backwards)
