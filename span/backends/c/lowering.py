"""Turning one function's expressions into views and blocks.

Elementwise calls, their reshapes and accumulations are deferred until their value is asked for. Whoever asks
gets them as one loop, written straight to where it wants the result.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from span.backends.c.formulas import Formula, inputs_of, widening, write_formula
from span.backends.c.fusion import Fusion
from span.backends.c.program import Program
from span.backends.c.ranges import Range
from span.backends.c.tiling.accumulations import Accumulation
from span.backends.c.tiling.nest import write_accumulation
from span.backends.c.views import RESHAPES, Buffer, Value, View, static_shape
from span.errors import SpanError, UsageError
from span.ir.dtypes import Array, DType, is_integer
from span.ir.expr import Call, Constant, Expr, Function, Tuple, TupleGetItem, Var
from span.ir.known import concrete
from span.ir.types import TensorType
from span.ir.visit import walk
from span.passes.patterns import is_call

# `emit(lowering, expr)`, for a call that is not elementwise or for control flow.
Emit: TypeAlias = Callable[["Lowering", Expr], "Value | Accumulation"]
# Unpacking fewer elements than this would take about as much code as it saves.
_FEWEST_PACKED = 512


def scratch(shape: Sequence[int], dtype: DType, order: Sequence[int] | None = None) -> View:
    """New memory in the arena."""
    return View.whole(Buffer(dtype, math.prod(shape), "arena"), shape, order)


def _weight(data: Array, name: str = "") -> View:
    """Integers take the fewest bits that hold them, since folding may have widened or unpacked them."""
    if not is_integer(data.dtype) or data.size < 2:
        return View.of(data, name)
    values = Range.of(data)
    data = data.astype(values.narrowest(data.dtype), copy=False) if data.dtype.kind == "i" else data
    if data.itemsize == 1 and data.size >= _FEWEST_PACKED:
        for bits in (2, 4):
            if values.within(0, 2**bits - 1) or values.within(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1):
                return View.of(data.view("i1" if values.low < 0 else "u1"), name, bits)
    return View.of(data, name)


class Lowering:
    """One call of a function. `destinations` say where some of its values had best be written."""

    def __init__(self, program: Program, emit: Emit, function: Function, destinations: Mapping[Expr, View]) -> None:
        self.program = program
        self._emit = emit
        self._function = function
        self._destinations = destinations
        self._fusion = Fusion(function, program.ranges)
        self._values: dict[Expr, Value] = {}
        self._accumulations: dict[Expr, Accumulation] = {}
        # For what is deferred, the accumulation under it. A loop can hold only one.
        self._anchors: dict[Expr, Expr] = {}

    def run(self, arguments: Sequence[Value]) -> Value:
        self._values.update(zip(self._function.params, arguments, strict=True))
        for expr in self._fusion.exprs[len(arguments) :]:
            try:
                self._visit(expr)
            except SpanError as error:
                raise error.at(expr.span) from error.__cause__
        return self.value(self._function.body)

    def nested(self, function: Function, destinations: Mapping[Expr, View]) -> Lowering:
        return Lowering(self.program, self._emit, function, destinations)

    def value(self, expr: Expr) -> Value:
        """`expr` in memory."""
        if expr not in self._values:
            result = self.result(expr, self.order(expr))
            self.assign(expr, result)
            self._values[expr] = result
        return self._values[expr]

    def view(self, expr: Expr) -> View:
        view = self.value(expr)
        assert isinstance(view, View)
        return view

    def is_stored(self, expr: Expr) -> bool:
        return expr in self._values

    def unreshaped(self, expr: Expr) -> Expr:
        """What has the elements of `expr` in the same order, before any reshape that was deferred."""
        while is_call(expr, *RESHAPES) and expr not in self._values:
            expr = expr.args[0]
        return expr

    def formula(self, expr: Expr) -> Formula:
        """`expr`, to be computed wherever an element of it is read."""
        source, shape = self.unreshaped(expr), static_shape(expr)
        self._settle(source)
        formula = self._formula(source)
        if source is expr:
            return formula
        if not all(view.try_reshape(shape) for view in formula.views):
            return Formula.of(self.view(expr))
        self.program.remark(expr)
        return formula.map(lambda view: view.reshaped(shape))

    def factor(self, expr: Expr, order: Sequence[int] | None = None) -> Formula:
        """`expr`, to be read many times over. It is stored, except that quantised values are widened on each read."""
        widened = None if expr in self._values else widening(expr)
        stored = widened[0] if widened and self.program.ranges.is_exact(expr) else expr
        if stored not in self._values:
            self.assign(stored, result := self.result(stored, order))
            self._values[stored] = result
        return self._formula(expr)

    def result(self, expr: Expr, order: Sequence[int] | None = None) -> View:
        """Memory for the value of `expr`."""
        return self._destinations.get(expr) or scratch(static_shape(expr), self.program.ranges.in_memory(expr), order)

    def order(self, expr: Expr) -> Sequence[int] | None:
        """The order of axes in memory that the value has, or would be quickest to write in."""
        if self.unreshaped(expr) is not expr:
            return None
        if anchor := self._anchor(expr):
            return self._accumulations[anchor].order
        views = self._formula(expr).views
        return next((v.order for v in views if v.buffer.home != "weights" and v.distinct_shape == v.shape), None)

    def assign(self, expr: Expr, destination: View, user: Expr | None = None) -> None:
        """Write the value of `expr` to `destination`, on behalf of `user`."""
        if (source := self.unreshaped(expr)) is not expr:
            if reshaped := destination.try_reshape(static_shape(source)):
                return self.assign(source, reshaped, user or expr)
            self.assign(source, copy := scratch(static_shape(source), destination.dtype), expr)
            return self.copy(copy.reshaped(destination.shape), destination, user or expr)
        formula, anchor = self._formula(expr), self._anchor(expr)
        if not destination.size or (not anchor and not formula.steps and formula.views == [destination]):
            return None
        exprs = [*formula.steps, *filter(None, [user])]
        if anchor:
            sums = self._accumulations[anchor]
            with self.program.block(*sums.exprs, *exprs) as block:
                return write_accumulation(block, sums, formula, destination)
        with self.program.block(*(exprs or [expr]), label=(user or expr).label) as block:
            return write_formula(block, formula, destination)

    def copy(self, source: View, destination: View, user: Expr) -> None:
        if destination.size and source != destination:
            with self.program.block(user) as block:
                write_formula(block, Formula.of(source.broadcast(destination.shape)), destination)

    def _visit(self, expr: Expr) -> None:
        match expr:
            case Constant():
                self._values[expr] = _weight(expr.data, expr.name or "")
            case Var():
                raise UsageError(f"the function uses %{expr.name}, which is not one of its parameters")
            case Tuple():
                self._values[expr] = tuple(map(self.value, expr.fields))
            case TupleGetItem():
                fields = self.value(expr.tuple_value)
                assert isinstance(fields, tuple)
                self._values[expr] = fields[expr.index]
            case Call(op=op) if op.pure and (known := concrete(expr)) is not None:
                self._values[expr] = _weight(known)
            case Call(op=op) if op.pure and isinstance(expr.type, TensorType) and 0 in expr.shape:
                self._values[expr] = self.result(expr)
            case _:
                self._lower(expr)

    def _lower(self, expr: Expr) -> None:
        if self._fusion.is_step(expr):
            self._defer_step(expr)
        elif is_call(expr, *RESHAPES) and expr.args[0] not in self._values:
            if self._anchor(expr.args[0]) or not self._fusion.is_last_step(expr):
                self.value(expr)
        elif isinstance(value := self._emit(self, expr), Accumulation):
            self._accumulations[expr], self._anchors[expr] = value, expr
            self._defer(expr)
        else:
            self._values[expr] = value

    def _defer_step(self, step: Call) -> None:
        for arg in step.args:
            anchor = self._anchor(arg)
            # A look-up would keep the loop that finishes the totals from being vectorised.
            is_apart = not step.op.elementwise or arg.shape != step.shape
            if anchor and (is_apart or set(map(self._anchor, step.args)) - {anchor, None}):
                self._settle(arg)
        if anchor := next(filter(None, map(self._anchor, step.args)), None):
            self._anchors[step] = anchor
        self._defer(step)

    def _defer(self, expr: Expr) -> None:
        if expr not in self._fusion.inner and not self._fusion.is_last_step(expr):
            self.value(expr)

    def _settle(self, expr: Expr) -> None:
        """Writes the accumulation under `expr`, as far as its last requantised form, which is the smallest to keep."""
        if self._anchor(expr):
            requantised = (step for step in reversed(self._unwritten(expr)) if _narrows(step) and self._anchor(step))
            self.value(next(requantised, expr))
        if self._anchor(expr):
            self.value(expr)

    def _anchor(self, expr: Expr) -> Expr | None:
        """The accumulation that still has to be written for `expr`."""
        anchor = self._anchors.get(expr)
        if anchor is None or anchor in self._values or expr in self._values:
            return None
        return anchor if anchor in self._unwritten(expr) else None

    def _unwritten(self, expr: Expr) -> list[Expr]:
        """The steps and the accumulation that `expr` still takes."""
        if expr in self._accumulations and expr not in self._values:
            return [expr]
        found = walk([expr], lambda inner: inner not in self._values and inner not in self._accumulations)
        sums = {arg: None for step in found for arg in step.operands if arg not in self._values}
        return [*(arg for arg in sums if arg in self._accumulations), *found]

    def _formula(self, expr: Expr) -> Formula:
        self._store_shared(expr)
        if expr in self._values:
            return Formula.of(self.view(expr))
        steps = list(filter(self._fusion.is_step, self._unwritten(expr)))
        stored = [arg for step in steps for arg in inputs_of(step) if arg in self._values]
        leaves: dict[Expr | None, View] = {leaf: self.view(leaf).broadcast(static_shape(expr)) for leaf in stored}
        return Formula(
            expr, leaves, steps, {step: self.view(step.args[0]) for step in steps if not step.op.elementwise}
        )

    def _store_shared(self, expr: Expr) -> None:
        """Where a loop is cut short, what its remainder needs too is stored rather than computed twice."""
        unwritten = self._unwritten(expr)
        uses = Counter(arg for step in filter(self._fusion.is_step, unwritten) for arg in step.operands)
        for inner in unwritten[:-1]:
            if uses[inner] < len(self._fusion.users[inner]):
                self.value(inner)


def _narrows(step: Expr) -> bool:
    return is_call(step, "cast") and is_integer(step.dtype) and step.dtype.itemsize < step.args[0].dtype.itemsize
