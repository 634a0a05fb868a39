"""Reading the operands that carry axes and sizes, whether they are known at import or only at run time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from importers.common.nodes import Unsupported
from importers.common.static import try_static
from importers.onnx.graph import Node
from span import ops
from span.ir.attributes import normal_axes
from span.ir.dtypes import INT64
from span.ir.expr import Expr, const
from span.ir.known import concrete
from span.ops.shapes import Size, index_scalar

_HIGHEST_RANK = 64
_T = TypeVar("_T")
# Axes that were once an attribute, and are an operand in later opsets.
AxesOperand = Expr | Sequence[int]


def choice(attribute: str, value: object, meanings: Mapping[Any, _T]) -> _T:
    """What an attribute's value stands for. A value that a later opset adds is refused, never taken for another."""
    if value not in meanings:
        raise Unsupported(f"its {attribute} is {value!r}, which is not one of {', '.join(map(repr, meanings))}")
    return meanings[value]


def flag(attribute: str, value: int) -> bool:
    """Some of onnxruntime's kernels take any value but 1 as false, and others any but 0 as true."""
    return choice(attribute, value, {0: False, 1: True})


def refuse_if_set(**options: object) -> None:
    for name, value in options.items():
        if value:
            raise Unsupported(f"this setting of {name} is not supported")


def scalar(x: Expr) -> Expr:
    """Exporters often store a scalar as a vector of one."""
    return ops.reshape(x, []) if x.rank else x


def vector(x: Expr) -> Expr:
    return x if x.rank == 1 else ops.reshape(x, [-1])


def as_size(x: Expr) -> Size:
    known = concrete(x)
    return index_scalar(x) if known is None else int(known.item())


def is_given(x: Expr | None) -> bool:
    """An optional operand may also be left out by making it empty."""
    return x is not None and 0 not in x.shape


def with_length(x: Expr, length: int) -> Expr:
    """A vector whose length the other operands settle."""
    return x if x.shape == (length,) else ops.reshape(x, [length])


def shape_operand(shape: Expr, node: Node) -> Expr:
    """A vector with an element for each axis of the node's result."""
    shape = vector(shape)
    return with_length(shape, axis_count(shape) if isinstance(shape.shape[0], int) else node.declared_rank())


def axis_count(per_axis: Expr) -> int:
    """The length of a vector that has an element for each of some axes."""
    count = vector(per_axis).shape[0]
    if not isinstance(count, int):
        raise Unsupported("its number of axes is only known at run time; fix the inputs' sizes with shape=")
    if count > _HIGHEST_RANK:
        raise ValueError(f"{count:,} axes are more than the {_HIGHEST_RANK} that a tensor may have")
    return count


def known_ints(values: AxesOperand) -> list[int] | None:
    if not isinstance(values, Expr):
        return list(values)
    if 0 in values.shape:
        return []
    known = try_static(values)
    return None if known is None else [int(value) for value in known.flat]


def is_known_to_be(x: Expr, value: float) -> bool:
    known = concrete(x)
    return known is not None and bool((known == value).all())


def axis_mask(axes: Expr, rank: int) -> Expr:
    """A bool for each of `rank` axes: whether `axes` names it."""
    named = ops.cast(vector(axes), INT64)
    return ops.reduce_any(ops.one_hot(ops.where(ops.less(named, 0), named + rank, named), rank), axes=[0])


def on_masked_axes(x: Expr, mask: Expr, apply: Callable[[Expr, int], Expr]) -> Expr:
    """`apply(x, axis)`, which keeps the rank, for each axis that the mask has at run time."""

    def step(x: Expr, axis: int) -> Expr:
        return ops.cond(ops.select(mask, 0, axis), lambda: [apply(x, axis)], lambda: [x])[0]

    for axis in range(axis_count(mask)):
        x = step(x, axis)
    return x


def on_axis(x: Expr, axis: Expr, apply: Callable[[Expr, int], Expr]) -> Expr:
    """`apply(x, axis)`, for an axis that may only be known at run time."""
    known = known_ints(axis)
    if known is None:
        return on_masked_axes(x, axis_mask(axis, x.rank), apply)
    [only] = normal_axes(known, x.rank)
    return apply(x, only)


def remaining_rank(x: Expr, axes: Expr, node: Node) -> int:
    """The rank of `x` without these axes."""
    count = vector(axes).shape[0]
    return x.rank - count if isinstance(count, int) else node.declared_rank()


def drop_masked_axes(x: Expr, mask: Expr, rank: int) -> Expr:
    # Ties keep their order, so these are the other axes, first to last.
    _, kept = ops.top_k(ops.cast(mask, INT64), rank, largest=False)
    return ops.reshape(x, ops.gather(ops.shape_of(x), kept, axis=0))


def spread_over_axes(values: Expr, axes: Expr, rank: int, default: int) -> Expr:
    """A vector with an element for every axis, from one for each of the run-time `axes`."""
    return ops.scatter_elements(const([default] * rank, INT64), vector(axes), ops.cast(values, INT64), axis=0)
