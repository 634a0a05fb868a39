"""Operators that make a tensor from attributes or scalars."""

from collections.abc import Sequence

import numpy as np

from importers.onnx.converters.operands import shape_operand
from importers.onnx.graph import Node
from importers.onnx.table import converter
from importers.onnx.value_types import text
from span import ops
from span.ir.dtypes import FLOAT32, INT64, STRING, Array
from span.ir.expr import Constant, Expr, const
from span.module import prints_inline


@converter("Constant", since=1)
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
    node: Node,
) -> Expr:
    """Some exporters keep every weight in such a node, so one that is too large to print gets its tensor's name."""
    forms = {
        None: (value, sparse_value),
        FLOAT32: (value_float, value_floats),
        INT64: (value_int, value_ints),
        STRING: (value_string, value_strings),
    }
    given = [np.asarray(form, dtype) for dtype, pair in forms.items() for form in pair if form is not None]
    if len(given) != 1:
        raise ValueError(f"it must have one value, not {len(given)}")
    result = Constant(given[0])
    return result if prints_inline(result) else Constant(given[0], name=text(node.outputs[0]))


@converter("ConstantOfShape", since=9)
def constant_of_shape(shape: Expr, *, value: Array | None = None, node: Node) -> Expr:
    return ops.broadcast_to(const(0.0 if value is None else value.reshape(())), shape_operand(shape, node))


# Narrow floats are always stepped through in float32, which is what `stash_type` asks for by default.
@converter("Range", since=11, ignored=["stash_type"])
def range_(start: Expr, limit: Expr, delta: Expr) -> Expr:
    return ops.arange(start, limit, delta)


@converter("com.microsoft::Range", since=1)
def range_by_ones(start: Expr, limit: Expr, delta: Expr | None = None) -> Expr:
    return ops.arange(start, limit, delta or const(1, start.dtype))
