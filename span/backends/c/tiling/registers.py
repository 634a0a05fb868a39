"""Tiles of a product for processors without vectors: one row of a few totals, each in a variable.

Bytes go four at a time, as the quads of support/quads.h, for which a Cortex-M4 has instructions.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from span.backends.c.blocks import Block, Index
from span.backends.c.element_types import suffix, value_type
from span.backends.c.formulas import Formula
from span.backends.c.tiling.accumulations import Accumulation
from span.backends.c.tiling.tiles import Tile, add_term, each_term, even_part, values_along
from span.backends.c.views import View
from span.ir.dtypes import INT32

# Of the 14 registers of a Cortex-M, what the operands and their addresses leave for totals. Half as many fit if
# they are wide, or beside quads, or if each has data of its own.
_MOST_TOTALS = 8
_QUAD = 4
# A loop of so few terms, such as over the taps of a small window, would spend much of its time counting.
_SHORT = 4


def can_add(sums: Accumulation) -> bool:
    """Packed values that differ by column must start a word in each, for a pointer to reach them."""
    views = [view for operand in sums.operands for view in operand.views]
    packed = [view for view in views if view.buffer.bits and view.strides[sums.column_axis]]
    return 0 not in sums.depth and packed in ([], [sums.weights] * sums.is_unrolled)


def tile_shape(sums: Accumulation) -> tuple[int, int]:
    if _takes_lanes(sums):
        return 1, _QUAD
    is_crowded = takes_quads(sums) or sums.dtype.itemsize > 4 or sums.data.strides[sums.column_axis]
    return 1, even_part(sums.shape[-1], _MOST_TOTALS // 2 if is_crowded else _MOST_TOTALS)


def add_terms(block: Block, parts: Sequence[Accumulation], tile: Tile) -> None:
    """Declares `totals`, and adds the terms of each part."""
    type_, start = value_type(parts[0].dtype), tile.at(0, 0)
    totals = [block.declare(type_, block.load(parts[0].initial, tile.at(0, column))) for column in range(tile.width)]
    for sums in parts:
        add = _add_quads if takes_quads(sums) else _add_lanes if _takes_lanes(sums) else _add_singly
        is_short = math.prod(sums.depth[max(len(sums.looped_depth) - 1, 0) :]) <= _SHORT
        with each_term(block, sums, tile, "UNROLLED" if is_short or add is _add_quads else "") as (deep, [first]):
            operands = [_from_pointers(block, each, start, deep) for each in (first, sums.operands[1])]
            indices = [[*start[:-1], str(column), *deep] for column in range(tile.width)]
            add(block, replace(sums, operands=operands), indices, totals)
    block.line(f"const {type_} totals[1][{tile.width}] = {{{{{', '.join(totals)}}}}};")


def takes_quads(sums: Accumulation) -> bool:
    """Whether four bytes in a row meet a word of weights in each column."""
    is_run = bool(sums.depth) and sums.data.strides[-1] == 1 and not sums.data.strides[sums.column_axis]
    return _has_bytes(sums) and is_run and sums.weights.buffer.bits == 8


def _takes_lanes(sums: Accumulation) -> bool:
    """Whether the bytes of both operands lie side by side along the columns, as in a depthwise convolution."""
    is_dense = all(view.strides[sums.column_axis] == 1 and not view.buffer.bits for view in (sums.data, sums.weights))
    return _has_bytes(sums) and is_dense and sums.shape[-1] >= _QUAD


def _has_bytes(sums: Accumulation) -> bool:
    """Whether it multiplies bytes that fit 16 bits once their zero points are taken off."""
    if sums.dtype != INT32 or sums.data.buffer.home == "weights":
        return False
    return all(
        operand.views[0].dtype.itemsize == 1 and operand.zero_point is not None and abs(operand.zero_point) < 2**14
        for operand in sums.operands
    )


def _from_pointers(block: Block, operand: Formula, start: Index, deep: Index) -> Formula:
    """`operand` for indices whose column counts from the tile's `start`.

    From a pointer, each load has a constant offset. Otherwise compilers keep a register for each address.
    """
    column, looped = len(start) - 1, len(start) + len(deep)

    def rebased(view: View) -> View:
        index = [*start, *deep, *["0"] * (len(view.shape) - looped)]
        strides = [step if axis == column or axis >= looped else 0 for axis, step in enumerate(view.strides)]
        return replace(view, buffer=block.pointer_to(view, index), strides=tuple(strides), offset=0)

    return operand.map(lambda view: rebased(view) if view.strides[column] else view)


def _add_singly(block: Block, sums: Accumulation, indices: Sequence[Index], totals: Sequence[str]) -> None:
    for last in sums.unrolled_indices:
        whole = [[*index, *last] for index in indices]
        values = [values_along(block, [operand] * len(whole), whole, sums.column_axis) for operand in sums.operands]
        add_term(block, sums, totals, values)


def _add_quads(block: Block, sums: Accumulation, indices: Sequence[Index], totals: Sequence[str]) -> None:
    """Four terms of each total at once."""
    data = _quad_at(block, sums.operands[0], [*indices[0], "0"])
    for total, index in zip(totals, indices, strict=True):
        word, _ = block.word(sums.weights, [*index, "0"])
        weights = f"quad_in_{suffix(sums.weights.dtype)}({word}, {sums.operands[1].zero_point})"
        block.line(f"{total} = multiply_add_quads({data}, {weights}, {total});")


def _add_lanes(block: Block, sums: Accumulation, indices: Sequence[Index], totals: Sequence[str]) -> None:
    """One term of each of four totals at once."""
    data, weights = (_quad_at(block, operand, indices[0]) for operand in sums.operands)
    for lane, total in enumerate(totals):
        block.line(f"{total} = multiply_add_lane({data}, {weights}, {lane}, {total});")


def _quad_at(block: Block, operand: Formula, index: Index) -> str:
    view = operand.views[0]
    address = f"&{block.element(view, index)}"
    return block.declare("const quad", f"quad_at_{suffix(view.dtype)}({address}, {operand.zero_point})")
