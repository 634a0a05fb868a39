"""Folding what follows or precedes a convolution or a dense layer into the layer itself."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from span.ir.dtypes import FLOAT64, Array, DType, convert, is_float
from span.ir.expr import Call, Constant, Expr
from span.ir.known import concrete
from span.module import Module
from span.passes.constant_folding import allowance, derived_constant
from span.passes.patterns import either_order, is_call, is_filled_with, precision
from span.passes.rewriting import Rewriter, first_of, rewrite

_CONVOLUTIONS = ("conv", "conv_transpose")


def fold_into_layers(mod: Module) -> Module:
    """Fold batch norm, constant scales and shifts, and zero padding into convolutions and dense layers.

    A layer whose result has another user is left alone, and the old weights are never written to.
    """
    return rewrite(mod, first_of(_fold_affine, fold_padding))


@dataclass(frozen=True)
class _Layer:
    """A product with constant weights, and its bias; that of a `matmul` is a separate `add`."""

    call: Call
    weight: Constant
    bias: Constant | None

    @property
    def axis(self) -> int:
        """Where the result has its channels."""
        return 1 if self.call.attrs.get("channels_last") is False else self.call.rank - 1

    def per_channel(self, constant: Expr) -> Array | None:
        """A value for each channel, if that is all that `constant` holds."""
        if not isinstance(constant, Constant) or constant.rank > self.call.rank:
            return None
        channels = self.call.shape[self.axis]
        shape = (1,) * (self.call.rank - constant.rank) + constant.data.shape
        if (
            not isinstance(channels, int)
            or constant.data.size != shape[self.axis]
            or shape[self.axis] not in (1, channels)
        ):
            return None
        return np.broadcast_to(convert(constant.data, FLOAT64).reshape(-1), channels)

    def scaled_weight(self, scale: Array) -> Array:
        weight = convert(self.weight.data, FLOAT64)
        if self.call.op.name == "matmul":
            return np.asarray(weight * scale)
        if self.call.op.name == "conv_transpose":
            groups = self.call.attrs["groups"]
            scale = np.repeat(scale.reshape(groups, -1), len(weight) // groups, axis=0)
        return np.asarray(weight * scale.reshape(scale.shape + (1,) * (weight.ndim - scale.ndim)))


class _Affine(NamedTuple):
    """`layer * scale + shift`, by channel. `sources` are the constants that `shift` came from."""

    layer: _Layer
    scale: Array | None
    shift: Array | None
    sources: list[Constant]


def _biased_product_at(expr: Call, rewriter: Rewriter) -> _Layer | None:
    for product, bias in either_order(expr):
        layer = _layer_at(product, rewriter) if is_call(product, "matmul") else None
        if layer and isinstance(bias, Constant) and layer.per_channel(bias) is not None:
            return _Layer(layer.call, layer.weight, bias)
    return None


def _layer_at(expr: Expr, rewriter: Rewriter) -> _Layer | None:
    if rewriter.uses(expr) != 1:
        return None
    if is_call(expr, "add"):
        return _biased_product_at(expr, rewriter)
    if not is_call(expr, *_CONVOLUTIONS, "linear", "matmul") or not is_float(expr.dtype):
        return None
    constants = [arg for arg in expr.args[1:] if isinstance(arg, Constant)]
    if len(constants) < len(expr.args) - 1 or constants[0].rank < 2 or not constants[0].data.size:
        return None
    return _Layer(expr, constants[0], constants[1] if len(constants) > 1 else None)


def _batch_norm_at(call: Call, rewriter: Rewriter) -> _Affine | None:
    layer = _layer_at(call.args[0], rewriter)
    statistics = [arg for arg in call.args[1:] if isinstance(arg, Constant)]
    if layer is None or len(statistics) < 4 or call.attrs["axis"] != layer.axis:
        return None
    gamma, beta, mean, variance = (convert(constant.data, FLOAT64) for constant in statistics)
    scale = gamma / np.sqrt(variance + call.attrs["epsilon"])
    return _Affine(layer, scale, beta - mean * scale, statistics[1:2])


def _affine_at(call: Call, rewriter: Rewriter) -> _Affine | None:
    if call.op.name == "batch_norm":
        return _batch_norm_at(call, rewriter)
    for x, constant in either_order(call):
        layer = _layer_at(x, rewriter) if isinstance(constant, Constant) else None
        if layer is None or not isinstance(constant, Constant) or (values := layer.per_channel(constant)) is None:
            continue
        match call.op.name, x is call.args[0]:
            case "multiply", _:
                return _Affine(layer, values, None, [])
            case "divide", True:
                return _Affine(layer, 1 / values, None, [])
            case "subtract", True:
                return _Affine(layer, None, -values, [constant])
            case "subtract", False:
                return _Affine(layer, np.full_like(values, -1), values, [constant])
            case "add", _ if not is_call(x, "matmul"):
                return _Affine(layer, None, values, [constant])
    return None


def _fold_affine(expr: Expr, rewriter: Rewriter) -> Expr | None:
    if not is_call(expr, "batch_norm", "add", "subtract", "multiply", "divide"):
        return None
    with np.errstate(all="ignore"):
        affine = _affine_at(expr, rewriter)
        return None if affine is None else _folded(affine, rewriter)


def _folded(affine: _Affine, rewriter: Rewriter) -> Expr | None:
    layer, scale, shift, sources = affine
    call, weight = layer.call, layer.weight
    if scale is not None:
        if weight.data.nbytes > allowance([weight], rewriter):
            return None
        if (scaled := _rounded(layer.scaled_weight(scale), call.dtype)) is None:
            return None
        weight = derived_constant(scaled, [weight])
    if layer.bias is not None:
        old = convert(layer.bias.data, FLOAT64).reshape(-1)
        shift = old * (1 if scale is None else scale) + (0 if shift is None else shift)
        sources = [layer.bias]
    if shift is None:
        return Call(call.op, [call.args[0], weight], call.attrs)
    if (offsets := _rounded(shift, call.dtype)) is None:
        return None
    bias = derived_constant(offsets, sources)
    if call.op.name == "matmul":
        return (call if scale is None else call.args[0] @ weight) + bias
    return Call(call.op, [call.args[0], weight, bias], call.attrs)


def _rounded(exact: Array, dtype: DType) -> Array | None:
    """`exact` as `dtype`, unless it overflows or is too small for the dtype to hold."""
    rounded = convert(exact, dtype)
    error = np.abs(convert(rounded, FLOAT64) - exact).max()
    return rounded if error <= precision(dtype) * np.abs(exact).max() else None


def fold_padding(expr: Expr, rewriter: Rewriter) -> Expr | None:
    """A convolution pads its input itself. For a quantised one, zero is the input's zero point."""
    if not is_call(expr, "conv", "quantized_conv") or isinstance(expr.attrs["padding"], str):
        return None
    pad = expr.args[0]
    if not is_call(pad, "pad") or pad.attrs["mode"] != "constant" or rewriter.uses(pad) != 1:
        return None
    before, after = concrete(pad.args[1]), concrete(pad.args[2])
    zero = expr.attrs["input"][1] if "input" in expr.attrs else 0
    if before is None or after is None or not (is_filled_with(pad.args[3], zero) if pad.args[3:] else zero == 0):
        return None
    widths = np.stack([before.tolist(), after.tolist()], axis=1)
    spatial = widths[1:-1] if expr.attrs.get("channels_last", True) else widths[2:]
    if widths.min() < 0 or np.min(expr.attrs["padding"]) < 0 or widths.sum() != spatial.sum():
        return None
    padding = (spatial + expr.attrs["padding"]).tolist()
    return Call(expr.op, [pad.args[0], *expr.args[1:]], {**expr.attrs, "padding": padding})
