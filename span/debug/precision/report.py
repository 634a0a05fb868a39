"""What `choose_precision` returns."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from span.debug.compare.report import Status
from span.debug.precision.exclusions import QUANTISERS, quantiser_named
from span.errors import counted
from span.ir.expr import Expr
from span.ir.spans import Span
from span.module import Module
from span.support.quoting import printable
from span.support.rendering import Block, Report, Table, Verdict

_MOST_GROUPS = 12
_MOST_GROUPS_IN_VAIN = 3
_MOST_POINTS = 8
_MOST_OP_TYPES = 4


@dataclass(frozen=True)
class KeptNode:
    """A source node that stays in float32. `reason` follows "because", and `share` is its part of the FLOPs.

    `cause` is "overflow", "underflow", "weights", "activations" or "clipping".
    """

    span: Span
    cause: str
    reason: str
    share: float
    expr: Expr = field(repr=False)


@dataclass(frozen=True)
class KeptGroup:
    """The kept nodes of one module, and of its like in repeated blocks. The line and reason are the foremost node's."""

    pattern: str
    line: str
    reason: str
    share: float
    nodes: Sequence[KeptNode] = field(repr=False)


class Point(NamedTuple):
    """One choice that was tried, with a figure for each requirement on the samples that were searched on."""

    kept_share: float
    nodes: int
    figures: Mapping[str, float]
    meets: bool
    chosen: bool


@dataclass(frozen=True)
class Choice(Report):
    """`mod` is `source` at the coarser `precision`, but for what is `kept`. `twin` is the quantised model, if any.

    `metrics` are over all the `samples`, and `held_out_metrics` over the `held_out` ones, which were not searched on.
    `bounds` holds what is required of each figure of the `tradeoff`. `runs` counts runs of the model on one sample.
    """

    status: Status
    summary: str
    precision: str
    requirements: Sequence[str]
    kept: Sequence[KeptNode] = field(repr=False)
    groups: Sequence[KeptGroup]
    kept_share: float
    metrics: Mapping[str, Mapping[str, float]]
    held_out_metrics: Mapping[str, Mapping[str, float]]
    tradeoff: Sequence[Point]
    bounds: Mapping[str, float]
    samples: int
    searched: int
    held_out: int
    runs: int
    stopped: bool
    notes: Sequence[str]
    mod: Module = field(repr=False)
    source: Module = field(repr=False)
    twin: Module | None = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        """Whether the requirements are met with some nodes coarser, also on samples that were not searched on."""
        return self.status == "ok"

    @property
    def keep(self) -> list[Span]:
        """The spans, in the first model, of what must stay in float32."""
        return [node.span for node in self.kept]

    def exclusions(self, quantiser: str) -> list[str]:
        """The kept nodes, by the names that "onnxruntime", "tflite" or "ai-edge-quantizer" knows them by."""
        return quantiser_named(quantiser).names(self.keep, self.twin)

    def blocks(self, everything: bool = False) -> Iterable[Block]:
        yield Verdict(f"{self.status}: {self.summary}", self.ok)
        if self.groups:
            yield ""
            most = _MOST_GROUPS if self.status != "mismatch" else _MOST_GROUPS_IN_VAIN
            yield from self._kept_lines(len(self.groups) if everything else most)
        yield from ("", self._outputs())
        if len(self.tradeoff) > 1:
            yield from (
                "",
                f"the trade, on the {counted(self.searched, 'sample')} searched on",
                self._trade(everything),
            )
        for quantiser in QUANTISERS.values() if self.twin is not None and self.status != "mismatch" else ():
            if self.kept and quantiser.reads(self.keep):
                yield from (
                    "",
                    f"for {quantiser.title}",
                    f"  {quantiser.spelled(quantiser.names(self.keep, self.twin))}",
                )
        yield from ("", f"{counted(self.runs, 'run')} on Modelspan's interpreter, which rounds as the types say")
        yield from self.notes

    def _kept_lines(self, most: int) -> Iterator[str]:
        for group in self.groups[:most]:
            place = f", at {group.line}," if group.line else ""
            yield f"keep {printable(group.pattern)}{place} because {group.reason}"
            op_types = dict.fromkeys(node.span.node.op_type for node in group.nodes if node.span.node)
            yield f"     {counted(len(group.nodes), 'node')}{_listed(op_types)}, {percent(group.share)} of the FLOPs"
        if rest := self.groups[most:]:
            nodes, share = sum(len(group.nodes) for group in rest), percent(sum(group.share for group in rest))
            yield f"and {counted(nodes, 'more node')}, {share} of the FLOPs, which --all lists"

    def _outputs(self) -> Table:
        sets = [(f"all {self.samples}" if not self.stopped else f"{self.searched} searched on", self.metrics)]
        sets.append((f"{self.held_out} held out", self.held_out_metrics))
        forms = {"max_abs_error": ".3g", "cosine": ".6f", "sqnr_db": ".1f", "top1": ".4g", "kl": ".4g"}
        rows = [
            [name, title, *(format(found[name][x], form) if x in found[name] else "" for x, form in forms.items())]
            for name in self.metrics
            for title, found in sets
            if name in found
        ]
        return Table.without_empty_columns(
            ["output", "samples", "max error ", "cosine ", "SQNR dB ", "top1 ", "kl "], rows
        )

    def _remark(self, point: Point) -> str:
        if not point.meets:
            return ""
        if point.kept_share > self.kept_share:
            return "meets"
        is_unsafe = point.nodes == 0 and any(node.cause == "overflow" for node in self.kept)
        return "meets here, but may overflow" if is_unsafe else "meets, but with too little margin"

    def _trade(self, everything: bool) -> Table:
        points = list(self.tradeoff)
        shown = {round(at * (len(points) - 1) / (_MOST_POINTS - 1)) for at in range(_MOST_POINTS)}
        rows = [
            [
                percent(point.kept_share),
                point.nodes,
                *(f"{figure:.6g}" if "cosine" in label else f"{figure:.4g}" for label, figure in point.figures.items()),
                "chosen" if point.chosen else self._remark(point),
            ]
            for at, point in enumerate(points)
            if everything or point.chosen or at in shown
        ]
        return Table.without_empty_columns(["FLOPs kept ", "nodes ", *(f"{x} " for x in self.bounds), ""], rows)


def percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 or not share else "under 0.1%"


def _listed(op_types: Collection[str]) -> str:
    named = [printable(op_type) for op_type in op_types if op_type]
    return f" ({', '.join(named[:_MOST_OP_TYPES] + ['...'] * (len(named) > _MOST_OP_TYPES))})" if named else ""
