"""Cumulative sums and products in either direction."""

from span import ops
from span.ir.attributes import normal_axis
from span.ir.expr import Expr


def running_total(x: Expr, axis: int, *, product: bool = False, exclusive: bool = False, reverse: bool = False) -> Expr:
    """With `exclusive`, each total leaves out the element at its own position."""
    axis = normal_axis(axis, x.rank)
    if reverse:
        x = ops.flip(x, [axis])
    if exclusive:
        shift = [int(at == axis) for at in range(x.rank)]
        x = ops.pad(x, shift, [-width for width in shift], 1 if product else None)
    totals = (ops.cumprod if product else ops.cumsum)(x, axis=axis)
    return ops.flip(totals, [axis]) if reverse else totals
