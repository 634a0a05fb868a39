"""Removing what no output needs.

An expression with no user is not in the graph at all, so what is left to find hides in tuples and
control flow: untaken branches, unused results, and values that a loop carries for nothing.
"""

from collections import defaultdict
from collections.abc import Sequence

from span.ir.expr import Call, Constant, Control, Expr, Function, If, Tuple, TupleGetItem, Var, While
from span.ir.known import concrete
from span.ir.visit import inline, substitute
from span.module import Module
from span.passes.patterns import is_call
from span.passes.rewriting import Rewriter, first_of, rewrite


def remove_dead_code(mod: Module) -> Module:
    """Remove untaken branches, checks that always pass, and unused results and operands of control flow."""
    mod = rewrite(mod, first_of(project, _take_known_branch, _drop_passed_checks, use_constants_directly))
    return rewrite(mod, _Pruner(mod)) if len(mod.functions) > 1 else mod


def project(expr: Expr, _: Rewriter) -> Expr | None:
    if isinstance(expr, TupleGetItem) and isinstance(expr.tuple_value, Tuple):
        return expr.tuple_value.fields[expr.index]
    return None


def use_constants_directly(expr: Expr, _: Rewriter) -> Expr | None:
    """A branch or a loop needs no parameter for a captured constant."""
    if not isinstance(expr, If | While):
        return None
    fixed = {i: arg for i, arg in enumerate(expr.args) if isinstance(arg, Constant) and i >= expr.carried_count}
    if not fixed:
        return None
    bodies = [substitute(f.body, {f.params[i]: arg for i, arg in fixed.items()}) for f in expr.functions]
    return _narrowed(expr, [i for i in range(len(expr.args)) if i not in fixed], bodies)


def _take_known_branch(expr: Expr, rewriter: Rewriter) -> Expr | None:
    if not isinstance(expr, If) or (condition := concrete(expr.cond)) is None:
        return None
    branch = expr.then_branch if condition else expr.else_branch
    # Copies of one function would share whatever does not depend on its parameters, random draws too.
    return inline(branch, expr.args) if rewriter.uses(branch) == 1 else None


def _drop_passed_checks(expr: Expr, _: Rewriter) -> Expr | None:
    if is_call(expr, "check") and concrete(expr.args[0]):
        return Constant(expr.args[0].known)  # type: ignore[arg-type]
    if is_call(expr, "after"):
        *checks, value = expr.args
        pending = [check for check in checks if not isinstance(check, Constant)]
        if len(pending) < len(checks) or not pending:
            return Call(expr.op, [*pending, value], span=expr.span) if pending else value
    return None


def _narrowed(control: Control, kept: Sequence[int], bodies: Sequence[Expr]) -> Expr:
    """`control` with other bodies, and with only the arguments at the positions `kept`."""
    functions = [
        Function([function.params[i] for i in kept], body, function.span, name=function.name)
        for function, body in zip(control.functions, bodies, strict=True)
    ]
    lead = [control.cond] if isinstance(control, If) else []
    return control.with_operands([*lead, *(control.args[i] for i in kept), *functions], control.span)


def _result_tuples(control: Control) -> list[Tuple]:
    """The tuples from which the results come, if each can be taken apart."""
    bodies = [control.body.body] if isinstance(control, While) else [function.body for function in control.functions]
    tuples = [body for body in bodies if isinstance(body, Tuple)]
    return tuples if len(tuples) == len(bodies) else []


class _Liveness:
    """Which results and arguments of each branch and loop the outputs depend on."""

    def __init__(self, mod: Module) -> None:
        self.results: dict[Expr, set[int]] = defaultdict(set)
        self.arguments: dict[Expr, set[int]] = defaultdict(set)
        self.live: set[Expr] = set()
        self._entered: set[Control] = set()
        self._callers: dict[Expr, list[tuple[Control, int]]] = defaultdict(list)
        self._pending: list[Expr] = [mod.main.body]
        while self._pending:
            expr = self._pending.pop()
            if expr not in self.live:
                self.live.add(expr)
                self._follow(expr)

    def _follow(self, expr: Expr) -> None:
        match expr:
            case TupleGetItem(tuple_value=Control() as control) if _result_tuples(control):
                self._need_result(control, expr.index)
            case Control():
                self._enter(expr)
                self._pending += [function.body for function in expr.functions]
                for position in range(expr.carried_count):
                    self._need_argument(expr, position)
            case Var():
                for control, position in self._callers[expr]:
                    self._need_argument(control, position)
            case _:
                self._pending += expr.operands

    def _enter(self, control: Control) -> None:
        if control in self._entered:
            return
        self._entered.add(control)
        if isinstance(control, If | While):
            self._pending.append(control.cond if isinstance(control, If) else control.cond.body)
        for function in control.functions:
            for position, param in enumerate(function.params):
                self._callers[param].append((control, position))
                if param in self.live:
                    self._need_argument(control, position)

    def _need_result(self, control: Control, index: int) -> None:
        self._enter(control)
        if index not in self.results[control]:
            self.results[control].add(index)
            self._pending += [results.fields[index] for results in _result_tuples(control)]
            if index < control.carried_count:
                self._need_argument(control, index)

    def _need_argument(self, control: Control, position: int) -> None:
        self.arguments[control].add(position)
        self._pending.append(control.args[position])
        if position < control.carried_count:
            self._need_result(control, position)


class _Pruner:
    """Narrows control flow. One that loses results changes its type, so its projections are what is replaced."""

    def __init__(self, mod: Module) -> None:
        self._needs = _Liveness(mod)
        self._narrow: dict[Expr, tuple[Expr, dict[int, int]]] = {}

    def __call__(self, expr: Expr, rewriter: Rewriter) -> Expr | None:
        needs, original = self._needs, rewriter.original
        if original not in needs.live:
            return None
        if isinstance(expr, Control) and len(needs.arguments[original]) < len(expr.args):
            return _narrowed(expr, sorted(needs.arguments[original]), [function.body for function in expr.functions])
        if not isinstance(expr, TupleGetItem) or original.operands[0] in needs.live:
            return None
        control = expr.tuple_value
        assert isinstance(control, Control)
        if control not in self._narrow:
            self._narrow[control] = self._narrow_results(control, original.operands[0])
        narrow, positions = self._narrow[control]
        return None if narrow is control else TupleGetItem(narrow, positions[expr.index], expr.span)

    def _narrow_results(self, control: Control, original: Expr) -> tuple[Expr, dict[int, int]]:
        results, arguments = sorted(self._needs.results[original]), sorted(self._needs.arguments[original])
        tuples = _result_tuples(control)
        if len(results) == len(tuples[0].fields) and len(arguments) == len(control.args):
            return control, {}
        bodies: list[Expr] = [Tuple([body.fields[index] for index in results], body.span) for body in tuples]
        test = [control.cond.body] if isinstance(control, While) else []
        return _narrowed(control, arguments, test + bodies), {old: new for new, old in enumerate(results)}
