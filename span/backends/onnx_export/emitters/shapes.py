"""Reading shapes, and reshaping, slicing and padding."""

from collections.abc import Sequence

import numpy as np

from span import ops
from span.backends.onnx_export.emitters.integers import at_least
from span.backends.onnx_export.emitters.table import direct, emitter, int64
from span.backends.onnx_export.operators import Site
from span.ir.dims import provably_different
from span.ir.expr import Expr, Tuple, const
from span.ir.known import concrete, known_dims
from span.ops.shapes import Size, index_vector, vector_sizes
from span.ops.slicing import BEFORE_START, PadMode

_LARGEST_INT32 = 2**31 - 1

direct(shape_of="Shape", concat="Concat")


@emitter("reshape")
def reshape(site: Site, x: Expr, shape: Expr) -> Expr:
    # Without allowzero, which opset 13 lacks, a 0 copies the input's size.
    plain = site.opset < 14 or all(provably_different(dim, 0) for dim in known_dims(shape))
    return site.node("Reshape", x, int64(shape), allowzero=None if plain else 1)


@emitter("squeeze")
def squeeze(site: Site, x: Expr, *, axes: Sequence[int]) -> Expr:
    return site.node("Squeeze", x, index_vector(axes)) if axes else x


@emitter("expand_dims")
def expand_dims(site: Site, x: Expr, *, axes: Sequence[int]) -> Expr:
    return site.node("Unsqueeze", x, index_vector(axes)) if axes else x


@emitter("transpose")
def transpose(site: Site, x: Expr, *, perm: Sequence[int]) -> Expr:
    return x if list(perm) == sorted(perm) else site.node("Transpose", x, perm=perm)


@emitter("broadcast_to")
def broadcast_to(site: Site, x: Expr, shape: Expr) -> Expr:
    return site.node("Expand", x, int64(shape)) if site.result.shape else x


@emitter("tile")
def tile(site: Site, x: Expr, repeats: Expr) -> Expr:
    return site.node("Tile", x, int64(repeats)) if x.rank else x


@emitter("iota")
def iota(site: Site, length: Expr) -> Expr:
    return site.node("Range", const(0), int64(length), const(1))


@emitter("split")
def split(site: Site, x: Expr, lengths: Expr, *, axis: int) -> Expr:
    return Tuple([]) if lengths.shape == (0,) else site.node("Split", x, int64(lengths), axis=axis)


@emitter("slice")
def slice_(site: Site, x: Expr, starts: Expr, stops: Expr, steps: Expr | None = None, *, axes: Sequence[int]) -> Expr:
    if not axes:
        return x
    starts, stops, steps = int64(starts), int64(stops), steps and int64(steps)
    if steps is not None and not at_least(steps, 1):
        stops = _backward_stops(x, starts, stops, steps, axes)
    return site.node("Slice", x, starts, stops, index_vector(axes), steps)


def _backward_stops(x: Expr, starts: Expr, stops: Expr, steps: Expr, axes: Sequence[int]) -> Expr:
    """Going backwards, Python takes nothing from a start before the first element, but ONNX takes that
    element. And onnxruntime reads the largest integer, as a stop, as the beginning."""
    known = concrete(stops)
    if at_least(starts, -1) and known is not None and (known < _LARGEST_INT32).all():
        return stops
    lengths = index_vector([ops.size(x, axis) for axis in axes])
    misses = ops.logical_and(ops.less(steps, 0), ops.less(starts, -lengths))
    return ops.where(misses, lengths, ops.clip(stops, BEFORE_START, lengths))


@emitter("pad")
def pad(site: Site, x: Expr, before: Expr, after: Expr, value: Expr | None = None, *, mode: PadMode) -> Expr:
    if not x.rank:
        return x
    widths = ops.concat([int64(before), int64(after)])
    if mode == "constant":
        return site.node("Pad", x, widths, value)
    known = concrete(widths)
    if (
        known is not None
        and (known >= 0).all()
        and (mode in ("edge", "reflect") or (mode == "wrap" and site.opset >= 19))
    ):
        widest = np.maximum(known[: x.rank], known[x.rank :]).tolist()
        # Runtimes reflect only once.
        if not any(isinstance(n, int) and 0 < width >= n for n, width in zip(x.shape, widest, strict=True)):
            return site.node("Pad", x, widths, mode=mode)
    for axis, (low, high) in enumerate(zip(vector_sizes(before), vector_sizes(after), strict=True)):
        if low != 0 or high != 0:
            length = ops.size(x, axis)
            x = ops.gather(x, _padded_sources(ops.iota(length + low + high) - low, length, mode), axis=axis)
    return x


def _padded_sources(positions: Expr, length: Size, mode: PadMode) -> Expr:
    """The element that each position, in or outside an axis, takes its value from."""
    if mode == "edge":
        return ops.clip(positions, 0, length - 1)
    if mode == "wrap":
        return positions % length
    period = 2 * length if mode == "symmetric" else 2 * length - 2
    phase = positions % period
    return ops.where(ops.less(phase, length), phase, period - phase - int(mode == "symmetric"))
