"""Taking and adding ranges of elements."""

from collections.abc import Sequence

from importers.onnx.converters.operands import (
    AxesOperand,
    axis_count,
    is_given,
    is_known_to_be,
    known_ints,
    scalar,
    spread_over_axes,
    vector,
    with_length,
)
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.attributes import normal_axes
from span.ir.dims import provably_at_most
from span.ir.dtypes import INT64
from span.ir.expr import Expr, const
from span.ir.known import known_dims
from span.ops.shapes import Size, index_scalar, vector_sizes
from span.ops.slicing import BEFORE_START, END, PadMode


@converter("Slice", since=1)
def slice_by_attributes(x: Expr, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] = ()) -> Expr:
    return ops.slice(x, starts, ends, axes=axes or range(len(starts)))


@converter("Slice", since=10)
def slice_(x: Expr, starts: Expr, ends: Expr, axes: Expr | None = None, steps: Expr | None = None) -> Expr:
    starts, ends = vector(starts), vector(ends)
    steps = None if steps is None or is_known_to_be(steps, 1) else vector(steps)
    known = list(range(axis_count(starts))) if axes is None else known_ints(axes)
    if known is None:
        assert axes is not None
        starts, ends = spread_over_axes(starts, axes, x.rank, 0), spread_over_axes(ends, axes, x.rank, END)
        steps = None if steps is None else spread_over_axes(steps, axes, x.rank, 1)
        known = list(range(x.rank))
    starts, ends = with_length(starts, len(known)), with_length(ends, len(known))
    if steps is not None:
        steps = with_length(steps, len(known))
        starts, ends = _clamped_starts(x, starts, steps, known), _open_ends(ends, steps)
    return ops.slice(x, starts, ends, steps, axes=known)


def _clamped_starts(x: Expr, starts: Expr, steps: Expr, axes: Sequence[int]) -> Expr:
    """Going backwards from before the first element, ONNX takes that element, and Python none."""
    triples = zip(normal_axes(axes, x.rank), known_dims(starts), known_dims(steps), strict=True)
    if all(
        provably_at_most(1, step) or provably_at_most(-1, start) or provably_at_most(-start, x.shape[axis])
        for axis, start, step in triples
    ):
        return starts
    return ops.maximum(ops.cast(starts, INT64), -ops.gather(ops.shape_of(x), const(list(axes)), axis=0))


def _open_ends(ends: Expr, steps: Expr) -> Expr:
    """To onnxruntime the largest integer means "all the way" in either direction."""
    pairs = zip(known_dims(ends), known_dims(steps), strict=True)
    reversed_ = [end in (END, 2**31 - 1) and provably_at_most(step, -1) for end, step in pairs]
    return ops.where(const(reversed_), BEFORE_START, ops.cast(ends, INT64)) if any(reversed_) else ends


@converter("Split", since=1)
def split_by_attribute(
    x: Expr, lengths: Expr | None = None, *, axis: int = 0, split: Sequence[int] = (), node: Node
) -> list[Expr]:
    return ops.split(x, split, axis) if split else split_(x, lengths, axis=axis, node=node)


@converter("Split", since=13)
def split_(
    x: Expr, lengths: Expr | None = None, *, axis: int = 0, num_outputs: int | None = None, node: Node
) -> list[Expr]:
    count = len(node.outputs)
    if lengths is not None and is_given(lengths):
        return ops.split(x, with_length(ops.cast(lengths, INT64), count), axis)
    if num_outputs is None:
        return ops.split(x, count, axis)
    if num_outputs != count:
        raise ValueError(f"num_outputs is {num_outputs}, but the node has {count} outputs")
    total = ops.size(x, axis)
    part = (total + count - 1) // count
    return ops.split(x, [*[part] * (count - 1), total - part * (count - 1)], axis)


@converter("Pad", since=1)
def pad_by_attributes(
    x: Expr, *, pads: Sequence[int] = (), paddings: Sequence[int] = (), mode: PadMode = "constant", value: float = 0.0
) -> Expr:
    return pad(x, const(pads or paddings, INT64), const(value, x.dtype) if value else None, mode=mode)


@converter("Pad", since=11)
def pad(
    x: Expr, pads: Expr, value: Expr | None = None, axes: AxesOperand | None = None, *, mode: PadMode = "constant"
) -> Expr:
    known = list(range(x.rank)) if axes is None else known_ints(axes)
    value = scalar(value) if value is not None and is_given(value) and mode == "constant" else None
    if known is None:
        assert isinstance(axes, Expr)
        low, high = (spread_over_axes(half, axes, x.rank, 0) for half in ops.split(pads, 2))
        widths = [*vector_sizes(low), *vector_sizes(high)]
    else:
        positions = [half + axis for half in (0, x.rank) for axis in normal_axes(known, x.rank)]
        given = dict(zip(positions, vector_sizes(with_length(pads, len(positions))), strict=True))
        widths = [given.get(position, 0) for position in range(2 * x.rank)]
    if mode != "constant" and not all(map(_is_not_negative, widths)):
        # What a negative width removes is gone before the edges are read.
        cuts = [_at_most_zero(width) for width in widths]
        x = ops.pad(x, cuts[: x.rank], cuts[x.rank :])
        widths = [width - cut for width, cut in zip(widths, cuts, strict=True)]
    return ops.pad(x, widths[: x.rank], widths[x.rank :], value, mode=mode)


def _is_not_negative(width: Size) -> bool:
    return provably_at_most(0, known_dims(index_scalar(width))[0])


def _at_most_zero(width: Size) -> Size:
    return min(width, 0) if isinstance(width, int) else ops.minimum(width, 0)


@converter("CenterCropPad", since=18)
def center_crop_pad(x: Expr, shape: Expr, *, axes: Sequence[int] | None = None) -> Expr:
    axes = normal_axes(range(x.rank) if axes is None else axes, x.rank)
    before: list[Size] = [0] * x.rank
    after: list[Size] = [0] * x.rank
    for axis, wanted in zip(axes, vector_sizes(with_length(shape, len(axes))), strict=True):
        change = wanted - ops.size(x, axis)
        # Cropping or padding, the odd element is at the end.
        before[axis] = int(change / 2) if isinstance(change, int) else change / 2
        after[axis] = change - before[axis]
    return ops.pad(x, before, after)
