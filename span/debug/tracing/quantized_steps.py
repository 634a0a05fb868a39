"""The steps that make, hold and read quantised integers, with their rounding set apart."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from span.analysis.quantization import Encoding, result_encoding
from span.debug.measures import is_masked_range
from span.debug.tracing.steps import Step
from span.debug.tracing.trace import Held, Trace
from span.debug.tracing.widening import float_spacing, is_narrow
from span.ir.dtypes import FLOAT32, Array, DType, convert, integer_range, is_integer
from span.ir.expr import Call, Expr, const, var
from span.ir.values import Value
from span.ops.quantization import dequantize, quantize


def quantized(trace: Trace, owner: Expr, call: Call, operands: Sequence[Held], declared: Encoding | None) -> Any:
    """The step of a `quantize`, whose result's encoding is `declared` if it is the same in every run."""
    low, high = integer_range(call.dtype)
    # Quantisers drop a ReLU whose work the range does, so a range that starts at zero is arithmetic, not saturation.
    floor = low if declared and np.all(declared.zero_point == low) else -np.inf

    def compute(x: Array, scale: Array, zero_point: Array) -> Array:
        return np.asarray(np.maximum(_encoding(call, scale, zero_point).unrounded(x), np.float32(floor)))

    details = {"round": _rounding(low, high), "code": True, "encoding": declared, "saturates": declared is not None}
    return trace.record(owner, call, compute, operands, **details)


def bounded(trace: Trace, owner: Expr, call: Call, real: Held) -> Any:
    """The last step of an integer operator, which encodes its `real` result within its bounds."""
    encoding = result_encoding(call)
    least, most = integer_range(call.dtype)
    low, high = call.attrs.get("bounds") or (least, most)
    floor = _activation_limit(low, encoding) if low > least or encoding.zero_point == least else -np.inf
    ceiling = _activation_limit(high, encoding) if high < most else np.inf

    def compute(x: Array) -> Array:
        return encoding.unrounded(np.clip(x, floor, ceiling))

    details = {"round": _rounding(low, high), "code": True, "encoding": encoding, "saturates": True}
    return trace.record(owner, _stand_in(quantize, call.dtype), compute, [real], **details)


