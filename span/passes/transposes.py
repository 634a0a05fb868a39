"""Cancelling transposes, also where ops that work in any layout stand between them.

A connected group of such ops changes layout as a whole, and only if that lowers the cost of the
transposes around it. A result that needs the old layout gets a transpose of its own.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from span.ir.expr import Call, Constant, Expr, Tuple, TupleGetItem
from span.ir.visit import walk
from span.module import Module
from span.ops.shapes import expand_dims, reshape, squeeze, transpose
from span.passes.common_subexpressions import DuplicateMerger
from span.passes.constant_folding import fold
from span.passes.dead_code import project
from span.passes.layouts import Perm, in_layout, inverse, is_identity, layout_operands, reading_through
from span.passes.patterns import is_call
from span.passes.rewriting import Rewriter, Rule, first_of, rewrite

# One straight after a convolution or a pooling costs more, since it keeps runtimes from fusing the layer.
_RESHAPE_COST, _COST, _COST_AFTER_LAYER = 1, 4, 6
_MOST_ROUNDS = 16


def cancel_transposes(mod: Module) -> Module:
    """Merge and cancel transposes, moving them through elementwise ops, pads, reductions and the like."""
    if not any(is_call(expr, "transpose") for expr in mod.exprs()):
        return mod
    mod = rewrite(mod, _local_rules())
    for _ in range(_MOST_ROUNDS):
        plan = _Planner(mod).plan()
        moved = rewrite(mod, first_of(_mover(plan), _local_rules())) if plan else mod
        if moved is mod or _total_cost(moved) >= _total_cost(mod):
            break
        mod = moved
    return rewrite(mod, _as_reshape)


def _local_rules() -> Rule:
    merge = DuplicateMerger()

    def rule(expr: Expr, rewriter: Rewriter) -> Expr | None:
        if is_call(expr, "transpose"):
            return _composed(expr) or fold(expr, rewriter) or _into_weight(expr, rewriter) or merge(expr, rewriter)
        if is_call(expr, "expand_dims"):
            return fold(expr, rewriter)
        if isinstance(expr, Call) and expr.args and is_call(expr.args[0], "transpose"):
            return reading_through(expr, expr.args[0].args[0], expr.args[0].attrs["perm"])
        return project(expr, rewriter)

    return rule


def _composed(call: Call) -> Expr | None:
    (x,), perm = call.args, call.attrs["perm"]
    if is_identity(perm):
        return x
    if not is_call(x, "transpose"):
        return None
    perm = tuple(x.attrs["perm"][axis] for axis in perm)
    return x.args[0] if is_identity(perm) else transpose(x.args[0], perm=perm)


def _into_weight(call: Call, rewriter: Rewriter) -> Expr | None:
    """Quantised weights are transposed as integers."""
    (weight,) = call.args
    if not _is_weight(weight) or isinstance(weight, Constant) or rewriter.uses(weight) > 1:
        return None
    assert isinstance(weight, Call)
    perm = call.attrs["perm"]
    return in_layout(weight, [transpose(weight.args[0], perm=perm)], inverse(perm), None)


def _is_weight(expr: Expr) -> bool:
    if is_call(expr, "dequantize") and layout_operands(expr):
        expr = expr.args[0]
    return isinstance(expr, Constant)


def _only_reshapes(x: Expr, perm: Perm) -> bool:
    moved = [axis for axis in perm if x.shape[axis] != 1]
    return moved == sorted(moved)


def _as_reshape(expr: Expr, _: Rewriter) -> Expr | None:
    if not is_call(expr, "transpose") or not _only_reshapes(x := expr.args[0], expr.attrs["perm"]):
        return None
    shape = [dim if isinstance(dim, int) else -1 for dim in expr.shape]
    if -1 not in shape or (shape.count(-1) == 1 and 0 not in shape):
        return reshape(x, shape)
    squeezed = squeeze(x, axes=[axis for axis, dim in enumerate(x.shape) if dim == 1])
    return expand_dims(squeezed, axes=[axis for axis, dim in enumerate(shape) if dim == 1])


def _cost(x: Expr, perm: Perm) -> int:
    """Of transposing `x`, which first gets leading axes if it lacks them."""
    if is_identity(perm) or _is_weight(x) or all(dim == 1 for dim in x.shape):
        return 0
    lacking = len(perm) - x.rank
    if _only_reshapes(x, tuple(axis - lacking for axis in perm if axis >= lacking)):
        return _RESHAPE_COST
    return _COST_AFTER_LAYER if isinstance(x, Call) and x.attrs.get("channels_last") is False else _COST


def _total_cost(mod: Module) -> int:
    return sum(_cost(expr.args[0], expr.attrs["perm"]) for expr in mod.exprs() if is_call(expr, "transpose"))


def _mover(plan: dict[Expr, Perm]) -> Rule:
    def rule(expr: Expr, rewriter: Rewriter) -> Expr | None:
        perm = plan.get(rewriter.original)
        if perm is None or not isinstance(expr, Call):
            return None
        moved = in_layout(expr, [_untransposed(x, perm) for x in layout_operands(expr)], perm, expr.span)
        if is_call(moved, "split"):
            parts = range(len(moved.type.fields))  # type: ignore[union-attr]
            return Tuple(transpose(TupleGetItem(moved, index), perm=perm) for index in parts)
        return transpose(moved, perm=perm)

    return rule


def _untransposed(x: Expr, perm: Perm) -> Expr:
    """What gives `x` when it is transposed by `perm`."""
    if is_call(x, "transpose") and x.attrs["perm"] == perm:
        return x.args[0]
    if all(dim == 1 for dim in x.shape):
        return x
    return transpose(expand_dims(x, axes=range(len(perm) - x.rank)) if x.rank < len(perm) else x, perm=inverse(perm))


class _Planner:
    """Chooses the ops that are to run in another layout, and for each the transpose that will follow it."""

    def __init__(self, mod: Module) -> None:
        self._users: dict[Expr, list[Expr]] = defaultdict(list)
        self._transposes: dict[Perm, list[Call]] = defaultdict(list)
        self._present: set[tuple[Expr, Perm]] = set()
        # For each op that works in any layout, the operands that share its layout.
        self._flexible: dict[Expr, Sequence[Expr]] = {}
        for expr in walk([mod.main]):
            for operand in dict.fromkeys(expr.operands):
                self._users[operand].append(expr)
            if is_call(expr, "transpose"):
                self._transposes[expr.attrs["perm"]].append(expr)
                self._present.add((expr.args[0], expr.attrs["perm"]))
            elif (operands := layout_operands(expr)) and not _is_weight(expr):
                self._flexible[expr] = operands

    def plan(self) -> dict[Expr, Perm]:
        plan: dict[Expr, Perm] = {}
        taken: set[Expr] = set()
        for group, perm in self._candidates():
            around = {near for expr in group for near in (*self._flexible[expr], *self._users[expr])}
            if taken.isdisjoint(group) and self._saving(set(group), perm) > 0:
                transposes = {expr for expr in around if is_call(expr, "transpose")}
                if taken.isdisjoint(transposes):
                    plan.update(dict.fromkeys(group, perm))
                    taken.update(group, around)
        return plan

    def _candidates(self) -> Iterator[tuple[list[Expr], Perm]]:
        """First the ops between a transpose and its inverse, then all that lie after one or before one."""
        regions = []
        for perm in dict.fromkeys([*self._transposes, *map(inverse, self._transposes)]):
            after = self._reach(self._transposes.get(perm, ()), self._following, perm)
            before = self._reach(self._transposes.get(inverse(perm), ()), self._preceding, perm)
            between = {expr: None for expr in after if expr in before}
            yield from ((group, perm) for group in self._groups(between))
            regions += [(after, perm), (before, perm)]
        for region, perm in regions:
            yield from ((group, perm) for group in self._groups(region))

    def _following(self, expr: Expr) -> Iterable[Expr]:
        return (user for user in self._users[expr] if expr in self._flexible.get(user, ()))

    def _preceding(self, expr: Expr) -> Iterable[Expr]:
        return self._flexible.get(expr, expr.operands)

    def _reach(self, start: Iterable[Expr], step: Callable[[Expr], Iterable[Expr]], perm: Perm) -> dict[Expr, None]:
        reached: dict[Expr, None] = {}
        pending = list(start)
        while pending:
            for expr in step(pending.pop()):
                if expr in self._flexible and expr not in reached and _rank(expr) == len(perm):
                    reached[expr] = None
                    pending.append(expr)
        return reached

    def _groups(self, region: dict[Expr, None]) -> Iterator[list[Expr]]:
        """The connected parts of `region`. Ops that read one transpose belong together."""
        seen: set[Expr] = set()
        for start in region:
            found = [] if start in seen else [start]
            seen.add(start)
            for expr in found:
                for near in (*self._flexible.get(expr, ()), *self._following(expr)):
                    if near not in seen and (near in region or is_call(near, "transpose")):
                        seen.add(near)
                        found.append(near)
            if found:
                yield [expr for expr in found if expr in region]

    def _saving(self, group: set[Expr], perm: Perm) -> int:
        inputs = {operand for expr in group for operand in self._flexible[expr] if operand not in group}
        saved = sum(self._input_saving(x, group, perm) for x in inputs)
        return saved + sum(self._output_saving(x, group, perm) for x in group if not is_call(x, "split"))

    def _input_saving(self, x: Expr, group: set[Expr], perm: Perm) -> int:
        back = inverse(perm)
        if is_call(x, "transpose") and x.rank == len(perm):
            source, first = x.args[0], x.attrs["perm"]
            freed = _cost(source, first) if all(user in group for user in self._users[x]) else 0
            return freed - _cost(source, tuple(first[axis] for axis in back))
        return 0 if (x, back) in self._present else -_cost(x, back)

    def _output_saving(self, x: Expr, group: set[Expr], perm: Perm) -> int:
        outside = [user for user in self._users[x] if user not in group]
        if not outside:
            return 0
        back, saved, needed = inverse(perm), 0, False
        stand_in = transpose(x, perm=back)
        for user in outside:
            if is_call(user, "transpose"):
                saved += _cost(x, back) if user.attrs["perm"] == back else 0
            elif not isinstance(user, Call) or reading_through(user, stand_in, perm) is None:
                needed = True
        return saved - _cost(stand_in, perm) * needed


def _rank(expr: Expr) -> int:
    return expr.args[0].rank if is_call(expr, "split") else expr.rank
