"""The order in which one tensor holds the elements of another, whatever reshapes and transposes lie between them.

An order is a walk: counting through its modes, last one fastest, visits the first tensor's elements in turn, and the
strides say where each of them lies in the second. Every chain of moves with the same effect has the same order, and
the identity is the empty one. Where sizes do not divide, a chain has no order, and these functions give None.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from span.ir.dtypes import Array

Shape: TypeAlias = tuple[int, ...]


class Mode(NamedTuple):
    size: int
    stride: int


Order: TypeAlias = tuple[Mode, ...]


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def as_order(modes: Iterable[tuple[int, int]]) -> Order:
    joined: list[Mode] = []
    for size, stride in modes:
        if joined and joined[-1].stride == size * stride:
            joined[-1] = Mode(joined[-1].size * size, stride)
        elif size > 1:
            joined.append(Mode(size, stride))
    return () if len(joined) == 1 and joined[0].stride == 1 else tuple(joined)


def transposition(shape: Sequence[int], perm: Sequence[int]) -> Order:
    """From a transpose's result to its operand, which has this `shape`."""
    strides = strides_of(shape)
    return () if 0 in shape else as_order((shape[axis], strides[axis]) for axis in perm)


def overlaps(mode: Mode, shape: Sequence[int]) -> list[tuple[int, Mode]] | None:
    """The parts of `mode` that fall on each axis of a tensor, with their strides along that axis."""
    parts = []
    end = mode.size * mode.stride
    for axis, (size, stride) in enumerate(zip(shape, strides_of(shape), strict=True)):
        low, high = max(stride, mode.stride), min(size * stride, end)
        if low < high:
            if low % stride or low % mode.stride or high % low or size * stride % high or end % high:
                return None
            parts.append((axis, Mode(high // low, low // stride)))
    return parts


def section(order: Order, mode: Mode) -> list[Mode] | None:
    """Where a mode of the first tensor, such as one of its axes, lies in the second."""
    if not order:
        return [mode]
    parts = overlaps(mode, [size for size, _ in order])
    return None if parts is None else [Mode(size, stride * order[at].stride) for at, (size, stride) in parts]


def chained(*orders: Order | None) -> Order | None:
    """The order from the first tensor of the first to the second tensor of the last."""
    result: Order = ()
    for order in orders:
        if order is None:
            return None
        sections = [section(order, mode) for mode in result] if result else [list(order)]
        if None in sections:
            return None
        result = as_order(mode for modes in sections for mode in modes or ())
    return result


def inverse(order: Order) -> Order:
    own = strides_of([size for size, _ in order])
    return as_order((order[at].size, own[at]) for at in _by_stride(order))


def walked(array: Array, modes: Sequence[Mode]) -> Array:
    """The elements of `array` as the walk visits them, with an axis for each mode. A stride of 0 gets an axis of 1."""
    if not modes:
        return array.reshape(-1)
    stored = list(_by_stride(modes))
    sizes = [modes[at].size if modes[at].stride else 1 for at in stored]
    return array.reshape(sizes).transpose([stored.index(at) for at in range(len(modes))])


def _by_stride(modes: Sequence[Mode]) -> Iterator[int]:
    return iter(sorted(range(len(modes)), key=lambda at: -modes[at].stride))
