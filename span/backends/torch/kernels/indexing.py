"""Reading and writing at computed positions, and finding positions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from span.backends.torch.table import kernel
from span.backends.torch.tensors import to_array
from span.ir.expr import Call
from span.ops.indexing import Combine

_REDUCTION_OF = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}


@kernel("gather")
def _gather(x: Tensor, indices: Tensor | float, *, axis: int) -> Tensor:
    if not isinstance(indices, Tensor):
        return x.select(axis, indices)
    # Indexing would read a scalar tensor back to the host, and take uint8 for a mask.
    return x[(*[slice(None)] * axis, indices.long()[None])].squeeze(axis)


@kernel("gather_elements")
def _gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    indices = indices.long()
    return x.gather(axis, torch.where(indices < 0, indices + x.shape[axis], indices))


@kernel("gather_nd")
def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int) -> Tensor:
    indices = indices.long()[None]
    batch = [_coordinates(indices.shape[:-1], axis + 1, x.device) for axis in range(batch_dims)]
    picked = x[(*batch, *indices.unbind(-1))]
    return picked.expand(*indices.shape[:-1], *x.shape[batch_dims + indices.shape[-1] :])[0]


@kernel("scatter_elements")
def _scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, combine: Combine) -> Tensor:
    return _scatter(x, x.ndim, _gather_elements(_row_numbers(x, x.ndim), indices, axis=axis), updates, combine)


@kernel("scatter_nd")
def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, combine: Combine) -> Tensor:
    depth = indices.shape[-1]
    return _scatter(x, depth, _gather_nd(_row_numbers(x, depth), indices, batch_dims=0), updates, combine)


def _coordinates(shape: Sequence[int], axis: int, device: torch.device) -> Tensor:
    return torch.arange(shape[axis], device=device).reshape([n if at == axis else 1 for at, n in enumerate(shape)])


def _row_numbers(x: Tensor, depth: int) -> Tensor:
    """Numbers the positions of the first `depth` axes. Looking indices up in it also checks their range."""
    return torch.arange(math.prod(x.shape[:depth]), device=x.device).reshape(x.shape[:depth])


def _scatter(x: Tensor, depth: int, rows: Tensor, updates: Tensor, combine: Combine) -> Tensor:
    width = math.prod(x.shape[depth:])
    table, rows = x.reshape(math.prod(x.shape[:depth]), width), rows.reshape(-1)
    updates = updates.reshape(len(rows), width)
    if combine != "replace":
        return table.scatter_reduce(0, rows[:, None].expand_as(updates), updates, _REDUCTION_OF[combine]).reshape(
            x.shape
        )
    if len(rows) > 1:
        # torch writes in any order, so every update of a row is made equal to its last.
        last = rows.new_zeros(len(table)).scatter_reduce(0, rows, torch.arange(len(rows), device=x.device), "amax")
        updates = updates[last[rows]]
    return table.index_copy(0, rows, updates).reshape(x.shape)


kernel("nonzero")(torch.nonzero)


@kernel("unique", "non_max_suppression")
def _on_the_host(*operands: Any, call: Call, **attrs: Any) -> Any:
    """The size of the result has to reach the host anyway, and torch has no kernel with these rules."""
    arrays = (
        x if isinstance(x, np.ndarray) else to_array(x, a.dtype) for x, a in zip(operands, call.args, strict=True)
    )
    return call.op.evaluator(call)(*arrays)
