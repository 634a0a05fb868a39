"""The real numbers that quantised inputs and outputs stand for."""

import numpy as np

from span.ir.dtypes import Array, DType, integer_range, is_integer
from span.ir.expr import Call, Expr, Tuple
from span.ir.known import concrete
from span.ir.types import TensorType
from span.ir.visit import local_exprs
from span.module import Module, Quantization


def dequantized(array: Array, encoding: Quantization | None) -> Array:
    if encoding is None or not is_integer(array.dtype):
        return array
    scale, zero_point = _spread(encoding, array.ndim)
    return np.asarray((array.astype(np.float64) - zero_point) * scale, np.float32)


def quantized(array: Array, encoding: Quantization | None, dtype: DType) -> Array:
    scale, zero_point = _spread(encoding or Quantization(1.0, 0), array.ndim)
    return np.asarray(np.clip(np.rint(array / scale) + zero_point, *integer_range(dtype)))


def with_encodings(mod: Module, other: Module) -> Module:
    """ONNX declares no encodings, but its graph shows them; failing that, a namesake in the other model does."""
    types, other_types = {**mod.inputs, **mod.outputs}, {**other.inputs, **other.outputs}
    found = {
        name: encoding
        for name, encoding in other.quantization.items()
        if name in types and _dtype(types[name]) == _dtype(other_types.get(name))
    }
    inputs: dict[Expr, str] = {param: param.name for param in mod.main.params if param.name in mod.inputs}
    for expr in local_exprs(mod.main):
        if (encoding := _encoding(expr, "dequantize")) and (source := _unmoved(expr.operands[0])) in inputs:
            found[inputs[source]] = encoding
    body = mod.main.body
    for name, result in zip(mod.outputs, body.fields if isinstance(body, Tuple) else [body], strict=False):
        if encoding := _encoding(_unmoved(result), "quantize"):
            found[name] = encoding
    return mod if found.keys() <= mod.quantization.keys() else mod.replace(quantization={**found, **mod.quantization})


def _dtype(type_: object) -> str:
    return type_.dtype.name if isinstance(type_, TensorType) else ""


def _unmoved(expr: Expr) -> Expr:
    while isinstance(expr, Call) and expr.op.moves == "first":
        expr = expr.args[0]
    return expr


def _encoding(expr: Expr, op_name: str) -> Quantization | None:
    if not isinstance(expr, Call) or expr.op.name != op_name or not is_integer(expr.args[2].dtype):
        return None
    scale, zero_point = map(concrete, expr.args[1:])
    if scale is None or zero_point is None or scale.size != 1:
        return None
    return Quantization(float(scale.item()), int(zero_point.item()))


def _spread(encoding: Quantization, rank: int) -> tuple[Array, Array]:
    per_axis = encoding.axis is not None and np.ndim(encoding.scale)
    shape = (-1, *[1] * (rank - 1 - (encoding.axis or 0) % rank)) if per_axis else ()
    return np.reshape(encoding.scale, shape), np.reshape(encoding.zero_point, shape)
