"""Chains of elementwise steps, and the loop nest that computes one for each element."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from span.backends.c import scalars
from span.backends.c.blocks import Block, Index
from span.backends.c.element_types import value_type
from span.backends.c.ranges import Ranges
from span.backends.c.views import View, merged
from span.ir.dtypes import INT32, INT64, is_integer
from span.ir.expr import Call, Expr
from span.ir.known import concrete
from span.ir.spans import Span
from span.passes.patterns import is_call

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "shift_right": ">>"}


@dataclass(frozen=True)
class Formula:
    """Elementwise `steps`, operands first, on `leaves` that are all broadcast to one shape.

    A step that looks its operand up has its table in `tables`.
    """

    result: Expr | None
    leaves: Mapping[Expr | None, View]
    steps: Sequence[Call] = ()
    tables: Mapping[Call, View] = field(default_factory=dict)

    @staticmethod
    def of(view: View) -> Formula:
        return Formula(None, {None: view})

    @property
    def views(self) -> list[View]:
        return list(self.leaves.values())

    @property
    def span(self) -> Span | None:
        return self.steps[-1].span if self.steps else None

    @property
    def zero_point(self) -> int | None:
        """That of the first leaf, if the formula only widens it and takes a number off it."""
        if not self.steps:
            return 0
        last = self.steps[-1]
        found = widening(last)
        return found[1] if found and found[0] is next(iter(self.leaves)) else None

    def map(self, change: Callable[[View], View]) -> Formula:
        return replace(self, leaves={leaf: change(view) for leaf, view in self.leaves.items()})

    def with_first(self, view: View) -> Formula:
        """The same steps, on another first leaf."""
        return replace(self, leaves={**self.leaves, next(iter(self.leaves)): view})

    def value(self, block: Block, index: Index, given: Mapping[Expr | None, str] = {}) -> str:
        """Writes the steps for one element. `given` holds the values of operands that are not leaves."""
        values = {**given, **{leaf: block.load(view, index) for leaf, view in self.leaves.items()}}
        for step in self.steps:
            operands = [values[arg] for arg in inputs_of(step)]
            if step in self.tables:
                value = _looked_up(block, self.tables[step], step.args[1], operands[0])
            else:
                value = _computed(block, step, operands)
            values[step] = block.let(block.ranges.in_variable(step), value, step.span)
        return values[self.result]


def write_formula(block: Block, formula: Formula, destination: View) -> None:
    block.allow_in_place(destination, formula.views)
    order = destination.order
    formula, destination = formula.map(lambda view: view.transposed(order)), destination.transposed(order)
    shape = merged(destination.shape, [view.strides for view in (destination, *formula.views)])
    formula = formula.map(lambda view: view.reshaped(shape))
    with block.loops(shape) as index:
        block.store(destination.reshaped(shape), index, formula.value(block, index), formula.span)


def inputs_of(step: Call) -> Sequence[Expr]:
    """The operands of which a step takes one element."""
    return step.args if step.op.elementwise else step.args[1:]


def widening(expr: Expr) -> tuple[Expr, int] | None:
    """`stored` and `zero_point`, if `expr` is `cast(stored) - zero_point` in a wider signed dtype."""
    zero_point = 0
    if is_call(expr, "subtract") and expr.dtype.kind == "i":
        known = concrete(expr.args[1])
        if known is None or known.size != 1 or expr.args[0].shape != expr.shape:
            return None
        expr, zero_point = expr.args[0], int(known.item())
    if not is_call(expr, "cast") or expr.dtype.kind != "i":
        return None
    stored = expr.args[0]
    is_wider = is_integer(stored.dtype) and stored.dtype.itemsize < expr.dtype.itemsize
    return (stored, zero_point) if is_wider else None


def _looked_up(block: Block, table: View, index: Expr, value: str) -> str:
    if block.ranges[index].low < 0:
        value = block.declare("const ptrdiff_t", f"{value} < 0 ? {value} + {table.size} : {value}")
    return block.load(table, [value])


def _computed(block: Block, step: Call, operands: Sequence[str]) -> str:
    working, held = block.ranges.working(step), block.ranges.in_variable(step)
    if step.op.name == "cast":
        return scalars.converted(operands[0], step.args[0].dtype, held)
    if not _is_plain(step, block.ranges):
        return scalars.compute(step, operands, working)
    value = f"{block.converted(operands[0], working)} {_OPERATORS[step.op.name]} {operands[1]}"
    return value if held == working else f"({value_type(held)})({value})"


def _is_plain(step: Call, ranges: Ranges) -> bool:
    """Whether C's own operator is defined for all the values that this step can meet."""
    if step.op.name not in _OPERATORS or step.dtype not in (INT32, INT64) or not ranges.is_exact(step):
        return False
    return step.op.name != "shift_right" or ranges[step.args[1]].high < 8 * ranges.working(step).itemsize
