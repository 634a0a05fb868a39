"""The loop nest of an accumulation: a tile of totals at a time, each finished while it is still at hand.

A product is written twice, and the preprocessor chooses. With vector registers, a tile is several rows of
totals, and loops over its columns that the compiler vectorises. Without, it is a few totals in variables.
Both add the same terms in the same order, from the same weights.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from span.backends.c import scalars
from span.backends.c.accumulations import Accumulation, Border, inside
from span.backends.c.blocks import Block, Index, plus
from span.backends.c.element_types import literal, storage_type, suffix, value_type
from span.backends.c.formulas import Formula
from span.backends.c.views import WORD_BITS, View, merged
from span.ir.dtypes import INT32, integer_range, is_integer

# A tile's totals should fill the vector registers, and its rows be whole vectors.
LANES = 16
_WIDEST_TILE = 64
_TILE_TOTALS = 128
# Of the 14 registers of a Cortex-M, what the operands and their addresses leave for totals.
_SCALAR_TOTALS = 8
_QUAD_TOTALS = 4
_LONGEST_PADDING = 4096


class _Tile(NamedTuple):
    """`corner` is the index of its first total."""

    corner: Sequence[str]
    height: int
    width: int

    def at(self, row: int | str, column: int | str) -> list[str]:
        *lead, top, left = self.corner
        return [*lead, plus(top, str(row)), plus(left, str(column))]


def write_accumulation(block: Block, sums: Accumulation, ending: Formula, destination: View) -> None:
    """`ending` is applied to each total."""
    ending, destination = ending.map(sums.arrange), sums.arrange(destination)
    sums = _with_fewest_axes(sums, [destination, *ending.views])
    ending, destination = ending.map(lambda view: view.reshaped(sums.shape)), destination.reshaped(sums.shape)
    height, width = _vector_tile(sums)
    sums = _in_words(sums, width)
    schedules = [("#if MODELSPAN_VECTORS", _add_in_vectors, height, width)]
    if sums.is_product and 0 not in sums.depth:
        schedules.append(("#else", _add_in_variables, 1, _scalar_width(sums)))
    for directive, add, height, width in schedules:
        if len(schedules) > 1:
            block.directive(directive)
        with _tiles(block, sums.shape, height, width) as tile:
            add(block, sums, tile)
            _finish(block, sums, tile, ending, destination)
    if len(schedules) > 1:
        block.directive("#endif")
    # Where tiles overlap, the later one would read what the earlier has written.
    if not any(sums.shape[-2] % height or sums.shape[-1] % width for *_, height, width in schedules):
        block.allow_in_place(destination, ending.views, [*sums.inner_views, *sums.outer_views])


def _with_fewest_axes(sums: Accumulation, results: Sequence[View]) -> Accumulation:
    """It keeps an axis for a tile's rows, and one for its columns, along which no border is crossed."""
    rank, inner = len(sums.shape), sums.inner_views
    depth = merged(sums.depth, [view.strides[rank:] for view in inner])
    shape = merged(sums.shape, [view.strides[:rank] for view in (*inner, *sums.outer_views, *results)])
    if shape and any(border.position.reshaped(shape + depth).strides[len(shape) - 1] for border in sums.borders):
        shape += (1,)
    return sums.reshaped((*[1] * (2 - len(shape)), *shape), depth)


