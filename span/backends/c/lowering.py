"""Turning one function's expressions into views and blocks.

Elementwise calls and accumulations are put off until their value is asked for. Whoever asks gets
them as one loop, written straight to where it wants the result.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from span.backends.c.fusion import Fusion, is_elementwise
from span.backends.c.loops import Accumulation, Formula, write_accumulation, write_formula
from span.backends.c.program import Program
from span.backends.c.views import Buffer, Value, View, static_shape
from span.errors import SpanError, UsageError
from span.ir.dtypes import Array, DType, is_integer
from span.ir.expr import Call, Constant, Expr, Function, Tuple, TupleGetItem, Var
from span.ir.known import concrete
from span.ir.types import TensorType
from span.ir.visit import walk

# `emit(lowering, expr)`, for a call that is not elementwise or for control flow.
Emit: TypeAlias = Callable[["Lowering", Expr], "Value | Accumulation"]


def scratch(shape: Sequence[int], dtype: DType, order: Sequence[int] | None = None) -> View:
    """New memory in the arena."""
    return View.whole(Buffer(dtype, math.prod(shape), "arena"), shape, order)


def _narrowed(data: Array) -> Array:
    """Integers in the narrowest type that holds them, since folding may have widened small weights."""
    if data.dtype.kind == "i" and data.itemsize > 1 and data.size > 1:
        low, high = int(data.min()), int(data.max())
        return data.astype(np.min_scalar_type(min(low, -1 - high, -1)), copy=False)
    return data


class Lowering:
    """One call of a function. `destinations` say where some of its values had best be written."""

    def __init__(self, program: Program, emit: Emit, function: Function, destinations: Mapping[Expr, View]) -> None:
        self.program = program
        self._emit = emit
        self._function = function
        self._destinations = destinations
        self._fusion = Fusion(function)
        self._values: dict[Expr, Value] = {}
        self._accumulations: dict[Expr, Accumulation] = {}
        # For what is put off, the accumulation under it. A loop can hold only one.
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

    def formula(self, expr: Expr) -> Formula:
        """`expr`, to be computed wherever an element of it is read."""
        return Formula.of(self.view(expr)) if self._anchor(expr) else self._formula(expr)

    def result(self, expr: Expr, order: Sequence[int] | None = None) -> View:
        """Memory for the value of `expr`."""
        return self._destinations.get(expr) or scratch(static_shape(expr), expr.dtype, order)

    def order(self, expr: Expr) -> Sequence[int] | None:
        """The order of axes in memory that the value has, or would be quickest to write in."""
        anchor = self._anchor(expr)
        if anchor:
            return self._accumulations[anchor].order
        views = self._formula(expr).views
        return next((v.order for v in views if v.buffer.home != "weights" and v.distinct_shape == v.shape), None)

    def assign(self, expr: Expr, destination: View, user: Expr | None = None) -> None:
        """Write the value of `expr` to `destination`, on behalf of `user`."""
        formula, anchor = self._formula(expr), self._anchor(expr)
        if not destination.size or (not anchor and not formula.steps and formula.views == [destination]):
            return
        users = [user] if user else []
        if anchor:
            sums = self._accumulations[anchor]
            with self.program.block(*sums.exprs, *formula.steps, *users) as block:
                write_accumulation(block, sums, formula, destination)
        else:
            exprs = [*formula.steps, *users] or [expr]
            with self.program.block(*exprs, label=(user or expr).label) as block:
                write_formula(block, formula, destination)

    def copy(self, source: View, destination: View, user: Expr) -> None:
        if destination.size and source != destination:
            with self.program.block(user) as block:
                write_formula(block, Formula.of(source.broadcast(destination.shape)), destination)

    def _visit(self, expr: Expr) -> None:
        match expr:
            case Constant():
                self._values[expr] = View.of(_narrowed(expr.data), expr.name or "")
            case Var():
                raise UsageError(f"the function uses %{expr.name}, which is not one of its parameters")
            case Tuple():
                self._values[expr] = tuple(map(self.value, expr.fields))
            case TupleGetItem():
                fields = self.value(expr.tuple_value)
                assert isinstance(fields, tuple)
                self._values[expr] = fields[expr.index]
            case Call(op=op) if op.pure and (known := concrete(expr)) is not None:
                self._values[expr] = View.of(known)
            case Call(op=op) if op.pure and isinstance(expr.type, TensorType) and 0 in expr.shape:
                self._values[expr] = self.result(expr)
            case Call() if is_elementwise(expr):
                self._put_off_step(expr)
            case _:
                value = self._emit(self, expr)
                if isinstance(value, Accumulation):
                    self._accumulations[expr], self._anchors[expr] = value, expr
                    self._put_off(expr, expr in self._fusion.inner)
                else:
                    self._values[expr] = value

    def _put_off_step(self, step: Call) -> None:
        for arg in step.args:
            anchor = self._anchor(arg)
            if anchor and (arg.shape != step.shape or set(map(self._anchor, step.args)) - {anchor, None}):
                self.value(arg)
        anchor = next(filter(None, map(self._anchor, step.args)), None)
        if anchor:
            self._anchors[step] = anchor
        # A layer's requantised result is the smallest thing to keep while its neighbour is computed.
        requantised = anchor and is_integer(step.dtype) and step.dtype.itemsize < step.args[-1].dtype.itemsize
        self._put_off(step, step in self._fusion.inner and not requantised)

    def _put_off(self, expr: Expr, is_inner: bool) -> None:
        if not is_inner and not self._fusion.is_last_step(expr):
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
        unwritten = self._unwritten(expr)
        uses = Counter(arg for step in unwritten if is_elementwise(step) for arg in step.operands)
        # Where a loop is cut short, what its remainder needs too is stored rather than computed twice.
        if shared := [inner for inner in unwritten[:-1] if uses[inner] < len(self._fusion.users[inner])]:
            for inner in shared:
                self.value(inner)
            unwritten = self._unwritten(expr)
        steps = [step for step in unwritten if isinstance(step, Call) and is_elementwise(step)]
        stored = [leaf for leaf in [expr, *(arg for step in steps for arg in step.args)] if leaf in self._values]
        if stored and stored[0] is expr:
            return Formula.of(self.view(expr))
        return Formula(expr, {leaf: self.view(leaf).broadcast(static_shape(expr)) for leaf in stored}, steps)
