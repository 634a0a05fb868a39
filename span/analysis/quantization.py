"""The one description of quantisation: which values are integers that stand for real numbers, and how.

A file may say so with quantise and dequantise nodes, with integer operators, with packed weights or in the
metadata of its inputs and outputs. `encodings` reads all of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from span.ir.dtypes import Array, DType, convert, integer_range, is_float, is_integer
from span.ir.expr import Call, Constant, Expr, Tuple
from span.ir.known import concrete
from span.ir.types import TensorType
from span.module import Module, Quantization
from span.ops.quantization import dequantize, quantize
from span.ops.quantized import dynamic_fake_quantize, has_real_form

Arithmetic: TypeAlias = Literal["float32", "float16", "bfloat16", "quantised"]
FINEST_FIRST: tuple[Arithmetic, ...] = ("float32", "float16", "bfloat16", "quantised")

# They pick among the elements of their first operand, or join their operands, and so keep an encoding.
_SELECTING = frozenset({"max_pool", "reduce_max", "reduce_min", "maximum", "minimum", "clip", "after"})
# The attributes in which an integer operator gives its operands' encodings, by position.
_OPERAND_ATTRIBUTES = {"input": 0, "left": 0, "right": 1}


@dataclass(frozen=True, eq=False)
class Encoding:
    """`real = scale * (stored - zero_point)`, for integers of `dtype`.

    The two parameters are scalars, or vectors along `axis`. With `block_size` they have the data's rank, and
    each entry along `axis` serves that many elements.
    """

    scale: Array
    zero_point: Array
    dtype: DType
    axis: int = 0
    block_size: int = 0

    @staticmethod
    def of(scale: object, zero_point: object, dtype: DType, axis: int | None = 0, block_size: int = 0) -> Encoding:
        scales, zero_points = (convert(np.asarray(given), np.dtype(np.float32)) for given in (scale, zero_point))
        return Encoding(scales, zero_points, dtype, axis or 0, block_size)

    @staticmethod
    def declared(given: Quantization, dtype: DType) -> Encoding:
        return Encoding.of(given.scale, given.zero_point, dtype, given.axis)

    @property
    def is_per_tensor(self) -> bool:
        return self.scale.size == self.zero_point.size == 1

    def step(self, shape: tuple[int, ...]) -> Array:
        """The distance between neighbouring real values, which broadcasts to `shape`."""
        return self._spread(np.abs(self.scale), shape)

    def real(self, stored: Array) -> Array:
        if self.block_size and self.scale.size > 1 and not stored.shape[self.axis] % self.block_size:
            return self._real_by_blocks(stored)
        steps = convert(stored, np.dtype(np.float32)) - self._spread(self.zero_point, stored.shape)
        return np.asarray(steps * self._spread(self.scale, stored.shape))

    def unrounded(self, real: Array) -> Array:
        """The inverse of `real`: what would be stored if it were neither rounded nor saturated."""
        return np.asarray(real / self._spread(self.scale, real.shape) + self._spread(self.zero_point, real.shape))

    def stored(self, real: Array) -> Array:
        return convert(np.asarray(np.clip(np.rint(self.unrounded(real)), *integer_range(self.dtype))), self.dtype)

    def limits(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The least and the greatest real value that can be stored."""
        scale, zero_point = self._spread(self.scale, shape), self._spread(self.zero_point, shape)
        low, high = ((np.float32(bound) - zero_point) * scale for bound in integer_range(self.dtype))
        return np.minimum(low, high), np.maximum(low, high)

    def same_as(self, other: Encoding) -> bool:
        return np.array_equal(self.scale, other.scale) and np.array_equal(self.zero_point, other.zero_point)

    def __str__(self) -> str:
        if not self.is_per_tensor:
            return f"{self.scale.size} scales along axis {self.axis}"
        return f"scale {self.scale.item():.6g} and zero point {self.zero_point.item():g}"

    def _real_by_blocks(self, stored: Array) -> Array:
        """In place, as a language model's weights are too large to spread their scales beside them."""
        axis = self.axis % stored.ndim
        blocks = stored.reshape(*stored.shape[:axis], -1, self.block_size, *stored.shape[axis + 1 :]).astype(np.float32)
        scale, zero_point = (
            np.expand_dims(x, axis + 1) if x.size > 1 else x.reshape(()) for x in (self.scale, self.zero_point)
        )
        blocks -= zero_point
        blocks *= scale
        return blocks.reshape(stored.shape)

    def _spread(self, parameter: Array, shape: tuple[int, ...]) -> Array:
        if parameter.size == 1:
            return parameter.reshape(())
        axis = self.axis % len(shape)
        if self.block_size:
            return np.repeat(parameter, self.block_size, axis)[(*[slice(None)] * axis, slice(shape[axis]))]
        return parameter.reshape(-1, *[1] * (len(shape) - 1 - axis))


def is_quantized(expr: Expr) -> bool:
    """Whether `expr` converts to or from quantised integers, or is an integer operator."""
    return isinstance(expr, Call) and (
        expr.op in (quantize, dequantize, dynamic_fake_quantize) or has_real_form(expr.op)
    )


def result_encoding(call: Call) -> Encoding:
    """Of an integer operator, which gives it in an attribute."""
    scale, zero_point = call.attrs.get("output") or call.attrs["input"]
    return Encoding.of(scale, zero_point, call.dtype)


def keeps_encoding(call: Call) -> bool:
    return call.op.moves is not None or call.op.name in _SELECTING


