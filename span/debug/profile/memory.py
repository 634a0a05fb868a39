"""The peak of live activations, and the tensors that make it.

Source nodes run one at a time, in the order in which they were imported. A tensor is alive from the node that makes it
to the last that reads it; an input from the start, and an output to the end. Nothing is done in place. Weights, and
what a node computes on the way to its results, do not count. A branch or a loop adds the peak of its bodies.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from span.analysis.nodes import fixed_exprs, node_of
from span.debug.calls import run_whole_calls
from span.debug.places import line_of, name_of
from span.errors import counted
from span.ir.dims import Dim, substitute
from span.ir.expr import Control, Expr, Function, Tuple, TupleGetItem, Var
from span.ir.spans import Span
from span.ir.types import TensorType
from span.ir.values import Value, as_value
from span.ir.visit import local_exprs
from span.module import Module
from span.support.quoting import printable
from span.support.rendering import Block, Report, Table


@dataclass(frozen=True)
class LiveTensor:
    """`span` is that of the node that makes it."""

    name: str
    span: Span | None
    type: str
    bytes: int
    expr: Expr = field(repr=False)


@dataclass(frozen=True, repr=False)
class MemoryPeak(Report):
    """`tensors`, the largest first, are alive while the node of `span` runs."""

    span: Span | None
    tensors: Sequence[LiveTensor]

    @property
    def bytes(self) -> int:
        return sum(tensor.bytes for tensor in self.tensors)

    def __repr__(self) -> str:
        return f"<MemoryPeak: {self.bytes:,} bytes in {counted(len(self.tensors), 'tensor')}>"

    def blocks(self, most: int | None = None) -> Iterator[Block]:
        line = line_of(self.span)
        place = f", while {printable(name_of(self.span, ''))}{line and f' at {line}'} runs" if self.span else ""
        yield f"Live activations peak at {self.bytes:,} bytes{place}"
        shown = self.tensors[:most]
        rows = [[name_of(t.span, t.name), t.type, f"{t.bytes:,}", line_of(t.span), _text(t.span)] for t in shown]
        if rows:
            yield Table.without_empty_columns(["tensor", "type", "bytes ", "line", "source"], rows)
        if rest := self.tensors[len(shown) :]:
            yield f"and {len(rest)} more, of {sum(tensor.bytes for tensor in rest):,} bytes"

    def as_json(self) -> dict[str, Any]:
        tensors = [{"name": t.name, "span": t.span, "type": t.type, "bytes": t.bytes} for t in self.tensors]
        return {"bytes": self.bytes, "span": self.span, "tensors": tensors}


def memory_peak(mod: Module, feeds: Mapping[str, Value]) -> MemoryPeak:
    """Sizes come from the types at the inputs' shapes, and from one run where they depend on the data."""
    fixed = fixed_exprs(mod.exprs())
    schedules = {function: _Schedule(function, fixed) for function in mod.functions.values()}
    tensors = _sized(mod, feeds, [expr for schedule in schedules.values() for expr in schedule.lives])
    inner: dict[Function, list[LiveTensor]] = {}
    main, *bodies = schedules
    for body in bodies:
        # Its parameters and results are the tensors of the branch or the loop around it.
        at_edge = {*body.params, *_held(body.body)}
        own = {expr: tensors[expr] for expr in schedules[body].lives if expr not in at_edge}
        inner[body] = list(schedules[body].peak(own, inner).tensors)
    return schedules[main].peak(tensors, inner)


