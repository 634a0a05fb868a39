"""Experimental operators that left the standard with opset 10. Early models hold them, and onnxruntime runs them."""

from collections.abc import Sequence

from importers.onnx.converters.slicing import slice_
from importers.onnx.table import converter
from span import ops
from span.ir.expr import Expr, const
from span.ops.shapes import along_axis

converter("DynamicSlice", since=1)(slice_)


@converter("Affine", since=1)
def affine(x: Expr, *, alpha: float = 1.0, beta: float = 0.0) -> Expr:
    return x * alpha + beta


@converter("Scale", since=1)
def scale_(x: Expr, *, scale: float = 1.0) -> Expr:
    return x * scale


@converter("ScaledTanh", since=1)
def scaled_tanh(x: Expr, *, alpha: float, beta: float) -> Expr:
    return ops.tanh(x * beta) * alpha


@converter("ParametricSoftplus", since=1)
def parametric_softplus(x: Expr, *, alpha: float, beta: float) -> Expr:
    return ops.softplus(x * beta) * alpha


@converter("ImageScaler", since=1)
def image_scaler(x: Expr, *, bias: Sequence[float] = (0.0,), scale: float = 1.0) -> Expr:
    return x * scale + along_axis(const(bias, x.dtype), 1, x.rank)


@converter("Crop", since=1)
def crop(x: Expr, *, border: Sequence[int], scale: Sequence[int] = ()) -> Expr:
    """`scale`, despite its name, is the height and width to keep."""
    left, top, right, bottom = border
    stops = [top + scale[0], left + scale[1]] if scale else [ops.size(x, 2) - bottom, ops.size(x, 3) - right]
    return ops.slice(x, [top, left], stops, axes=[2, 3])
