"""A module as the plain data that the page's script draws. It holds statistics of weights, never the weights."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from typing import Any

from span.analysis.nodes import is_result, node_of
from span.analysis.quantization import encodings
from span.explorer.dataflow import Dataflow, Use
from span.explorer.outline import outline
from span.explorer.sources import SourceFiles
from span.explorer.weights import encoding_facts, statistics
from span.ir.expr import Call, Constant, Expr, Var
from span.ir.spans import Origin, Span
from span.module import Module, prints_inline
from span.ops.quantized import has_real_form
from span.provenance.search import absorbed_spans
from span.text.printer import Printer
from span.text.syntax import format_attribute, format_literal

# The attributes in which an integer operator holds a scale and a zero point.
_ENCODED = ("input", "left", "right", "output")
_CONVERTING = ("cast", "dequantize")
# A box's colour, by the file of span/ops that defines its op.
_FAMILIES = {
    "layer": (
        "convolution",
        "contraction",
        "matrices",
        "dot_attention",
        "recurrent",
        "layers",
        "weight_only",
        "fourier",
    ),
    "activation": ("activations",),
    "normalization": ("normalization",),
    "pooling": ("pooling", "reductions", "resampling"),
    "quantization": ("quantization",),
    "shape": ("shapes", "slicing", "indexing", "sequences"),
}
_FAMILY_OF_FILE = {file: family for family, files in _FAMILIES.items() for file in files}


class Origins:
    """One numbering for all of a page's views, which is what links a module to its optimised form."""

    def __init__(self, files: SourceFiles) -> None:
        self._files = files
        self._numbers: dict[Origin, int] = {}

    def numbers(self, origins: Iterable[Origin]) -> list[int]:
        return [self._numbers.setdefault(origin, len(self._numbers)) for origin in dict.fromkeys(origins)]

    def as_json(self) -> list[dict[str, Any]]:
        return [
            sparse(
                node=origin.node,
                op=origin.op_type,
                scope=origin.scope,
                recovered=origin.recovered,
                frames=list(map(self._files.frame, origin.frames)),
            )
            for origin in self._numbers
        ]


