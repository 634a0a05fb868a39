"""The two loop nests that most of a model becomes: a formula for each element, and a tiled accumulation."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from span.backends.c import scalars
from span.backends.c.blocks import Block, Index, plus
from span.backends.c.element_types import value_type
from span.backends.c.views import Sizes, View, merged
from span.ir.dtypes import INT32, DType
from span.ir.expr import Call, Expr
from span.ir.spans import Span

# A tile's totals should fill the vector registers, and its rows be whole vectors.
LANES = 16
_WIDEST_TILE = 64
_TILE_TOTALS = 128
_WORD = 4


@dataclass(frozen=True)
class Formula:
    """Elementwise `steps`, operands first, on `leaves` that are all broadcast to one shape.

    A leaf in `bytes_of` is a view of words, which hold the bytes along its last axis.
    """

    result: Expr | None
    leaves: Mapping[Expr | None, View]
    steps: Sequence[Call] = ()
    bytes_of: Mapping[Expr | None, DType] = field(default_factory=dict)

    @staticmethod
    def of(view: View) -> Formula:
        return Formula(None, {None: view})

    @property
    def views(self) -> list[View]:
        return list(self.leaves.values())

    @property
    def span(self) -> Span | None:
        return self.steps[-1].span if self.steps else None

    def map(self, change: Callable[[View], View]) -> Formula:
        return replace(self, leaves={leaf: change(view) for leaf, view in self.leaves.items()})

    def value(self, block: Block, index: Index, given: Mapping[Expr | None, str] = {}) -> str:
        """Writes the steps for one element. `given` holds the values of operands that are not leaves."""
        values = {**given, **{leaf: block.load(view, index) for leaf, view in self.leaves.items()}}
        for leaf, dtype in self.bytes_of.items():
            values[leaf] = block.let(INT32, scalars.apply("byte", dtype, values[leaf], index[-1]))
        for step in self.steps:
            values[step] = block.let(step.dtype, scalars.compute(step, [values[arg] for arg in step.args]), step.span)
        return values[self.result]


@dataclass(frozen=True)
class Accumulation:
    """For each position of `shape`, a total over all positions of `depth`: a reduction, a pooling or a product.

    `operands` have the axes of both. A total of `dtype` starts as `initial`, and `step(*operands, total)`
    gives its next value. `arrange` takes a view shaped like the result of `call` to `shape`, whose
    last axis is vectorised, so the result is best stored with its axes in `order`.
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
    divisor: View | None = field(default=None, kw_only=True)

    @property
    def exprs(self) -> list[Expr]:
        return [self.call, *(step for operand in self.operands for step in operand.steps)]


def write_formula(block: Block, formula: Formula, destination: View) -> None:
    order = destination.order
    formula, destination = formula.map(lambda view: view.transposed(order)), destination.transposed(order)
    shape = merged(destination.shape, [view.strides for view in (destination, *formula.views)])
    formula = formula.map(lambda view: view.reshaped(shape))
    with block.loops(shape) as index:
        block.store(destination.reshaped(shape), index, formula.value(block, index), formula.span)


