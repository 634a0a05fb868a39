"""Walking the spans that share their origins with other spans."""

from collections.abc import Iterable

from span.ir.spans import Origin, Span


def walk_spans(roots: Iterable[Span], seen: set[int] | None = None) -> list[Span]:
    """`roots` and the spans that they hold, each once and after its parts.

    Spans whose id is in `seen` are left out, and those that are found are added to it.
    """
    seen = set() if seen is None else seen
    order: list[Span] = []
    holders: list[Span] = []
    pending: list[Iterable[object]] = [iter(roots)]
    while pending:
        for part in pending[-1]:
            if isinstance(part, Span) and part.id not in seen:
                seen.add(part.id)
                holders.append(part)
                pending.append(iter(part.parts))
                break
        else:
            pending.pop()
            if holders:
                order.append(holders.pop())
    return order


class SpanTable:
    """Numbers spans and their origins for writing them out. A span comes after those that it holds."""

    def __init__(self, roots: Iterable[Span | None]) -> None:
        self.spans = walk_spans(filter(None, roots))
        origins = dict.fromkeys(origins_held_by(self.spans))
        self.origins = {origin: number for number, origin in enumerate(origins)}
        self._numbers = {span.id: number for number, span in enumerate(self.spans)}

    def number(self, span: Span) -> int:
        return self._numbers[span.id]


def origins_held_by(spans: Iterable[Span]) -> list[Origin]:
    """The origins that these spans hold themselves, rather than through another span."""
    return [part for span in spans for part in span.parts if isinstance(part, Origin)]
