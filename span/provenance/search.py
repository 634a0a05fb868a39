"""Finding expressions by node name, module path or source line."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from span.errors import UsageError
from span.ir.expr import Expr
from span.ir.spans import Absorption, Origin, Span

_FILE_AND_LINE = re.compile(r"(.+):([0-9]{1,9})")


def find(exprs: Sequence[Expr], absorbed: Sequence[Absorption], query: str) -> list[Expr]:
    """The expressions that `query` names, in the order of `exprs`.

    A scope is read from the model's root. Only if that finds nothing may it start further in, so
    "conv1" means the top-level module where there is one, and a Keras layer needs no path.
    """
    if not isinstance(query, str):
        raise UsageError(f"find takes a node's name, a module's path or a line such as \"model.py:42\", not {query!r}")
    scope = f".{query.replace('/', '.').strip('.')}."
    place = _FILE_AND_LINE.fullmatch(query.replace("\\", "/"))
    path, line = ("/" + place[1].removeprefix("./").lstrip("/"), int(place[2])) if place else ("", None)

    def named(origin: Origin) -> bool:
        return (
            origin.node == query
            or (origin.scope != "" and _dotted(origin).startswith(scope))
            or any(frame.line == line and f"/{frame.file}".replace("\\", "/").endswith(path) for frame in origin.frames)
        )

    def nested(origin: Origin) -> bool:
        return origin.scope != "" and scope in _dotted(origin)

    def search(matches: Callable[[Origin], bool]) -> list[Expr]:
        def hit(span: Span) -> bool:
            return span.source_name == query or any(map(matches, span.origins))

        survivors = _survivors((entry.survivor for entry in absorbed if hit(entry.absorbed)), absorbed)
        return [expr for expr in exprs if expr.span is not None and (expr.span.id in survivors or hit(expr.span))]

    return search(named) or search(nested)


def absorbed_spans(exprs: Iterable[Expr], absorbed: Sequence[Absorption]) -> dict[Expr, list[Span]]:
    """For each expression that stands for others, their spans, through any number of rewrites."""
    taken_by: dict[int, list[Span]] = defaultdict(list)
    for entry in absorbed:
        taken_by[entry.survivor.id].append(entry.absorbed)
    table = {}
    for expr in exprs:
        if expr.span is None or expr.span.id not in taken_by:
            continue
        spans = list(taken_by[expr.span.id])
        seen = {expr.span.id, *(span.id for span in spans)}
        for span in spans:
            earlier = [inner for inner in taken_by.get(span.id, ()) if inner.id not in seen]
            seen.update(inner.id for inner in earlier)
            spans.extend(earlier)
        table[expr] = spans
    return table


def _dotted(origin: Origin) -> str:
    return f".{origin.scope.replace('/', '.')}."


def _survivors(start: Iterable[Span], absorbed: Sequence[Absorption]) -> set[int]:
    """The ids of `start`, and of the spans that later absorbed them."""
    successors: dict[int, list[int]] = defaultdict(list)
    for entry in absorbed:
        successors[entry.absorbed.id].append(entry.survivor.id)
    pending = [span.id for span in start]
    reached: set[int] = set()
    while pending:
        key = pending.pop()
        if key not in reached:
            reached.add(key)
            pending.extend(successors.get(key, ()))
    return reached
