"""What mapping a converted model to its original found."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from span.errors import counted
from span.ir.spans import Origin, Span
from span.module import Module
from span.support.rendering import Block, Report

_MOST_LISTED = 10


@dataclass(frozen=True)
class SourceMap(Report):
    """`mod` is the converted module, whose spans have gained the original's nodes as recovered origins.

    `sources` gives for a node of `mod` the original's nodes that it computes, the principal one first. `helpers` gives
    for an inserted node, such as a transpose or a quantiser, the nodes that it serves. Of the `arithmetic` nodes, the
    `unmapped` ones have no source that is certain.
    """

    mod: Module = field(repr=False)
    sources: Mapping[Origin, tuple[Origin, ...]] = field(repr=False)
    helpers: Mapping[Origin, tuple[Origin, ...]] = field(repr=False)
    arithmetic: Sequence[Origin] = field(repr=False)
    unmapped: Sequence[Origin] = field(repr=False)
    titles: tuple[str, str]
    notes: Sequence[str] = ()

    @property
    def coverage(self) -> float:
        """The share of the nodes that do arithmetic which have a source."""
        return 1 - len(self.unmapped) / len(self.arithmetic) if self.arithmetic else 1.0

    @property
    def summary(self) -> str:
        mapped = len(self.arithmetic) - len(self.unmapped)
        # Rounding down keeps 100% for when it is true.
        share = f"{mapped * 100 // len(self.arithmetic) if self.arithmetic else 100}%"
        nodes = f"{mapped} of {counted(len(self.arithmetic), 'arithmetic node')} ({share})"
        return "; ".join([f"{self.titles[0]}: {nodes} mapped to {self.titles[1]}", *self.notes])

    def blocks(self) -> Iterator[Block]:
        yield self.summary
        yield from (
            f"  no certain source: {Span(node.node, (node,)).describe()}" for node in self.unmapped[:_MOST_LISTED]
        )
        if rest := self.unmapped[_MOST_LISTED:]:
            yield f"  and {len(rest)} more"
