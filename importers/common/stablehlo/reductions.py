"""Reductions along axes."""

from collections.abc import Callable, Sequence

from importers.common.nodes import Unsupported
from importers.common.stablehlo.bodies import Body, Traced
from importers.common.stablehlo.shapes import permuted, scalar
from span import ops
from span.ir.dtypes import is_float, is_integer
from span.ir.expr import Call, Expr
from span.ir.known import concrete
from span.ir.op import Op
from span.ops.reductions import value_range
from span.ops.shapes import size_product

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
    extreme = _extreme_and_position(inputs, init_values, dimensions, traced)
    return extreme or after_initial(init_values, combined(inputs, sorted(dimensions), traced), traced)


def is_identity(value: Expr, op: Op[...] | None) -> bool:
    """Whether `value` is known to leave the other operand of `op` as it is."""
    known = concrete(value)
    if known is None:
        return False
    if op in (ops.maximum, ops.minimum):
        return bool(known.item() == value_range(value.dtype)[op is ops.minimum])
    identities: dict[Op[...] | None, int] = {ops.add: 0, ops.logical_or: 0, ops.multiply: 1, ops.logical_and: 1}
    return op in identities and bool(known.item() == identities[op])


def after_initial(init_values: Sequence[Expr], values: Sequence[Expr], body: Traced) -> list[Expr]:
    """The body of the initial values and what the elements gave."""
    scalars = list(map(scalar, init_values))
    if (op := body.only_op) and op in _REDUCTION_OF:
        return [values[0] if is_identity(scalars[0], op) else op(values[0], scalars[0])]
    return body.everywhere([*(ops.broadcast_to(value, ops.sizes(values[0])) for value in scalars), *values])


def combined(values: Sequence[Expr], axes: Sequence[int], body: Traced) -> list[Expr]:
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


def _extreme_and_position(
    inputs: Sequence[Expr], init_values: Sequence[Expr], dimensions: Sequence[int], body: Traced
) -> list[Expr] | None:
    """The results of a reduction of values and their positions, if it is the one that JAX writes for an argmax."""
    if len(inputs) != 2 or len(dimensions) != 1 or not (is_float(inputs[0].dtype) or is_integer(inputs[0].dtype)):
        return None
    (values, positions), (axis,) = inputs, dimensions
    if (
        not is_integer(positions.dtype)
        or not _counts_along(positions, axis)
        or not is_identity(init_values[1], ops.add)
    ):
        return None
    value, position, other, other_position = body.arguments
    for beats, op, find in ((ops.greater, ops.maximum, ops.argmax), (ops.less, ops.minimum, ops.argmin)):
        wins = ops.logical_or(beats(value, other), ops.not_equal(value, value))
        leads = ops.logical_or(wins, ops.logical_and(ops.equal(value, other), ops.less(position, other_position)))
        chosen = [ops.where(wins, value, other), ops.where(leads, position, other_position)]
        if is_identity(init_values[0], op) and body.computes(chosen):
            return [_REDUCTION_OF[op](values, axes=[axis]), ops.cast(find(values, axis=axis), positions.dtype)]
    return None


def _counts_along(x: Expr, axis: int) -> bool:
    """Whether `x` is what `iota` makes for this axis."""
    length, trailing = x.shape[axis], x.rank - 1 - axis
    for label in ("broadcast_to", "expand_dims", "cast"):
        if isinstance(x, Call) and x.label == label and 0 not in x.attrs.get("axes", ()):
            trailing -= len(x.attrs.get("axes", ()))
            x = x.args[0]
    return x.label == "iota" and trailing == 0 and x.shape == (length,)
