"""Algebraic and shape identities. None of them changes how a float is rounded.

A rule need not check broadcasting: the driver ignores a replacement of another type.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from span.ir.dims import provably_at_most, provably_equal
from span.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType, compute_dtype, integer_range, is_float, is_integer
from span.ir.expr import Call, Constant, Expr, Tuple
from span.ir.known import concrete, known_dims
from span.module import Module
from span.ops.elementwise import cast
from span.ops.shapes import concat, reshape
from span.passes.dead_code import project
from span.passes.patterns import either_order, is_call, is_filled_with
from span.passes.rewriting import Rewriter, rewrite

_Identity: TypeAlias = Callable[[Call], Expr | None]
_IDENTITIES: dict[str, list[_Identity]] = {}
_RESHAPES = ("reshape", "squeeze", "expand_dims")


def simplify(mod: Module) -> Module:
    """Remove ops that do nothing, join chains of reshapes and casts, and turn computed shapes into constants."""
    return rewrite(mod, _simplified)


def _simplified(expr: Expr, rewriter: Rewriter) -> Expr | None:
    if not isinstance(expr, Call):
        return project(expr, rewriter)
    return next(filter(None, (identity(expr) for identity in _IDENTITIES.get(expr.op.name, ()))), None)


def _identity(*names: str) -> Callable[[_Identity], _Identity]:
    def register(identity: _Identity) -> _Identity:
        for name in names:
            _IDENTITIES.setdefault(name, []).append(identity)
        return identity

    return register


def _has_same_shape(a: Expr, b: Expr) -> bool:
    return a.rank == b.rank and all(map(provably_equal, a.shape, b.shape))


@_identity("add", "multiply", "logical_and", "logical_or")
def _neutral_operand(call: Call) -> Expr | None:
    neutral = int(call.op.name in ("multiply", "logical_and"))
    return next((x for x, other in either_order(call) if is_filled_with(other, neutral)), None)


@_identity("subtract", "divide", "power")
def _neutral_right_operand(call: Call) -> Expr | None:
    return call.args[0] if is_filled_with(call.args[1], int(call.op.name != "subtract")) else None


@_identity("negative", "logical_not", "bitwise_not")
def _own_inverse(call: Call) -> Expr | None:
    (x,) = call.args
    return x.args[0] if is_call(x, call.op.name) else None


@_identity("relu", "abs", "floor", "ceil", "round", "trunc", "sign")
def _idempotent(call: Call) -> Expr | None:
    return call.args[0] if is_call(call.args[0], call.op.name) else None


@_identity("maximum", "minimum")
def _extreme_of_one_value(call: Call) -> Expr | None:
    return call.args[0] if call.args[0] is call.args[1] else None


@_identity("where")
def _known_choice(call: Call) -> Expr | None:
    condition, then, otherwise = call.args
    chosen = then if is_filled_with(condition, 1) else otherwise if is_filled_with(condition, 0) else None
    return chosen if chosen is not None and _has_same_shape(chosen, call) else None


@_identity("cast")
def _cast_chain(call: Call) -> Expr | None:
    (x,) = call.args
    if x.dtype == call.dtype:
        return x
    if not is_call(x, "cast") or not _holds_every_value(x.dtype, x.args[0].dtype):
        return None
    # An integer that is out of range wraps when it is cast directly, but is undefined by way of a float.
    through_float = is_float(x.dtype) and not is_float(x.args[0].dtype) and call.dtype != x.args[0].dtype
    return None if through_float else cast(x.args[0], call.dtype)


def _holds_every_value(wide: DType, narrow: DType) -> bool:
    if is_integer(wide) and is_integer(narrow):
        (low, high), (least, greatest) = integer_range(wide), integer_range(narrow)
        return low <= least and greatest <= high
    if wide in (FLOAT32, FLOAT64):
        exact_integer = is_integer(narrow) and narrow.itemsize * 2 <= wide.itemsize
        return narrow == BOOL or exact_integer or (is_float(narrow) and np.can_cast(compute_dtype(narrow), wide))
    return narrow == BOOL and is_integer(wide)


@_identity(*_RESHAPES, "broadcast_to", "tile")
def _unchanged_shape(call: Call) -> Expr | None:
    return call.args[0] if _has_same_shape(call, call.args[0]) else None


@_identity(*_RESHAPES)
def _reshape_chain(call: Call) -> Expr | None:
    """Also gives a reshape a constant shape, which lets the arithmetic that computed it go."""
    x = call.args[0]
    computed = call.op.name == "reshape" and not isinstance(call.args[1], Constant)
    if not (chained := is_call(x, *_RESHAPES)) and not computed:
        return None
    source = x.operands[0] if chained else x
    if _has_same_shape(call, source):
        return source
    shape = [dim if isinstance(dim, int) else -1 for dim in call.shape]
    # Beside a size of 0, -1 could stand for anything.
    if -1 not in shape or (shape.count(-1) == 1 and 0 not in shape):
        return reshape(source, shape)
    if chained and call.op.name == "reshape" and all(provably_at_most(0, n) for n in known_dims(call.args[1])):
        return reshape(source, call.args[1])
    return None


@_identity("slice")
def _whole_slice(call: Call) -> Expr | None:
    forwards = len(call.args) < 4 or is_filled_with(call.args[3], 1)
    return call.args[0] if forwards and _has_same_shape(call, call.args[0]) else None


@_identity("pad")
def _empty_padding(call: Call) -> Expr | None:
    return call.args[0] if all(is_filled_with(widths, 0) for widths in call.args[1:3]) else None


@_identity("concat")
def _empty_parts(call: Call) -> Expr | None:
    axis = call.attrs["axis"]
    parts = [part for part in call.args if part.shape[axis] != 0] or [call.args[0]]
    if len(parts) == 1:
        return parts[0]
    return concat(parts, axis) if len(parts) < len(call.args) else None


@_identity("split")
def _single_part(call: Call) -> Expr | None:
    return Tuple(call.args[:1]) if call.args[1].shape == (1,) else None


@_identity("gather")
def _element_of_stack(call: Call) -> Expr | None:
    stack, index = call.args[0], concrete(call.args[1])
    if not is_call(stack, "stack") or stack.attrs["axis"] != call.attrs["axis"] or index is None or index.ndim:
        return None
    return stack.args[int(index)] if -len(stack.args) <= index < len(stack.args) else None


@_identity("gather")
def _element_of_shape(call: Call) -> Expr | None:
    """Reads one size straight from the tensor, also where the shape was first reordered."""
    vector, index = call.args[0], concrete(call.args[1])
    if index is None or vector.rank != 1 or not isinstance(length := vector.shape[0], int):
        return None
    if not all(-length <= position < length for position in index.reshape(-1).tolist()):
        return None
    if is_call(vector, "gather") and (order := concrete(vector.args[1])) is not None and order.ndim == 1:
        return Call(call.op, [vector.args[0], Constant(order[index])], call.attrs)
    return Call("dim", vector.args, {"axis": int(index)}) if is_call(vector, "shape_of") and not index.ndim else None
