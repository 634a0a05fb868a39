"""Which results share memory with their operand, and how a write to a view reaches its source."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from importers.common.nodes import Unsupported
from importers.pytorch.values import Tensor, View
from span import ops
from span.ir.dims import provably_different
from span.ir.expr import Call, Expr
from span.ir.known import concrete
from span.ops.shapes import size_product
from span.ops.slicing import END

# How a result shares memory with the first operand. "view": always. "same": where the converter returns
# that operand. "reshape" and "contiguous": if its layout allows. "each": result i is a view of item i.
# The "strided" operators address the operand's memory itself, and give a view of it or a copy.
# "part": the same memory read as other numbers, which no write can be carried across. "resize": it is replaced.
Aliasing = Literal["view", "same", "reshape", "contiguous", "each", "strided", "strided copy", "part", "resize"]

_RESHAPES = ("reshape", "squeeze", "expand_dims")
# Given contiguous operands, torch lays the results of these out contiguously, as it does elementwise ones.
_KEEP_CONTIGUOUS = frozenset(
    {"linear", "matmul", "conv", "conv_transpose", "max_pool", "avg_pool", "resize", "softmax", "log_softmax"}
    | {"batch_norm", "layer_norm", "group_norm", "reduce_sum", "reduce_mean", "concat", "stack", "broadcast_to", "pad"}
)
# As TorchScript and export spell them.
_CHANNELS_LAST = (2, 3, "channels_last", "channels_last_3d")


def derived(
    aliasing: Aliasing,
    operand: Tensor,
    source: Expr,
    result: Expr,
    replay: Callable[[Expr], Expr],
    arguments: Mapping[str, Any],
) -> Tensor:
    """The tensor for a `result` that `replay` makes from `source`, which is the value of `operand`."""
    shares = _shares_memory(aliasing, operand, result is source, arguments)
    if shares and result is source and aliasing != "view":
        return operand
    if shares:
        view = View(operand.view, replay, operand.storage.value, source, result)
        return Tensor(operand.storage, view, _view_is_contiguous(result, source, operand.contiguous))
    tensor = Tensor.of(result, (aliasing == "contiguous" and shares is False) or operand.contiguous or None)
    if shares is None:
        tensor.storage.may_be(operand.storage)
    return tensor


def _shares_memory(aliasing: Aliasing, operand: Tensor, same: bool, arguments: Mapping[str, Any]) -> bool | None:
    """Whether an op's result is a view of its first operand; None if that depends on an unknown layout."""
    if aliasing == "same":
        # Asking for a memory format copies, unless the tensor has it already.
        keeps_format = arguments.get("memory_format") in (None, 1, "preserve_format")
        return same and not arguments.get("copy") and (keeps_format or None)
    if aliasing == "part":
        return same or None
    if aliasing == "reshape":
        return operand.contiguous or same or None
    if aliasing == "contiguous":
        return None if asks_channels_last(arguments) else operand.contiguous
    return aliasing in ("view", "strided")


def asks_channels_last(arguments: Mapping[str, Any]) -> bool:
    return arguments.get("memory_format") in _CHANNELS_LAST


def check_addressable(operand: Tensor, offset: object) -> None:
    """Strides count through the operand's elements only if it is laid out in their order."""
    if not operand.contiguous or (operand.view is not None and offset is not None):
        raise Unsupported("it addresses memory whose layout is not known; call it on a contiguous clone")


def result_is_contiguous(result: Expr, operands: list[Tensor]) -> bool | None:
    keeps = not isinstance(result, Call) or result.op.elementwise or result.op.name in _KEEP_CONTIGUOUS
    return (keeps and all(operand.contiguous for operand in operands)) or None


def _view_is_contiguous(view: Expr, source: Expr, contiguous: bool | None) -> bool | None:
    if view is source or _op_on(view, source) in _RESHAPES:
        return contiguous
    if not contiguous or not isinstance(view, Call):
        return None
    if _op_on(view, source) == "transpose":
        long = [axis for axis in view.attrs["perm"] if provably_different(source.shape[axis], 1)]
        maybe_long = [axis for axis in view.attrs["perm"] if source.shape[axis] != 1]
        return maybe_long == sorted(maybe_long) or (None if long == sorted(long) else False)
    return (_op_on(view, source) == "gather" and view.attrs["axis"] == 0) or None


def put_back(view: View, value: Expr) -> Expr:
    """The view's source, with `value` in the place of the view's elements."""
    source, old = view.source, view.expr
    if old is source:
        return value
    name = _op_on(old, source)
    if name in _RESHAPES:
        return ops.reshape(value, ops.sizes(source))
    if isinstance(old, Call) and name == "transpose":
        return ops.transpose(value, perm=[old.attrs["perm"].index(axis) for axis in range(source.rank)])
    if isinstance(old, Call) and name == "gather" and old.args[1].rank == 0:
        axis = old.attrs["axis"]
        return _put_along(source, axis, ops.reshape(old.args[1], [1]), ops.expand_dims(value, axes=[axis]))
    if isinstance(old, Call) and name == "slice" and len(old.attrs["axes"]) == 1:
        return _put_slice(source, old, value)
    # Any other view is asked where it takes each element from.
    positions = view.replay(ops.reshape(ops.iota(size_product(ops.sizes(source))), ops.sizes(source)))
    flat = ops.scatter_elements(*(ops.reshape(x, [-1]) for x in (source, positions, value)), axis=0)
    return ops.reshape(flat, ops.sizes(source))


def _op_on(result: Expr, source: Expr) -> str | None:
    return result.op.name if isinstance(result, Call) and result.args and result.args[0] is source else None


def _put_slice(source: Expr, old: Call, value: Expr) -> Expr:
    (axis,) = old.attrs["axes"]
    length, start, stop = source.shape[axis], *map(concrete, old.args[1:3])
    if len(old.args) == 3 and isinstance(length, int) and start is not None and stop is not None:
        taken = range(length)[start.item() : stop.item()]
        before = [ops.slice_axis(source, axis, 0, taken.start)] if taken.start else []
        after = [ops.slice_axis(source, axis, taken.stop, END)] if taken.stop < length else []
        return ops.concat([*before, value, *after], axis) if taken else source
    return _put_along(source, axis, ops.slice(ops.iota(ops.size(source, axis)), *old.args[1:], axes=[0]), value)


def _put_along(source: Expr, axis: int, positions: Expr, value: Expr) -> Expr:
    rows = ops.expand_dims(positions, axes=[1])
    return ops.move_axis(ops.scatter_nd(ops.move_axis(source, axis, 0), rows, ops.move_axis(value, axis, 0)), 0, axis)
