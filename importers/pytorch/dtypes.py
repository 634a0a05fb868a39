"""torch's element types, and its tensors as arrays."""

from typing import Any

import numpy as np

from importers.common.nodes import Unsupported
from importers.pytorch.memory.placement import Placement
from span.errors import TypeCheckError
from span.ir.dtypes import Array, DType, as_dtype, dtype_name

# The numbers of c10::ScalarType, which TorchScript passes as plain ints.
_NAME_OF_CODE = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])),
    9: "complex64",
    10: "complex128",
    11: "bool",
    15: "bfloat16",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    25: "float8_e5m2fnuz",
    26: "float8_e4m3fnuz",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}
_CODE_OF_NAME = {name: code for code, name in _NAME_OF_CODE.items()}


def dtype_named(name: object) -> DType:
    """The dtype for a `torch.dtype` or its name."""
    try:
        return as_dtype(str(name).removeprefix("torch."))
    except TypeCheckError:
        raise Unsupported(f"tensors of {name} are not supported") from None


def dtype_of_code(code: int) -> DType:
    return dtype_named(_NAME_OF_CODE.get(code, f"torch's scalar type {code}"))


def code_of_dtype(dtype: DType) -> int:
    return _CODE_OF_NAME[dtype_name(dtype)]


def to_array(tensor: Any, *, copy: bool) -> Array:
    """A tensor's elements, wherever it lives. NumPy has no narrow floats of its own, so they cross as bits."""
    import torch

    if tensor.is_quantized:
        raise Unsupported("quantised tensors are not supported; import the float model, or export this one to ONNX")
    if tensor.is_meta:
        raise Unsupported("a tensor on the meta device has no values; load the model's weights first")
    if is_wrapper(tensor):
        raise Unsupported(f"a {type(tensor).__name__} does not hold its elements itself, and is not supported")
    dtype = dtype_named(tensor.dtype)
    plain = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg()
    if dtype.isbuiltin != 1:
        plain = plain.view({1: torch.uint8, 2: torch.int16}[dtype.itemsize])
    array: Array = plain.numpy().view(dtype)
    return np.array(array) if copy else array


def to_tensor(value: Any) -> Any:
    """A copy, since an operator may write into it."""
    import torch

    array: Array = np.array(value if hasattr(value, "dtype") else torch.tensor(value), order="C")
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(getattr(torch, array.dtype.name))


def is_wrapper(tensor: Any) -> bool:
    import torch

    return bool(torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python))


def placement_of(tensor: Any) -> Placement | None:
    """Where a tensor's elements lie, if it has any of its own. Two storages can overlap, so this goes by address."""
    if is_wrapper(tensor) or tensor.is_quantized or not tensor.numel() or str(tensor.layout) != "torch.strided":
        return None
    memory = tensor.device, tensor.is_conj(), tensor.is_neg()
    dtype, is_offset = dtype_named(tensor.dtype), tensor.storage_offset() > 0
    return Placement(memory, tensor.data_ptr(), dtype, tuple(tensor.shape), tensor.stride(), is_offset)