def encodings(mod: Module) -> dict[Expr, Encoding]:
    """The encoding of each quantised value whose parameters are constants.

    What produces a value has the last word on it. An input or a weight has no producer, and is known by its users.
    """
    found = {
        expr: Encoding.declared(mod.quantization[name], expr.dtype)
        for name, expr in _boundary(mod).items()
        if name in mod.quantization and _is_integer_tensor(expr)
    }
    calls = [expr for expr in mod.exprs() if isinstance(expr, Call)]
    produced: dict[Expr, Encoding] = {}
    for call in calls:
        if encoding := _of_result(call) or _passed_on(call, produced) or _passed_on(call, found):
            produced[call] = encoding
    found |= produced
    for call in reversed(calls):
        for operand, encoding in _of_operands(call, found.get(call)):
            found.setdefault(operand, encoding)
    return found


def boundary_encodings(mod: Module) -> dict[str, Quantization]:
    """`mod.quantization`, with what the graph shows of the inputs and outputs that it does not describe."""
    known = encodings(mod)
    shown = {name: known[expr] for name, expr in _boundary(mod).items() if expr in known and known[expr].is_per_tensor}
    plain = {name: Quantization(one.scale.item(), int(one.zero_point.item())) for name, one in shown.items()}
    return {**plain, **mod.quantization}


def output_arithmetic(mod: Module) -> dict[str, Arithmetic]:
    """For each output, the coarsest arithmetic on the way to it."""
    quantised = {expr for name, expr in _boundary(mod).items() if name in mod.quantization}
    levels: dict[Expr, int] = {}
    for expr in mod.exprs():
        own = FINEST_FIRST.index("quantised" if expr in quantised else _arithmetic(expr))
        inner = (operand.operands[-1] if operand not in levels else operand for operand in expr.operands)
        levels[expr] = max([own, *(levels[operand] for operand in inner)])
    return {name: FINEST_FIRST[levels[result]] for name, result in zip(mod.outputs, _results(mod), strict=False)}


def _arithmetic(expr: Expr) -> Arithmetic:
    if is_quantized(expr):
        return "quantised"
    if not isinstance(expr.type, TensorType) or not is_float(expr.dtype) or expr.dtype.itemsize > 2:
        return "float32"
    return "quantised" if expr.dtype.itemsize < 2 else "float16" if expr.dtype == np.float16 else "bfloat16"


def _results(mod: Module) -> list[Expr]:
    """The expression of each output, or the whole result where that is not a plain tuple."""
    body = mod.main.body
    while isinstance(body, Call) and body.op.name == "after":
        body = body.args[-1]
    return list(body.fields) if isinstance(body, Tuple) else [body] * len(mod.outputs)


def _boundary(mod: Module) -> dict[str, Expr]:
    inputs = {param.name: param for param in mod.main.params if param.name not in mod.state}
    return {**dict(zip(mod.outputs, _results(mod), strict=False)), **inputs}


def _of_result(call: Call) -> Encoding | None:
    if call.op is quantize:
        return _from_operands(call, _rescaling_scale(call) or call.args[1], call.dtype)
    if has_real_form(call.op):
        return result_encoding(call)
    return None


def _rescaling_scale(call: Call) -> Expr | None:
    """ONNX's integer operators round `total * (operands' scales / result's scale)` to a step of one."""
    scaled, scale = call.args[0], concrete(call.args[1])
    if scale is None or scale.size != 1 or scale.item() != 1 or scaled.label != "multiply":
        return None
    total, multiplier = scaled.operands
    return multiplier.operands[1] if total.label == "cast" and multiplier.label == "divide" else None


def _passed_on(call: Call, known: dict[Expr, Encoding]) -> Encoding | None:
    if not keeps_encoding(call) or not _is_integer_tensor(call):
        return None
    sources = call.args if call.op.moves == "all" else call.args[-1:] if call.op.name == "after" else call.args[:1]
    first, *others = map(known.get, sources)
    return first if first and first.is_per_tensor and all(one and one.same_as(first) for one in others) else None


def _of_operands(call: Call, own: Encoding | None) -> list[tuple[Expr, Encoding]]:
    if call.op is dequantize and _is_integer_tensor(call.args[0]):
        encoding = _from_operands(call, call.args[1], call.args[0].dtype)
        return [(call.args[0], encoding)] if encoding else []
    if has_real_form(call.op):
        given = [(call.args[at], call.attrs[name]) for name, at in _OPERAND_ATTRIBUTES.items() if name in call.attrs]
        return [(operand, Encoding.of(scale, zero_point, operand.dtype)) for operand, (scale, zero_point) in given]
    return [(call.args[0], own)] if own and own.is_per_tensor and call.op.moves == "first" else []


def _from_operands(call: Call, scale: Expr, dtype: DType) -> Encoding | None:
    scales, zero_points = _constant_value(scale), _constant_value(call.args[2])
    if scales is None or zero_points is None:
        return None
    return Encoding.of(scales, zero_points, dtype, call.attrs["axis"], call.attrs["block_size"])


def _constant_value(expr: Expr) -> Array | None:
    """Converters reshape and cast a scale, and do little else to it."""
    if isinstance(expr, Constant):
        return expr.data
    if concrete(expr) is None and expr.label in ("reshape", "cast") and (shape := expr.tensor_type.static_shape):
        inner = _constant_value(expr.operands[0])
        return None if inner is None else inner.reshape(shape)
    return concrete(expr)


def _is_integer_tensor(expr: Expr) -> bool:
    return isinstance(expr.type, TensorType) and is_integer(expr.dtype)
