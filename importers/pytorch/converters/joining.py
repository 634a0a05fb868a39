"""Joining, repeating, padding and rearranging tensors into new ones."""

import functools
from typing import Any

from importers.common.blocks import depth_to_space, space_to_depth
from importers.common.diagonals import diagonal_matrix, diagonal_part
from importers.pytorch.axes import broadcast_all, flattened, per_axis, reshaped, wrap
from importers.pytorch.converters.views import move_axes
from importers.pytorch.promotion import Scalar, as_tensor, promote_types
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import BOOL, INT64
from span.ir.expr import Expr
from span.ops.shapes import Size, along_axis, size_product
from span.ops.slicing import PadMode

_PAD_MODES: dict[str, PadMode] = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _of_one_dtype(tensors: list[Expr]) -> list[Expr]:
    dtype = functools.reduce(promote_types, (x.dtype for x in tensors))
    return [ops.cast(x, dtype) for x in tensors]


@aten("cat", "concat", "concatenate")
def cat(tensors: list[Expr] | Expr, dim: int = 0) -> Expr:
    if isinstance(tensors, Expr):
        return ops.sequence_concat(tensors, axis=dim)
    # An empty vector joins anything.
    alike = _of_one_dtype(tensors)
    parts = [x for x in alike if x.shape != (0,)] or alike[:1]
    parts = [x for x in parts if x.shape == (0,) or x.shape[dim] != 0] or parts[:1]
    return parts[0] if len(parts) == 1 else ops.concat(parts, dim)


@aten("stack")
def stack(tensors: list[Expr] | Expr, dim: int = 0) -> Expr:
    if isinstance(tensors, Expr):
        return ops.sequence_concat(tensors, axis=dim, new_axis=True)
    return ops.stack(_of_one_dtype(tensors), dim)


@aten("broadcast_tensors", aliasing="each")
def broadcast_tensors(tensors: list[Expr]) -> list[Expr]:
    return broadcast_all(*tensors)


@aten("meshgrid", aliasing="each")
def meshgrid(tensors: list[Expr], indexing: str = "ij") -> list[Expr]:
    swapped = {0: 1, 1: 0} if indexing == "xy" and len(tensors) > 1 else {}
    return broadcast_all(*(along_axis(flattened(x), swapped.get(i, i), len(tensors)) for i, x in enumerate(tensors)))


@aten("repeat")
def repeat(x: Expr, repeats: list[Size]) -> Expr:
    added = range(len(repeats) - x.rank)
    x = ops.expand_dims(x, axes=added) if added else x
    return x if all(count == 1 for count in repeats) else ops.tile(x, repeats)


@aten("tile")
def tile(x: Expr, dims: list[Size]) -> Expr:
    return repeat(x, [*[1] * (x.rank - len(dims)), *dims])


@aten("repeat_interleave.Tensor")
def repeated_positions(repeats: Expr, output_size: Size | None = None) -> Expr:
    ends = ops.cumsum(ops.cast(repeats, INT64), axis=0)
    total = ops.reduce_sum(ops.cast(repeats, INT64)) if output_size is None else output_size
    # Each end that a position has passed moves it on by one.
    steps = ops.scatter_elements(ops.full([total + 1], 0, INT64), ends, ops.full_like(ends, 1), axis=0, combine="add")
    return ops.cast(ops.slice_axis(ops.cumsum(steps, axis=0), 0, 0, -1), repeats.dtype)


@aten("repeat_interleave")
def repeat_interleave(x: Expr, repeats: Size, dim: int | None = None, output_size: Size | None = None) -> Expr:
    x, axis = (flattened(x), 0) if dim is None else (x, wrap(dim, x.rank))
    sizes = ops.sizes(x)
    if isinstance(repeats, Expr) and repeats.rank:
        return ops.gather(x, repeated_positions(ops.broadcast_to(repeats, [sizes[axis]]), output_size), axis=axis)
    spread = ops.broadcast_to(ops.expand_dims(x, axes=[axis + 1]), [*sizes[: axis + 1], repeats, *sizes[axis + 1 :]])
    return ops.reshape(spread, [*sizes[:axis], output_size or sizes[axis] * repeats, *sizes[axis + 1 :]])


