"""What partitioning found."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from span.errors import counted
from span.ir.dims import Dim
from span.ir.expr import Call, Expr, Function
from span.ir.spans import Span
from span.ir.visit import local_exprs
from span.module import Module
from span.support.quoting import printable
from span.support.rendering import Block, Report, Table

MOST_SHOWN = 5


@dataclass(frozen=True)
class Rejection:
    """An expression that stays on the host, as it was when it was judged."""

    expr: Expr
    reason: str
    flops: int

    @property
    def span(self) -> Span | None:
        return self.expr.span


@dataclass(frozen=True, eq=False, repr=False)
class Partition(Report):
    """`mod` computes what the module did, with a call to each of `regions`.

    `rejected` broke a rule; `dropped` broke none, but lay in a region without real arithmetic. FLOPs are
    counted with the symbols at `sizes`, and each branch and loop body once. `rules` names the table.
    """

    mod: Module
    regions: Sequence[Function]
    rejected: Sequence[Rejection]
    dropped: Sequence[Rejection]
    region_flops: Sequence[int]
    sizes: Mapping[str, Dim]
    rules: str = ""

    @property
    def flops(self) -> int:
        return sum(self.region_flops) + sum(entry.flops for entry in (*self.rejected, *self.dropped))

    @property
    def offloaded_share(self) -> float:
        """The regions' part of all FLOPs, from 0 to 1."""
        return sum(self.region_flops) / max(self.flops, 1)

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
        yield (
            f"{self._share(sum(self.region_flops))} of {self.flops:,} FLOPs{sizes and f' (at {sizes})'}"
            f" offloaded in {counted(len(self.regions), 'region')}{self.rules and f', by the {self.rules} rules'}"
        )
        rows = []
        for region, flops in zip(self.regions, self.region_flops, strict=True):
            calls = calls_of(region)
            rows.append([region.name, len(calls), self._share(flops), _name(calls[0]), _name(calls[-1])])
        if rows:
            yield from ("", Table(["region", "ops", "FLOPs", "from", "to"], rows, right=(1, 2)))
        for entries in self.by_reason().values():
            yield from self._refusals("refused", entries, everything)
        if self.dropped:
            yield from self._refusals("dropped", self.dropped, everything)

    def _refusals(self, verdict: str, entries: Sequence[Rejection], everything: bool) -> Iterator[Block]:
        flops = self._share(sum(entry.flops for entry in entries))
        yield f"\n{verdict} ({counted(len(entries), 'op')}, {flops} of FLOPs): {printable(entries[0].reason)}"
        shown = entries if everything else sorted(entries, key=lambda entry: -entry.flops)[:MOST_SHOWN]
        places = [(entry.expr.label, entry.span or Span("")) for entry in shown]
        rows = [["", op, at.source_name, at.scope, at.location or ""] for op, at in places]
        yield Table(["", "op", "node", "module", "line"], rows)
        if len(shown) < len(entries):
            yield f"  and {len(entries) - len(shown)} more (--all lists them)"

    def _share(self, flops: int) -> str:
        """Rounding never makes a part look like all or nothing."""
        whole = self.flops
        share = flops / max(whole, 1)
        return "<0.1%" if 0 < share < 0.001 else f"{min(share, 0.999) if flops < whole else share:.1%}"


def calls_of(region: Function) -> list[Call]:
    return [expr for expr in local_exprs(region) if isinstance(expr, Call)]


def _name(expr: Expr) -> str:
    return expr.span.source_name if expr.span else expr.label
