"""What partitioning found."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from span.errors import counted
from span.ir.dims import Dim
from span.ir.expr import Call, Expr, Function
from span.ir.spans import Span
from span.ir.visit import local_exprs
from span.module import Module
from span.support.quoting import printable
from span.support.rendering import Block, Report, Table

MOST_SHOWN = 5
_LONGEST_NAME = 48


@dataclass(frozen=True)
class Rejection:
    """An expression that stays on the host, as it was when it was judged.

    `handovers` counts the tensors that it takes from the accelerator or gives to it. A tool refuses a whole `node` of
    the file; `expr` is then the node's result, or None if the import left it no expression of its own.
    """

    expr: Expr | None
    reason: str
    flops: int
    handovers: int = 0
    node: Span | None = None

    @property
    def span(self) -> Span | None:
        return self.node or (self.expr.span if self.expr else None)

    @property
    def op(self) -> str:
        """The op's name, in the terms of whoever refused it."""
        if self.node and self.node.node:
            return self.node.node.op_type
        return self.expr.label if self.expr else ""


@dataclass(frozen=True, eq=False, repr=False)
class Partition(Report):
    """`mod` computes what the module did, with a call to each of `regions`.

    `rejected` broke a rule; `dropped` broke none, but lay in a region without real arithmetic. FLOPs are
    counted with the symbols at `sizes`, and each branch and loop body once. `rules` names the table that
    `partition_for_tensorrt` used. `notes` and `details` are what else a tool said, as text and as data.
    """

    mod: Module
    regions: Sequence[Function]
    rejected: Sequence[Rejection]
    dropped: Sequence[Rejection]
    region_flops: Sequence[int]
    sizes: Mapping[str, Dim]
    rules: str = ""
    accelerator: str = ""
    notes: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def flops(self) -> int:
        return sum(self.region_flops) + sum(entry.flops for entry in (*self.rejected, *self.dropped))

    @property
    def offloaded_share(self) -> float:
        """The regions' part of all FLOPs, from 0 to 1."""
        return sum(self.region_flops) / max(self.flops, 1)

    @property
    def handovers(self) -> int:
        """How many tensors pass between the host and the accelerator, besides the model's inputs and outputs."""
        return sum(entry.handovers for entry in (*self.rejected, *self.dropped))

    def by_reason(self) -> dict[str, list[Rejection]]:
        """`rejected` in groups, the one with the most FLOPs first."""
        groups: dict[str, list[Rejection]] = {}
        for entry in self.rejected:
            groups.setdefault(entry.reason, []).append(entry)
        return dict(sorted(groups.items(), key=lambda item: (-sum(e.flops for e in item[1]), -len(item[1]))))

    def __repr__(self) -> str:
        regions = counted(len(self.regions), "region")
        return f"<Partition: {regions} with {self.offloaded_share:.1%} of the FLOPs, {len(self.rejected)} rejected>"

    def blocks(self, *, everything: bool = False) -> Iterator[Block]:
        sizes = ", ".join(f"{printable(name)}={size}" for name, size in sorted(self.sizes.items()))
        judged = f", by the {self.rules} rules" if self.rules else f" for {printable(self.accelerator)}"
        yield (
            f"{self._share(sum(self.region_flops))} of {self.flops:,} FLOPs{sizes and f' (at {sizes})'}"
            f" offloaded in {counted(len(self.regions), 'region')}{judged}{self._with(self.handovers)}"
        )
        rows = []
        for region, flops in zip(self.regions, self.region_flops, strict=True):
            calls = calls_of(region)
            rows.append([region.name, len(calls), self._share(flops), self._name(calls[0]), self._name(calls[-1])])
        if rows:
            yield from ("", Table(["region", "ops", "FLOPs", "from", "to"], rows, right=(1, 2)))
        for entries in self.by_reason().values():
            yield from self._refusals("refused", entries, everything)
        if self.dropped:
            yield from self._refusals("dropped", self.dropped, everything)
        for note in self.notes:
            yield from ("", *map(printable, note.splitlines()))

    def _refusals(self, verdict: str, entries: Sequence[Rejection], everything: bool) -> Iterator[Block]:
        flops = self._share(sum(entry.flops for entry in entries))
        cost = f"{counted(len(entries), 'op')}, {flops} of FLOPs{self._with(sum(e.handovers for e in entries))}"
        yield f"\n{verdict} ({cost}): {printable(entries[0].reason)}"
        shown = entries if everything else sorted(entries, key=lambda entry: -entry.flops)[:MOST_SHOWN]
        yield self._places(shown)
        if len(shown) < len(entries):
            yield f"  and {len(entries) - len(shown)} more (--all lists them)"

    def _places(self, entries: Sequence[Rejection]) -> Table:
        rows: list[list[object]] = []
        for entry in entries:
            at = entry.span or Span("")
            place = [at.scope, at.location or ""]
            costs = [self._share(entry.flops), entry.handovers]
            rows.append(["", entry.op, *([at.source_name, *place] if self.rules else [*costs, *place, at.source_name])])
        if self.rules:
            return Table(["", "op", "node", "module", "line"], rows)
        # A TFLite node's name can fill a line, so it comes last.
        return Table(["", "op", "FLOPs", "hand-overs", "module", "line", "node"], rows, right=(2, 3))

    def _name(self, expr: Expr) -> str:
        name = expr.span.source_name if expr.span else expr.label
        return name if self.rules or len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."

    def _with(self, handovers: int) -> str:
        """The lines of `partition_for_tensorrt` stay as scripts know them."""
        return "" if self.rules else f", {counted(handovers, 'hand-over')}"

    def _share(self, flops: int) -> str:
        """Rounding never makes a part look like all or nothing."""
        whole = self.flops
        share = flops / max(whole, 1)
        return "<0.1%" if 0 < share < 0.001 else f"{min(share, 0.999) if flops < whole else share:.1%}"


def calls_of(region: Function) -> list[Call]:
    return [expr for expr in local_exprs(region) if isinstance(expr, Call)]
