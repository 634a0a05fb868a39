"""Puts a module in the form that rules judge: what an engine's builder could compute ahead is a constant."""

import math

from span import ops
from span.backends.executor import run
from span.errors import SpanError
from span.ir.expr import Apply, Call, Constant, Expr
from span.ir.types import TensorType
from span.ir.visit import inline
from span.module import Module
from span.partition.rules import Accelerator
from span.passes.constant_folding import derived_constant, fold
from span.passes.dead_code import project, use_constants_directly
from span.passes.rewriting import Rewriter, first_of, rewrite


def prepare(mod: Module, accelerator: Accelerator) -> Module:
    def unpack_weights(expr: Expr, rewriter: Rewriter) -> Expr | None:
        """Weights stored in a narrow type are widened now, unless the accelerator dequantises them itself."""
        if not isinstance(expr, Call) or (expr.op.name == "dequantize" and not accelerator.refusal(expr)):
            return None
        return _widened_weight(expr)

    return rewrite(mod, first_of(_open_region, project, fold, unpack_weights, use_constants_directly, _constant_shape))


def _open_region(expr: Expr, rewriter: Rewriter) -> Expr | None:
    return inline(expr.function, expr.args) if isinstance(expr, Apply) else None


def _widened_weight(call: Call) -> Expr | None:
    constants = [arg for arg in call.args if isinstance(arg, Constant)]
    shape = call.type.static_shape if isinstance(call.type, TensorType) else None
    if len(constants) < len(call.args) or not call.op.pure or shape is None:
        return None
    # A byte may pack eight weights. Anything that grows more is a broadcast, and is better left one.
    if math.prod(shape) > 8 * sum(constant.data.size for constant in constants):
        return None
    try:
        return derived_constant(run(Module.from_expr(call), [])[0], constants)
    except SpanError:
        # It is an error only if it is ever run.
        return None


def _constant_shape(expr: Expr, rewriter: Rewriter) -> Expr | None:
    """`x.reshape(x.shape[0], 10)` as `x.reshape(-1, 10)`, which needs no arithmetic on shapes."""
    if not isinstance(expr, Call) or expr.op.name != "reshape" or isinstance(expr.args[1], Constant):
        return None
    shape = [dim if isinstance(dim, int) else -1 for dim in expr.shape]
    return ops.reshape(expr.args[0], shape) if shape.count(-1) <= 1 and 0 not in shape else None
