"""What JAX writes besides the specification's operations: CHLO, and the custom calls that XLA itself expands.

An export holds an operation of CHLO as a composite or a custom call of that name. One with no converter here is
replaced by its decomposition, which every target can run.
"""

import re

from importers.common.builder import Builder
from importers.common.mlir.converters.table import converter
from importers.common.mlir.nodes import Operation
from importers.common.nodes import Unsupported
from importers.common.stablehlo.shapes import dim_of
from span import ops
from span.ir.dims import format_dim
from span.ir.dtypes import INT32, is_float
from span.ir.expr import Expr
from span.ops.shapes import Size
from span.ops.special import special_function

_OF_FLOATS = {f"chlo.{op.name}": op for op in (ops.acos, ops.acosh, ops.asin, ops.asinh, ops.atan, ops.atanh, ops.erf)}
_ELEMENTWISE = {f"chlo.{op.name}": op for op in (ops.cosh, ops.sinh, ops.tan)} | _OF_FLOATS


@converter(*_ELEMENTWISE, "mhlo.erf", "mhlo.tan")
def elementwise(operand: Expr, *, node: Operation) -> Expr:
    name = node.op_type.replace("mhlo.", "chlo.")
    if name in _OF_FLOATS and not is_float(operand.dtype):
        raise Unsupported("it is not supported on complex numbers")
    return _ELEMENTWISE[name](operand)


@converter("chlo.erfc")
def erfc(operand: Expr) -> Expr:
    return special_function(operand, function="erfc")


@converter("chlo.square")
def square(operand: Expr) -> Expr:
    return operand * operand


@converter("chlo.top_k", "mhlo.topk")
def top_k(operand: Expr, *, k: Size, largest: bool = True) -> list[Expr]:
    values, indices = ops.top_k(operand, k, largest=largest)
    return [values, ops.cast(indices, INT32)]


@converter("stablehlo.dynamic_top_k")
def dynamic_top_k(operand: Expr, k: Expr) -> list[Expr]:
    return top_k(operand, k=k)


@converter("AllocateBuffer")
def allocate_buffer(*sizes: Expr, node: Operation) -> Expr:
    """`lax.empty`, whose elements may be anything."""
    return ops.full(sizes[-1] if sizes else node.shape, 0, node.dtype)


@converter("shape_assertion")
def shape_assertion(condition: Expr, *sizes: Expr, error_message: str, builder: Builder) -> None:
    """The message holds `{0}`, `{1}`, ... for the sizes, and ends with a link to JAX's manual."""
    spelled = {str(at): format_dim(dim_of(size)) for at, size in enumerate(sizes)}
    reason = error_message.partition(" Using the following")[0].partition(" Please see")[0]
    builder.require(condition, re.sub(r"\{(\d+)\}", lambda slot: spelled.get(slot[1], slot[0]), reason))
