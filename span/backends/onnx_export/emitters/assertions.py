"""Run-time checks. ONNX has no assertion, but an index out of range is an error."""

import functools

from span import ops
from span.backends.onnx_export.emitters.table import emitter, int64
from span.backends.onnx_export.operators import Site
from span.ir.dtypes import BOOL
from span.ir.expr import Expr, Tuple, const, unpack
from span.ir.types import TensorType, TupleType


@emitter("check")
def check(site: Site, condition: Expr, *, message: str, omitted_arm: str) -> Expr:
    return site.node("Gather", const([True]), int64(ops.logical_not(condition)))


@emitter("after")
def after(site: Site, *operands: Expr) -> Expr:
    """Makes the tensors depend on the checks, so that no tool drops those as unused."""
    *earlier, value = operands
    checks = [check for check in earlier if check.type == TensorType((), BOOL)]
    if not checks:
        return value
    passed = functools.reduce(ops.logical_and, checks)
    held = [ops.where(passed, x, x) if isinstance(x.type, TensorType) else x for x in unpack(value)]
    return Tuple(held) if isinstance(value.type, TupleType) else held[0]
