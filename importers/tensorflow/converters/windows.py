"""How TensorFlow's convolutions and pools state their layout, strides and padding."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from importers.common.nodes import Unsupported
from span import ops
from span.ir.expr import Expr
from span.ops.slicing import END
from span.ops.windows import Pairs


def is_channels_last(data_format: str) -> bool:
    if data_format == "NCHW_VECT_C":
        raise Unsupported("its layout is NCHW_VECT_C")
    return data_format in ("NHWC", "NDHWC", "CHANNELS_LAST")


def spatial(values: Sequence[int], data_format: str, what: str) -> list[int]:
    """The spatial entries of a list that has one for every axis. The others must be 1."""
    batch, *rest = values
    if (batch, rest.pop(-1 if is_channels_last(data_format) else 0)) != (1, 1):
        raise Unsupported(f"its {what} {tuple(values)} reach across the batch or the channels")
    return rest


def padding_of(padding: str, explicit: Sequence[int] = (), data_format: str = "NHWC") -> Literal["same"] | Pairs | int:
    if padding != "EXPLICIT":
        return "same" if padding == "SAME" else 0
    pairs = list(zip(explicit[::2], explicit[1::2], strict=True))
    return pairs[1:-1] if is_channels_last(data_format) else pairs[2:]


def taps(
    x: Expr, window: Sequence[int], strides: Sequence[int], rates: Sequence[int], padding: str, fill: float
) -> list[Expr]:
    """For each position in the window, in row-major order, the elements that it passes over. Channels are last."""
    axes = range(1, x.rank - 1)
    extents = [(size - 1) * rate + 1 for size, rate in zip(window, rates, strict=True)]
    if padding == "SAME":
        lengths = ops.sizes(x)[1:-1]
        excess = [extent - 1 - (n - 1) % stride for n, extent, stride in zip(lengths, extents, strides, strict=True)]
        totals = [max(total, 0) if isinstance(total, int) else ops.maximum(total, 0) for total in excess]
        x = ops.pad(
            x, [0, *(total // 2 for total in totals), 0], [0, *(total - total // 2 for total in totals), 0], fill
        )
    starts = ([tap * rate for tap, rate in zip(position, rates, strict=True)] for position in np.ndindex(*window))
    return [
        ops.slice(
            x, start, [at - extent + 1 or END for at, extent in zip(start, extents, strict=True)], strides, axes=axes
        )
        for start in starts
    ]
