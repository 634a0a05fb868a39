"""Prints a module one expression a line, each with its span as a comment."""

from typing import Literal

from span.errors import UsageError
from span.ir.expr import Apply, Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, While
from span.ir.visit import local_exprs
from span.module import Module, prints_inline, unique_names
from span.text.syntax import format_attribute, format_known, format_literal, format_name, format_span


def print_module(mod: Module, *, include_spans: bool = True, detail: Literal["short", "full"] = "short") -> str:
    if detail not in ("short", "full"):
        raise UsageError(f'detail is "short" or "full", not {detail!r}')
    return "\n".join(text for text, _ in Printer(mod, include_spans).lines())


class Printer:
    """Lays a module out as lines, each paired with the expression that it computes."""

    def __init__(self, mod: Module, include_spans: bool = True) -> None:
        self._mod = mod
        self._include_spans = include_spans
        self._names: dict[Expr, str] = {function: f"@{format_name(name)}" for name, function in mod.functions.items()}

    def lines(self) -> list[tuple[str, Expr | None]]:
        lines: list[tuple[str, Expr | None]] = [
            (f"state %{format_name(name)}: {state.type}", None) for name, state in self._mod.state.items()
        ]
        for function in self._mod.functions.values():
            if lines:
                lines.append(("", None))
            lines += self._function(function)
        return lines

    def _function(self, function: Function) -> list[tuple[str, Expr | None]]:
        for param, name in zip(function.params, unique_names(param.name for param in function.params), strict=True):
            self._names[param] = f"%{format_name(name)}"
        params = ", ".join(map(self._parameter, function.params))
        lines: list[tuple[str, Expr | None]] = [
            (f"def {self._names[function]}({params}) -> {function.body.type} {{", None)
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
        return f"{self._names[param]}: {param.type}{known}"

    def _computation(self, expr: Expr) -> str:
        operands = [self._reference(operand) for operand in expr.operands]
        match expr:
            case Call(op=op, attrs=attrs):
                usual = {f"{key}={format_attribute(value)}" for key, value in op.defaults.items()}
                given = (f"{key}={format_attribute(value)}" for key, value in attrs.items())
                attributes = [text for text in given if text not in usual]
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
            return (
                format_literal(expr.data) if prints_inline(expr) else f"${format_name(self._mod.constant_names[expr])}"
            )
        if isinstance(expr, Var) and expr not in self._names:
            return f"%{format_name(expr.name)}"
        return self._names[expr]

    def _comment(self, expr: Expr) -> str:
        return f" /* {format_span(expr.span)} */" if self._include_spans and expr.span is not None else ""
