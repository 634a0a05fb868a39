"""QuantizeLinear and DequantizeLinear."""

from span import ops
from span.backends.onnx_export.emitters.table import emitter
from span.backends.onnx_export.operators import Site
from span.ir.dtypes import INT32
from span.ir.expr import Constant, Expr
from span.ir.known import concrete
from span.ops.quantization import Ties

_STORED = ("int4", "uint4", "int8", "uint8", "int16", "uint16")


def _linear(
    op_type: str, site: Site, x: Expr, scale: Expr, zero_point: Expr, axis: int, block_size: int
) -> Expr | None:
    if scale.dtype.name not in ("float16", "float32"):
        return None
    if scale.rank != zero_point.rank:
        shape = ops.sizes(scale if scale.rank else zero_point)
        scale, zero_point = (p if p.rank else ops.broadcast_to(p, shape) for p in (scale, zero_point))
    if not scale.rank:
        return site.node(op_type, x, scale, zero_point)
    return site.node(op_type, x, scale, zero_point, axis=axis % x.rank, block_size=block_size or None)


@emitter("quantize")
def quantize(
    site: Site, x: Expr, scale: Expr, zero_point: Expr, *, axis: int, block_size: int, ties: Ties, reciprocal: bool
) -> Expr | None:
    # QuantizeLinear divides, and so breaks some ties otherwise than multiplying by the reciprocal does.
    if ties != "even" or reciprocal or zero_point.dtype.name not in _STORED:
        return None
    return _linear("QuantizeLinear", site, x, scale, zero_point, axis, block_size)


@emitter("dequantize")
def dequantize(site: Site, x: Expr, scale: Expr, zero_point: Expr, *, axis: int, block_size: int) -> Expr | None:
    zero = zero_point.data if isinstance(zero_point, Constant) else concrete(zero_point)
    # An int32, which is a bias, may have no zero point.
    if x.dtype.name not in _STORED and (x.dtype != INT32 or zero is None or zero.any()):
        return None
    return _linear("DequantizeLinear", site, x, scale, zero_point, axis, block_size)