class View:
    """One of a page's models. `exprs` are those that it draws, which the script knows by their number."""

    def __init__(self, mod: Module, title: str) -> None:
        self.mod, self.title = mod, title
        self.flow = Dataflow(mod)
        self.exprs = self.flow.exprs
        self._numbers = {expr: number for number, expr in enumerate(self.exprs)}
        self._encodings = encodings(mod)
        self._weights: dict[Constant, int] = {}

    def number(self, place: Expr | Span | str | None) -> int:
        """That of the box for an expression, a span or an output's name, or -1 if there is none.

        A report may be of a rewritten copy of the module, so what is not found itself is found by its source node.
        """
        if isinstance(place, str):
            place = self.flow.outputs.get(place)
        if isinstance(place, Expr):
            found = self._own_number(place)
            if found >= 0:
                return found
            place = place.span
        if place is None or place.node is None:
            return -1
        return self._by_node.get((place.node, place.source_name), self._by_node.get(place.node, -1))

    def as_json(self, origins: Origins) -> dict[str, Any]:
        exprs = [self._described(expr, origins) for expr in self.exprs]
        items = [
            {"parent": parent, "expr": self._own_number(item.expr), "kind": item.kind}
            | sparse(label=item.label, caption=item.caption, scope=item.scope)
            for item, parent in outline(self.flow)
        ]
        lines = [
            # The initial value of state is a weight like any other.
            [text.rpartition(" = ")[0] or text if text.startswith("state ") else text, self._own_number(expr)]
            + [True] * (expr in self.flow.stand_ins)
            for text, expr in Printer(self.mod).lines()
        ]
        stored = {name: constant.data for constant, name in self.mod.constant_names.items()}.values()
        return {
            "title": self.title,
            "exprs": exprs,
            "items": items,
            "lines": lines,
            "weights": list(map(self._weight, self._weights)),
            "parameters": [sum(data.size for data in stored), sum(data.nbytes for data in stored)],
        }

    def _own_number(self, expr: Expr | None) -> int:
        return -1 if expr is None else self._numbers.get(self.flow.stand_ins.get(expr, expr), -1)

    @cached_property
    def _absorbed(self) -> dict[Expr, list[Span]]:
        """The spans of all else that a box stands for, the tuples and projections around it included."""
        taken = absorbed_spans(self.mod.exprs(), self.mod.absorbed)
        table = defaultdict(list, {expr: taken.get(expr, []) for expr in self.exprs})
        for hidden, drawn in self.flow.stand_ins.items():
            table[drawn] += [*filter(None, [hidden.span]), *taken.get(hidden, ())]
        for expr, uses in self.flow.uses.items():
            table[expr] += [
                span for use in uses if isinstance(use.source, Constant) for span in taken.get(use.source, ())
            ]
        return table

    @cached_property
    def _by_node(self) -> dict[Hashable, int]:
        """A node leads to its result, or else to what took its place. With a span's name, it leads to that part."""
        table: dict[Hashable, int] = {}
        for expr in self.exprs:
            spans = [
                *self._absorbed[expr],
                *filter(None, [expr.span, *(use.source.span for use in self._stored(expr))]),
            ]
            table |= {origin: self._numbers[expr] for span in spans for origin in span.origins}
        for expr in sorted(self.exprs, key=is_result):
            if expr.span is not None:
                table[node_of(expr)] = table[node_of(expr), expr.span.source_name] = self._numbers[expr]
        return table

    def _described(self, expr: Expr, origins: Origins) -> dict[str, Any]:
        own = expr.span.origins if expr.span else ()
        uses = self.flow.uses[expr]
        constants = [(use.name, use.source) for use in uses if isinstance(use.source, Constant)]
        return sparse(
            op=self.flow.roles.get(expr) or expr.label,
            type=str(expr.type),
            name=_name(expr),
            end=expr in self.flow.roles,
            family=_family(expr),
            origins=origins.numbers(own),
            absorbed=origins.numbers(x for span in self._absorbed[expr] for x in span.origins if x not in own),
            operands=[self._operand(use) for use in uses if use.source in self._numbers],
            updates=[self._numbers[source] for source in self.flow.updates.get(expr, ()) if source in self._numbers],
            constants=[[name, format_literal(x.data)] for name, x in constants if prints_inline(x)],
            weights=[[use.name, self._weight_number(use.source)] for use in self._stored(expr)],
            attrs=list(_attributes(expr)),
            encoding=self._encoding(expr),
        )

    def _operand(self, use: Use) -> list[Any]:
        """The type is left out where it is the source's own."""
        return [use.name, self._numbers[use.source], *([] if use.type == use.source.type else [str(use.type)])]

    def _stored(self, expr: Expr) -> Iterator[Use]:
        """Its weights, also those that reach it through ops that only rearrange or convert them."""
        for use in self.flow.uses[expr]:
            source = use.source
            for _ in range(3):
                if isinstance(source, Call) and (source.op.moves == "first" or source.op.name in _CONVERTING):
                    source = source.args[0]
            if isinstance(source, Constant) and not prints_inline(source):
                yield use._replace(source=source)

    def _weight_number(self, weight: Expr) -> int:
        assert isinstance(weight, Constant)
        return self._weights.setdefault(weight, len(self._weights))

    def _weight(self, weight: Constant) -> dict[str, Any]:
        name = self.mod.constant_names[weight]
        return sparse(name=name, type=str(weight.type), encoding=self._encoding(weight), **statistics(weight.data))

    def _encoding(self, expr: Expr) -> list[list[str]]:
        if self.flow.roles.get(expr) == "output" and self.flow.uses[expr]:
            expr = self.flow.uses[expr][0].source
        return encoding_facts(self._encodings[expr]) if expr in self._encodings else []


def sparse(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _name(expr: Expr) -> str:
    return expr.name if isinstance(expr, Var) else expr.span.source_name if expr.span else ""


def _family(expr: Expr) -> str | None:
    return _FAMILY_OF_FILE.get(expr.op.type_rule.__module__.rpartition(".")[2]) if isinstance(expr, Call) else None


def _attributes(expr: Expr) -> Iterator[list[str]]:
    if not isinstance(expr, Call):
        return
    for name, value in expr.attrs.items():
        if name in _ENCODED and value is not None and has_real_form(expr.op):
            yield from ([f"{name} scale", f"{value[0]:.7g}"], [f"{name} zero point", str(value[1])])
        else:
            yield [name.replace("_zero_point", " zero point"), format_attribute(value)]
