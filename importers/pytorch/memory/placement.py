"""Where a model's own tensors lie in memory, so that those which overlap can be one piece of state."""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from importers.common.nodes import Unsupported
from importers.pytorch.memory.layouts import strides_are_contiguous
from span import ops
from span.ir.dtypes import Array, DType
from span.ir.expr import Expr
from span.ops.shapes import along_axis, index_scalar


@dataclass(frozen=True)
class Placement:
    """`start` counts bytes within `memory`, and `strides` count elements. Tied weights have equal placements."""

    memory: Hashable
    start: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    # Whether torch gives it a storage offset.
    is_offset: bool = field(default=False, compare=False)

    @property
    def stop(self) -> int:
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.start + (last + 1) * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        return bool(strides_are_contiguous(self.shape, self.strides))

    @property
    def repeats(self) -> bool:
        """Whether several of its elements are one."""
        return not self.is_contiguous and np.unique(self.places(self.start)).size < math.prod(self.shape)

    def overlaps(self, other: "Placement") -> bool:
        if self.memory != other.memory or self.stop <= other.start or other.stop <= self.start:
            return False
        if not self.is_aligned_with(other) or (self.is_contiguous and other.is_contiguous):
            return True
        return bool(np.isin(self.places(self.start), other.places(self.start)).any())

    def is_aligned_with(self, other: "Placement") -> bool:
        return self.dtype == other.dtype and (self.start - other.start) % self.dtype.itemsize == 0

    def places(self, origin: int) -> Array:
        """How many elements after the byte `origin` each of its own lies."""
        steps = (axis * stride for axis, stride in zip(np.indices(self.shape, sparse=True), self.strides, strict=True))
        return np.asarray(sum(steps, (self.start - origin) // self.dtype.itemsize))


def overlapping_groups(placements: Iterable[Placement]) -> list[list[Placement]]:
    """Each placement with all that it overlaps, directly or through others."""
    groups: list[list[Placement]] = []
    unfinished: list[list[Placement]] = []
    for placement in sorted(placements, key=lambda item: (str(item.memory), item.start)):
        near = [
            any(item.memory == placement.memory and item.stop > placement.start for item in group)
            for group in unfinished
        ]
        groups += [group for group, is_near in zip(unfinished, near, strict=True) if not is_near]
        unfinished = list(itertools.compress(unfinished, near))
        joined = [group for group in unfinished if any(map(placement.overlaps, group))]
        unfinished = [group for group in unfinished if group not in joined]
        unfinished.append([*itertools.chain(*joined), placement])
    return groups + unfinished


@dataclass(frozen=True)
class SharedMemory:
    """The stretch of memory, from the byte `start`, that some overlapping tensors lie in. `owner` is all of it."""

    name: str
    start: int
    initial: Array
    owner: Placement | None

    @staticmethod
    def under(tensors: Mapping[Placement, tuple[str, Array]]) -> "SharedMemory":
        """`tensors` gives the name and the elements of each."""
        first, names = next(iter(tensors)), [name for name, _ in tensors.values()]
        if not all(map(first.is_aligned_with, tensors)):
            raise Unsupported(f"{' and '.join(names)} read one memory as different dtypes, and it is changed in place")
        start, stop = min(tensor.start for tensor in tensors), max(tensor.stop for tensor in tensors)
        for placement, (name, data) in tensors.items():
            if placement.is_contiguous and (placement.start, placement.stop) == (start, stop):
                return SharedMemory(name, start, data, placement)
        initial = np.zeros((stop - start) // first.dtype.itemsize, first.dtype)
        for placement, (_, data) in tensors.items():
            initial[placement.places(start)] = data
        return SharedMemory("+".join(names), start, initial, None)

    def offset_of(self, placement: Placement) -> int:
        return (placement.start - self.start) // placement.dtype.itemsize

    def view(self, placement: Placement, memory: Expr) -> Expr:
        """The tensor at `placement`, given the value of the whole."""
        places = index_scalar(self.offset_of(placement))
        for axis, (size, stride) in enumerate(zip(placement.shape, placement.strides, strict=True)):
            places = places + along_axis(ops.iota(size) * stride, axis, len(placement.shape))
        return ops.gather(ops.reshape(memory, [-1]), places, axis=0)
