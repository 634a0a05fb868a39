"""Judges each expression, by a table of rules or by a tool's answer, and moves those accepted into regions."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from span.analysis.costs import estimated_cost
from span.analysis.nodes import all_origins, results_by_node
from span.boundary.format import Source
from span.data.sizes import choose_sizes
from span.ir.expr import Call, Constant, Control, Expr, Function, TupleGetItem, While
from span.ir.spans import Origin, as_span
from span.ir.visit import local_exprs
from span.module import Module
from span.partition.answers import Answer
from span.partition.grouping import group_nodes
from span.partition.handovers import count_handovers
from span.partition.outlining import Group, outline
from span.partition.preparation import prepare
from span.partition.report import Partition, Rejection
from span.partition.rules import Accelerator
from span.support.collector import collector_paused

_CONTROL_FLOW = "a branch or a loop stays on the host; what is inside it is partitioned on its own"
_NO_ARITHMETIC = "accepted, but in a region with too little arithmetic to be worth offloading"


@collector_paused()
def partition_by_rules(mod: Module, accelerator: Accelerator, name: str) -> Partition:
    """Constants are folded first, and the regions of an earlier partition are opened."""

    def refusal(expr: Expr) -> str | None:
        return accelerator.refusal(expr) if isinstance(expr, Call) else _CONTROL_FLOW

    return _Planner(prepare(mod, accelerator), accelerator.name, refusal, accelerator.arithmetic).partition(name)


@collector_paused()
def partition_by_answer(source: Source, answer: Answer, name: str) -> Partition:
    """The module is judged as it was imported, and `rejected` has one entry for each node that the tool refused."""
    mod = source.mod
    reasons = {refusal.node: refusal.reason for refusal in answer.refusals}
    partition = _Planner(mod, name.replace("-", "_"), lambda expr: reasons.get(_node_name(expr))).partition(name)

    parts: dict[str, list[Rejection]] = defaultdict(list)
    for part in partition.rejected:
        parts[_node_name(part.expr)].append(part)
    results = {_node_name(expr): expr for expr in results_by_node(mod).values()}
    origins = {origin.node: origin for origin in all_origins(mod) if not origin.recovered}
    rejected = []
    for node, op_type, reason, handovers in answer.refusals:
        expr = results.get(node)
        origin = origins.get(node) or Origin(source.format.name if source.format else "", node, op_type)
        span = expr.span.named(node) if expr and expr.span else as_span(origin)
        handovers = sum(part.handovers for part in parts[node]) if handovers is None else handovers
        rejected.append(Rejection(expr, reason, sum(part.flops for part in parts[node]), handovers, span))
    return replace(partition, rejected=rejected, notes=[*_uncounted(mod), *answer.notes], details=answer.details)


def _uncounted(mod: Module) -> Iterator[str]:
    """What the shares leave out."""
    if any(isinstance(expr, While) for expr in mod.exprs()):
        yield "A loop's body, or a recurrent layer's step, may count only once, so its share is understated."
    if any(isinstance(expr, Call) and expr.op.name == "opaque" for expr in mod.exprs()):
        yield "Operators that Modelspan has no converter for count no FLOPs."


def _node_name(expr: Expr | None) -> str:
    return expr.span.node.node if expr and expr.span and expr.span.node else ""


class _Planner:
    """Decides the regions of one function after another, and keeps the account.

    A region is kept only if it holds one of the `arithmetic` ops, where those are given.
    """

    def __init__(
        self, mod: Module, prefix: str, refusal: Callable[[Expr], str | None], arithmetic: Collection[str] | None = None
    ) -> None:
        self._mod, self._prefix, self._refusal, self._arithmetic = mod, prefix, refusal, arithmetic
        self._sizes = choose_sizes(mod, {})
        self._rejected: dict[Expr, str] = {}
        self._dropped: dict[Expr, str] = {}
        self._region_flops: list[int] = []

    def partition(self, name: str) -> Partition:
        main, *bodies = self._mod.functions.values()
        rebuilt: dict[Expr, Expr] = {}
        regions = []
        for function in (*bodies, main):
            result, found = outline(function, self._groups_of(function), rebuilt)
            rebuilt[function] = result
            regions += found
        handovers = count_handovers(_edges(self._mod), self._rejected | self._dropped)
        rejected, dropped = (
            [Rejection(expr, reason, self._flops([expr]), handovers[expr]) for expr, reason in reasons.items()]
            for reasons in (self._rejected, self._dropped)
        )
        partitioned = self._mod.replace(main=result)
        return Partition(partitioned, regions, rejected, dropped, self._region_flops, self._sizes, accelerator=name)

    def _groups_of(self, function: Function) -> list[Group]:
        exprs = [expr for expr in local_exprs(function) if not isinstance(expr, Constant)]
        accepted: dict[Expr, bool] = {}
        for expr in exprs:
            accepted[expr] = accepted[expr.tuple_value] if isinstance(expr, TupleGetItem) else self._accepts(expr)
        numbers = {expr: number for number, expr in enumerate(exprs)}
        operands = [[numbers[operand] for operand in expr.operands if operand in numbers] for expr in exprs]
        groups = ([exprs[number] for number in group] for group in group_nodes(operands, list(accepted.values())))
        return [self._region(group) if accepted[group[0]] else Group(group) for group in groups]

    def _accepts(self, expr: Expr) -> bool:
        """A branch or a loop lies between regions even if a tool takes it, since its bodies hold regions."""
        if isinstance(expr, Call | Control) and (reason := self._refusal(expr)) is not None:
            self._rejected[expr] = reason
        return isinstance(expr, Call) and expr not in self._rejected

    def _region(self, exprs: Sequence[Expr]) -> Group:
        calls = [expr for expr in exprs if isinstance(expr, Call)]
        if self._arithmetic is not None and not any(call.op.name in self._arithmetic for call in calls):
            self._dropped |= dict.fromkeys(calls, _NO_ARITHMETIC)
            return Group(exprs)
        self._region_flops.append(self._flops(calls))
        return Group(exprs, f"{self._prefix}_{len(self._region_flops) - 1}")

    def _flops(self, exprs: Iterable[Expr]) -> int:
        return sum(estimated_cost(expr, self._sizes).flops for expr in exprs)


def _edges(mod: Module) -> Iterator[tuple[Expr, Expr, Expr]]:
    for reader in mod.exprs():
        for tensor in reader.operands if isinstance(reader, Call | Control) else ():
            producer = tensor.tuple_value if isinstance(tensor, TupleGetItem) else tensor
            if isinstance(producer, Call | Control):
                yield producer, tensor, reader
