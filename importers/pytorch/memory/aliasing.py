"""Which results share memory with their operand.

A converter declares one of these for its operator's first tensor. With none, the results are new memory.

view          Always a view.
spread        Always a view, in which several elements may be one.
same          The operand itself wherever the converter returns it unchanged, and otherwise new.
reshape       A view if the operand's strides allow one, and otherwise a copy.
flatten       As reshape, but the operand itself where nothing changes.
contiguous    The operand itself if it is contiguous, and otherwise a copy.
ravel         A view if the operand is contiguous, and otherwise a copy.
part          The same memory read as other numbers, which no write can be carried across.
each          Result i is a view of item i of the operand, or that item itself.
strided       A view that addresses the operand's memory itself.
strided copy  A copy of such a view.
resize        The operand's memory, replaced by one of another size.

Where the answer depends on a layout that is not known, the two tensors become peers: both can be read until
one is written, and reading the other after that is refused.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from importers.common.nodes import Unsupported
from importers.pytorch.memory.layouts import asks_channels_last, keeps_layout, view_is_contiguous
from importers.pytorch.values import Tensor, View
from span.ir.expr import Expr

Aliasing = Literal[
    "view",
    "spread",
    "same",
    "reshape",
    "flatten",
    "contiguous",
    "ravel",
    "part",
    "each",
    "strided",
    "strided copy",
    "resize",
]

ALWAYS_VIEWS = ("view", "spread", "strided")
ADDRESSING = ("strided", "strided copy", "resize")
_MAY_BE_ITSELF = ("same", "flatten", "contiguous", "part", "each")
_COPIED_CONTIGUOUS = ("contiguous", "ravel", "strided copy")


def derived(
    aliasing: Aliasing,
    operand: Tensor,
    source: Expr,
    result: Expr,
    replay: Callable[[Expr], Expr],
    arguments: Mapping[str, Any],
) -> Tensor:
    """The tensor for a `result` that `replay` makes from `source`, which is the value of `operand`."""
    unchanged = result is source
    shares = _shares_memory(aliasing, operand, unchanged, arguments)
    may_be_itself = unchanged and aliasing in _MAY_BE_ITSELF
    if shares and may_be_itself:
        return operand
    if shares:
        repeats = aliasing in ("spread", "strided") and not unchanged
        view = View(operand.view, replay, operand.storage.value, source, result, repeats)
        operand.storage.has_views = True
        return Tensor(operand.storage, view, view_is_contiguous(result, source, operand.contiguous))
    contiguous = aliasing in _COPIED_CONTIGUOUS or (operand.contiguous and aliasing not in ("part", "each"))
    tensor = Tensor.of(result, (contiguous and not asks_channels_last(arguments)) or None)
    if shares is None:
        tensor.may_be(operand, itself=may_be_itself)
    return tensor


def _shares_memory(aliasing: Aliasing, operand: Tensor, unchanged: bool, arguments: Mapping[str, Any]) -> bool | None:
    """Whether a result is in its operand's memory; None if that cannot be known, or cannot be followed."""
    match aliasing:
        case "same" if not unchanged or arguments.get("copy"):
            return False
        case "same":
            # Asking for a memory format copies, unless the tensor has it already.
            return keeps_layout(arguments) or None
        case "part":
            return unchanged or None
        case "reshape" | "flatten":
            return operand.contiguous or unchanged or None
        case "contiguous" | "ravel":
            return None if asks_channels_last(arguments) else operand.contiguous
        case "each":
            return None
    return aliasing in ALWAYS_VIEWS


def check_addressable(operand: Tensor, offset: object) -> None:
    """Strides count through the operand's elements only if it is laid out in their order.

    An offset counts from the start of the memory, which only a tensor that owns it is known to share.
    """
    owns_memory = operand.view is None and not operand.storage.peers and not operand.storage.is_offset
    if not operand.contiguous or (offset is not None and not owns_memory):
        raise Unsupported("it addresses memory whose layout is not known; call it on a contiguous clone")
