"""torch's conventions for axes and sizes, which many converters share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from span import ops
from span.ir.attributes import normal_axes, normal_axis
from span.ir.dims import UNKNOWN, provably_equal
from span.ir.dtypes import BOOL, is_integer
from span.ir.expr import Expr
from span.ir.known import known_dims
from span.ops.checks import broadcast_shapes
from span.ops.shapes import Size, index_scalar

_F = TypeVar("_F", bound=Callable[..., Any])


def wrap(dim: int, rank: int) -> int:
    """A tensor with no axes takes 0 and -1 all the same."""
    return normal_axis(dim, max(rank, 1))


def reduced_axes(x: Expr, dim: Sequence[int] | int | None) -> list[int]:
    """None and the empty list both mean every axis."""
    listed = [dim] if isinstance(dim, int) else dim
    return sorted(normal_axes(listed, x.rank)) if listed and x.rank else list(range(x.rank))


def per_axis(values: Sequence[Size] | Size, count: int) -> list[Any]:
    """One value stands for all the spatial axes."""
    listed = list(values) if isinstance(values, Sequence) else [values]
    return listed * count if len(listed) == 1 else listed


def scalar_as_vector(converter: _F) -> _F:
    """For an operator along one axis: a tensor with none counts as a vector of one, and so do its results."""

    @functools.wraps(converter)
    def convert(x: Expr, *arguments: Any, **named: Any) -> Any:
        if x.rank:
            return converter(x, *arguments, **named)
        results = converter(ops.reshape(x, [1]), *arguments, **named)
        return reshaped(results, []) if isinstance(results, Expr) else [reshaped(result, []) for result in results]

    return cast(_F, convert)


def batched(x: Expr, rank: int, apply: Callable[[Expr], Expr]) -> Expr:
    """`apply` on `x`, which may lack the batch axis that gives it this `rank`."""
    return apply(x) if x.rank == rank else ops.squeeze(apply(ops.expand_dims(x, axes=[0])), axes=[0])


def has_sizes(x: Expr, sizes: Sequence[Size]) -> bool:
    dims = [size if isinstance(size, int) else known_dims(size)[0] for size in sizes]
    return len(dims) == x.rank and all(map(provably_equal, x.shape, dims))


def reshaped(x: Expr, sizes: Sequence[Size]) -> Expr:
    return x if has_sizes(x, sizes) else ops.reshape(x, sizes)


def expanded(x: Expr, sizes: Sequence[Size]) -> Expr:
    return x if has_sizes(x, sizes) else ops.broadcast_to(x, sizes)


def permuted(x: Expr, perm: Sequence[int]) -> Expr:
    perm = normal_axes(perm, x.rank)
    return x if perm == tuple(range(x.rank)) else ops.transpose(x, perm=perm)


def flattened(x: Expr) -> Expr:
    return x if x.rank == 1 else ops.reshape(x, [-1])


def broadcast_sizes(*tensors: Expr) -> list[Size]:
    shape = broadcast_shapes(*(x.shape for x in tensors))
    sizes: list[Size] = []
    for axis, dim in enumerate(shape, -len(shape)):
        rivals = [x for x in tensors if x.rank >= -axis and x.shape[axis] != 1]
        decided = [x for x in rivals if dim is not UNKNOWN and x.shape[axis] == dim]
        found = [index_scalar(ops.size(x, axis)) for x in decided[:1] or rivals]
        sizes.append(
            dim if isinstance(dim, int) else functools.reduce(lambda a, b: ops.where(ops.equal(a, 1), b, a), found)
        )
    return sizes


def broadcast_all(*tensors: Expr) -> list[Expr]:
    sizes = broadcast_sizes(*tensors)
    return [expanded(x, sizes) for x in tensors]


def least(a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else ops.minimum(a, b)


def greatest(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else ops.maximum(a, b)


def on_numbers(apply: Callable[..., Expr], *tensors: Expr) -> Expr:
    """For an op that takes no bools: they go through it as bytes, and a result in bytes comes back as bools."""
    if tensors[0].dtype != BOOL:
        return apply(*tensors)
    result = apply(*(ops.cast(x, "uint8") for x in tensors))
    return ops.cast(result, BOOL) if is_integer(result.dtype) else result
