"""Operations that hold a function of scalars."""

from collections.abc import Sequence
from typing import Any

from importers.common import stablehlo
from importers.common.builder import Builder
from importers.common.mlir.converters.arithmetic import size_pairs
from importers.common.mlir.converters.table import converter
from importers.common.mlir.nodes import Operation
from span import ops
from span.ir.expr import Expr
from span.ops.shapes import vector_sizes


def _promoted(operands: Sequence[Expr], node: Operation) -> list[Expr]:
    """One operand for each result, in its dtype: a body may compute in a wider one than the operands have."""
    return [ops.cast(x, node.tensor(at).dtype) for at, x in enumerate(operands)]


def _halves(operands: Sequence[Expr], node: Operation) -> tuple[list[Expr], list[Expr]]:
    count = len(node.results)
    return _promoted(operands[:count], node), _promoted(operands[count:], node)


@converter("stablehlo.reduce")
def reduce(*operands: Expr, dimensions: Sequence[int], node: Operation, builder: Builder) -> list[Expr]:
    return stablehlo.reduce(*_halves(operands, node), dimensions=dimensions, body=node.regions[0].as_body(builder))


@converter("stablehlo.reduce_window")
def reduce_window(*operands: Expr, node: Operation, builder: Builder, **window: Any) -> list[Expr]:
    return stablehlo.reduce_window(*_halves(operands, node), **window, body=node.regions[0].as_body(builder))


@converter("stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(*operands: Expr, node: Operation, builder: Builder) -> list[Expr]:
    """JAX's custom call for a window of symbolic size."""
    *tensors, sizes, strides, base_dilations, window_dilations, padding = operands
    return stablehlo.reduce_window(
        *_halves(tensors, node),
        window_dimensions=vector_sizes(sizes),
        window_strides=vector_sizes(strides),
        base_dilations=vector_sizes(base_dilations),
        window_dilations=vector_sizes(window_dilations),
        padding=size_pairs(padding),
        body=node.regions[0].as_body(builder),
    )


@converter("stablehlo.select_and_scatter")
def select_and_scatter(
    operand: Expr, source: Expr, init_value: Expr, *, node: Operation, builder: Builder, **window: Any
) -> Expr:
    select, scatter = (region.as_body(builder) for region in node.regions)
    source, init_value = ops.cast(source, node.dtype), ops.cast(init_value, node.dtype)
    return stablehlo.select_and_scatter(operand, source, init_value, **window, select=select, scatter=scatter)


@converter("stablehlo.scatter")
def scatter(*operands: Expr, node: Operation, builder: Builder, **attrs: Any) -> list[Expr]:
    count = len(node.results)
    inputs, updates = _halves([*operands[:count], *operands[count + 1 :]], node)
    body = node.regions[0].as_body(builder)
    return stablehlo.scatter(inputs, operands[count], updates, **attrs, update_computation=body)


@converter("stablehlo.sort")
def sort(*inputs: Expr, dimension: int = -1, node: Operation, builder: Builder) -> list[Expr]:
    return stablehlo.sort(inputs, dimension=dimension, comparator=node.regions[0].as_body(builder))


@converter("stablehlo.map", ignored=["dimensions"])
def map_(*inputs: Expr, node: Operation, builder: Builder) -> Expr:
    return stablehlo.map_(inputs, computation=node.regions[0].as_body(builder))
