"""How integers stand for real numbers, and the dequantize / float op / quantize form of an op."""

import math
import operator
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import numpy as np

from span.ir.dtypes import INT64, DTypeLike, as_dtype, integer_range, is_integer
from span.ir.expr import Call, Expr, const
from span.ir.op import Op
from span.ir.types import TensorType
from span.ops.activations import clip
from span.ops.elementwise import cast
from span.ops.quantization import dequantize, quantize

_F = TypeVar("_F", bound=Callable[..., Expr])
_real_forms: dict[str, tuple[Callable[..., Expr], Callable[[Call], bool]]] = {}


def _encoding(given: Any, _: object) -> tuple[float, int]:
    scale, zero_point = given
    if not 0 < np.float32(scale) < math.inf:
        raise ValueError(f"a scale must be positive and finite, not {scale}")
    # The shortest decimal that names the same float32 keeps the printed form readable.
    return float(str(np.float32(scale))), operator.index(zero_point)


# (scale, zero point), where `real = scale * (stored - zero_point)`. The scale is a float32.
Encoding: TypeAlias = Annotated[tuple[float, int], _encoding]
# The least and the greatest stored result, which is how a fused ReLU is said. None is the dtype's range.
Bounds: TypeAlias = Annotated[
    tuple[int, int] | None, lambda pair, _: None if pair is None else (operator.index(pair[0]), operator.index(pair[1]))
]
# Whose kernel an op follows, where LiteRT and TFLite Micro approximate one function in different ways.
Kernels: TypeAlias = Literal["litert", "micro"]
_NOT_IN_REAL_FORM = ("output", "bounds", "dtype", "rounding", "kernels")


def single(encoding: Encoding) -> np.float32:
    """The scale, for a kernel that computes with it in float32."""
    return np.float32(encoding[0])


def double(encoding: Encoding) -> float:
    """The scale, for a kernel that combines scales in float64. The precision decides the last bit."""
    return float(single(encoding))


def stored_type(shape: Any, dtype: DTypeLike) -> TensorType:
    if not is_integer(as_dtype(dtype)):
        raise ValueError(f"it gives integers, not {dtype}")
    return TensorType(shape, dtype)


def steps(x: Expr, zero_point: int, dtype: DTypeLike = INT64) -> Expr:
    """How many steps of its scale `x` is from zero."""
    return cast(x, dtype) - zero_point if zero_point else cast(x, dtype)


def stored(count: Expr, zero_point: int, dtype: DTypeLike, bounds: Bounds = None) -> Expr:
    """The inverse of `steps`, saturating."""
    low, high = bounds or integer_range(as_dtype(dtype))
    return cast(clip(count + zero_point if zero_point else count, low, high), dtype)


def real(x: Expr, encoding: Encoding) -> Expr:
    return dequantize(x, const(single(encoding)), const(encoding[1], x.dtype))


def real_form(op: Op[...], within_a_step: Callable[[Call], bool] = lambda call: True) -> Callable[[_F], _F]:
    """Registers what `op` computes in floats. It gets the op's arguments, less those of rounding and the result.

    `within_a_step` is false for a call whose integer kernel is a coarser approximation of that.
    """

    def register(form: _F) -> _F:
        _real_forms[op.name] = form, within_a_step
        return form

    return register


def has_real_form(op: Op[...]) -> bool:
    """Whether `op` is one of the integer operators."""
    return op.name in _real_forms


def real_result(call: Call) -> Expr:
    """The real numbers that an integer operator works out, before its bounds and its rounding."""
    attrs = {name: value for name, value in call.attrs.items() if name not in _NOT_IN_REAL_FORM}
    return _real_forms[call.op.name][0](*call.args, **attrs)


def qdq_form(call: Call) -> Expr | None:
    """A quantised op as dequantize, float op, quantize.

    None for other ops, for results over 16 bits, and wherever that form would not stay within a step.
    """
    if not has_real_form(call.op) or call.dtype.itemsize > 2 or not _real_forms[call.op.name][1](call):
        return None
    result = real_result(call)
    scale, zero_point = call.attrs.get("output") or call.attrs["input"]
    if bounds := call.attrs.get("bounds"):
        result = clip(result, (bounds[0] - zero_point) * scale, (bounds[1] - zero_point) * scale)
    return quantize(result, const(np.float32(scale)), const(zero_point, call.dtype))
