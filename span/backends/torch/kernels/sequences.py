"""Sequences, optionals and run-time checks. The lists live on the host, and their elements on the device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from span.backends.torch.table import kernel
from span.ir.dtypes import Array
from span.ir.expr import Call


def _own_kernel(call: Call, *operands: Any) -> Any:
    """The op's NumPy kernel, for the ops that never look inside a tensor."""
    assert call.op.kernel is not None
    return call.op.kernel(*operands, **call.attrs)


@kernel("after", "optional_some", "optional_none", "optional_value")
def _pass_on(*operands: Any, call: Call, **attrs: Any) -> Any:
    return _own_kernel(call, *operands)


@kernel("sequence_length", "optional_has_value")
def _describe(container: Any, *, call: Call) -> Array:
    return np.array(_own_kernel(call, container), call.dtype)


@kernel("check")
def _check(condition: int, *, message: str, omitted_arm: str, call: Call) -> Any:
    return _own_kernel(call, np.array(condition))


@kernel("sequence")
def _sequence(*items: Tensor) -> list[Tensor]:
    return list(items)


@kernel("sequence_reserve")
def _reserve(length: int, blank: Tensor | None = None, **attrs: Any) -> list[Any]:
    return [blank] * length


@kernel("sequence_insert", "sequence_set")
def _put(items: list[Any], item: Tensor, position: int | None = None, *, call: Call, **attrs: Any) -> Any:
    return _own_kernel(call, items, item, position)


@kernel("sequence_erase")
def _erase(items: list[Any], position: int, *, call: Call) -> Any:
    return _own_kernel(call, items, position)


@kernel("sequence_at")
def _at(items: list[Any], position: int) -> Tensor:
    if not -len(items) <= position < len(items):
        raise IndexError(f"position {position} is out of range for a sequence of {len(items)}")
    return _filled(items)[position] if items[position] is None else items[position]


@kernel("sequence_concat")
def _concat(items: list[Any], if_empty: Tensor | None = None, *, axis: int, new_axis: bool) -> Tensor:
    if items:
        return (torch.stack if new_axis else torch.cat)(_filled(items), axis)
    if if_empty is None:
        raise ValueError("the sequence is empty, so the shape of the result is not known")
    return if_empty


@kernel("sequence_split")
def _split(x: Tensor, lengths: list[int] | None = None, *, axis: int) -> list[Tensor]:
    return list(x.unbind(axis) if lengths is None else x.split_with_sizes(lengths, axis))


def _filled(items: list[Any]) -> list[Tensor]:
    if all(item is not None for item in items):
        return items
    written = next((item for item in items if item is not None), None)
    if written is None:
        raise ValueError("nothing was written to this sequence, so the shape of its elements is not known")
    blank = torch.zeros_like(written)
    return [blank if item is None else item for item in items]
