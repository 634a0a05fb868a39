"""Reductions along axes and over windows."""

from collections.abc import Callable, Sequence

from importers.common.nodes import Unsupported
from importers.common.stablehlo.bodies import Body, Traced
from importers.common.stablehlo.shapes import at_least_zero, pad, permuted
from span import ops
from span.ir.expr import Expr
from span.ir.op import Op
from span.ops.shapes import Size, size_product

_REDUCTION_OF: dict[Op[...] | None, Callable[..., Expr]] = {
    ops.add: ops.reduce_sum,
    ops.logical_and: ops.reduce_all,
    ops.logical_or: ops.reduce_any,
    ops.maximum: ops.reduce_max,
    ops.minimum: ops.reduce_min,
    ops.multiply: ops.reduce_prod,
}


def reduce(inputs: Sequence[Expr], init_values: Sequence[Expr], *, dimensions: Sequence[int], body: Body) -> list[Expr]:
    """The initial values count once, ahead of the elements."""
    if any(inputs[0].shape[axis] == 0 for axis in dimensions):
        shape = [size for axis, size in enumerate(ops.sizes(inputs[0])) if axis not in dimensions]
        return [ops.broadcast_to(value, shape) for value in init_values]
    traced = Traced(body, [*inputs, *inputs])
    return _after(init_values, _combined(inputs, sorted(dimensions), traced), traced)


def reduce_window(
    inputs: Sequence[Expr],
    init_values: Sequence[Expr],
    *,
    window_dimensions: Sequence[Size],
    window_strides: Sequence[Size] = (),
    base_dilations: Sequence[int] = (),
    window_dilations: Sequence[Size] = (),
    padding: Sequence[tuple[int, int]] = (),
    body: Body,
) -> list[Expr]:
    """A window is reduced one axis at a time. Taking the last first keeps its elements in order."""
    low, high, gaps = [pair[0] for pair in padding], [pair[1] for pair in padding], [n - 1 for n in base_dilations]
    values = [
        pad(x, value, edge_padding_low=low, edge_padding_high=high, interior_padding=gaps)
        for x, value in zip(inputs, init_values, strict=True)
    ]
    traced, ones = Traced(body, [*inputs, *inputs]), [1] * inputs[0].rank
    geometry = list(zip(window_dimensions, window_strides or ones, window_dilations or ones, strict=True))
    for axis, (size, stride, dilation) in reversed(list(enumerate(geometry))):
        if (size, stride) != (1, 1):
            count = at_least_zero((ops.size(values[0], axis) - (size - 1) * dilation - 1) // stride + 1)
            taps = ops.expand_dims(ops.iota(count) * stride, axes=[1]) + ops.iota(size) * dilation
            values = _combined([ops.gather(x, taps, axis=axis) for x in values], [axis + 1], traced)
    return _after(init_values, values, traced)


def _after(init_values: Sequence[Expr], values: Sequence[Expr], body: Traced) -> list[Expr]:
    scalars = [ops.reshape(value, []) if value.rank else value for value in init_values]
    if (op := body.only_op) and op in _REDUCTION_OF:
        return [op(values[0], scalars[0])]
    return body.everywhere([*(ops.broadcast_to(value, ops.sizes(values[0])) for value in scalars), *values])


def _combined(values: Sequence[Expr], axes: Sequence[int], body: Traced) -> list[Expr]:
    """A body that is no single op joins neighbours, over and over, until one element is left."""
    if body.only_op in _REDUCTION_OF:
        return [_REDUCTION_OF[body.only_op](values[0], axes=axes)]
    kept = [axis for axis in range(values[0].rank) if axis not in axes]
    count = size_product(ops.size(values[0], axis) for axis in axes)
    if not isinstance(count, int):
        raise Unsupported("with this body, the number of elements must be known at import; give the input's shape")
    rows = [ops.reshape(permuted(x, [*axes, *kept]), [count, *(ops.size(x, axis) for axis in kept)]) for x in values]
    while count > 1:
        paired = count - count % 2
        joined = body.everywhere([ops.slice_axis(x, 0, first, paired, 2) for first in (0, 1) for x in rows])
        if count % 2:
            joined = [ops.concat([new, ops.slice_axis(old, 0, paired)]) for new, old in zip(joined, rows, strict=True)]
        rows, count = joined, (count + 1) // 2
    return [ops.squeeze(x, axes=[0]) for x in rows]
