"""Judges each expression by an accelerator's table, and moves those accepted into regions."""

from collections.abc import Iterable, Mapping, Sequence

from span.analysis.costs import estimated_cost
from span.data.sizes import choose_sizes
from span.errors import UsageError
from span.ir.dims import Dim
from span.ir.expr import Call, Constant, Control, Expr, Function, TupleGetItem
from span.ir.visit import local_exprs
from span.module import Module
from span.partition.grouping import group_nodes
from span.partition.outlining import Group, outline
from span.partition.preparation import prepare
from span.partition.report import Partition, Rejection
from span.partition.rules import Accelerator
from span.support.collector import collector_paused

_CONTROL_FLOW = "a branch or a loop stays on the host; what is inside it is partitioned on its own"
_NO_ARITHMETIC = "accepted, but in a region with too little arithmetic to be worth offloading"


@collector_paused()
def partition_for(mod: Module, accelerator: Accelerator) -> Partition:
    """Move what `accelerator` accepts into the largest connected regions that form no cycle.

    Constants are folded first, and the regions of an earlier partition are opened.
    """
    if not isinstance(accelerator, Accelerator):
        raise UsageError(f"expected an Accelerator, got {type(accelerator).__name__}")
    mod = prepare(mod, accelerator)
    planner = _Planner(accelerator, choose_sizes(mod, {}))
    main, *bodies = mod.functions.values()
    rebuilt: dict[Expr, Expr] = {}
    regions = []
    for function in (*bodies, main):
        result, found = outline(function, planner.groups_of(function), rebuilt)
        rebuilt[function] = result
        regions += found
    partitioned = mod.replace(main=result)
    return Partition(partitioned, regions, planner.rejected, planner.dropped, planner.region_flops, planner.sizes)


class _Planner:
    """Decides the regions of one function after another, and keeps the account."""

    def __init__(self, accelerator: Accelerator, sizes: Mapping[str, Dim]) -> None:
        self._accelerator = accelerator
        self.sizes = sizes
        self.rejected: list[Rejection] = []
        self.dropped: list[Rejection] = []
        self.region_flops: list[int] = []

    def groups_of(self, function: Function) -> list[Group]:
        exprs = [expr for expr in local_exprs(function) if not isinstance(expr, Constant)]
        accepted: dict[Expr, bool] = {}
        for expr in exprs:
            accepted[expr] = accepted[expr.tuple_value] if isinstance(expr, TupleGetItem) else self._accepts(expr)
        numbers = {expr: number for number, expr in enumerate(exprs)}
        operands = [[numbers[operand] for operand in expr.operands if operand in numbers] for expr in exprs]
        groups = ([exprs[number] for number in group] for group in group_nodes(operands, list(accepted.values())))
        return [self._region(group) if accepted[group[0]] else Group(group) for group in groups]

    def _accepts(self, expr: Expr) -> bool:
        if not isinstance(expr, Call | Control):
            return False
        reason = self._accelerator.refusal(expr) if isinstance(expr, Call) else _CONTROL_FLOW
        if reason is not None:
            self.rejected.append(Rejection(expr, reason, self._flops([expr])))
        return reason is None

    def _region(self, exprs: Sequence[Expr]) -> Group:
        calls = [expr for expr in exprs if isinstance(expr, Call)]
        if not any(call.op.name in self._accelerator.arithmetic for call in calls):
            self.dropped += [Rejection(call, _NO_ARITHMETIC, self._flops([call])) for call in calls]
            return Group(exprs)
        self.region_flops.append(self._flops(calls))
        return Group(exprs, f"{self._accelerator.name}_{len(self.region_flops) - 1}")

    def _flops(self, exprs: Iterable[Expr]) -> int:
        return sum(estimated_cost(expr, self.sizes).flops for expr in exprs)