@aten("flip", "prims::rev")
def flip(x: Expr, dims: list[int]) -> Expr:
    return ops.flip(x, dims) if dims and x.rank else x


@aten("roll")
def roll(x: Expr, shifts: list[Size], dims: list[int] | None = None) -> Expr:
    if not dims or not x.rank:
        return reshaped(roll(flattened(x), shifts, [0]), ops.sizes(x))
    for shift, axis in zip(shifts, dims, strict=True):
        length = ops.size(x, axis)
        if length != 0 and (tail := shift % length) != 0:
            x = ops.concat(ops.split(x, [length - tail, tail], axis)[::-1], axis)
    return x


@aten("pad", "constant_pad_nd")
def pad(x: Expr, pad: list[Size], mode: str = "constant", value: Scalar | None = None) -> Expr:
    """The widths come in pairs, from the last axis backwards."""
    before, after = ([*[0] * (x.rank - len(pad) // 2), *pad[side::2][::-1]] for side in (0, 1))
    if all(width == 0 for width in pad):
        return x
    if mode == "circular" and any(isinstance(width, int) and width < 0 for width in pad):
        # Here the crop comes first, and decides what wraps around.
        low, high = ([min(width, 0) if isinstance(width, int) else 0 for width in side] for side in (before, after))
        x = ops.pad(x, low, high)
        before, after = (
            [max(width, 0) if isinstance(width, int) else width for width in side] for side in (before, after)
        )
    return ops.pad(x, before, after, as_tensor(value, x.dtype) if value else None, mode=_PAD_MODES[mode])


def _pad_with(mode: str, name: str, count: int) -> None:
    @aten(f"{name}_pad{count}d")
    def convert(x: Expr, padding: list[Size]) -> Expr:
        return pad(x, per_axis(padding, 2 * count), mode)


for _count in (1, 2, 3):
    _pad_with("reflect", "reflection", _count)
    _pad_with("replicate", "replication", _count)


@aten("diag_embed")
def diag_embed(x: Expr, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Expr:
    return move_axes(diagonal_matrix(x, offset, fill=as_tensor(0, x.dtype)), [-2, -1], [dim1, dim2])


def _on_images(x: Expr, rearrange: Any, block: int) -> Expr:
    lead, image = ops.sizes(x)[:-3], ops.sizes(x)[-3:]
    images = x if x.rank == 4 else ops.reshape(x, [size_product(lead), *image])
    result: Expr = rearrange(images, block, channels_last=False, channels_outermost=True)
    return result if x.rank == 4 else ops.reshape(result, [*lead, *ops.sizes(result)[1:]])


@aten("pixel_shuffle")
def pixel_shuffle(x: Expr, upscale_factor: int) -> Expr:
    return _on_images(x, depth_to_space, upscale_factor)


@aten("pixel_unshuffle")
def pixel_unshuffle(x: Expr, downscale_factor: int) -> Expr:
    return _on_images(x, space_to_depth, downscale_factor)


@aten("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(x: Expr, groups: int) -> Expr:
    batch, channels, *rest = ops.sizes(x)
    return ops.reshape(ops.move_axis(ops.reshape(x, [batch, groups, channels // groups, *rest]), 1, 2), ops.sizes(x))


@aten("diag")
def diag(x: Expr, diagonal: int = 0) -> Expr:
    return diag_embed(x, diagonal) if x.rank == 1 else diagonal_part(x, diagonal)


@aten("diff")
def diff(x: Expr, n: int = 1, dim: int = -1, prepend: Expr | None = None, append: Expr | None = None) -> Expr:
    x = cat(list(filter(None, (prepend, x, append))), dim) if n else x
    length = x.shape[dim]
    for _ in range(min(n, length) if isinstance(length, int) else n):
        later, earlier = ops.slice_axis(x, dim, 1), ops.slice_axis(x, dim, 0, -1)
        x = ops.not_equal(later, earlier) if x.dtype == BOOL else later - earlier
    return x
