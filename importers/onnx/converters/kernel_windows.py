"""Sliding windows as onnxruntime's own operators place them, which at the edges is not as the standard does."""

import math
from collections.abc import Sequence
from typing import Any

from importers.common.nodes import Unsupported
from importers.onnx.converters.convolution import conv, placement
from span import ops
from span.ir.expr import Expr
from span.ops.shapes import Size

# Where SAME windows would leave the end of an axis unread, the kernels skip its start instead: by half of what is
# unread beyond this many elements.
_POOL_SLACK = {"SAME_UPPER": 0, "SAME_LOWER": 1}
_CONV_SLACK = {"SAME_UPPER": 1, "SAME_LOWER": 2}


def _shifted(x: Expr, window: Sequence[Size], strides: Sequence[int], slack: int | None) -> Expr:
    for axis, (size, stride) in enumerate(zip(window, strides, strict=False), 2):
        if slack is not None and (not isinstance(size, int) or stride - size - slack > 1):
            unread = (ops.size(x, axis) - 1) % stride + 1 - size
            x = ops.slice_axis(x, axis, ops.maximum(unread - slack, 0) // 2)
    return x


def kernel_conv(x: Expr, weight: Expr, bias: Expr | None = None, **window: Any) -> Expr:
    # The kernels refuse SAME along with a dilation.
    slack = _CONV_SLACK.get(window.get("auto_pad", "")) if max(window.get("dilations") or [1]) == 1 else None
    return conv(_shifted(x, ops.sizes(weight)[2:], window.get("strides", ()), slack), weight, bias, **window)


def _pooled(
    x: Expr,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> tuple[Expr, dict[str, Any]]:
    """The operand and the attributes of the IR's pooling op."""
    if auto_pad.startswith("SAME") and max(dilations, default=1) > 1:
        raise Unsupported("onnxruntime's SAME padding of a pooling does not allow for its dilation")
    attrs = {"window": kernel_shape, "ceil_mode": bool(ceil_mode), **placement(x, auto_pad, pads, strides, dilations)}
    return _shifted(x, kernel_shape, strides, _POOL_SLACK.get(auto_pad)), attrs


def kernel_max_pool(x: Expr, **window: Any) -> Expr:
    data, attrs = _pooled(x, **window)
    return ops.max_pool(data, **attrs)


def kernel_average_pool(x: Expr, *, count_include_pad: int = 0, **window: Any) -> Expr:
    """With `count_include_pad` it divides by the whole window, even one that `ceil_mode` hangs over the padding."""
    data, attrs = _pooled(x, **window)
    if count_include_pad and attrs["ceil_mode"]:
        return ops.avg_pool(data, divisor=math.prod(attrs["window"]), **attrs)
    return ops.avg_pool(data, count_padding=bool(count_include_pad), **attrs)
