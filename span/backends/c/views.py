"""Tensors as strided views of buffers. Transposing, slicing and broadcasting one writes no code."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from span.ir.dtypes import Array, DType
from span.ir.expr import Expr

Sizes: TypeAlias = tuple[int, ...]
WORD_BITS = 32
# The ops that keep the order of the elements.
RESHAPES = ("reshape", "squeeze", "expand_dims")


@dataclass(eq=False)
class Buffer:
    """`size` elements in the arena, in the caller's memory, behind a block's local pointer, or among the weights.

    Weights have `data`. With `bits`, they are fields of that width in 32-bit words, the lowest first.
    """

    dtype: DType
    size: int
    home: Literal["arena", "caller", "local", "weights"]
    data: Array | None = None
    name: str = ""
    bits: int | None = None

    @property
    def per_word(self) -> int:
        return WORD_BITS // self.bits if self.bits else 1

    @property
    def unit(self) -> DType:
        """The dtype of the array in memory."""
        return np.dtype(np.uint32) if self.bits else self.dtype

    @property
    def nbytes(self) -> int:
        return -(-self.size // self.per_word) * self.unit.itemsize

    def units(self) -> Array:
        """That array, for a weight."""
        assert self.data is not None
        flat = np.ascontiguousarray(self.data).reshape(-1)
        if not self.bits:
            return flat
        fields = np.pad(flat.view(np.uint8) & (2**self.bits - 1), (0, -self.size % self.per_word))
        by_byte = fields.reshape(-1, 8 // self.bits) << np.arange(0, 8, self.bits, dtype=np.uint8)
        words: Array = np.bitwise_or.reduce(by_byte, axis=1).view("<u4").astype(np.uint32, copy=False)
        return words


@dataclass(frozen=True)
class View:
    """`strides` and `offset` count elements."""

    buffer: Buffer
    shape: Sizes
    strides: Sizes
    offset: int = 0

    @staticmethod
    def whole(buffer: Buffer, shape: Sequence[int], order: Sequence[int] | None = None) -> View:
        """All of `buffer`, whose axes lie in `order`, outermost first."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], step = step, step * max(shape[axis], 1)
        return View(buffer, tuple(shape), tuple(strides))

    @staticmethod
    def of(data: Array, name: str = "", bits: int | None = None) -> View:
        """A view of a new weight."""
        return View.whole(Buffer(data.dtype, data.size, "weights", data, name, bits), data.shape)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """The axes as they lie in memory, outermost first."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    @property
    def distinct_shape(self) -> Sizes:
        """The shape before it was broadcast."""
        return tuple(size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def extent(self) -> int:
        """The elements from its first to its last, if no stride is negative."""
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))

    def lies_like(self, other: View) -> bool:
        """Whether it would be the same view, if the two had one buffer."""
        ours, theirs = (view.broadcast(view.shape) for view in (self, other))
        is_alike = (self.dtype, self.buffer.size) == (other.dtype, other.buffer.size)
        return is_alike and replace(ours, buffer=other.buffer) == theirs

    def contents(self) -> Array:
        """The elements of a view of a weight, before it was broadcast."""
        assert self.buffer.data is not None
        flat = np.ascontiguousarray(self.buffer.data).reshape(-1)
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.ndarray(self.distinct_shape, flat.dtype, flat.view(np.uint8), self.offset * flat.itemsize, strides)

    def transposed(self, perm: Iterable[int]) -> View:
        axes = list(perm)
        return replace(self, shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))

    def with_last(self, axis: int) -> View:
        return self.transposed([*range(axis), *range(axis + 1, len(self.shape)), axis])

    def sliced(self, axis: int, positions: range) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(positions), strides[axis] * (positions.step if len(positions) > 1 else 1)
        offset = self.offset + (positions.start * self.strides[axis] if positions else 0)
        return View(self.buffer, tuple(shape), tuple(strides), offset)

    def broadcast(self, shape: Sequence[int]) -> View:
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return replace(self, shape=tuple(shape), strides=(*[0] * (len(shape) - len(own)), *own))

    def spread(self, axes: Iterable[int], shape: Sequence[int]) -> View:
        """This view's axes at the positions `axes` of `shape`, broadcast along the others."""
        strides = [0] * len(shape)
        for axis, size, stride in zip(axes, self.shape, self.strides, strict=True):
            strides[axis] = 0 if size == 1 else stride
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def try_reshape(self, shape: Sequence[int]) -> View | None:
        """None if the elements would have to move."""
        runs = [(size, stride) for size, (stride,) in _runs(self.shape, [self.strides])]
        strides = [0] * len(shape)
        for axis in reversed(range(len(shape))):
            if shape[axis] > 1 and self.size:
                size, strides[axis] = runs.pop()
                if size % shape[axis]:
                    return None
                if size > shape[axis]:
                    runs.append((size // shape[axis], strides[axis] * shape[axis]))
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def reshaped(self, shape: Sequence[int]) -> View:
        """For splitting axes, and for merging those that `merged` found."""
        view = self.try_reshape(shape)
        assert view is not None
        return view


# A tuple for a tuple; an optional is a flag and a value.
Value: TypeAlias = "View | tuple[Value, ...]"


def views_in(value: Value) -> Iterator[View]:
    if isinstance(value, View):
        yield value
    else:
        for field in value:
            yield from views_in(field)


def static_shape(expr: Expr) -> Sizes:
    shape = expr.tensor_type.static_shape
    assert shape is not None
    return shape


def merged(shape: Sizes, strides: Iterable[Sizes]) -> Sizes:
    """`shape` with as few axes as all these strides allow."""
    return (0,) if 0 in shape else tuple(size for size, _ in _runs(shape, list(strides)))


def _runs(shape: Sizes, strides: Sequence[Sizes]) -> list[tuple[int, Sizes]]:
    runs: list[tuple[int, Sizes]] = []
    for axis, size in enumerate(shape):
        if size != 1:
            steps = tuple(each[axis] for each in strides)
            continues = runs and runs[-1][1] == tuple(step * size for step in steps)
            runs.append((size * runs.pop()[0] if continues else size, steps))
    return runs
