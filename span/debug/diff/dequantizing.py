"""Rewriting a quantised module to compute in real numbers, so that it has the graph of the float model behind it.

Every integer operator becomes a real one between `dequantize` and `quantize`. Each `dequantize` then moves up until it
meets a `quantize`, and the two cancel if they agree.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from span import ops
from span.analysis.quantization import Encoding, keeps_encoding, result_encoding
from span.ir.dtypes import DType, integer_range, is_float, is_integer
from span.ir.equal import arrays_identical
from span.ir.expr import Call, Constant, Expr, const
from span.ir.known import concrete
from span.ops.quantized import has_real_form, real_result
from span.passes.patterns import is_call, scalar_value
from span.passes.rewriting import Rewriter, Rule, first_of

RESHAPES = ("reshape", "squeeze", "expand_dims")
MOVES = (*RESHAPES, "transpose")

_PRODUCTS = ("conv", "linear", "matmul")


class Rounding(NamedTuple):
    """How a computed value is held. Integers whose scale is chosen at run time have no `encoding`."""

    dtype: DType
    encoding: Encoding | None = None


def in_real_numbers(note: Callable[[Expr, Rounding], None]) -> Rule:
    """The rule. It tells `note` of each rounding that it takes out."""

    def cancelled(expr: Expr, _: Rewriter) -> Expr | None:
        if is_call(expr, "dynamic_fake_quantize"):
            note(expr.args[0], Rounding(np.dtype(np.int8)))
            return expr.args[0]
        if not is_call(expr, "dequantize") or not is_call(source := expr.args[0], "quantize") or is_weight(source):
            return None
        if not all(map(_same_constant, source.args[1:], expr.args[1:])):
            return None
        scale, zero_point = map(concrete, expr.args[1:])
        known = None if scale is None or zero_point is None else Encoding.of(scale, zero_point, source.dtype)
        note(source.args[0], Rounding(source.dtype, known))
        return ops.cast(source.args[0], expr.dtype)

    return first_of(_integer_operator, _integer_product, _rescaling, cancelled, _dequantized_first, _exact_number)


def before(expr: Expr, *names: str) -> Expr:
    """What a chain of those ops starts from."""
    while is_call(expr, *names):
        expr = expr.args[0]
    return expr


def is_weight(expr: Expr) -> bool:
    return isinstance(before(expr, *MOVES, "quantize", "dequantize", "cast", "unpack_bits"), Constant)


def _same_constant(a: Expr, b: Expr) -> bool:
    first, second = (x.data if isinstance(x, Constant) else concrete(x) for x in (a, b))
    return a is b or (first is not None and second is not None and arrays_identical(first.ravel(), second.ravel()))


def _integer_operator(expr: Expr, _: Rewriter) -> Expr | None:
    """Its bounds stand for an activation, which ends at a whole number, to the nearest step."""
    if not isinstance(expr, Call) or not has_real_form(expr.op):
        return None
    encoding, real, (least, most) = result_encoding(expr), real_result(expr), integer_range(expr.dtype)
    if (bounds := expr.attrs.get("bounds")) and bounds != (least, most):
        limits = encoding.real(np.array(bounds))
        low, high = np.where(np.abs(np.rint(limits) - limits) <= encoding.step(()), np.rint(limits), limits).tolist()
        real = ops.relu(real) if low == 0 and bounds[1] == most else ops.clip(real, low, high)
    return ops.quantize(real, const(encoding.scale), const(encoding.zero_point, expr.dtype))


def _integer_product(expr: Expr, _: Rewriter) -> Expr | None:
    """ONNX's integer layers are `cast(product + bias) * (scale * scale)`, perhaps over the result's scale."""
    if not is_call(expr, "multiply") or not is_call(expr.args[0], "cast") or not is_float(expr.dtype):
        return None
    total, multiplier = expr.args[0].args[0], expr.args[1]
    scales, *divisors = multiplier.args if is_call(multiplier, "divide") else [multiplier]
    if not is_call(scales, "multiply") or (real := _real_product(total, scales)) is None:
        return None
    return real / divisors[0] if divisors else real


def _real_product(total: Expr, scales: Call) -> Expr | None:
    product, *biases = total.args if is_call(total, "add") else [total]
    if not is_call(product, *_PRODUCTS) or not is_integer(product.dtype):
        return None
    first, second = (before(scale, *RESHAPES) for scale in scales.args)
    axis = product.args[1].rank - 1 if product.op.name == "matmul" else 0
    if first.rank or second.shape not in ((), (product.args[1].shape[axis],)):
        return None
    left, right = _uncentred(product.args[0], first, 0), _uncentred(product.args[1], second, axis)
    inner, outer = ([_uncentred(x, first * second, x.rank - 1) for x in some] for some in (product.args[2:], biases))
    layer: Expr = Call(product.op, [left, right, *inner], product.attrs, product.span)
    return layer + outer[0] if outer else layer


def _uncentred(steps: Expr, scale: Expr, axis: int) -> Expr:
    """The real value of `cast(stored) - zero_point`."""
    wide, *zero_points = steps.args if is_call(steps, "subtract") else [steps]
    if not is_call(wide, "cast") or is_weight(wide) or any(one.rank for one in zero_points):
        return ops.dequantize(steps, scale, const(0, steps.dtype), axis=axis)
    (stored,) = wide.args
    zero_point = (
        zero_points[0].operands[0] if zero_points and is_call(zero_points[0], "cast") else const(0, stored.dtype)
    )
    is_understood = zero_point.dtype == stored.dtype and (not zero_points or is_call(zero_points[0], "cast"))
    return (
        ops.dequantize(stored, scale, zero_point)
        if is_understood
        else ops.dequantize(steps, scale, const(0, steps.dtype))
    )


def _rescaling(expr: Expr, _: Rewriter) -> Expr | None:
    if is_call(expr, "quantize") and scalar_value(expr.args[1]) == 1 and is_call(quotient := expr.args[0], "divide"):
        return None if quotient.args[1].rank else ops.quantize(quotient.args[0], quotient.args[1], expr.args[2])
    return None


def _dequantized_first(expr: Expr, _: Rewriter) -> Expr | None:
    if not is_call(expr, "dequantize") or not isinstance(source := expr.args[0], Call):
        return None
    name, everything = source.op.name, range(len(source.args))
    if expr.args[1].rank or is_weight(source) or not _only_chooses(source):
        return None
    if name == "max_pool" and (padded := with_own_padding(source)):
        source = padded
    special = {"where": [1, 2], "after": everything[-1:], "pad": [0, 3]}
    data = special.get(name, everything if source.op.moves == "all" or source.op.elementwise else [0])
    args = [*source.args, const(0, source.dtype)][:4] if name == "pad" else source.args
    real = [ops.dequantize(arg, *expr.args[1:]) if at in data else arg for at, arg in enumerate(args)]
    return Call(source.op, real, source.attrs, source.span)


def _only_chooses(call: Call) -> bool:
    return keeps_encoding(call) or call.op.name == "where" or call.attrs.get("mode") == "nearest"


def with_own_padding(pool: Call) -> Call | None:
    """A max pool without the pad before it, if that fills with what never wins."""
    pad, attrs = pool.args[0], pool.attrs
    if not is_call(pad, "pad") or pad.attrs["mode"] != "constant" or len(pad.args) < 4 or attrs["ceil_mode"]:
        return None
    lowest = integer_range(pad.dtype)[0] if is_integer(pad.dtype) else -6e4
    low, high, value = (concrete(arg) for arg in pad.args[1:])
    if low is None or high is None or value is None or not value <= lowest or isinstance(attrs["padding"], str):
        return None
    widths = np.stack([low, high], axis=1)
    spatial = widths[1:-1] if attrs["channels_last"] else widths[2:]
    if widths.min() < 0 or widths.sum() != spatial.sum():
        return None
    return Call(pool.op, pad.args[:1], {**attrs, "padding": (spatial + attrs["padding"]).tolist()}, pool.span)


def _exact_number(expr: Expr, _: Rewriter) -> Expr | None:
    """A number that is zero, or has a scale of its own, lost nothing. As a constant, patterns can read it."""
    if not is_call(expr, "dequantize") or not is_integer(expr.args[0].dtype):
        return None
    stored, scale, zero_point = map(scalar_value, expr.args)
    if stored is None or scale is None or zero_point is None or abs(stored - zero_point) not in (0, 127, 255, 32767):
        return None
    return const(
        np.full(expr.tensor_type.static_shape or (), float(f"{(stored - zero_point) * scale:.7g}")), expr.dtype
    )
