"""Totals over some axes: what reductions, poolings, convolutions and matrix products have in common."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from span.backends.c.blocks import Block, Index, offset_of, times
from span.backends.c.formulas import Formula
from span.backends.c.views import Sizes, View
from span.ir.dtypes import DType
from span.ir.expr import Call, Expr


@dataclass(frozen=True)
class Border:
    """An axis of the input on which some windows reach into the padding, which is nowhere in memory.

    The offset of each element of `position` is the place on that axis. The input has `size` elements there, which
    are `stride` apart in memory and `spacing` places apart on the axis.
    """

    position: View
    size: int
    stride: int
    spacing: int = 1

    def map(self, change: Callable[[View], View]) -> Border:
        return replace(self, position=change(self.position))

    def locate(self, block: Block, index: Index) -> tuple[str, str]:
        """The condition that the input has an element at `index`, and what that adds to its offset."""
        place = block.declare("const ptrdiff_t", offset_of(self.position, index))
        inside = f"(size_t){place} <= {(self.size - 1) * self.spacing}" if self.size else "0"
        if self.spacing == 1:
            return inside, times(place, self.stride)
        return f"{inside} && {place} % {self.spacing} == 0", times(f"{place} / {self.spacing}", self.stride)


@contextlib.contextmanager
def inside(block: Block, borders: Sequence[Border], index: Index) -> Iterator[list[str]]:
    """Skips what falls in the padding, and gives the further terms of the offset of what does not."""
    places = [border.locate(block, index) for border in borders]
    with block.braces(f"if ({' && '.join(test for test, _ in places)})") if places else contextlib.nullcontext():
        yield [term for _, term in places]


def moved(block: Block, view: View, beyond: Sequence[str]) -> View:
    """`view`, with those further terms in the offset of every element."""
    first = block.element(View(view.buffer, (), (), view.offset), [], beyond=beyond)
    return replace(view, buffer=block.pointer(view.dtype, f"&{first}"), offset=0)


@dataclass(frozen=True)
class Accumulation:
    """For each position of `shape`, a total over all positions of `depth`.

    `operands` have the axes of both. A total of `dtype` starts as `initial`, and `step(*operands, total)`
    gives its next value. `arrange` takes a view shaped like the result of `call` to `shape`, whose
    last axis is vectorised, so the result is best stored with its axes in `order`. `borders` are those
    of the `data`. If it `is_unrolled`, the last axis of `depth` is written out rather than looped over.
    """

    call: Call
    shape: Sizes
    depth: Sizes
    operands: Sequence[Formula]
    initial: View
    step: Callable[..., str]
    dtype: DType
    arrange: Callable[[View], View]
    order: Sequence[int] | None = None
    _: KW_ONLY
    divisor: View | None = None
    borders: Sequence[Border] = ()
    is_unrolled: bool = False

    @property
    def exprs(self) -> list[Expr]:
        return [self.call, *(step for operand in self.operands for step in operand.steps)]

    @property
    def is_product(self) -> bool:
        return len(self.operands) > 1

    @property
    def data(self) -> View:
        return self.operands[0].views[0]

    @property
    def weights(self) -> View:
        """Those of a product, as they are stored."""
        return self.operands[1].views[0]

    @property
    def column_axis(self) -> int:
        return len(self.shape) - 1

    @property
    def looped_depth(self) -> Sizes:
        return self.depth[:-1] if self.is_unrolled else self.depth

    @property
    def unrolled_indices(self) -> list[list[str]]:
        """The end of the index of each term that one round of the loops adds."""
        return [[str(position)] for position in range(self.depth[-1])] if self.is_unrolled else [[]]

    @property
    def has_free_run(self) -> bool:
        """Whether the depth has a last axis, along which no border is crossed."""
        return self.level(self.borders) < len(self.depth)

    @property
    def inner_views(self) -> list[View]:
        """Those with the axes of `depth` too."""
        return [*(view for operand in self.operands for view in operand.views), *(b.position for b in self.borders)]

    @property
    def outer_views(self) -> list[View]:
        return [self.initial, *filter(None, [self.divisor])]

    def level(self, borders: Sequence[Border]) -> int:
        """How many axes of the depth it takes to tell whether a position is within these borders."""
        strides = [border.position.strides[len(self.shape) :] for border in borders]
        return max((axis + 1 for steps in strides for axis, step in enumerate(steps) if step), default=0)

    def terms(self, positions: range) -> Accumulation:
        """With only these positions of the depth's last axis."""
        sliced = self._with_inner(lambda view: view.sliced(len(view.shape) - 1, positions))
        return replace(sliced, depth=(*self.depth[:-1], len(positions)))

    def unrolled(self, count: int) -> Accumulation:
        """With that many terms in each round of the last loop, whose length it divides."""
        return replace(self.reshaped(self.shape, (*self.depth[:-1], self.depth[-1] // count, count)), is_unrolled=True)

    def reshaped(self, shape: Sizes, depth: Sizes) -> Accumulation:
        joint = self._with_inner(lambda view: view.reshaped(shape + depth))
        divisor = self.divisor and self.divisor.reshaped(shape)
        return replace(joint, shape=shape, depth=depth, initial=self.initial.reshaped(shape), divisor=divisor)

    def _with_inner(self, change: Callable[[View], View]) -> Accumulation:
        operands, borders = [each.map(change) for each in self.operands], [each.map(change) for each in self.borders]
        return replace(self, operands=operands, borders=borders)
