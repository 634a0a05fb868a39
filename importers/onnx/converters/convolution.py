"""Convolutions, and the attributes that place a sliding window."""

from collections.abc import Sequence
from typing import Any

from importers.common.nodes import Unsupported
from importers.onnx.table import converter
from span import ops
from span.ir.dims import Dim, provably_different
from span.ir.expr import Expr
from span.ops.windows import Window


def pad_pairs(pads: Sequence[int], count: int) -> list[tuple[int, int]]:
    """ONNX lists every axis's start, then every axis's end."""
    if pads and len(pads) != 2 * count:
        raise ValueError(f"pads must hold two values for each of {count} spatial axes, not {list(pads)}")
    return list(zip(pads[:count], pads[count:], strict=True)) or [(0, 0)] * count


def placement(
    x: Expr, auto_pad: str, pads: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> dict[str, Any]:
    """The attributes that the IR's spatial ops share."""
    if auto_pad not in ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"{auto_pad!r} is not a value of auto_pad")
    same = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower"}.get(auto_pad)
    padding = same or pad_pairs(() if auto_pad == "VALID" else pads, x.rank - 2)
    return {"padding": padding, "strides": strides or 1, "dilations": dilations or 1}


def check_kernel_shape(weight: Expr, kernel_shape: Sequence[int]) -> None:
    actual = weight.shape[2:]
    if kernel_shape and (len(kernel_shape) != len(actual) or any(map(provably_different, kernel_shape, actual))):
        raise ValueError(f"kernel_shape is {list(kernel_shape)}, but the weights' window is {list(actual)}")


@converter("Conv", since=1)
def conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Expr:
    check_kernel_shape(weight, kernel_shape)
    return ops.conv(x, weight, bias, groups=group, **placement(x, auto_pad, pads, strides, dilations))


@converter("ConvTranspose", since=1)
def conv_transpose(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Expr:
    check_kernel_shape(weight, kernel_shape)
    count = x.rank - 2
    padding = placement(x, auto_pad, pads, strides, dilations)["padding"]
    window = Window(kernel_shape or weight.shape[2:], strides or [1] * count, padding, dilations or [1] * count)
    extra = output_padding or [0] * count
    if output_shape or isinstance(padding, str):
        wanted: Sequence[Any] = output_shape[-count:] or [None] * count
        per_axis = zip(x.shape[2:], window.strides, window.extents, extra, wanted, strict=True)
        padding = [_implied_padding(*sizes, upper=auto_pad == "SAME_UPPER") for sizes in per_axis]
    padding = [(start, end - more) for (start, end), more in zip(padding, extra, strict=True)]
    return ops.conv_transpose(
        x, weight, bias, strides=window.strides, padding=padding, dilations=window.dilations, groups=group
    )


def _implied_padding(
    length: Dim, stride: int, extent: Dim, extra: int, wanted: int | None, *, upper: bool
) -> tuple[int, int]:
    """What to cut from the full result to leave the `wanted` size, or else `length * stride`."""
    total = extent + extra - stride + (0 if wanted is None else length * stride - wanted)
    if not isinstance(total, int):
        raise Unsupported("its padding follows from sizes that are not known; fix them with shape=")
    start = (max(total, 0) + (not upper)) // 2
    # A wanted size beyond the full one is filled at the end.
    return start, (max(total, 0) if wanted is None else total) - start
