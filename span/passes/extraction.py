"""Cutting out the part of a module that lies between named nodes."""

import difflib
import itertools
import re
from collections.abc import Mapping, Sequence

from span.errors import OptionError, UsageError
from span.ir.dims import UNKNOWN, Dim, DimLike, SymbolicDim, symbols_in
from span.ir.expr import Constant, Expr, Function, TupleGetItem, Var, next_serial, pack, unpack
from span.ir.spans import Span
from span.ir.types import TensorType, Type
from span.ir.visit import inherit_span, local_exprs, substitute, walk
from span.module import Module, require_module, unique_names
from span.passes.weights import Recapturer
from span.provenance.lineage import absorption_table
from span.provenance.search import absorbed_spans, find
from span.support.collector import collector_paused

_NUMBERED = re.compile(r"(.+):([0-9]{1,9})")


@collector_paused()
def extract(mod: Module, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None) -> Module:
    """The part of `mod` that computes `outputs` from `inputs`, with its spans.

    Each name is that of a node, an input or an output, or anything else that `find` takes, and
    stands for the values that it yields; `name:1` is the second of them.

    Inputs of `mod` that the part still needs follow the named ones, and so does its state, which
    stays state only if no input is named. By default the outputs are those of `mod`.
    """
    require_module(mod)
    finder = _Finder(mod)
    results = finder.values(outputs) if outputs else list(finder.outputs.items())
    cuts = {value: name for name, value in finder.values(inputs or ())}
    values = [value for _, value in results]
    function = _function_holding(mod, values)
    reached = _reached(values, cuts)
    states = {param for param in mod.main.params if param.name in mod.state}
    stateful = not cuts and not states.isdisjoint(reached)
    if stateful:
        values += finder.next_state
        reached = _reached(values, cuts) | states
    _check_cuts(cuts, reached, function)
    cuts |= {param: param.name for param in function.params if param in reached and param not in cuts}
    part = _with_interface(mod, _function_between(cuts, values), [name for name, _ in results], stateful)
    return part.transform(Recapturer()) if any(isinstance(value, Constant) for value in cuts) else part


def _check_cuts(cuts: Mapping[Expr, str], reached: set[Expr], function: Function) -> None:
    if unused := [name for value, name in cuts.items() if value not in reached]:
        raise UsageError(f"no output depends on {unused[0]!r} other than through another input")
    local = set(local_exprs(function))
    if nested := [name for value, name in cuts.items() if value not in local]:
        raise UsageError(f"{nested[0]!r} is inside a branch or a loop that the outputs are outside of")


def _function_between(cuts: Mapping[Expr, str], values: Sequence[Expr]) -> Function:
    params = dict(zip(cuts, _parameters(cuts), strict=True))
    since = next_serial()
    joined = pack(values)
    last = values[-1].span
    inherit_span(joined, last and Span("outputs", (last,), is_result=False), since)
    return Function(params.values(), substitute(joined, dict(params)))


def _with_interface(mod: Module, main: Function, output_names: Sequence[str], stateful: bool) -> Module:
    """`main`, with whatever `mod` says of the names and the spans that it still has."""
    names = {*output_names, *(param.name for param in main.params)}
    return Module(
        main,
        output_names=output_names,
        state=mod.state if stateful else {},
        aliases={alias: name for alias, name in mod.aliases.items() if name in names},
        quantization={name: scale for name, scale in mod.quantization.items() if name in names},
        absorbed=absorption_table(walk([main]), mod.absorbed),
    )


