"""The rewrites that look at several expressions together, and so come before the emitters."""

import numpy as np

from span import ops
from span.backends.onnx_export.emitters.table import all_emitters
from span.backends.onnx_export.emitters.windows import integer_conv
from span.backends.onnx_export.operators import OLDEST_OPSET, Site
from span.backends.onnx_export.qlinear import qlinear_operator
from span.ir.dtypes import FLOAT32, is_float
from span.ir.expr import Call, Expr
from span.ir.known import concrete
from span.module import Module
from span.ops.quantized import qdq_form
from span.passes.constant_folding import fold_constants
from span.passes.legalization import legalize
from span.passes.patterns import is_call
from span.passes.rewriting import Rewriter, first_of, rewrite
from span.passes.transposes import cancel_transposes

_COMMUTE_WITH_DEQUANTIZE = frozenset({"expand_dims", "max_pool", "reshape", "slice", "squeeze", "transpose"})


def prepare(mod: Module) -> Module:
    """Quantised ops in their QDQ form, channels first, and weights in the layout in which they are used."""
    # QLinearConv is sought before folding merges its three scales into one.
    mod = rewrite(mod, first_of(_as_qdq, qlinear_operator), keep_types=False)
    mod = legalize(mod, _is_kept, consumer="ONNX export")
    rules = first_of(_dequantize_last, _keep_zeros_before_max_pool, _convolve_bytes)
    return rewrite(cancel_transposes(fold_constants(mod)), rules)


def _as_qdq(expr: Expr, _: Rewriter) -> Expr | None:
    return qdq_form(expr) if isinstance(expr, Call) else None


def _is_kept(call: Call) -> bool:
    """What has neither an emitter nor a decomposition is reported when it is written."""
    return not call.attrs.get("channels_last") and (call.op.name in all_emitters() or call.op.decomposition is None)


def _dequantize_last(call: Expr, _: Rewriter) -> Expr | None:
    """Moves the integers rather than the floats. From opset 21, onnxruntime fails to load the other order for int8."""
    if not isinstance(call, Call) or call.op.name not in _COMMUTE_WITH_DEQUANTIZE:
        return None
    if not is_call(source := call.args[0], "dequantize") or source.args[1].rank or source.args[2].rank:
        return None
    stored, scale, zero_point = source.args
    if stored.dtype != np.int8 or (call.op.name == "max_pool" and not (concrete(scale) or 0) > 0):
        return None
    return ops.dequantize(Call(call.op, [stored, *call.args[1:]], call.attrs), scale, zero_point)


def _convolve_bytes(conv: Expr, _: Rewriter) -> Expr | None:
    """Done here, the ops that widen its operands and take off their zero points are never written."""
    if not is_call(conv, "conv"):
        return None
    attrs = {name: value for name, value in conv.attrs.items() if name != "channels_last"}
    return integer_conv(Site(conv.type, OLDEST_OPSET, unset_slots=False), *conv.args, **attrs)


def _keep_zeros_before_max_pool(pool: Expr, _: Rewriter) -> Expr | None:
    """onnxruntime takes a Pad of zeros for the pooling's own padding, which never wins. It leaves -0.0 alone."""
    if not is_call(pool, "max_pool") or not is_call(pad := pool.args[0], "pad") or pad.attrs["mode"] != "constant":
        return None
    x, before, after, *value = pad.args
    fill = concrete(value[0]) if value else np.zeros(())
    if fill is None or any(fill.tobytes()) or x.dtype.kind == "u" or x.dtype == np.int64:
        return None
    floats = x if is_float(x.dtype) else ops.cast(x, np.result_type(x.dtype, FLOAT32))
    return ops.cast(ops.max_pool(ops.pad(floats, before, after, -0.0), **pool.attrs), x.dtype)
