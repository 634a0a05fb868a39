"""What `diff` found."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from span.debug.places import line_of, name_of
from span.errors import counted
from span.ir.expr import Expr
from span.ir.spans import Span
from span.module import Module
from span.support.quoting import printable
from span.support.rendering import Block, Report, Table, Verdict

Kind: TypeAlias = Literal["added", "removed", "op", "attribute", "weight", "type"]

_LISTED = 40
_WEIGHTS_LISTED = 10
_NOUNS: dict[Kind, tuple[str, str]] = {
    "added": ("node", "added"),
    "removed": ("node", "removed"),
    "op": ("op", "changed"),
    "attribute": ("attribute", "changed"),
    "type": ("type", "changed"),
    "weight": ("weight", "moved"),
}


@dataclass(frozen=True)
class Change:
    """One difference. `span` is in the first model and `other_span` in the second, where each has the node.

    `distance` is how far a weight moved: the norm of the difference, over the norm of the first model's weight.
    `exprs` and `other_exprs` are the expressions concerned, which for a weight are the layer that reads it.
    """

    kind: Kind
    span: Span | None
    other_span: Span | None
    message: str
    distance: float | None = None
    exprs: tuple[Expr, ...] = field(default=(), repr=False)
    other_exprs: tuple[Expr, ...] = field(default=(), repr=False)

    @property
    def module(self) -> str:
        return next((span.scope for span in (self.span, self.other_span) if span and span.scope), "")


@dataclass(frozen=True)
class Diff(Report):
    """`changes` has those of structure first, then the weights, each in the order of the model.

    `notes` sum up what differs in spelling alone. `pairs` are the expressions of `mod` and `other_mod` that correspond.
    """

    changes: list[Change]
    notes: list[str]
    names: tuple[str, str]
    mod: Module = field(repr=False)
    other_mod: Module = field(repr=False)
    pairs: list[tuple[Expr, Expr]] = field(repr=False)

    @property
    def ok(self) -> bool:
        return not self.changes

    @property
    def summary(self) -> str:
        first, second = self.names
        if self.ok:
            return f"same: {first} and {second} have the same {'arithmetic' if self.notes else 'ops'} and weights"
        counts = Counter(change.kind for change in self.changes)
        parts = [f"{counted(counts[kind], noun)} {verb}" for kind, (noun, verb) in _NOUNS.items() if counts[kind]]
        return f"different: from {first} to {second}, {', '.join(parts)}"

    def blocks(self, everything: bool = False) -> Iterator[Block]:
        yield Verdict(self.summary, self.ok)
        if structure := [change for change in self.changes if change.kind != "weight"]:
            yield from _structure(structure, len(structure) if everything else _LISTED)
        if weights := [change for change in self.changes if change.kind == "weight"]:
            yield from _every_weight(weights) if everything else _weights_by_module(weights)
        if self.notes:
            yield "\nnot counted as changes"
            yield from (f"  {note}" for note in self.notes)


def percent(share: float) -> str:
    if share > 100:
        return "more than 10,000%"
    return f"{100 * share:.2g}%" if share < 0.1 else f"{100 * share:,.0f}%"


def _by_module(changes: Sequence[Change]) -> dict[str, list[Change]]:
    groups: dict[str, list[Change]] = {}
    for change in changes:
        groups.setdefault(change.module, []).append(change)
    return groups


def _row(change: Change) -> list[str]:
    lines = dict.fromkeys(filter(None, map(line_of, (change.span, change.other_span))))
    return [name_of(change.span or change.other_span), " -> ".join(lines), change.message]


def _structure(changes: Sequence[Change], most: int) -> Iterator[Block]:
    groups = _by_module(changes[:most])
    rows = [
        [module if change is group[0] else "", change.kind, *_row(change)]
        for module, group in groups.items()
        for change in group
    ]
    yield ""
    yield Table.without_empty_columns(["module", "kind", "node", "line", "change"], rows)
    if changes[most:]:
        yield f"and {len(changes) - most} more; --all lists them"


def _every_weight(changes: Sequence[Change]) -> Iterator[Block]:
    yield ""
    rows = [[change.module, *_row(change)] for group in _by_module(changes).values() for change in group]
    yield Table.without_empty_columns(["module", "node", "line", "weight"], rows)


def _weights_by_module(changes: Sequence[Change]) -> Iterator[Block]:
    """The modules whose weights moved furthest. Where a model has no modules, its nodes stand for them."""
    groups: dict[str, list[Change]] = {}
    for change in changes:
        groups.setdefault(change.module or name_of(change.span or change.other_span), []).append(change)
    furthest = {name: max(group, key=lambda change: change.distance or 0) for name, group in groups.items()}
    ranked = sorted(groups, key=lambda name: -(furthest[name].distance or 0))
    distances = [change.distance for change in changes if change.distance is not None]
    typical = f", by a median of {percent(statistics.median(distances))}" if len(distances) > 1 else ""
    yield f"\n{counted(len(changes), 'weight')} moved{typical}"
    rows = [[printable(name), len(groups[name]), furthest[name].message] for name in ranked[:_WEIGHTS_LISTED]]
    yield Table(["where", "weights", "the furthest"], rows, right=[1])
    if ranked[_WEIGHTS_LISTED:]:
        yield f"and {len(ranked) - _WEIGHTS_LISTED} more places; --all lists every weight"
