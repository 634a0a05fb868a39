"""Which ops work in any order of axes, and how each is rewritten for another order.

Throughout, an operand is `transpose(x, perm)`, so its axis `a` is axis `perm[a]` of `x`.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from span.ir.dtypes import INT64
from span.ir.expr import Call, Constant, Expr, TupleGetItem, const
from span.ir.known import concrete
from span.ir.spans import Span
from span.ops.indexing import gather
from span.passes.patterns import is_call

Perm: TypeAlias = tuple[int, ...]

_REDUCTIONS = frozenset(
    {"argmax", "argmin", "variance"} | {f"reduce_{how}" for how in ("all", "any", "max", "mean", "min", "prod", "sum")}
)
_ALONG_NAMED_AXES = frozenset(
    {"batch_norm", "cumprod", "cumsum", "dynamic_fake_quantize", "log_softmax", "resize", "slice", "softmax", "split"}
)
# How many operands after the first hold an element for each axis.
_PER_AXIS_OPERANDS = {"pad": 2, "tile": 1}


def inverse(perm: Perm) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def is_identity(perm: Perm) -> bool:
    return list(perm) == sorted(perm)


def layout_operands(expr: Expr) -> Sequence[Expr]:
    """The leading operands whose layout the result shares; none if the op is tied to its layout."""
    if isinstance(expr, TupleGetItem):
        return expr.operands if is_call(expr.tuple_value, "split") else ()
    if not isinstance(expr, Call):
        return ()
    name = expr.op.name
    if expr.op.elementwise or name == "concat":
        return expr.args
    flexible = (
        name in _ALONG_NAMED_AXES
        or name in _PER_AXIS_OPERANDS
        or (name in _REDUCTIONS and expr.attrs["keepdims"])
        or (name in ("quantize", "dequantize") and not expr.attrs["block_size"])
        or (name == "gather" and expr.args[1].rank == 1)
    )
    return expr.args[:1] if flexible else ()


def in_layout(call: Call, operands: Sequence[Expr], perm: Perm, span: Span | None) -> Call:
    """`call` on its layout operands without their transpose. Transposing the result gives the same value."""
    attrs = dict(call.attrs)
    if "axis" in attrs and not call.op.elementwise:
        # Quantisation by one scale for the whole tensor leaves its axis unchecked.
        attrs["axis"] = perm[attrs["axis"] % len(perm)]
    if "axes" in attrs and not call.op.elementwise:
        attrs["axes"] = [perm[axis] for axis in attrs["axes"]]
    rest = list(call.args[len(operands) :])
    for index in range(_PER_AXIS_OPERANDS.get(call.op.name, 0)):
        rest[index] = _reordered(rest[index], inverse(perm))
    return Call(call.op, [*operands, *rest], attrs, span)


def reading_through(call: Call, x: Expr, perm: Perm) -> Expr | None:
    """`call` on `x` rather than on its transpose, if that gives the very same result."""
    if call.op.name == "dim":
        return in_layout(call, [x], perm, None)
    if call.op.name == "shape_of":
        return _reordered(Call(call.op, [x]), perm)
    if call.op.name in _REDUCTIONS and not call.attrs["keepdims"]:
        reduced = call.attrs["axes"] if "axes" in call.attrs else [call.attrs["axis"]]
        if is_identity(tuple(source for axis, source in enumerate(perm) if axis not in reduced)):
            return in_layout(call, [x], perm, None)
    return None


def _reordered(vector: Expr, order: Perm) -> Expr:
    known = concrete(vector)
    return gather(vector, const(order, INT64), axis=0) if known is None else Constant(np.take(known, order))
