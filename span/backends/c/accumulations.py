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


@dataclass(frozen=True)
class Accumulation:
    """For each position of `shape`, a total over all positions of `depth`.

    `operands` have the axes of both. A total of `dtype` starts as `initial`, and `step(*operands, total)`
    gives its next value. `arrange` takes a view shaped like the result of `call` to `shape`, whose
    last axis is vectorised, so the result is best stored with its axes in `order`. `borders` are those
    of the first operand's first leaf.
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

    @property
    def exprs(self) -> list[Expr]:
        return [self.call, *(step for operand in self.operands for step in operand.steps)]

    @property
    def is_product(self) -> bool:
        return len(self.operands) > 1

    @property
    def inner_views(self) -> list[View]:
        """Those with the axes of `depth` too."""
        return [*(view for operand in self.operands for view in operand.views), *(b.position for b in self.borders)]

    @property
    def outer_views(self) -> list[View]:
        return [self.initial, *filter(None, [self.divisor])]

    def reshaped(self, shape: Sizes, depth: Sizes) -> Accumulation:
        def joint(view: View) -> View:
            return view.reshaped(shape + depth)

        return replace(
            self,
            shape=shape,
            depth=depth,
            operands=[operand.map(joint) for operand in self.operands],
            initial=self.initial.reshaped(shape),
            divisor=self.divisor and self.divisor.reshaped(shape),
            borders=[border.map(joint) for border in self.borders],
        )
