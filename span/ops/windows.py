"""The geometry that convolution and pooling share: layouts, padding and sliding windows."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from span.ir import dims
from span.ir.dims import Dim, Shape
from span.ir.dtypes import Array
from span.ir.expr import Expr
from span.ir.op import Op
from span.ops.shapes import move_axis

Pairs: TypeAlias = Sequence[tuple[int, int]]


def _per_axis(values: Sequence[int] | int, args: Sequence[Expr]) -> tuple[int, ...]:
    count = args[0].rank - 2
    given = (values,) * count if isinstance(values, int) else tuple(map(operator.index, values))
    if count < 1 or len(given) != count or min(given) < 1:
        raise ValueError(f"{values} must hold one positive size for each of {max(count, 0)} spatial axes")
    return given


def _padding(padding: Pairs | str | int, args: Sequence[Expr]) -> Pairs | str:
    count = args[0].rank - 2
    if padding in ("same", "same_lower"):
        return str(padding)
    pairs: Any = [(padding, padding)] * count if isinstance(padding, int) else padding
    if isinstance(pairs, str) or len(pairs) != count:
        raise ValueError(f'padding is "same", "same_lower" or a pair for each of {count} axes, not {padding!r}')
    return tuple((operator.index(low), operator.index(high)) for low, high in pairs)


# One value for each spatial axis; an int stands for all of them.
PerAxis: TypeAlias = Annotated[Sequence[int] | int, _per_axis]
# (before, after) for each spatial axis. "same" gives ceil(size / stride) outputs and puts an odd
# element of padding after; "same_lower" puts it before.
Padding: TypeAlias = Annotated[Pairs | Literal["same", "same_lower"] | int, _padding]


def split_layout(shape: Shape, channels_last: bool) -> tuple[Dim, Dim, Shape]:
    """Batch, channels and the spatial sizes."""
    return (shape[0], shape[-1], shape[1:-1]) if channels_last else (shape[0], shape[1], shape[2:])


def join_layout(batch: Dim, channels: Dim, spatial: Sequence[Dim], channels_last: bool) -> Shape:
    return (batch, *spatial, channels) if channels_last else (batch, channels, *spatial)


def channels_first_form(op: Op[...]) -> Callable[..., Expr | None]:
    """The decomposition of a spatial op: with channels last it is transpose, op, transpose."""

    def decompose(x: Expr, *rest: Expr, channels_last: bool, **attrs: Any) -> Expr | None:
        return move_axis(op(move_axis(x, -1, 1), *rest, **attrs), 1, -1) if channels_last else None

    return decompose


@dataclass(frozen=True)
class Window:
    """A window that slides over the spatial axes. With `ceil_mode`, the last one may hang over the end."""

    size: Any
    strides: Any
    padding: Any
    dilations: Any
    ceil_mode: bool = False

    @property
    def extents(self) -> list[Any]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations, strict=True)]

    def output_sizes(self, spatial: Sequence[Dim]) -> list[Any]:
        if isinstance(self.padding, str):
            return list(map(dims.ceil_div, spatial, self.strides))
        outputs = []
        for length, extent, stride, (low, high) in zip(spatial, self.extents, self.strides, self.padding, strict=True):
            slack = length + low + high - extent
            count = (dims.ceil_div(slack, stride) if self.ceil_mode else slack // stride) + 1
            if self.ceil_mode:
                # A window must start inside the input or its leading padding.
                count = dims.minimum(count, dims.ceil_div(length + low, stride))
            if isinstance(count, int) and (count < 0 or (count == 0 and length != 0)):
                raise ValueError(f"a window of {extent} does not fit in {length + low + high} elements")
            outputs.append(count)
        return outputs

    def pads(self, spatial: Sequence[int]) -> list[tuple[int, int]]:
        """The padding as numbers, without what `ceil_mode` adds."""
        if not isinstance(self.padding, str):
            return list(self.padding)
        totals = [max(needed - length, 0) for needed, length in zip(self.reach(spatial), spatial, strict=True)]
        lows = [(total + (self.padding == "same_lower")) // 2 for total in totals]
        return [(low, total - low) for low, total in zip(lows, totals, strict=True)]

    def reach(self, spatial: Sequence[int]) -> list[int]:
        """How many padded elements the windows cover on each axis."""
        per_axis = zip(self.output_sizes(spatial), self.strides, self.extents, strict=True)
        return [max((count - 1) * stride + extent, 0) for count, stride, extent in per_axis]

    def padded(self, x: Array, first_axis: int, fill: float) -> Array:
        """`x`, whose spatial axes start at `first_axis`, padded or cut to just what the windows cover."""
        spatial = x.shape[first_axis : first_axis + len(self.size)]
        return place(x, first_axis, [low for low, _ in self.pads(spatial)], self.reach(spatial), fill)

    def taps(self, outputs: Sequence[int], first_axis: int) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
        """Each position in the window, with the index of the padded elements that fall under it."""
        for tap in itertools.product(*map(range, self.size)):
            per_axis = zip(tap, self.dilations, self.strides, outputs, strict=True)
            yield tap, (slice(None),) * first_axis + tuple(slice(t * d, t * d + n * s, s) for t, d, s, n in per_axis)


def place(x: Array, first_axis: int, offsets: Sequence[int], lengths: Sequence[int], fill: float) -> Array:
    """`x` put at `offsets` in spatial axes of the given `lengths`; what falls outside is dropped."""
    lead = (slice(None),) * first_axis
    per_axis = list(zip(offsets, x.shape[first_axis:], lengths, strict=False))
    kept = x[lead + tuple(slice(max(-at, 0), max(min(n, length - at), 0)) for at, n, length in per_axis)]
    shape = (*x.shape[:first_axis], *lengths, *x.shape[first_axis + len(lengths) :])
    if kept.shape == shape:
        return kept
    result = np.full(shape, fill, x.dtype)
    result[
        lead + tuple(slice(max(at, 0), max(at, 0) + n) for at, n in zip(offsets, kept.shape[first_axis:], strict=False))
    ] = kept
    return result
