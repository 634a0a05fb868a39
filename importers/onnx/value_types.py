"""The types that an ONNX file declares, as the IR's."""

from collections.abc import Callable
from typing import Any

import onnx

from importers.common.nodes import Unsupported
from span.ir.dims import as_dim
from span.ir.dtypes import DType, as_dtype
from span.ir.types import OptionalType, SequenceType, TensorType, Type

# Names that exporters give to every size they do not know, equal or not.
_PLACEHOLDERS = frozenset({"", "?", "*", "-1", "none", "null", "unk", "unknown", "dyn", "dynamic"})


def text(value: str | bytes) -> str:
    """Protobuf hands over as bytes a name that is not valid UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def dtype_of(code: int) -> DType:
    """The dtype for a value of TensorProto.DataType."""
    try:
        return as_dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ValueError(f"{code} is not an element type that onnx {onnx.__version__} knows") from None


def declared_shape(tensor_type: Any) -> list[int | str | None] | None:
    """None if even the rank is left open. A size stored as -1 is as good as left open."""
    return list(map(_declared_dim, tensor_type.shape.dim)) if tensor_type.HasField("shape") else None


def _declared_dim(dim: Any) -> int | str | None:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    return None if dim.dim_param.lower() in _PLACEHOLDERS else text(dim.dim_param)


def declared_type(proto: Any, is_symbol: Callable[[str], bool] = lambda name: False) -> Type | None:
    """The type for a TypeProto, or None if it leaves the rank or the dtype open."""
    kind = proto.WhichOneof("value")
    if kind == "tensor_type":
        shape = declared_shape(proto.tensor_type)
        if shape is None or not proto.tensor_type.elem_type:
            return None
        dims = [None if isinstance(dim, str) and not is_symbol(dim) else dim for dim in shape]
        return TensorType(map(as_dim, dims), dtype_of(proto.tensor_type.elem_type))
    if kind == "optional_type":
        element = declared_type(proto.optional_type.elem_type, is_symbol)
        return element and OptionalType(element)
    if kind == "sequence_type" and proto.sequence_type.elem_type.HasField("tensor_type"):
        # A name in a sequence's type may stand for another size in each element.
        item = declared_type(proto.sequence_type.elem_type)
        dtype = dtype_of(proto.sequence_type.elem_type.tensor_type.elem_type)
        return SequenceType(item.shape if isinstance(item, TensorType) else "any", dtype)
    if kind is None:
        return None
    raise Unsupported("only tensors, sequences of tensors and optionals are supported as values")
