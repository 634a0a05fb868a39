"""The loop nest of an accumulation. Each tile of totals is finished while it is still at hand.

A product is written twice, for processors with vector registers and for those without, and the preprocessor
chooses. Both add the same terms in the same order, from the same weights.
"""

from collections.abc import Sequence

from span.backends.c import scalars
from span.backends.c.blocks import Block
from span.backends.c.formulas import Formula
from span.backends.c.tiling import registers, vectors
from span.backends.c.tiling.accumulations import Accumulation
from span.backends.c.tiling.tiles import Tile, tiles
from span.backends.c.tiling.words import in_words
from span.backends.c.views import View, merged


def write_accumulation(block: Block, sums: Accumulation, ending: Formula, destination: View) -> None:
    """`ending` is applied to each total."""
    ending, destination = ending.map(sums.arrange), sums.arrange(destination)
    sums = _with_fewest_axes(sums, [destination, *ending.views])
    ending, destination = ending.map(lambda view: view.reshaped(sums.shape)), destination.reshaped(sums.shape)
    parts = _parts(sums)
    schedules = {"#if MODELSPAN_VECTORS": (vectors.add_terms, vectors.tile_shape(sums))}
    if sums.is_product and all(map(registers.can_add, parts)):
        schedules["#else"] = registers.add_terms, registers.tile_shape(parts[0])
    for directive, (add_terms, shape) in schedules.items():
        if len(schedules) > 1:
            block.directive(directive)
        with tiles(block, sums.shape, *shape) as tile:
            add_terms(block, parts, tile)
            _finish(block, sums, tile, ending, destination)
    if len(schedules) > 1:
        block.directive("#endif")
    # Where tiles overlap, the later one would read what the earlier has written.
    if not any(sums.shape[-2] % height or sums.shape[-1] % width for _, (height, width) in schedules.values()):
        block.allow_in_place(destination, ending.views, [*sums.inner_views, *sums.outer_views])


def _with_fewest_axes(sums: Accumulation, results: Sequence[View]) -> Accumulation:
    """It keeps an axis for a tile's rows, and one for its columns, along which no border is crossed."""
    rank, inner = len(sums.shape), sums.inner_views
    depth = merged(sums.depth, [view.strides[rank:] for view in inner])
    shape = merged(sums.shape, [view.strides[:rank] for view in (*inner, *sums.outer_views, *results)])
    if shape and any(border.position.reshaped(shape + depth).strides[len(shape) - 1] for border in sums.borders):
        shape += (1,)
    return sums.reshaped((*[1] * (2 - len(shape)), *shape), depth)


def _parts(sums: Accumulation) -> list[Accumulation]:
    """Consecutive runs of its terms: those whose weights gain from being in words, and any that are left over."""
    parts = in_words(sums)
    if parts and (parts[0].weights.buffer.bits != 8 or vectors.wants_words(sums) or registers.takes_quads(parts[0])):
        return parts
    return [sums]


def _finish(block: Block, sums: Accumulation, tile: Tile, ending: Formula, destination: View) -> None:
    with block.loop(tile.height) as row, block.loop(tile.width, hint="LANES") as column:
        index, total = tile.at(row, column), f"totals[{row}][{column}]"
        if sums.divisor:
            total = block.let(sums.dtype, f"{total} / {block.load(sums.divisor, index)}")
        if ending.steps or destination.dtype != sums.dtype:
            total = scalars.converted(total, sums.dtype, block.ranges.in_variable(sums.call))
        block.store(destination, index, ending.value(block, index, {sums.call: total}), ending.span)
