"""Prints a module one expression a line, each with its span as a comment."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from span.errors import UsageError
from span.ir.expr import Apply, Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, While
from span.ir.naming import prints_inline, unique_names
from span.ir.visit import local_exprs
from span.provenance.ropes import SpanTable
from span.support.collector import collector_paused
from span.text.comments import results_by_comments
from span.text.records import interface_records, provenance_records
from span.text.syntax import (
    format_attribute,
    format_known,
    format_literal,
    format_name,
    format_role,
    format_span,
    format_tensor,
)

if TYPE_CHECKING:
    from span.module import Module, State


@collector_paused()
def print_module(mod: Module, *, include_spans: bool = True, detail: Literal["short", "full"] = "short") -> str:
    if detail not in ("short", "full"):
        raise UsageError(f'detail is "short" or "full", not {detail!r}')
    return "\n".join(text for text, _ in Printer(mod, include_spans, full=detail == "full").lines())


class Printer:
    """Lays a module out as lines, each paired with the expression that it computes.

    With `full`, records after the functions hold the rest of the module, and `#n` refers to a span there.
    """

    def __init__(self, mod: Module, include_spans: bool = True, *, full: bool = False) -> None:
        self._mod = mod
        self._include_spans = include_spans
        self._full = full
        self._table = span_table(mod) if full and include_spans else None
        self._implied_results = results_by_comments(mod.main) if include_spans and not full else set()
        self._names: dict[Expr, str] = {function: f"@{format_name(name)}" for name, function in mod.functions.items()}

    def lines(self) -> list[tuple[str, Expr | None]]:
        lines: list[tuple[str, Expr | None]] = [
            (_state_declaration(name, state), None) for name, state in self._mod.state.items()
        ]
        for function in self._mod.functions.values():
            if lines:
                lines.append(("", None))
            lines += self._function(function)
        if self._full:
            provenance = provenance_records(self._table, self._mod) if self._table else []
            lines += [(record, None) for record in ("", *interface_records(self._mod), *provenance)]
        return lines

    def _function(self, function: Function) -> list[tuple[str, Expr | None]]:
        for param, name in zip(function.params, unique_names(param.name for param in function.params), strict=True):
            self._names[param] = f"%{format_name(name)}"
        params = ", ".join(map(self._parameter, function.params))
        lines: list[tuple[str, Expr | None]] = [
            (f"def {self._names[function]}({params}) -> {function.body.type}{self._span_reference(function)} {{", None)
        ]
        for expr in local_exprs(function):
            if expr is not function.body and not isinstance(expr, Var | Constant):
                name = self._names[expr] = f"%{len(lines) - 1}"
                lines.append((f"  {name} = {self._computation(expr)}{self._comment(expr)};", expr))
        return [
            *lines,
            (f"  {self._computation(function.body)}{self._comment(function.body)}", function.body),
            ("}", None),
        ]

    def _parameter(self, param: Var) -> str:
        known = "" if param.known is None else f" = {format_known(param.known)}"
        return f"{self._names[param]}: {param.type}{known}{self._span_reference(param)}"

    def _computation(self, expr: Expr) -> str:
        operands = [self._reference(operand) for operand in expr.operands]
        match expr:
            case Call(op=op):
                attributes = [f"{key}={format_attribute(value)}" for key, value in op.non_default_attrs(expr).items()]
                return f"{format_name(op.name)}({', '.join(operands + attributes)})"
            case Tuple():
                return f"({operands[0]},)" if len(operands) == 1 else f"({', '.join(operands)})"
            case TupleGetItem(index=index):
                return f"{operands[0]}.{index}" if operands[0][1].isdigit() else f"({operands[0]}).{index}"
            case If():
                arguments = ", ".join(operands[1:-2])
                return f"if {operands[0]} then {operands[-2]}({arguments}) else {operands[-1]}({arguments})"
            case While():
                return f"while {operands[-2]} do {operands[-1]}({', '.join(operands[:-2])})"
            case Apply():
                return f"{operands[-1]}({', '.join(operands[:-1])})"
        return self._reference(expr)

    def _reference(self, expr: Expr) -> str:
        if isinstance(expr, Constant):
            inline = prints_inline(expr) and not (self._full and expr.name)
            text = format_literal(expr.data) if inline else f"${format_name(self._mod.constant_names[expr])}"
            return text + self._span_reference(expr)
        if isinstance(expr, Var) and expr not in self._names:
            return f"%{format_name(expr.name)}"
        return self._names[expr]

    def _comment(self, expr: Expr) -> str:
        if not self._include_spans or expr.span is None:
            return ""
        if self._full:
            note = "" if isinstance(expr, Var | Constant) else self._span_reference(expr)
        else:
            note = format_role(expr.span, expr in self._implied_results)
        return f"{note} /* {format_span(expr.span, recovered=self._full)} */"

    def _span_reference(self, expr: Expr) -> str:
        return f" #{self._table.number(expr.span)}" if self._table and expr.span else ""


def span_table(mod: Module) -> SpanTable:
    """Every span of a module: those of its expressions and functions, and those that they absorbed."""
    own = [expr.span for expr in (*mod.exprs(), *mod.functions.values())]
    return SpanTable([*own, *(span for entry in mod.absorbed for span in (entry.absorbed, entry.survivor))])


def _state_declaration(name: str, state: State) -> str:
    initial = "" if state.initial is None else f" = {format_tensor(state.initial)}"
    return f"state %{format_name(name)}: {state.type}{initial}"