class Dequantizer:
    """The step of a `dequantize`. Integers that no step of the run has made were rounded before it began."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def record(self, trace: Trace, owner: Expr, operands: Sequence[Held]) -> Any:
        dtype, writer = self._call.dtype, operands[0].step
        if dtype == FLOAT32 and writer.label == "quantize" and (encoding := writer.encoding) and _spans_mask(encoding):
            read = _encoding(self._call, operands[1].value, operands[2].value)
            if read.same_as(encoding):
                # Beside the zero point, a float32 code would lose every element but the mask's.
                real = Held(writer.operands[0], trace.value(writer.operands[0]))
                return trace.record(owner, self._call, _as_float32, [real], round=lambda x: read.real(read.stored(x)))
        details: dict[str, Any] = {}
        if is_narrow(dtype):
            details = {"round": lambda x: convert(convert(x, dtype), FLOAT32), "stored_as": dtype}
        if not writer.code:
            # A cast truncates, as after a resize of the integers, and so errs by twice as much as rounding.
            steps_off = 2 if writer.label == "cast" and writer.varies else 1
            details["spacing"] = functools.partial(self._spacing, steps_off)
        return trace.record(owner, self._call, self, operands, **details)

    def __call__(self, x: Array, scale: Array, zero_point: Array) -> Array:
        return _encoding(self._call, scale, zero_point).real(x)

    def _spacing(self, steps_off: int, real: Array, operands: Sequence[Value]) -> Array:
        stored, dtype = operands[0], self._call.args[0].dtype
        step = _encoding(self._call, *operands[1:]).step(real.shape)
        if is_integer(dtype):
            return np.asarray(step if steps_off == 1 else step * steps_off)
        if is_narrow(dtype):
            return np.asarray(step * float_spacing(stored, dtype))
        # The levels of a code book.
        return np.asarray(step * np.diff(np.unique(stored)).max(initial=0))


def _spans_mask(encoding: Encoding) -> bool:
    """Whether its range is that of attention scores to which a mask has been added."""
    return encoding.is_per_tensor and is_masked_range(*map(float, encoding.limits(())))


def read_encoding(step: Step, value_of: Callable[[Step], Value]) -> Encoding | None:
    """The encoding in which a `dequantize` step reads its operand."""
    if not isinstance(step.operation, Call) or len(step.operands) != 3:
        return None
    return _encoding(step.operation, *map(value_of, step.operands[1:]))


def decoded(trace: Trace, held: Held, encoding: Encoding) -> Held:
    """An output as the real numbers that the file declares it to stand for."""
    if held.step.encoding and held.step.encoding.same_as(encoding):
        return held
    spacing = None if held.step.code else lambda real, _: encoding.step(real.shape)
    real: Held = trace.record(
        held.step.expr, _stand_in(dequantize, encoding.dtype), encoding.real, [held], spacing=spacing
    )
    return real


def as_code(trace: Trace, owner: Expr, held: Held, *, rounded: bool) -> Held:
    """An integer that is combined with codes, as a float. A weight was `rounded` to it, and a zero point was not."""
    if held.step.code or held.value.dtype == FLOAT32:
        return held
    spacing = _one if rounded else None
    floats: Held = trace.record(owner, cast_to(FLOAT32), _as_float32, [held], spacing=spacing)
    return floats


def widens_table_rows(call: Call, operands: Sequence[Held]) -> bool:
    """Whether the call readies rows of an 8-bit table for an integer operator, with no dequantise between."""
    if call.op.name != "cast" or call.dtype.name != "int32" or call.args[0].dtype.name not in ("int8", "uint8"):
        return False
    step = operands[0].step
    while step.varies and step.rearranges:
        step = step.operands[0]
    table = step.operands[0] if step.varies and step.label == "gather" and not step.code else None
    return table is not None and not table.varies and len(table.shape) > 1


def table_rows(trace: Trace, owner: Expr, held: Held) -> Any:
    """They are codes, which were rounded before the run began."""
    return trace.record(owner, cast_to(FLOAT32), _as_float32, [held], spacing=_one, code=True)


def as_stored(trace: Trace, owner: Expr, held: Held, operand: Expr) -> Held:
    """A code as the integer that it is in the file."""
    if not isinstance(held, Held) or not held.step.code:
        return held
    dtype = operand.dtype

    def compute(steps: Array) -> Array:
        return convert(np.asarray(np.clip(np.rint(steps), *integer_range(dtype))), dtype)

    stored: Held = trace.record(owner, cast_to(dtype), compute, [held], spacing=_one)
    return stored


def shared_encoding(operands: Sequence[Held]) -> Encoding | None:
    first, *others = [operand.step.encoding for operand in operands if operand.step.code]
    return first if first and first.is_per_tensor and all(one and one.same_as(first) for one in others) else None


@functools.cache
def cast_to(dtype: DType) -> Call:
    """What a step is called that only changes how a value is held."""
    return Call("cast", [var("")], {"dtype": dtype})


@functools.cache
def _stand_in(op: Any, dtype: DType) -> Call:
    operand = var("", (), FLOAT32 if op is quantize else dtype)
    return Call(op, [operand, const(1.0), const(0, dtype)])


def _encoding(call: Call, scale: Array, zero_point: Array) -> Encoding:
    return Encoding.of(scale, zero_point, call.args[2].dtype, call.attrs["axis"], call.attrs["block_size"])


def _rounding(low: int, high: int) -> Any:
    return lambda steps: np.asarray(np.clip(np.rint(steps), np.float32(low), np.float32(high)))


def _activation_limit(bound: int, encoding: Encoding) -> np.float32:
    """A fused activation ends at 0, 6 or 1, which its bound holds to the nearest step."""
    limit = encoding.real(np.asarray(bound))
    return np.float32(np.rint(limit) if abs(np.rint(limit) - limit) <= encoding.step(()) else limit)


def _as_float32(value: Array) -> Array:
    return convert(value, FLOAT32)


def _one(value: Array, operands: Sequence[Value]) -> Array:
    return np.ones((), FLOAT32)
