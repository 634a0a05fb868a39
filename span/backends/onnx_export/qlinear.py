"""Finds QLinearConv and QLinearMatMul again in the integer arithmetic that they are imported as.

That is `quantize(cast(sum, float32) * multiplier, 1, zero_point)`, which both operators compute to the bit. The
weights take the data's dtype, since onnxruntime's kernels for a mix of uint8 and int8 can saturate.
"""

from span import ops
from span.backends.onnx_export.digits import as_bytes
from span.backends.onnx_export.emitters.windows import conv_attributes
from span.backends.onnx_export.operators import OLDEST_OPSET, Site
from span.ir.dtypes import FLOAT32, INT32
from span.ir.expr import Call, Expr, const
from span.passes.patterns import is_call, is_filled_with
from span.passes.rewriting import Rewriter


def qlinear_operator(result: Expr, _: Rewriter) -> Expr | None:
    found = _requantized(result)
    if found is None:
        return None
    total, multiplier = found
    x, weight = (as_bytes(operand, result.dtype) for operand in total.args[:2])
    if total.op.name == "conv":
        attrs = None if total.attrs.get("channels_last") else conv_attributes(total)
        op_type, scales = "QLinearConv", _scales(multiplier, total, 1)
    else:
        attrs = {} if min(operand.rank for operand in total.args) > 1 else None
        op_type, scales = "QLinearMatMul", _scales(multiplier, total, total.rank - 1)
    if x is None or weight is None or attrs is None or scales is None:
        return None
    operands = x.values, scales[0], x.zero_point, weight.values, scales[1], weight.zero_point, scales[2]
    site = Site(result.type, OLDEST_OPSET, unset_slots=False)
    return site.node(op_type, *operands, result.operands[2], *total.args[2:], **attrs)


def _requantized(result: Expr) -> tuple[Call, Expr] | None:
    """The sum and the multiplier."""
    if not is_call(result, "quantize") or result.attrs["ties"] != "even" or result.dtype.name not in ("int8", "uint8"):
        return None
    scaled, one, zero_point = result.args
    if not is_call(scaled, "multiply") or scaled.dtype != FLOAT32 or zero_point.rank or not is_filled_with(one, 1):
        return None
    real, multiplier = scaled.args
    if is_call(real, "cast") and is_call(total := real.args[0], "conv", "matmul") and total.dtype == INT32:
        return total, multiplier
    return None


def _scales(multiplier: Expr, total: Expr, channels: int) -> tuple[Expr, Expr, Expr] | None:
    """Those of the data, the weights and the result. Only the weights' may vary, and only with the channel."""
    dims = enumerate(multiplier.shape, total.rank - multiplier.rank)
    varies = {axis: dim for axis, dim in dims if dim != 1}
    if multiplier.rank > total.rank or varies not in ({}, {channels: total.shape[channels]}):
        return None
    scales: tuple[Expr, Expr, Expr] = const(1.0), multiplier, const(1.0)
    if is_call(multiplier, "divide") and is_call(product := multiplier.args[0], "multiply"):
        factors = product.args[0], product.args[1], multiplier.args[1]
        scales = factors if not factors[0].rank and not factors[2].rank else scales
    return scales[0], ops.reshape(scales[1], [-1] if varies else []) if scales[1].rank else scales[1], scales[2]
