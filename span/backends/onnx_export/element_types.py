"""Element types in ONNX: their codes, and which of them each operator can be given."""

import functools
from collections.abc import Collection

import numpy as np
import onnx

from span.ir.dtypes import FLOAT32, FLOAT64, INT64, DType, as_dtype, compute_dtype, dtype_name
from span.ir.types import OptionalType, SequenceType, TensorType, Type

_FLOAT32 = "float16 float32"
_FLOATS = f"{_FLOAT32} float64"
_WORDS = f"{_FLOATS} int32 int64"
_BYTES = f"{_WORDS} int8 uint8"
_STANDARD = f"{_BYTES} int16 uint16 uint32 uint64 bool string"

# What onnxruntime's CPU kernels take, where that is not every standard type. It runs float16 as float32 itself.
_KERNELS = {
    op_type: dtypes.split()
    for dtypes, op_types in {
        _FLOAT32: "Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cosh Det Elu Erf Gelu "
        "GlobalAveragePool GRU HardSigmoid HardSwish InstanceNormalization LayerNormalization LeakyRelu LSTM "
        "PRelu Resize RMSNormalization Sinh Softplus Tan",
        _FLOATS: "Gemm Pow Relu",
        # Its int32 kernels saturate, where the ops wrap.
        f"{_FLOATS} int64": "ReduceProd ReduceSum",
        f"{_FLOATS} int64 string": "Unique",
        f"{_FLOATS} int8 uint8": "MaxPool",
        f"{_FLOAT32} int32 int64 uint8 bool": "NonZero",
        _WORDS: "CumSum Einsum MatMul Neg TopK",
        f"{_WORDS} uint8 string": "Where",
        f"{_WORDS} bool string": "SplitToSequence",
        _BYTES: "ArgMax ArgMin ReduceMax ReduceMin",
        f"{_BYTES} uint32 uint64": "Clip Max Min",
        f"{_BYTES} uint32 uint64 bool": "Pad",
        f"{_STANDARD} bfloat16": "Concat Gather GatherElements GatherND Reshape Shape Slice Split Squeeze Transpose "
        "Unsqueeze",
    }.items()
    for op_type in op_types.split()
}
# The operators that take a type as it is, whatever runs them.
_ANY_TYPE = frozenset({"BitCast", "Cast", "DequantizeLinear", "Identity"})
# These give the same bits for uint64 as for int64.
_SIGNLESS = frozenset({"CumSum", "Einsum", "MatMul", "Neg", "NonZero", "ReduceProd", "ReduceSum", "Where"})
# These have no float64 kernel and no formula in those that do, so they lose precision rather than refuse.
_SINGLE_PRECISION = frozenset(
    {"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "AveragePool", "Cosh", "Det", "Erf", "Sinh", "Tan"}
)
_CARRIERS = [as_dtype(name) for name in ("uint8", "int8", "int32", "int64", "float32", "float64")]


@functools.cache
def element_code(dtype: DType) -> int:
    """The `TensorProto.DataType` of a dtype, or 0 if ONNX has none."""
    try:
        return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))
    except (KeyError, ValueError):
        return 0


def type_name(type_: Type) -> str:
    """A type as operator schemas spell it."""
    match type_:
        case TensorType():
            return _tensor_name(type_.dtype)
        case SequenceType():
            return f"seq({_tensor_name(type_.dtype)})"
        case OptionalType():
            return f"optional({type_name(type_.element)})"
    return str(type_)


@functools.cache
def _tensor_name(dtype: DType) -> str:
    code = element_code(dtype)
    return f"tensor({onnx.TensorProto.DataType.Name(code).lower() if code else dtype_name(dtype)})"


def carrier(op_type: str, dtype: DType, allowed: Collection[str]) -> DType | None:
    """The dtype in which an operator should work on data of `dtype`, among those that its schema allows."""
    if op_type in _ANY_TYPE:
        return dtype
    candidates = [dtype, *(wide for wide in _CARRIERS if _holds(wide, dtype))]
    if dtype == np.uint64 and op_type in _SIGNLESS:
        candidates.append(INT64)
    if dtype == FLOAT64 and op_type in _SINGLE_PRECISION:
        candidates.append(FLOAT32)
    kernels = _KERNELS.get(op_type) or _STANDARD.split()
    return next((c for c in candidates if dtype_name(c) in kernels and _tensor_name(c) in allowed), None)


def _holds(wide: DType, dtype: DType) -> bool:
    # NumPy calls int64 to float64 safe.
    return np.can_cast(compute_dtype(dtype), wide) and dtype.itemsize < 8