def _vector_tile(sums: Accumulation) -> tuple[int, int]:
    """Only a product gains from several rows, since they all use one load of the weights."""
    *_, rows, columns = sums.shape
    shares_rows = sums.is_product and rows > 1 and (not _row_borders(sums) or _can_read_padding(sums))
    widest = 2 * LANES if shares_rows else _WIDEST_TILE
    width = min(range(widest, 0, -LANES), key=lambda width: -columns % width) if columns > LANES else columns
    if width > columns:
        width = LANES
    return _even_part(rows, _TILE_TOTALS // max(width, LANES) if shares_rows else 1), width


def _scalar_width(sums: Accumulation) -> int:
    most = _QUAD_TOTALS if _takes_quads(sums) else _SCALAR_TOTALS * 4 // max(sums.dtype.itemsize, 4)
    return _even_part(sums.shape[-1], most)


def _even_part(size: int, most: int) -> int:
    return math.ceil(size / math.ceil(size / most))


@contextlib.contextmanager
def _tiles(block: Block, shape: Sequence[int], height: int, width: int) -> Iterator[_Tile]:
    with (
        block.loops(shape[:-2]) as lead,
        _starts(block, shape[-2], height) as top,
        _starts(block, shape[-1], width) as left,
    ):
        yield _Tile([*lead, top, left], height, width)


@contextlib.contextmanager
def _starts(block: Block, size: int, step: int) -> Iterator[str]:
    """The last tile overlaps its neighbour, so that all have one shape and one body."""
    with block.loop(size, step) as start:
        last = size - step
        yield block.declare("const ptrdiff_t", f"{start} < {last} ? {start} : {last}") if size % step else start


def _add_in_vectors(block: Block, sums: Accumulation, tile: _Tile) -> None:
    block.line(f"{value_type(sums.dtype)} totals[{tile.height}][{tile.width}];")
    with block.loop(tile.height) as row, block.loop(tile.width, hint="LANES") as column:
        block.line(f"totals[{row}][{column}] = {block.load(sums.initial, tile.at(row, column))};")
    if 0 in sums.depth:
        return
    with _terms(block, sums, tile, len(sums.depth)) as (deep, firsts), block.loop(tile.width, hint="LANES") as column:
        indices = [[*tile.at(row, column), *deep] for row in range(tile.height)]
        operands = [firsts, *([operand] * tile.height for operand in sums.operands[1:])]
        values = [_along(block, each, indices, len(sums.shape) - 2) for each in operands]
        for number, given in enumerate(zip(*values, strict=True)):
            total = f"totals[{number}][{column}]"
            block.line(f"{total} = {sums.step(*given, total)};")


def _add_in_variables(block: Block, sums: Accumulation, tile: _Tile) -> None:
    places = [tile.at(0, column) for column in range(tile.width)]
    totals = [block.declare(value_type(sums.dtype), block.load(sums.initial, place)) for place in places]
    by_words = _reads_words(sums)
    with _terms(block, sums, tile, len(sums.depth) - by_words) as (deep, [first]):
        operands = first, sums.operands[1]
        if _takes_quads(sums):
            _add_quads(block, operands, [[*place, *deep, "0"] for place in places], totals)
        else:
            for last in ([str(field)] for field in range(sums.depth[-1])) if by_words else [[]]:
                indices = [[*place, *deep, *last] for place in places]
                values = [_along(block, [operand] * tile.width, indices, len(sums.shape) - 1) for operand in operands]
                for total, *given in zip(totals, *values, strict=True):
                    block.line(f"{total} = {sums.step(*given, total)};")
    block.line(f"const {value_type(sums.dtype)} totals[1][{tile.width}] = {{{{{', '.join(totals)}}}}};")


def _add_quads(block: Block, operands: Sequence[Formula], indices: Sequence[Index], totals: Sequence[str]) -> None:
    (data, weights), (data_zero, weight_zero) = ([each.views[0] for each in operands], [f.zero_point for f in operands])
    address = f"&{block.element(data, indices[0])}"
    shared = block.declare("const quad", f"quad_at_{suffix(data.dtype)}({address}, {data_zero})")
    for total, index in zip(totals, indices, strict=True):
        own = f"quad_in_{suffix(weights.dtype)}({block.word(weights, index)[0]}, {weight_zero})"
        block.line(f"{total} = multiply_add_quads({shared}, {own}, {total});")


def _along(block: Block, operands: Sequence[Formula], indices: Sequence[Index], axis: int) -> Iterator[str]:
    """The value of each operand at its index. These differ only on `axis`, so one value may serve for all."""
    value = ""
    for operand, index in zip(operands, indices, strict=True):
        if not value or operand is not operands[0] or any(view.strides[axis] for view in operand.views):
            value = operand.value(block, index)
        yield value


def _finish(block: Block, sums: Accumulation, tile: _Tile, ending: Formula, destination: View) -> None:
    with block.loop(tile.height) as row, block.loop(tile.width, hint="LANES") as column:
        index, total = tile.at(row, column), f"totals[{row}][{column}]"
        if sums.divisor:
            total = block.let(sums.dtype, f"{total} / {block.load(sums.divisor, index)}")
        if ending.steps or destination.dtype != sums.dtype:
            total = scalars.converted(total, sums.dtype, block.ranges.in_variable(sums.call))
        block.store(destination, index, ending.value(block, index, {sums.call: total}), ending.span)


@contextlib.contextmanager
def _terms(block: Block, sums: Accumulation, tile: _Tile, count: int) -> Iterator[tuple[list[str], list[Formula]]]:
    """Loops over that many axes of the depth. Gives the counters, and the first operand for each of the tile's rows.

    A position in the padding is skipped. If it is there for only some of the rows, those read a row of zeros.
    """
    by_row = _row_borders(sums) if tile.height > 1 else []
    deep: list[str] = []
    beyond: list[str] = []
    firsts = [sums.operands[0]] * tile.height

    def index(row: int) -> list[str]:
        return [*tile.at(row, 0), *deep, *["0"] * (len(sums.depth) - len(deep))]

    with contextlib.ExitStack() as stack:
        for level in range(count + 1):
            settled = [border for border in sums.borders if _level(sums, [border]) == level and border not in by_row]
            beyond += stack.enter_context(inside(block, settled, index(0)))
            if sums.borders and level == _level(sums, sums.borders):
                firsts = _located(block, sums, by_row, index, beyond, tile.height)
            if level < count:
                deep.append(stack.enter_context(block.loop(sums.depth[level])))
        yield deep, firsts


def _located(
    block: Block,
    sums: Accumulation,
    by_row: Sequence[Border],
    index: Callable[[int], list[str]],
    beyond: Sequence[str],
    height: int,
) -> list[Formula]:
    """The first operand for each row, read through a pointer that has the borders' share of the offset in it."""
    operand, rest = sums.operands[0], _rest_of_row(sums)
    source, column = operand.views[0], len(sums.shape) - 1
    if not by_row:
        start = f"&{block.element(replace(source, strides=(0,) * len(source.strides)), index(0), beyond=beyond)}"
        return [operand.with_first(replace(source, buffer=block.pointer(source.dtype, start), offset=0))] * height
    zeros = [literal(operand.zero_point, source.dtype)] * (rest.extent if operand.zero_point else 1)
    array = f"static const {storage_type(source.dtype)}"
    padding = block.declare(array, f"{{{', '.join(zeros) if operand.zero_point else 0}}}", length=rest.extent)
    firsts = []
    for row in range(height):
        tests, terms = zip(*(border.locate(block, index(row)) for border in by_row), strict=True)
        first = [*index(row)[:column], "0", *index(row)[column + 1 :]]
        start = f"{' && '.join(tests)} ? &{block.element(source, first, beyond=[*beyond, *terms])} : {padding}"
        firsts.append(operand.with_first(replace(rest, buffer=block.pointer(source.dtype, start))))
    return firsts


def _level(sums: Accumulation, borders: Sequence[Border]) -> int:
    """How many axes of the depth it takes to tell whether a position is within these borders."""
    rank = len(sums.shape)
    return max((axis + 1 for b in borders for axis, step in enumerate(b.position.strides[rank:]) if step), default=0)


def _row_borders(sums: Accumulation) -> list[Border]:
    return [border for border in sums.borders if border.position.strides[len(sums.shape) - 2]]


def _rest_of_row(sums: Accumulation) -> View:
    """What a row of a tile reads at one position within the borders, counted from its first element."""
    source, column = sums.operands[0].views[0], len(sums.shape) - 1
    inner = column + 1 + _level(sums, sums.borders)
    strides = [stride if axis == column or axis >= inner else 0 for axis, stride in enumerate(source.strides)]
    return replace(source, strides=tuple(strides), offset=0)


def _can_read_padding(sums: Accumulation) -> bool:
    """Whether a short row of zeros can stand for the padding. Between spaced elements it would be most of the work."""
    rest, zero_point = _rest_of_row(sums), sums.operands[0].zero_point
    low, high = integer_range(rest.dtype) if is_integer(rest.dtype) else (0, 0)
    is_dense = all(border.spacing == 1 for border in _row_borders(sums))
    is_short = min(rest.strides) >= 0 and rest.extent <= _LONGEST_PADDING
    return is_dense and is_short and zero_point is not None and low <= zero_point <= high


def _in_words(sums: Accumulation, width: int) -> Accumulation:
    """With the bytes or narrower weights of the last axis in words, which is then split so that one word spans it.

    Compilers size their vectors by a loop's narrowest load, so a few lanes of bytes would fill only a quarter.
    """
    if not sums.is_product or not sums.depth or _level(sums, sums.borders) == len(sums.depth):
        return sums
    weights = sums.operands[1].views[0]
    if weights.buffer.home != "weights" or weights.dtype.itemsize > 1 or not weights.strides[-1]:
        return sums
    bits = weights.buffer.bits or 8
    count = WORD_BITS // bits
    if sums.depth[-1] % count or math.prod(weights.distinct_shape) <= _WIDEST_TILE:
        return sums
    split = sums.reshaped(sums.shape, (*sums.depth[:-1], sums.depth[-1] // count, count))
    weights = split.operands[1].views[0]
    order = [*(axis for axis in weights.order if axis < len(weights.shape) - 1), len(weights.shape) - 1]
    words = View.of(weights.transposed(order).contents(), weights.buffer.name, bits)
    words = words.transposed(np.argsort(order).tolist()).broadcast(weights.shape)
    split = replace(split, operands=[split.operands[0], split.operands[1].with_first(words)])
    return split if bits < 8 or LANES <= width < _WIDEST_TILE or _takes_quads(split) else sums


def _reads_words(sums: Accumulation) -> bool:
    weights = sums.operands[1].views[0]
    is_last = bool(sums.depth) and _level(sums, sums.borders) < len(sums.depth)
    return is_last and bool(weights.buffer.bits) and sums.depth[-1] == weights.buffer.per_word


def _takes_quads(sums: Accumulation) -> bool:
    """Whether four bytes in a row meet a word of weights in each column, and less their zero points all fit 16 bits."""
    data, weights = (operand.views[0] for operand in sums.operands)
    if sums.dtype != INT32 or weights.buffer.bits != 8 or data.dtype.itemsize > 1 or data.buffer.home == "weights":
        return False
    is_shared = data.strides[-1] == 1 and not data.strides[len(sums.shape) - 1]
    return is_shared and all(f.zero_point is not None and abs(f.zero_point) < 2**14 for f in sums.operands)
