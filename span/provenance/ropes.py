"""Walking the spans that share their origins with other spans."""

from collections.abc import Iterable

from span.ir.spans import Span


def walk_spans(roots: Iterable[Span], seen: set[int] | None = None) -> list[Span]:
    """`roots` and the spans that they hold, each object once and after its parts.

    Spans whose identity is in `seen` are left out, and those that are found are added to it.
    """
    seen = set() if seen is None else seen
    order: list[Span] = []
    holders: list[Span] = []
    pending: list[Iterable[object]] = [iter(roots)]
    while pending:
        for part in pending[-1]:
            if isinstance(part, Span) and id(part) not in seen:
                seen.add(id(part))
                holders.append(part)
                pending.append(iter(part.parts))
                break
        else:
            pending.pop()
            if holders:
                order.append(holders.pop())
    return order