class _Finder:
    """Tells which values a name stands for."""

    def __init__(self, mod: Module) -> None:
        self._mod = mod
        self._exprs = mod.exprs()
        self._absorbed = absorbed_spans(self._exprs, mod.absorbed)
        self._equal = absorbed_spans(self._exprs, [entry for entry in mod.absorbed if entry.relation == "equal"])
        self._bodies = {function.body for function in mod.functions.values()}
        self._inputs = {param.name: param for param in mod.main.params}
        results = _fields(mod.main.body)
        self.outputs = dict(zip(mod.output_names, results, strict=False))
        self.next_state = results[len(self.outputs) :]

    def values(self, names: Sequence[str]) -> list[tuple[str, Expr]]:
        """The values in order, each with a name of its own."""
        named = []
        for name in [names] if isinstance(names, str) else names:
            if not isinstance(name, str):
                raise UsageError(f"expected the name of a node, got {name!r}")
            values = self._values(name) or self._numbered_value(name)
            if not values:
                raise OptionError(f"the module has no node {name!r}; {self._hint(name)}", "outputs", name)
            named += [(name if len(values) == 1 else f"{name}:{index}", value) for index, value in enumerate(values)]
        return named

    def _values(self, name: str) -> list[Expr]:
        real = name if name in self._inputs or name in self.outputs else self._mod.aliases.get(name, name)
        if real in self._inputs:
            return [self._inputs[real]]
        if real in self.outputs:
            return _fields(self.outputs[real])
        values = self._named(name) or self._found(name)
        return [field for value in values for field in _fields(value)]

    def _named(self, name: str) -> list[Expr]:
        """The values of the node, or of the numbered part of a node, that has this very name."""
        named = {expr for expr in self._exprs if any(_is_value_of(name, span) for span in self._spans(expr))}
        if not named:
            return []
        group = [expr for expr in self._exprs if expr in named or self._has_origin(expr, name)]
        values = [value for value in self._yielded(group) if value in named]
        if not values:
            raise _gone(name, group[-1])
        return values

    def _found(self, name: str) -> list[Expr]:
        """The results that leave what `find` gives. It also gives the nearest to a value that is gone."""
        yielded = self._yielded(self._mod.find(name))
        whole = {span.node for expr in self._exprs for span in self._spans(expr) if span.is_result} if yielded else ()
        values = []
        for value in yielded:
            results = [Span(span.source_name, span.result_of) for span in self._spans(value) if span.is_result]
            if find([Var("", value.type, span) for span in results], (), name):
                values.append(value)
            elif results or value.span is None or value.span.node not in whole:
                raise _gone(name, value)
        if yielded and not values:
            raise _gone(name, yielded[-1])
        return values

    def _has_origin(self, expr: Expr, node: str) -> bool:
        spans = [*filter(None, [expr.span]), *self._absorbed.get(expr, ())]
        return any(origin.node == node for span in spans for origin in span.origins)

    def _numbered_value(self, name: str) -> list[Expr]:
        """`name:1` is the second of the values that `name` stands for."""
        match = _NUMBERED.fullmatch(name)
        return self._values(match[1])[int(match[2]) :][:1] if match else []

    def _hint(self, name: str) -> str:
        known = {span.source_name for expr in self._exprs for span in self._spans(expr)} | self.outputs.keys()
        close = sorted(other for other in known if name in other)[:3] or difflib.get_close_matches(name, known)
        return f"did you mean {' or '.join(map(repr, close))}?" if close else "`span show` lists the names"

    def _spans(self, expr: Expr) -> list[Span]:
        """Those of the values that `expr` is equal to."""
        return [] if expr.span is None else [expr.span, *self._equal.get(expr, ())]

    def _yielded(self, found: Sequence[Expr]) -> list[Expr]:
        """Those of `found` that the rest of the module reads, less a node's own constants and bodies."""
        group = set(found)
        read = {operand for expr in self._exprs if expr not in group for operand in expr.operands}
        values = [expr for expr in found if expr in read or expr is self._mod.main.body]
        values = values or [expr for expr in found if expr in self._bodies]
        return _in_field_order([expr for expr in values if not isinstance(expr, Constant | Var)] or values, group)


def _in_field_order(values: list[Expr], group: set[Expr]) -> list[Expr]:
    """The fields among `values` by their index, if they all come from one tuple in `group`; else `values`."""
    fields = [expr for expr in values if isinstance(expr, TupleGetItem) and expr.tuple_value in group]
    if len({field.tuple_value for field in fields}) == 1:
        return [*sorted(fields, key=lambda field: field.index)]
    return values


def _gone(name: str, nearest: Expr) -> UsageError:
    return UsageError(
        f"{name!r} was fused into another node, rearranged or removed, so its own value is gone; "
        "name another node, or extract before optimising",
        nearest.span,
    )


def _is_value_of(name: str, span: Span) -> bool:
    """A node's name stands for its results alone, though its constants and steps bear it too."""
    return span.source_name == name and (span.is_result or span.node is None or span.node.node != name)


def _fields(value: Expr) -> list[Expr]:
    """The fields of a tuple, with its span where they are made here; any other value alone."""
    since = next_serial()
    fields = unpack(value)
    for field in fields:
        inherit_span(field, value.span, since)
    return fields


def _reached(values: Sequence[Expr], cuts: Mapping[Expr, str]) -> set[Expr]:
    inside = walk(values, lambda expr: expr not in cuts)
    return {*values, *(operand for expr in inside for operand in expr.operands)}


def _function_holding(mod: Module, values: Sequence[Expr]) -> Function:
    for function in mod.functions.values():
        local = set(local_exprs(function))
        if all(value in local or (isinstance(value, TupleGetItem) and value.tuple_value in local) for value in values):
            return function
    raise UsageError("the outputs must all be in the main function, or all in one branch or loop body")


def _parameters(cuts: Mapping[Expr, str]) -> list[Var]:
    """A size that is unknown, or a formula in sizes that are left behind, becomes a symbol of its own."""
    dims = [dim for value in cuts if isinstance(value.type, TensorType) for dim in value.shape]
    bound = {dim.name for dim in dims if isinstance(dim, SymbolicDim) and dim.name}
    taken = {name for dim in dims for name in symbols_in(dim)}
    fresh = (name for number in itertools.count() if (name := f"size{number}") not in taken)
    renamed: dict[Dim, str] = {}

    def free(dim: Dim) -> DimLike:
        if dim is UNKNOWN:
            return next(fresh)
        if not symbols_in(dim) <= bound and dim not in renamed:
            renamed[dim] = next(fresh)
        return renamed.get(dim, dim)

    def type_of(value: Expr) -> Type:
        return TensorType(map(free, value.shape), value.dtype) if isinstance(value.type, TensorType) else value.type

    return [
        Var(name, type_of(value), value.span) for value, name in zip(cuts, unique_names(cuts.values()), strict=True)
    ]
