"""Moving blocks of pixels between the spatial axes and the batch or the channels."""

from collections.abc import Sequence
from typing import TypeVar

from span import ops
from span.ir.expr import Expr
from span.ops.shapes import Size, size_product, vector_sizes

_T = TypeVar("_T")


def padding_sides(pairs: Expr) -> tuple[list[Size], list[Size]]:
    """The two columns of a matrix that holds (before, after) for each axis."""
    widths = vector_sizes(ops.reshape(pairs, [-1]))
    return widths[::2], widths[1::2]


def space_to_batch(
    x: Expr, block: Sequence[int], before: Sequence[Size], after: Sequence[Size], value: Expr | None = None
) -> Expr:
    """Pads the axes after the first, then makes a batch entry of each position in the block."""
    count = len(block)
    x = _pad_after_batch(x, before, after, value)
    batch, *rest = ops.sizes(x)
    reduced = [length // step for length, step in zip(rest, block, strict=False)]
    split = ops.reshape(x, [batch, *_interleaved(reduced, block), *rest[count:]])
    perm = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, split.rank)]
    return ops.reshape(ops.transpose(split, perm=perm), [size_product([batch, *block]), *reduced, *rest[count:]])


def batch_to_space(x: Expr, block: Sequence[int], before: Sequence[Size], after: Sequence[Size]) -> Expr:
    """The inverse of `space_to_batch`: `before` and `after` are cropped."""
    count = len(block)
    stacked, *rest = ops.sizes(x)
    batch = stacked // size_product(block)
    split = ops.reshape(x, [*block, batch, *rest])
    perm = [count, *_interleaved(range(count + 1, 2 * count + 1), range(count)), *range(2 * count + 1, split.rank)]
    enlarged = [length * step for length, step in zip(rest, block, strict=False)]
    whole = ops.reshape(ops.transpose(split, perm=perm), [batch, *enlarged, *rest[count:]])
    return _pad_after_batch(whole, [-width for width in before], [-width for width in after])


def space_to_depth(x: Expr, block: int, *, channels_last: bool, channels_outermost: bool = False) -> Expr:
    """Stacks each square of an image along its channels.

    The new channels run over (row, column, old channel); with `channels_outermost`, over (old
    channel, row, column), which is PyTorch's order and ONNX's "CRD".
    """
    n, c, h, w = _image_sizes(x, channels_last)
    extent = {"n": n, "c": c, "h": h // block, "w": w // block, "i": block, "j": block}
    spread, stacked = _layouts(channels_last, channels_outermost)
    return _rearranged(x, spread, stacked, extent)


def depth_to_space(x: Expr, block: int, *, channels_last: bool, channels_outermost: bool = False) -> Expr:
    """The inverse of `space_to_depth`."""
    n, c, h, w = _image_sizes(x, channels_last)
    extent = {"n": n, "c": c // block**2, "h": h, "w": w, "i": block, "j": block}
    spread, stacked = _layouts(channels_last, channels_outermost)
    return _rearranged(x, stacked, spread, extent)


def _image_sizes(x: Expr, channels_last: bool) -> list[Size]:
    if x.rank != 4:
        raise ValueError(f"it takes a batch of images, of rank 4, not {x.type}")
    return [ops.size(x, axis) for axis in ((0, 3, 1, 2) if channels_last else range(4))]


def _layouts(channels_last: bool, channels_outermost: bool) -> tuple[list[str], list[str]]:
    """The factors of each axis, with the block (i, j) in the spatial axes and in the channels."""
    depth = "cij" if channels_outermost else "ijc"
    if channels_last:
        return ["n", "hi", "wj", "c"], ["n", "h", "w", depth]
    return ["n", "c", "hi", "wj"], ["n", depth, "h", "w"]


def _rearranged(x: Expr, source: list[str], target: list[str], extent: dict[str, Size]) -> Expr:
    factors = "".join(source)
    split = ops.reshape(x, [extent[factor] for factor in factors])
    moved = ops.transpose(split, perm=[factors.index(factor) for factor in "".join(target)])
    return ops.reshape(moved, [size_product(extent[factor] for factor in axis) for axis in target])


def _interleaved(first: Sequence[_T], second: Sequence[_T]) -> list[_T]:
    return [item for pair in zip(first, second, strict=True) for item in pair]


def _pad_after_batch(x: Expr, before: Sequence[Size], after: Sequence[Size], value: Expr | None = None) -> Expr:
    if all(width == 0 for width in (*before, *after)):
        return x
    rest = [0] * (x.rank - 1 - len(before))
    return ops.pad(x, [0, *before, *rest], [0, *after, *rest], value)
