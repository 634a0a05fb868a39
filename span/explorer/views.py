"""A module as the plain data that the page's script draws. It holds statistics of weights, never the weights."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from span.explorer.outline import outline
from span.explorer.sources import SourceFiles
from span.ir.dtypes import Array, kind
from span.ir.expr import Call, Constant, Control, Expr, Function, Tuple, Var
from span.ir.spans import Origin
from span.module import Module, prints_inline
from span.provenance.search import absorbed_spans
from span.text.printer import Printer
from span.text.syntax import format_attribute

_ELEMENTS_AT_A_TIME = 1 << 20


class Origins:
    """One numbering for all of a page's views, which is what links a module to its optimised form."""

    def __init__(self, files: SourceFiles) -> None:
        self._files = files
        self._numbers: dict[Origin, int] = {}

    def numbers(self, origins: Iterable[Origin]) -> list[int]:
        return [self._numbers.setdefault(origin, len(self._numbers)) for origin in dict.fromkeys(origins)]

    def as_json(self) -> list[dict[str, Any]]:
        return [
            _sparse(
                node=origin.node,
                op=origin.op_type,
                scope=origin.scope,
                recovered=origin.recovered,
                frames=[[self._files.number(frame.file), frame.line, frame.function] for frame in origin.frames],
            )
            for origin in self._numbers
        ]


class View:
    """`exprs` are what the page draws: the inputs, the state, and whatever is computed."""

    def __init__(self, mod: Module, title: str) -> None:
        self.mod = mod
        self._title = title
        params = set(mod.main.params)
        self.exprs = [e for e in mod.exprs() if e in params or not isinstance(e, Var | Constant)]
        self._numbers = {expr: number for number, expr in enumerate(self.exprs)}
        self._arguments: dict[Expr, Expr] = {
            param: arg
            for control in self.exprs
            if isinstance(control, Control)
            for function in control.functions
            for param, arg in zip(function.params, control.args, strict=True)
        }
        self._weights: dict[Constant, int] = {}

    def as_json(self, origins: Origins) -> dict[str, Any]:
        absorbed = absorbed_spans(self.exprs, self.mod.absorbed)
        interface = self._interface_notes()
        exprs = [
            _sparse(
                op=expr.label,
                type=str(expr.type),
                name=expr.span and expr.span.source_name,
                origins=origins.numbers(expr.span.origins if expr.span else ()),
                absorbed=origins.numbers(origin for span in absorbed.get(expr, ()) for origin in span.origins),
                operands=self._drawn_operands(expr),
                weights=self._weight_numbers(expr),
                attrs=[[k, format_attribute(v)] for k, v in expr.attrs.items()] if isinstance(expr, Call) else None,
                notes=interface.get(expr),
            )
            for expr in self.exprs
        ]
        items = [
            {"parent": parent, "expr": self._numbers.get(item.expr, -1) if item.expr else -1, "kind": item.kind}
            | _sparse(label=item.label, caption=item.caption, scope=item.scope)
            for item, parent in outline(self.exprs)
        ]
        lines = [
            # The initial value of state is a weight like any other.
            [
                text.rpartition(" = ")[0] or text if text.startswith("state ") else text,
                self._numbers.get(expr, -1) if expr else -1,
            ]
            for text, expr in Printer(self.mod).lines()
        ]
        weights = [
            {"name": self.mod.constant_names[weight], "type": str(weight.type), **_statistics(weight.data)}
            for weight in self._weights
        ]
        return {"title": self._title, "exprs": exprs, "items": items, "lines": lines, "weights": weights}

    def _drawn_operands(self, expr: Expr) -> list[int]:
        """Edges pass straight through the parameters and results of branches and loop bodies."""
        found = []
        for operand in expr.operands:
            source = operand.body if isinstance(operand, Function) else operand
            while source in self._arguments:
                source = self._arguments[source]
            if source in self._numbers:
                found.append(self._numbers[source])
        return list(dict.fromkeys(found))

    def _weight_numbers(self, expr: Expr) -> list[int]:
        """Its stored operands, also those that reach it through an op that only rearranges them."""
        moved = [x.args[0] for x in expr.operands if isinstance(x, Call) and x.op.moves == "first"]
        stored = [x for x in (*moved, *expr.operands) if isinstance(x, Constant) and not prints_inline(x)]
        return [self._weights.setdefault(weight, len(self._weights)) for weight in dict.fromkeys(stored)]

    def _interface_notes(self) -> dict[Expr, list[list[str]]]:
        body = self.mod.main.body
        results = body.fields if isinstance(body, Tuple) else [body] * len(self.mod.output_names)
        named = [("state" if p.name in self.mod.state else "input", p.name, p) for p in self.mod.main.params]
        notes: dict[Expr, list[list[str]]] = {}
        for role, name, expr in [
            *named,
            *(("output", *pair) for pair in zip(self.mod.output_names, results, strict=False)),
        ]:
            notes.setdefault(expr, []).append([role, name])
            if scales := self.mod.quantization.get(name):
                notes[expr].append(["quantisation", f"scale {scales.scale}, zero point {scales.zero_point}"])
        return notes


def _sparse(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _statistics(data: Array) -> dict[str, str]:
    if not data.size or kind(data.dtype) in ("string", "complex"):
        return {}
    low, high, total, squares, zeros = math.inf, -math.inf, 0.0, 0.0, 0
    flat = data.ravel(order="K")
    with np.errstate(all="ignore"):
        for start in range(0, data.size, _ELEMENTS_AT_A_TIME):
            part = flat[start : start + _ELEMENTS_AT_A_TIME].astype(np.float64)
            low, high = np.minimum(low, part.min()), np.maximum(high, part.max())
            total, squares, zeros = total + part.sum(), squares + float(part @ part), zeros + int((part == 0).sum())
        mean = total / data.size
        deviation = np.sqrt(np.maximum(squares / data.size - mean * mean, 0))
    figures = {"min": low, "max": high, "mean": mean, "std": deviation}
    return {name: f"{figure:.3g}" for name, figure in figures.items()} | {"zeros": f"{zeros / data.size:.1%}"}
