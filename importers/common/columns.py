"""Putting sliding blocks back into an image."""

from collections.abc import Sequence

from span import ops
from span.ir.expr import Expr
from span.ops.shapes import Size, along_axis, size_product


def columns_to_image(
    x: Expr,
    image: Sequence[Size],
    block: Sequence[Size],
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[tuple[int, int]],
) -> Expr:
    """From (batch, channels * block elements, blocks) to (batch, channels, *image). Overlaps add up."""
    count = len(image)
    padded = [length + low + high for length, (low, high) in zip(image, padding, strict=True)]
    flat: Size = 0
    for axis, (length, taps, stride, dilation) in enumerate(zip(padded, block, strides, dilations, strict=True)):
        blocks = (length - (taps - 1) * dilation - 1) // stride + 1
        within = along_axis(ops.iota(taps) * dilation, axis, 2 * count)
        flat = flat * length + within + along_axis(ops.iota(blocks) * stride, count + axis, 2 * count)
    assert isinstance(flat, Expr)
    batch, channels = ops.size(x, 0), ops.size(x, 1) // size_product(block)
    updates = ops.move_axis(ops.reshape(x, [batch, channels, size_product(block) * ops.size(x, 2)]), 2, 0)
    blank = ops.full([size_product(padded), batch, channels], 0, x.dtype)
    sums = ops.scatter_nd(blank, ops.reshape(flat, [-1, 1]), updates, combine="add")
    whole = ops.reshape(ops.move_axis(sums, 0, 2), [batch, channels, *padded])
    if not any(map(any, padding)):
        return whole
    return ops.pad(whole, [0, 0, *(-low for low, _ in padding)], [0, 0, *(-high for _, high in padding)])
