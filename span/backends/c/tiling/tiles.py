"""What tiles of every shape share: their places, and the loops over their terms, which step around the padding."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from span.backends.c.blocks import Block, Index, plus
from span.backends.c.element_types import storage_type
from span.backends.c.formulas import Formula
from span.backends.c.tiling.accumulations import Accumulation, Border, inside, moved
from span.backends.c.views import View
from span.ir.dtypes import integer_range, is_integer

_LONGEST_PADDING = 4096


class Tile(NamedTuple):
    """`corner` is the index of its first total."""

    corner: Sequence[str]
    height: int
    width: int

    def at(self, row: int | str, column: int | str) -> list[str]:
        *lead, top, left = self.corner
        return [*lead, plus(top, str(row)), plus(left, str(column))]


@contextlib.contextmanager
def tiles(block: Block, shape: Sequence[int], height: int, width: int) -> Iterator[Tile]:
    with (
        block.loops(shape[:-2]) as lead,
        _starts(block, shape[-2], height) as top,
        _starts(block, shape[-1], width) as left,
    ):
        yield Tile([*lead, top, left], height, width)


@contextlib.contextmanager
def _starts(block: Block, size: int, step: int) -> Iterator[str]:
    """The last tile overlaps its neighbour, so that all have one shape and one body."""
    with block.loop(size, step) as start:
        last = size - step
        yield block.declare("const ptrdiff_t", f"{start} < {last} ? {start} : {last}") if size % step else start


def even_part(size: int, most: int) -> int:
    """The least step that covers `size` in as few tiles as a step of `most` does."""
    return math.ceil(size / math.ceil(size / most))


def values_along(block: Block, operands: Sequence[Formula], indices: Sequence[Index], axis: int) -> Iterator[str]:
    """The value of each operand at its index. These differ only on `axis`, so one value may serve for all."""
    value = ""
    for operand, index in zip(operands, indices, strict=True):
        if not value or operand is not operands[0] or any(view.strides[axis] for view in operand.views):
            value = operand.value(block, index)
        yield value


def add_term(block: Block, sums: Accumulation, totals: Sequence[str], values: Sequence[Iterable[str]]) -> None:
    """One to each total. `values` has those of each operand."""
    for total, *given in zip(totals, *values, strict=True):
        block.line(f"{total} = {sums.step(*given, total)};")


@contextlib.contextmanager
def each_term(block: Block, sums: Accumulation, tile: Tile, hint: str = "") -> Iterator[tuple[Index, list[Formula]]]:
    """Loops over the depth, with `hint` innermost. Gives the counters, and the first operand for each row of the tile.

    A position in the padding is skipped. If it is there for only some of the rows, those read a row of zeros.
    """
    by_row = _row_borders(sums) if tile.height > 1 else []
    deep: list[str] = []
    beyond: list[str] = []
    firsts, count = [sums.operands[0]] * tile.height, len(sums.looped_depth)

    def index(row: int) -> list[str]:
        return [*tile.at(row, 0), *deep, *["0"] * (len(sums.depth) - len(deep))]

    with contextlib.ExitStack() as stack:
        for level in range(count + 1):
            settled = [border for border in sums.borders if sums.level([border]) == level and border not in by_row]
            beyond += stack.enter_context(inside(block, settled, index(0)))
            if by_row and level == sums.level(sums.borders):
                firsts = _row_by_row(block, sums, index, beyond, tile.height)
            elif sums.borders and level == sums.level(sums.borders):
                firsts = [sums.operands[0].with_first(moved(block, sums.data, beyond))] * tile.height
            if level < count:
                deep.append(stack.enter_context(block.loop(sums.depth[level], hint=hint * (level == count - 1))))
        yield deep, firsts


def can_share_rows(sums: Accumulation) -> bool:
    """Whether a short row of zeros can stand for the padding. Between spaced elements it would be most of the work."""
    if not (borders := _row_borders(sums)):
        return True
    rest, zero_point = _rest_of_row(sums), sums.operands[0].zero_point
    low, high = integer_range(rest.dtype) if is_integer(rest.dtype) else (0, 0)
    is_short = min(rest.strides) >= 0 and rest.extent <= _LONGEST_PADDING
    return is_short and all(b.spacing == 1 for b in borders) and zero_point is not None and low <= zero_point <= high


def _row_by_row(
    block: Block, sums: Accumulation, index: Callable[[int], list[str]], beyond: Sequence[str], height: int
) -> list[Formula]:
    """The first operand for each row, read through a pointer to the data or to the zeros."""
    operand, rest, column = sums.operands[0], _rest_of_row(sums), sums.column_axis
    zeros = ", ".join([str(operand.zero_point)] * (rest.extent if operand.zero_point else 1))
    padding = block.declare(f"static const {storage_type(rest.dtype)}", f"{{{zeros}}}", length=rest.extent)
    firsts = []
    for row in range(height):
        tests, terms = zip(*(border.locate(block, index(row)) for border in _row_borders(sums)), strict=True)
        first = [*index(row)[:column], "0", *index(row)[column + 1 :]]
        start = f"{' && '.join(tests)} ? &{block.element(sums.data, first, beyond=[*beyond, *terms])} : {padding}"
        firsts.append(operand.with_first(replace(rest, buffer=block.pointer(rest.dtype, start))))
    return firsts


def _row_borders(sums: Accumulation) -> list[Border]:
    return [border for border in sums.borders if border.position.strides[sums.column_axis - 1]]


def _rest_of_row(sums: Accumulation) -> View:
    """What a row of a tile reads at one position within the borders, counted from its first element."""
    inner = len(sums.shape) + sums.level(sums.borders)
    strides = [step if axis == sums.column_axis or axis >= inner else 0 for axis, step in enumerate(sums.data.strides)]
    return replace(sums.data, strides=tuple(strides), offset=0)
