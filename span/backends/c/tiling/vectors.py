"""Tiles for vector registers: several rows of totals, and loops over the columns for the compiler to vectorise."""

from collections.abc import Iterator, Sequence

from span.backends.c.blocks import Block, Index
from span.backends.c.element_types import value_type
from span.backends.c.formulas import Formula
from span.backends.c.tiling.accumulations import Accumulation
from span.backends.c.tiling.tiles import Tile, add_term, can_share_rows, each_term, even_part, values_along

# A tile's totals should fill the vector registers, and its rows be whole vectors.
LANES = 16
_WIDEST_TILE = 64
_TILE_TOTALS = 128


def tile_shape(sums: Accumulation) -> tuple[int, int]:
    """Only a product gains from several rows, since they all use one load of the weights."""
    *_, rows, columns = sums.shape
    shares_rows = sums.is_product and rows > 1 and can_share_rows(sums)
    widest = 2 * LANES if shares_rows else _WIDEST_TILE
    width = min(range(widest, 0, -LANES), key=lambda width: -columns % width) if columns > LANES else columns
    if width > columns:
        width = LANES
    return even_part(rows, _TILE_TOTALS // max(width, LANES) if shares_rows else 1), width


def wants_words(sums: Accumulation) -> bool:
    """Compilers size their vectors by a loop's narrowest load, so a few lanes of bytes would fill only a quarter."""
    return LANES <= tile_shape(sums)[1] < _WIDEST_TILE


def add_terms(block: Block, parts: Sequence[Accumulation], tile: Tile) -> None:
    """Declares `totals`, and adds the terms of each part."""
    block.line(f"{value_type(parts[0].dtype)} totals[{tile.height}][{tile.width}];")
    with block.loop(tile.height) as row, block.loop(tile.width, hint="LANES") as column:
        block.line(f"totals[{row}][{column}] = {block.load(parts[0].initial, tile.at(row, column))};")
    for sums in parts:
        # Where the totals do not all fit the registers, two terms at a time halve their loads and stores.
        is_paired = sums.is_product and sums.has_free_run and not sums.is_unrolled and sums.depth[-1] % 2 == 0
        if 0 not in sums.depth:
            _add(block, sums.unrolled(2) if is_paired else sums, tile)


def _add(block: Block, sums: Accumulation, tile: Tile) -> None:
    with each_term(block, sums, tile) as (deep, firsts):
        operands = [firsts, *([operand] * tile.height for operand in sums.operands[1:])]

        def values(rows: Sequence[Formula], column: str, last: Index) -> Iterator[str]:
            indices = [[*tile.at(row, column), *deep, *last] for row in range(tile.height)]
            return values_along(block, rows, indices, sums.column_axis - 1)

        # A byte that all columns share must not be loaded in their loop either.
        count = int(not any(view.strides[sums.column_axis] for view in sums.operands[0].views))
        shared = [[list(values(rows, "0", last)) for rows in operands[:count]] for last in sums.unrolled_indices]
        with block.loop(tile.width, hint="LANES") as column:
            totals = [f"totals[{row}][{column}]" for row in range(tile.height)]
            for last, ready in zip(sums.unrolled_indices, shared, strict=True):
                add_term(block, sums, totals, [*ready, *(values(rows, column, last) for rows in operands[count:])])
