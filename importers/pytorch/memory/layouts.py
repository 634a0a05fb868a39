"""Whether torch lays a tensor out contiguously: True, False, or None where that is not certain."""

from collections.abc import Mapping, Sequence
from typing import Any

from importers.pytorch.values import Tensor
from span.ir.dims import Dim, provably_different
from span.ir.expr import Call, Expr
from span.ir.visit import walk

RESHAPES = ("reshape", "squeeze", "expand_dims")
# Given contiguous operands, torch lays the results of these out contiguously, as it does elementwise ones.
_KEEP_CONTIGUOUS = frozenset(
    {"linear", "matmul", "conv", "conv_transpose", "max_pool", "avg_pool", "resize", "softmax", "log_softmax"}
    | {"batch_norm", "layer_norm", "group_norm", "reduce_sum", "reduce_mean", "concat", "stack", "broadcast_to", "pad"}
)
ABOUT_SIZES = ("dim", "shape_of", "iota", "arange")
# Memory formats, as TorchScript and export spell them.
_CHANNELS_LAST = (2, 3, "channels_last", "channels_last_3d")
_PRESERVED = (None, 1, "preserve_format")
_LEAST_IMAGE_RANK = 4


def asks_channels_last(arguments: Mapping[str, Any]) -> bool:
    return arguments.get("memory_format") in _CHANNELS_LAST


def keeps_layout(arguments: Mapping[str, Any]) -> bool:
    return arguments.get("memory_format") in _PRESERVED


def op_on(result: Expr, source: Expr) -> str | None:
    """The name of the op that makes `result` from `source` in one step."""
    return result.op.name if isinstance(result, Call) and result.args and result.args[0] is source else None


def strides_are_contiguous(sizes: Sequence[int | None], strides: Sequence[int | None]) -> bool | None:
    expected = 1
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if size is None or stride is None:
            return None
        if size != 1 and stride != expected:
            return 0 in sizes
        expected *= size
    return True


def result_is_contiguous(result: Expr, since: int, operands: list[Tensor], arguments: Mapping[str, Any]) -> bool | None:
    """For new memory, whose converter made the expressions that are newer than `since`."""
    if asks_channels_last(arguments) or {"size", "stride"} <= arguments.keys() or "physical_layout" in arguments:
        return None
    if not all(operand.contiguous for operand in operands):
        return (not keeps_layout(arguments)) or None
    return all(map(_keeps_contiguous, walk([result], lambda expr: expr.serial > since))) or None


def _keeps_contiguous(expr: Expr) -> bool:
    if not isinstance(expr, Call):
        return not expr.operands
    name = expr.op.name
    if expr.op.elementwise or name in _KEEP_CONTIGUOUS or name in RESHAPES or name in ABOUT_SIZES:
        return True
    # Arithmetic on sizes.
    return expr.known is not None and expr.rank <= 1


def view_is_contiguous(view: Expr, source: Expr, contiguous: bool | None) -> bool | None:
    name = op_on(view, source)
    if view is source or name in RESHAPES:
        return contiguous
    if not contiguous or not isinstance(view, Call):
        return None
    if name == "transpose":
        return _permuted_is_contiguous(source.shape, view.attrs["perm"])
    if name == "gather" and not view.args[1].rank:
        axis = view.attrs["axis"]
        return _part_is_contiguous(source.shape[:axis], source.shape[axis], 1)
    if name == "slice" and len(view.attrs["axes"]) == 1 and len(view.args) == 3:
        (axis,) = view.attrs["axes"]
        return _part_is_contiguous(source.shape[:axis], source.shape[axis], view.shape[axis])
    return None


def _permuted_is_contiguous(shape: Sequence[Dim], perm: Sequence[int]) -> bool | None:
    long = [axis for axis in perm if provably_different(shape[axis], 1)]
    if long != sorted(long):
        return False
    # Moving an axis of size 1 can make an image look channels-last, and what is computed from it then is.
    maybe_long = [axis for axis in perm if shape[axis] != 1]
    return (maybe_long == sorted(maybe_long) and len(perm) < _LEAST_IMAGE_RANK) or None


def _part_is_contiguous(outer: Sequence[Dim], length: Dim, taken: Dim) -> bool | None:
    """For `taken` neighbours along an axis of this `length`, which comes after the `outer` axes."""
    if all(dim == 1 for dim in outer):
        return True
    leaves_gaps = provably_different(length, taken) and any(provably_different(dim, 1) for dim in outer)
    return False if leaves_gaps else None
