"""Sorting by a comparator. It is always stable, which the specification allows."""

from collections.abc import Sequence

from importers.common.nodes import Unsupported
from importers.common.stablehlo.bodies import Body, Traced, formula
from span import ops
from span.ir.attributes import normal_axis
from span.ir.dtypes import INT32
from span.ir.expr import Call, Expr
from span.ir.visit import walk

# Comparing all pairs takes memory in the square of this.
_MOST_COMPARED = 4096


def sort(inputs: Sequence[Expr], *, dimension: int, comparator: Body) -> list[Expr]:
    """The comparator takes two elements of the first input, then two of the second, and so on."""
    axis, doubled = normal_axis(dimension, inputs[0].rank), [x for x in inputs for _ in range(2)]
    traced = Traced(comparator, doubled)
    if _compares_keys(traced):
        (comparison,) = traced.everywhere(doubled)
        assert isinstance(comparison, Call)
        keys, descending = comparison.args[0], comparison.op is ops.greater
    else:
        keys, descending = _numbers_ahead(inputs, axis, traced), False
    order = ops.top_k(keys, ops.size(keys, axis), axis=axis, largest=descending)[1]
    return [ops.gather_elements(x, order, axis=axis) for x in inputs]


def _compares_keys(comparator: Traced) -> bool:
    """Whether it is `key(left) < key(right)`, or the same with `>`."""
    (result,) = comparator.results
    if not isinstance(result, Call) or result.op not in (ops.less, ops.greater):
        return False
    left, right = (formula(key, comparator.arguments[side::2]) for side, key in enumerate(result.args))
    return left == right and not set(comparator.arguments).isdisjoint(walk([result]))


def _numbers_ahead(inputs: Sequence[Expr], axis: int, comparator: Traced) -> Expr:
    """For each element, how many must come before it. That is a key for any strict weak order."""
    length, shape = inputs[0].shape[axis], ops.sizes(inputs[0])
    if not isinstance(length, int) or length > _MOST_COMPARED:
        raise Unsupported(f"with this comparator, the axis must have a known length of at most {_MOST_COMPARED}")
    pairs = [*shape[:axis], length, *shape[axis:]]
    sides = [ops.broadcast_to(ops.expand_dims(x, axes=[at]), pairs) for x in inputs for at in (axis + 1, axis)]
    return ops.reduce_sum(ops.cast(comparator.everywhere(sides)[0], INT32), axes=[axis])
