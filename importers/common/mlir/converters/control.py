"""Branches, loops, tuples and tokens."""

from collections.abc import Sequence
from functools import partial

from importers.common.builder import Builder
from importers.common.control_flow import branch, loop, switch
from importers.common.mlir.converters.table import converter
from importers.common.mlir.nodes import Operation, token
from span.ir.dtypes import BOOL
from span.ir.expr import Call, Expr, Tuple, TupleGetItem


@converter("stablehlo.if")
def if_(pred: Expr, *, node: Operation, builder: Builder) -> list[Expr]:
    then, otherwise = (partial(region.convert, builder, []) for region in node.regions)
    return branch(builder, pred, then, otherwise)


@converter("stablehlo.case")
def case(index: Expr, *, node: Operation, builder: Builder) -> list[Expr]:
    """An index out of range, on either side, takes the last branch."""
    arms = [partial(region.convert, builder, []) for region in node.regions]
    if len(arms) == 2 and isinstance(index, Call) and index.label == "cast" and index.args[0].dtype == BOOL:
        # This is `lax.cond`.
        return branch(builder, index.args[0], arms[1], arms[0])
    return switch(builder, index, arms)


@converter("stablehlo.while")
def while_(*operands: Expr, node: Operation, builder: Builder) -> list[Expr]:
    """JAX carries all that a loop reads. What the body hands back unchanged is captured, so a weight stays one."""
    cond, body = node.regions
    carried = [at for at, result in enumerate(body.results) if result != body.parameters[at]]

    def current(values: Sequence[Expr]) -> list[Expr]:
        changed = dict(zip(carried, values, strict=True))
        return [changed.get(at, first) for at, first in enumerate(operands)]

    def step(*values: Expr) -> list[Expr]:
        results = body.convert(builder, current(values))
        return [results[at] for at in carried]

    def test(*values: Expr) -> Expr:
        return cond.convert(builder, current(values))[0]

    return current(loop(builder, test, step, [operands[at] for at in carried]) if carried else [])


@converter("stablehlo.tuple")
def tuple_(*fields: Expr) -> list[Expr]:
    return [Tuple(fields)]


@converter("stablehlo.get_tuple_element")
def get_tuple_element(operand: Expr, *, index: int) -> list[Expr]:
    return [operand.fields[index] if isinstance(operand, Tuple) else TupleGetItem(operand, index)]


@converter("stablehlo.optimization_barrier")
def optimization_barrier(*operands: Expr) -> list[Expr]:
    return list(operands)


@converter("stablehlo.after_all", "stablehlo.create_token")
def after_all(*inputs: Expr) -> Expr:
    return token()
