"""Between NumPy arrays and torch tensors.

torch has few kernels for unsigned types wider than a byte, and none for the narrow types. Such a
value is carried in a wider dtype, and brought back into its own range after each op that computes.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from span.errors import TypeCheckError
from span.ir.dtypes import (
    FLOAT32,
    INT32,
    INT64,
    Array,
    DType,
    as_dtype,
    convert,
    float_limits,
    integer_range,
    is_float,
    is_integer,
)
from span.ir.types import TensorType

UINT64: DType = np.dtype(np.uint64)

_NATIVE = frozenset("bool int8 uint8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128".split())  # noqa: SIM905


@functools.cache
def carrier(dtype: DType) -> DType | None:
    """The dtype that holds `dtype` on the device: itself if torch computes on it, and None if nothing can."""
    if dtype.name in _NATIVE:
        return dtype
    if is_integer(dtype):
        return {1: np.dtype(np.int8), 2: INT32}.get(dtype.itemsize, INT64)
    return FLOAT32 if is_float(dtype) and dtype.itemsize == 1 else None


@functools.cache
def torch_dtype(dtype: DType) -> torch.dtype:
    held = carrier(dtype)
    assert held is not None
    return getattr(torch, held.name)


def native_type(value: Any) -> TensorType | None:
    """The type of a dense torch tensor; None for anything else."""
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_nested or value.is_meta:
        return None
    try:
        return TensorType(value.shape, str(value.dtype).removeprefix("torch."))
    except TypeCheckError:
        return None


def from_array(array: Array, device: torch.device) -> Tensor:
    """On the CPU the tensor shares the array's memory, unless that is read-only, unaligned or strided."""
    held = carrier(array.dtype)
    assert held is not None
    array = convert(array, held)
    if not array.flags.carray or min(array.strides, default=0) < 0:
        array = array.copy()
    bits_only = held.name == "bfloat16"
    tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if bits_only else torch.from_numpy(array)
    # CUDA stages pageable memory before it returns, so the array may go; a blocking copy would wait for the stream.
    return tensor.to(device, non_blocking=True)


def from_tensor(tensor: Tensor, dtype: DType, device: torch.device) -> Tensor:
    """A caller's tensor as the kernels take it. One of a native dtype that is on the device is not copied."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return (tensor.view(torch.int64) if dtype == UINT64 else tensor).to(device, torch_dtype(dtype))


def to_array(tensor: Tensor, dtype: DType) -> Array:
    """On the CPU the array may share the tensor's memory."""
    tensor = tensor.cpu().resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        array: Array = tensor.view(torch.int16).numpy().view(as_dtype("bfloat16"))
        return array
    return convert(tensor.numpy(), dtype)


def can_round_to(dtype: DType) -> bool:
    """A type that is all exponent has no zero, and rounds by rules of its own."""
    return dtype.name != "float8_e8m0fnu"


@functools.cache
def narrowing(dtype: DType) -> Callable[[Tensor], Tensor]:
    """A function that gives any real tensor as `dtype`'s carrier, holding only values of `dtype`."""
    held = torch_dtype(dtype)
    if carrier(dtype) == dtype or dtype == UINT64:
        return lambda x: x.to(held)
    if is_integer(dtype):
        low, high = integer_range(dtype)
        return lambda x: (((x.long() - low) & (high - low)) + low).to(held)
    return _rounding(dtype)


def _rounding(dtype: DType) -> Callable[[Tensor], Tensor]:
    limits = float_limits(dtype)
    largest, least_step, steps_per_binade = float(limits.max), float(limits.smallest_subnormal), 2 ** int(limits.nmant)
    with np.errstate(all="ignore"):
        # Some of these types saturate, some have infinities, and some only NaN.
        overflow, nan = np.array([np.inf, np.nan], np.float32).astype(dtype).astype(np.float32).tolist()

    def rounded(x: Tensor) -> Tensor:
        x = x.float()
        binade = (x.view(torch.int32) & 0x7F800000).view(torch.float32)
        step = (binade / steps_per_binade).clamp(least_step, largest)
        nearest = (x / step).round() * step
        return torch.where(x.isnan(), nan, torch.where(nearest.abs() > largest, x.sign() * overflow, nearest))

    return rounded