class _Schedule:
    """A function's `steps`, each the expressions of one node, and for each tensor its first and its last step."""

    def __init__(self, function: Function, fixed: set[Expr]) -> None:
        exprs = [expr for expr in local_exprs(function) if expr not in fixed and not isinstance(expr, Var | Tuple)]
        exprs.sort(key=lambda expr: expr.serial)
        working = (expr for expr in exprs if not isinstance(expr, TupleGetItem))
        self.steps = [list(step) for _, step in itertools.groupby(working, node_of)] or [[]]
        made: dict[Expr, int] = {expr: at for at, step in enumerate(self.steps) for expr in step}
        made |= dict.fromkeys(function.params, 0)
        for expr in exprs:
            if isinstance(expr, TupleGetItem):
                made[expr] = made.get(expr.tuple_value, 0)
        self.lives = self._lives(function, made)

    def _lives(self, function: Function, made: Mapping[Expr, int]) -> dict[Expr, tuple[int, int]]:
        lives: dict[Expr, tuple[int, int]] = dict.fromkeys(function.params, (0, 0))
        for at, step in enumerate(self.steps):
            read = (held for expr in step for operand in expr.operands for held in _held(operand))
            lives |= {expr: (made[expr], at) for expr in read if made.get(expr, at) < at}
        return lives | {expr: (made[expr], len(self.steps) - 1) for expr in _held(function.body) if expr in made}

    def peak(self, tensors: Mapping[Expr, LiveTensor], inner: Mapping[Function, list[LiveTensor]]) -> MemoryPeak:
        lives = [(tensors[expr], first, last) for expr, (first, last) in self.lives.items() if expr in tensors]
        changes = [0] * (len(self.steps) + 1)
        for tensor, first, last in lives:
            changes[first] += tensor.bytes
            changes[last + 1] -= tensor.bytes
        within = [max((inner[body] for body in _bodies(step)), key=_total, default=[]) for step in self.steps]
        totals = [outer + _total(more) for outer, more in zip(itertools.accumulate(changes), within, strict=False)]
        at = totals.index(max(totals))
        alive = [*(tensor for tensor, first, last in lives if first <= at <= last), *within[at]]
        running = self.steps[at][-1].span if self.steps[at] else None
        return MemoryPeak(running, sorted(alive, key=lambda tensor: -tensor.bytes))


def _held(expr: Expr) -> list[Expr]:
    """A tuple only names its fields."""
    return [held for part in expr.operands for held in _held(part)] if isinstance(expr, Tuple) else [expr]


def _bodies(step: Sequence[Expr]) -> Iterator[Function]:
    return (body for expr in step if isinstance(expr, Control) for body in expr.functions)


def _total(tensors: Sequence[LiveTensor]) -> int:
    return sum(tensor.bytes for tensor in tensors)


def _sized(mod: Module, feeds: Mapping[str, Value], exprs: Sequence[Expr]) -> dict[Expr, LiveTensor]:
    """What the types leave open is as large as the run ever makes it, and empty if the run never does."""
    sizes: dict[str, Dim] = {}
    for name, type_ in mod.inputs.items():
        as_value(feeds[name], type_, name, sizes)
    found = {expr: _from_type(expr, sizes) for expr in exprs}
    unknown = {expr for expr, size in found.items() if size is None}

    def observe(expr: Expr, value: Value) -> None:
        if expr in unknown:
            type_ = TensorType(value.shape, value.dtype) if hasattr(value, "shape") else expr.type
            found[expr] = max(found[expr] or (0, ""), (_bytes(value), str(type_)))

    for param in mod.main.params:
        observe(param, mod.state[param.name].initial if param.name in mod.state else feeds[param.name])
    if any(not isinstance(expr, Var) for expr in unknown):
        run_whole_calls(mod, feeds, lambda expr, operands, value, seconds: observe(expr, value))
    tensors = {}
    for expr, size in found.items():
        count, spelled = size or (0, str(expr.type))
        name = expr.span.source_name if expr.span else expr.name if isinstance(expr, Var) else expr.label
        tensors[expr] = LiveTensor(name, expr.span, spelled, count, expr)
    return tensors


def _from_type(expr: Expr, sizes: Mapping[str, Dim]) -> tuple[int, str] | None:
    if not isinstance(expr.type, TensorType):
        return None
    type_ = TensorType([substitute(dim, sizes) for dim in expr.shape], expr.dtype)
    return None if type_.static_shape is None else (math.prod(type_.static_shape) * expr.dtype.itemsize, str(type_))


def _bytes(value: Value) -> int:
    return sum(map(_bytes, value)) if isinstance(value, tuple | list) else getattr(value, "nbytes", 0)


def _text(span: Span | None) -> str:
    return span.location.text if span and span.location else ""
