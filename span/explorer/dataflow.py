"""The graph that the page draws: what computes, joined directly, without the tuples and parameters in between."""

import functools
import inspect
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from span.analysis.nodes import node_of
from span.ir.expr import Call, Constant, Control, Expr, Function, If, Tuple, TupleGetItem, Var, While
from span.ir.op import Op
from span.ir.types import TupleType, Type
from span.ir.visit import local_exprs
from span.module import Module

Role: TypeAlias = Literal["input", "state", "output", "next state", "carried"]


class Use(NamedTuple):
    """An operand by its `name` in the op's schema. `source` is drawn or a constant, and may have more results."""

    name: str
    source: Expr
    type: Type


class Dataflow:
    """`exprs` are what is drawn, and `bodies` has those of each function, operands first.

    Each output is drawn as a variable of its own. So is each value that a loop changes, and `updates` gives what its
    body makes of it. A branch or a loop stands for the point at which its functions' results come together.
    """

    def __init__(self, mod: Module) -> None:
        self.roles: dict[Expr, Role] = {p: "state" if p.name in mod.state else "input" for p in mod.main.params}
        self.bodies: dict[Function, list[Expr]] = {}
        self.owners: dict[Function, Control] = {}
        self.carried: dict[Control, list[Var]] = {}
        self.outputs: dict[str, Var] = {}
        self._same: dict[Expr, Expr] = {}
        self._given: dict[Expr, Expr] = {}
        self._plumbing: list[Expr] = []
        self._functions = [mod.main]
        for function in self._functions:
            self.bodies[function] = [expr for expr in local_exprs(function) if self._is_drawn(expr)]
        self.bodies[mod.main] += self._ends(mod)
        carried = [variable for variables in self.carried.values() for variable in variables]
        self.exprs = [*(expr for exprs in self.bodies.values() for expr in exprs), *carried]
        self.uses = {expr: self._uses(expr) for expr in self.exprs}
        self.updates = self._updates()
        self.stand_ins = self._stand_ins(mod.main)

    def sources(self, value: Expr) -> Iterator[tuple[Expr, Type]]:
        """The drawn expressions and constants that make up a value, each with the type that is taken from it."""
        pending = [(value, value.type)]
        while pending:
            part, type_ = pending.pop()
            part = self._actual(part)
            if isinstance(part, Tuple):
                pending += [(field, field.type) for field in reversed(part.fields)]
            elif isinstance(part, TupleGetItem):
                pending.append((part.tuple_value, type_))
            else:
                yield part, type_

    def predecessors(self, expr: Expr) -> list[Expr]:
        """What must come before `expr` in its own function. For a branch or a loop, that is all that it is given."""
        if not isinstance(expr, Control):
            return [use.source for use in self.uses[expr]]
        return [source for x in expr.operands if not isinstance(x, Function) for source, _ in self.sources(x)]

    def _actual(self, value: Expr) -> Expr:
        return self._same.get(value, value)

    def _is_drawn(self, expr: Expr) -> bool:
        """Also notes what a value that is not drawn is the same as."""
        if isinstance(expr, Control):
            self._enter(expr)
        elif isinstance(expr, Tuple | TupleGetItem) or (isinstance(expr, Call) and expr.op.name == "after"):
            self._plumbing.append(expr)
            self._same[expr] = self._passed_on(expr)
            return False
        return isinstance(expr, Call | Control) or (expr in self.roles and expr not in self._same)

    def _passed_on(self, expr: Expr) -> Expr:
        if not isinstance(expr, TupleGetItem):
            return expr if isinstance(expr, Tuple) else self._actual(expr.operands[-1])
        whole = self._actual(expr.tuple_value)
        if isinstance(whole, Tuple):
            return self._actual(whole.fields[expr.index])
        if isinstance(whole, While) and not _changes(whole, expr.index):
            return self._actual(whole.args[expr.index])
        return expr

    def _enter(self, control: Control) -> None:
        """Functions that two calls share are drawn in the first."""
        if any(function in self.owners for function in control.functions):
            return
        self.owners |= dict.fromkeys(control.functions, control)
        self._functions += dict.fromkeys(control.functions)
        for position, arg in enumerate(control.args):
            value = self._actual(arg)
            if isinstance(control, While) and _changes(control, position):
                param = control.body.params[position]
                value = Var(param.name, param.type)
                self.roles[value], self._given[value] = "carried", arg
                self.carried.setdefault(control, []).append(value)
            self._same |= {function.params[position]: value for function in control.functions}

    def _ends(self, mod: Module) -> list[Expr]:
        body = self._actual(mod.main.body)
        ends: list[Expr] = []
        for position, name in enumerate([*mod.output_names, *mod.state]):
            value = TupleGetItem(body, position) if isinstance(body.type, TupleType) else body
            if value is not body:
                self._same[value] = self._passed_on(value)
            end = Var(name, value.type)
            self.roles[end], self._given[end] = "output" if position < len(mod.output_names) else "next state", value
            self.outputs.setdefault(name, end)
            ends.append(end)
        return ends

    def _uses(self, expr: Expr) -> list[Use]:
        return [Use(name, *found) for name, value in self._operands(expr) for found in self.sources(value)]

    def _operands(self, expr: Expr) -> list[tuple[str, Expr]]:
        if isinstance(expr, Call):
            names = _operand_names(expr.op)
            return [(names[at] if at < len(names) else "", arg) for at, arg in enumerate(expr.args)]
        if isinstance(expr, Control):
            return self._meeting(expr)
        name = "first value" if self.roles[expr] == "carried" else "value"
        return [(name, self._given[expr])] if expr in self._given else []

    def _meeting(self, expr: Control) -> list[tuple[str, Expr]]:
        """The values that come together in a branch's or a loop's result."""
        if self.owners.get(expr.functions[0]) is not expr:
            return [("", operand) for operand in expr.operands if not isinstance(operand, Function)]
        if isinstance(expr, While):
            results = (_next_value(expr, at) for at in range(expr.carried_count) if _changes(expr, at))
            return [("condition", expr.cond.body), *(("body", result) for result in results)]
        arms = [(title, function.body) for title, function in titled_functions(expr)]
        return [("condition", expr.cond), *arms] if isinstance(expr, If) else arms

    def _updates(self) -> dict[Expr, list[Expr]]:
        return {
            self._actual(loop.body.params[at]): [source for source, _ in self.sources(_next_value(loop, at))]
            for loop in self.carried
            if isinstance(loop, While)
            for at in range(loop.carried_count)
            if _changes(loop, at)
        }

    def _stand_ins(self, main: Function) -> dict[Expr, Expr]:
        """For what is not drawn, the nearest thing that is."""
        found: dict[Expr, Expr] = {}
        for expr in self._plumbing:
            drawn = [source for source, _ in self.sources(expr) if not isinstance(source, Constant)]
            if drawn:
                found[expr] = next((source for source in drawn if node_of(source) == node_of(expr)), drawn[0])
        results: dict[Expr, Expr] = {function.body: owner for function, owner in self.owners.items()}
        if self.outputs:
            results[main.body] = next(iter(self.outputs.values()))
        return found | {body: box for body, box in results.items() if isinstance(body, Tuple)}


def titled_functions(control: Control) -> list[tuple[str, Function]]:
    titles = ("then", "else") if isinstance(control, If) else ("condition", "body")
    if len(control.functions) == 1:
        return [(control.functions[0].name or "function", control.functions[0])]
    return list(zip(titles, control.functions, strict=True))


def _next_value(loop: While, position: int) -> Expr:
    results = loop.body.body
    return results.fields[position] if isinstance(results, Tuple) else results


def _changes(loop: While, position: int) -> bool:
    """Frameworks carry weights and limits round a loop too, and those are no different from what it captures."""
    return position < loop.carried_count and _next_value(loop, position) is not loop.body.params[position]


@functools.cache
def _operand_names(op: Op[...]) -> list[str]:
    parameters = inspect.signature(op.type_rule).parameters.values()
    return [p.name.replace("_", " ") for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
