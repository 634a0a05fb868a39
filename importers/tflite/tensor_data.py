"""The values of constant tensors: plain, packed, sparse or strings."""

import math
from typing import Literal

import numpy as np

from importers.common.flatbuffer import Bytes, Table
from importers.common.nodes import Unsupported
from importers.tflite.model import Tensor
from span.ir.dtypes import STRING, Array, DType, as_dtype

PACKED_BITS: dict[str, Literal[2, 4]] = {"int2": 2, "int4": 4, "uint4": 4}
_INDEX_DTYPES = {1: "<i4", 2: "<u2", 3: "<u1"}
# A sparse tensor is expanded at import, so a few bytes must not ask for any amount of memory.
_MOST_SPARSE_ELEMENTS = 2**28
_MOST_SPARSE_RATIO = 2**12


def dtype_of(tensor: Tensor) -> DType:
    """The dtype that the tensor has in the module. Packed integers are widened to a byte."""
    if tensor.obstacle or tensor.type_name == "resource":
        raise Unsupported(f"the tensor {tensor.label!r} {tensor.obstacle or 'is a resource'}")
    return as_dtype(f"{tensor.type_name[:-1]}8" if tensor.type_name in PACKED_BITS else tensor.type_name)


def stored_values(tensor: Tensor, source: Bytes) -> Array:
    """A view of the file, but for strings and sparse tensors. Packed integers stay a vector of bytes."""
    dtype = dtype_of(tensor)
    if min(tensor.shape, default=0) < 0:
        raise source.damaged(f"the constant {tensor.label!r} has the shape {tensor.shape}")
    if dtype == STRING:
        return _strings(tensor, source)
    if tensor.sparsity is not None:
        return _densified(tensor, tensor.sparsity, source)
    bits = PACKED_BITS.get(tensor.type_name, 8 * dtype.itemsize)
    needed = (math.prod(tensor.shape) * bits + 7) // 8
    if len(tensor.data) != needed:
        raise source.damaged(
            f"the tensor {tensor.label!r} of shape {tensor.shape} and type {tensor.type_name} needs {needed} bytes, "
            f"but its buffer has {len(tensor.data)}"
        )
    return np.frombuffer(tensor.data, np.uint8) if bits < 8 else np.frombuffer(tensor.data, dtype).reshape(tensor.shape)


def _strings(tensor: Tensor, source: Bytes) -> Array:
    """The buffer holds the count, where each string starts, where the last ends, and then the text."""
    count, data = math.prod(tensor.shape), Bytes(tensor.data, source.title)
    if count == 0:
        return np.empty(tensor.shape, STRING)
    declared, *edges = data.numbers("i", 0, count + 2)
    if declared != count or edges != sorted(edges):
        raise source.damaged(f"the strings of the tensor {tensor.label!r} disagree with its shape {tensor.shape}")
    texts = [str(data.part(edges[at], edges[at + 1] - edges[at]), "utf-8", "surrogateescape") for at in range(count)]
    return np.array(texts, STRING).reshape(tensor.shape)


def _densified(tensor: Tensor, sparsity: Table, source: Bytes) -> Array:
    size = math.prod(tensor.shape)
    if tensor.type_name in PACKED_BITS:
        raise Unsupported(f"the tensor {tensor.label!r} is both sparse and packed")
    if size > min(_MOST_SPARSE_ELEMENTS, max(_MOST_SPARSE_RATIO * len(tensor.data), 2**22)):
        raise source.damaged(f"the sparse tensor {tensor.label!r} would expand to {size} elements")
    dense = np.zeros(size, dtype_of(tensor))
    try:
        positions = _sparse_positions(tensor.shape, sparsity)
        dense[positions] = np.frombuffer(tensor.data, dense.dtype).reshape(positions.shape)
    except (ArithmeticError, LookupError, ValueError) as error:
        raise source.damaged(f"the indices of the sparse tensor {tensor.label!r} do not fit it") from error
    return dense.reshape(tensor.shape)


def _sparse_positions(shape: tuple[int, ...], sparsity: Table) -> Array:
    """The flat position of each stored value.

    The tensor is cut into blocks. Each level walks one axis of the grid of blocks, or of a block:
    whole, or only at the indices that it lists for each entry of the level above.
    """
    order, blocked_axes, levels = sparsity.numbers(0), sparsity.numbers(1), sparsity.tables(2)
    extents, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for number, axis in enumerate(blocked_axes, len(shape)):
        block = levels[order.index(number)].scalar(1, "i")
        extents, strides = [*extents, block], [*strides, strides[axis]]
        extents[axis], strides[axis] = extents[axis] // block, strides[axis] * block
    if sorted(order) != list(range(len(extents))) or math.prod(extents) != math.prod(shape) or min(extents) < 1:
        raise ValueError("the levels do not cover the tensor")
    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.scalar(0, "B") == 0:
            positions = np.add.outer(positions, np.arange(extents[axis]) * strides[axis]).reshape(-1)
            continue
        segments, indices = _index_vector(level, 2), _index_vector(level, 4)
        if segments[0] != 0 or segments[-1] != len(indices) or ((indices < 0) | (indices >= extents[axis])).any():
            raise ValueError("an index is out of range")
        positions = np.repeat(positions, np.diff(segments)) + indices * strides[axis]
        if len(positions) > math.prod(shape):
            raise ValueError("there are more indices than elements")
    return positions


def _index_vector(level: Table, field: int) -> Array:
    values = level.table(field + 1)
    if values is None:
        raise ValueError("the indices are missing")
    return values.array(0, _INDEX_DTYPES[level.scalar(field, "B")]).astype(np.int64)