def write_accumulation(block: Block, sums: Accumulation, ending: Formula, destination: View) -> None:
    """`ending` is applied to each total while it is still at hand."""
    ending, destination = ending.map(sums.arrange), sums.arrange(destination)
    inner = [view for operand in sums.operands for view in operand.views]
    outer = [destination, sums.initial, *ending.views, *filter(None, [sums.divisor])]
    rank = len(sums.shape)
    depth = merged(sums.depth, [view.strides[rank:] for view in inner])
    shape = merged(sums.shape, [view.strides[:rank] for view in (*inner, *outer)])
    shape = (*[1] * (2 - len(shape)), *shape)
    height, width = _tile_shape(shape[-2], shape[-1], shares_rows=len(sums.operands) > 1)
    in_words = LANES <= width < _WIDEST_TILE and depth and depth[-1] % _WORD == 0 and any(map(_holds_bytes, inner))
    depth = (*depth[:-1], depth[-1] // _WORD, _WORD) if in_words else depth
    operands = [operand.map(lambda view: view.reshaped(shape + depth)) for operand in sums.operands]
    operands = [_in_words(operand) if in_words else operand for operand in operands]
    with (
        block.loops(shape[:-2]) as lead,
        _tiles(block, shape[-2], height) as top,
        _tiles(block, shape[-1], width) as left,
    ):

        def at(row: str, column: str) -> list[str]:
            return [*lead, plus(top, row), plus(left, column)]

        block.line(f"{value_type(sums.dtype)} totals[{height}][{width}];")
        with block.loop(height) as row, block.loop(width, lanes=True) as column:
            block.line(f"totals[{row}][{column}] = {block.load(sums.initial.reshaped(shape), at(row, column))};")
        if math.prod(depth):
            with block.loops(depth) as deep, block.loop(width, lanes=True) as column:
                indices = [[*at(str(row), column), *deep] for row in range(height)]
                values = [_row_values(block, operand, indices, len(lead)) for operand in operands]
                for number, given in enumerate(zip(*values, strict=True)):
                    total = f"totals[{number}][{column}]"
                    block.line(f"{total} = {sums.step(*given, total)};")
        with block.loop(height) as row, block.loop(width, lanes=True) as column:
            index, total = at(row, column), f"totals[{row}][{column}]"
            if sums.divisor:
                total = block.let(sums.dtype, f"{total} / {block.load(sums.divisor.reshaped(shape), index)}")
            if ending.steps or destination.dtype != sums.dtype:
                total = scalars.converted(total, sums.dtype, sums.call.dtype)
            value = ending.map(lambda view: view.reshaped(shape)).value(block, index, {sums.call: total})
            block.store(destination.reshaped(shape), index, value, ending.span)


def _holds_bytes(view: View) -> bool:
    return view.buffer.home == "weights" and view.dtype.itemsize == 1 and math.prod(view.distinct_shape) > _WIDEST_TILE


def _in_words(operand: Formula) -> Formula:
    """Compilers size their vectors by a loop's narrowest load, so a few lanes of bytes would fill only a quarter."""
    chosen = {leaf: view for leaf, view in operand.leaves.items() if _holds_bytes(view) and view.strides[-1]}
    leaves = dict(operand.leaves)
    for leaf, view in chosen.items():
        order = [axis for axis in view.order if axis < len(view.shape) - 1]
        words = np.ascontiguousarray(view.transposed([*order, len(order)]).contents()).view("<u4").astype(np.uint32)
        restored = View.of(words, view.buffer.name).transposed([*np.argsort(order).tolist(), len(order)])
        leaves[leaf] = restored.broadcast(view.shape)
    return replace(operand, leaves=leaves, bytes_of={leaf: view.dtype for leaf, view in chosen.items()})


def _tile_shape(rows: int, columns: int, shares_rows: bool) -> tuple[int, int]:
    """Only a product gains from several rows, since they all use one load of the weights."""
    widest = _WIDEST_TILE if rows == 1 or not shares_rows else 2 * LANES
    width = min(range(widest, 0, -LANES), key=lambda width: -columns % width) if columns > LANES else columns
    if width > columns:
        width = LANES
    most = min(rows, _TILE_TOTALS // max(width, LANES)) if shares_rows else 1
    return math.ceil(rows / math.ceil(rows / most)), width


@contextlib.contextmanager
def _tiles(block: Block, size: int, step: int) -> Iterator[str]:
    """Gives each tile's start. The last one overlaps its neighbour, so that all have one shape and one body."""
    with block.loop(size, step) as start:
        last = size - step
        yield block.declare("const ptrdiff_t", f"{start} < {last} ? {start} : {last}") if size % step else start


def _row_values(block: Block, operand: Formula, indices: Sequence[Index], row_axis: int) -> list[str]:
    if any(view.strides[row_axis] for view in operand.views):
        return [operand.value(block, index) for index in indices]
    return [operand.value(block, indices[0])] * len(indices)
