"""Convolution and pooling, with channels first.

Where an operator's attributes cannot say a window's padding, the data is padded beforehand.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from span import ops
from span.backends.onnx_export.digits import LONGEST_EXACT_SUM, digits, weighted_sum
from span.backends.onnx_export.emitters.table import emitter
from span.backends.onnx_export.operators import Site, Unavailable
from span.ir.dtypes import FLOAT32, FLOAT64, INT32, is_float, is_integer
from span.ir.expr import Call, Expr, unpack
from span.ir.known import concrete
from span.ir.types import TensorType, TupleType
from span.ops.reductions import value_range
from span.ops.shapes import Size, along_axis, size_product
from span.ops.windows import Window

_Pads: TypeAlias = Sequence[tuple[Size, Size]]


def _settled(size: Size) -> Size:
    known = None if isinstance(size, int) else concrete(size)
    return size if known is None else int(known)


def _pads(x: Expr, window: Window) -> _Pads:
    """The padding as sizes, without what `ceil_mode` adds."""
    if not isinstance(window.padding, str):
        return list(window.padding)
    pads = []
    for length, extent, stride in zip(ops.sizes(x)[2:], window.extents, window.strides, strict=True):
        total = _settled(ops.maximum(extent - 1 - (length - 1) % stride, 0))
        low = (total + int(window.padding == "same_lower")) // 2
        pads.append((low, total - low))
    return pads


def _covering_pads(x: Expr, window: Window) -> _Pads:
    """The padding with which whole windows give the same outputs."""
    pads = _pads(x, window)
    if not window.ceil_mode or isinstance(window.padding, str):
        return pads
    covering = []
    for length, extent, stride, (low, high) in zip(ops.sizes(x)[2:], window.extents, window.strides, pads, strict=True):
        last = ops.minimum((length + low + high - extent + stride - 1) // stride, (length + low - 1) // stride)
        covering.append((low, _settled(last * stride + extent - length - low)))
    return covering


def _padded(x: Expr, pads: _Pads, fill: Expr | float | None = None) -> Expr:
    if all(pair == (0, 0) for pair in pads):
        return x
    return ops.pad(x, [0, 0, *(low for low, _ in pads)], [0, 0, *(high for _, high in pads)], fill)


def _sliding(window: Window) -> dict[str, Any]:
    return {
        "kernel_shape": window.size if all(isinstance(size, int) for size in window.size) else None,
        "strides": window.strides,
        "dilations": window.dilations if max(window.dilations) > 1 else None,
    }


def _padding_attributes(x: Expr, window: Window, *, pooling: bool) -> dict[str, Any] | None:
    """The padding as attributes, if every opset and onnxruntime read those as we do."""
    pads: Any = _pads(x, window)
    if not all(isinstance(width, int) for pair in pads for width in pair):
        return _automatic_padding(window)
    ceil_mode = window.ceil_mode and not isinstance(window.padding, str)
    for pair, size, extent, stride in zip(pads, window.size, window.extents, window.strides, strict=True):
        # Opsets disagree about a last window that would start beyond the data.
        if min(pair) < 0 or (pooling and max(pair) >= size) or (ceil_mode and pair[1] + stride > extent):
            return None
    return {"pads": [pair[side] for side in (0, 1) for pair in pads], "ceil_mode": 1 if ceil_mode else None}


def _automatic_padding(window: Window) -> dict[str, Any] | None:
    dense = all(isinstance(size, int) and size >= step for size, step in zip(window.size, window.strides, strict=True))
    mode = "SAME_UPPER" if window.padding == "same" else "SAME_LOWER"
    return {"auto_pad": mode} if dense and max(window.dilations) == 1 else None


def _has_kernel(x: Expr) -> bool:
    return is_float(x.dtype) and x.dtype != FLOAT64


@emitter("conv")
def conv(site: Site, x: Expr, weight: Expr, bias: Expr | None = None, *, groups: int, **geometry: Any) -> Expr:
    if exact := integer_conv(site, x, weight, bias, groups=groups, **geometry):
        return exact
    window = Window(ops.sizes(weight)[2:], **geometry)
    if not _has_kernel(x):
        return _biased(_multiply_patches(_padded(x, _pads(x, window)), weight, window, groups), bias)
    padding = _padding_attributes(x, window, pooling=False)
    data = _padded(x, _pads(x, window)) if padding is None else x
    return site.node("Conv", data, weight, bias, group=groups, **_sliding(window), **padding or {})


def conv_attributes(call: Call) -> dict[str, Any] | None:
    """Those of a convolution that needs no padding beforehand."""
    x, weight = call.args[:2]
    window = Window(ops.sizes(weight)[2:], *(call.attrs[name] for name in ("strides", "padding", "dilations")))
    padding = _padding_attributes(x, window, pooling=False)
    return padding and {"group": call.attrs["groups"], **_sliding(window), **padding}


def integer_conv(
    site: Site, x: Expr, weight: Expr, bias: Expr | None = None, *, groups: int, **geometry: Any
) -> Expr | None:
    """A ConvInteger for each pair of the operands' digits that counts in their dtype, which is one for bytes."""
    terms = size_product(ops.sizes(weight)[1:])
    # It sums in int32, and only a result that wraps there too may overflow it.
    overflows = x.dtype.itemsize > INT32.itemsize and not (isinstance(terms, int) and terms <= LONGEST_EXACT_SUM)
    if not is_integer(x.dtype) or overflows:
        return None
    window = Window(ops.sizes(weight)[2:], **geometry)
    padding = _padding_attributes(x, window, pooling=False)
    attrs = {"type": TensorType(site.result.shape, INT32), "group": groups, **_sliding(window), **(padding or {})}
    filters, products = digits(weight), []
    for first, (values, zero_point) in enumerate(digits(x)):
        data = _padded(values, _pads(x, window), zero_point) if padding is None else values
        for second, digit in enumerate(filters[: x.dtype.itemsize - first]):
            product = site.node("ConvInteger", data, digit.values, zero_point, digit.zero_point, **attrs)
            products.append((first + second, ops.cast(product, x.dtype)))
    return _biased(weighted_sum(products), bias)


def _biased(x: Expr, bias: Expr | None) -> Expr:
    return x if bias is None else x + along_axis(bias, 1, x.rank)


def _multiply_patches(padded: Expr, weight: Expr, window: Window, groups: int) -> Expr:
    """Convolution as a matrix product, which keeps float64 and long sums of int64 exact."""
    if not all(isinstance(size, int) for size in window.size):
        raise Unavailable(f"a convolution of {padded.dtype} needs a window of known size")
    axes = range(2, padded.rank)
    taps = []
    for tap in itertools.product(*map(range, window.size)):
        starts = [offset * dilation for offset, dilation in zip(tap, window.dilations, strict=True)]
        stops = [start + 1 - extent or ops.slicing.END for start, extent in zip(starts, window.extents, strict=True)]
        taps.append(ops.slice(padded, starts, stops, window.strides, axes=axes))
    batch, _, *outputs = ops.sizes(taps[0])
    features, *rest = ops.sizes(weight)
    patches = ops.reshape(ops.stack(taps, 2), [batch, groups, size_product(rest), size_product(outputs)])
    filters = ops.reshape(weight, [groups, features // groups, size_product(rest)])
    return ops.reshape(filters @ patches, [batch, features, *outputs])


@emitter("conv_transpose")
def conv_transpose(
    site: Site, x: Expr, weight: Expr, bias: Expr | None = None, *, groups: int, **geometry: Any
) -> Expr:
    window = Window(ops.sizes(weight)[2:], **geometry)
    if not _has_kernel(x):
        return _biased(_convolve_spread(x, weight, window, groups), bias)
    pads = window.padding
    if all(low >= 0 and -high < stride for (low, high), stride in zip(pads, window.strides, strict=True)):
        return site.node(
            "ConvTranspose",
            *(x, weight, bias),
            group=groups,
            pads=[max(pair[side], 0) for side in (0, 1) for pair in pads],
            output_padding=[max(-high, 0) for _, high in pads],
            **_sliding(window),
        )
    whole = ops.conv_transpose(x, weight, strides=window.strides, dilations=window.dilations, groups=groups)
    return _biased(_padded(whole, [(-low, -high) for low, high in pads]), bias)


def _convolve_spread(x: Expr, weight: Expr, window: Window, groups: int) -> Expr:
    """A transposed convolution is a plain one, with mirrored weights, of data that has zeros put between."""
    batch, channels, *spatial = ops.sizes(x)
    columns = ops.expand_dims(x, axes=range(3, 2 * x.rank - 1, 2))
    gaps = [0, 0, *(width for stride in window.strides for width in (0, stride - 1))]
    lengths = [length * stride for length, stride in zip(spatial, window.strides, strict=True)]
    spread = ops.reshape(ops.pad(columns, [0] * columns.rank, gaps), [batch, channels, *lengths])
    per_axis = zip(window.padding, window.extents, window.strides, strict=True)
    pads = [(extent - 1 - low, extent - stride - high) for (low, high), extent, stride in per_axis]
    features = ops.size(weight, 1)
    grouped = ops.move_axis(ops.reshape(weight, [groups, channels // groups, features, *window.size]), 2, 1)
    mirrored = ops.flip(ops.reshape(grouped, [groups * features, channels // groups, *window.size]), range(2, x.rank))
    return ops.conv(_padded(spread, pads), mirrored, dilations=window.dilations, groups=groups)


@emitter("max_pool")
def max_pool(site: Site, x: Expr, *, window: Sequence[int], **geometry: Any) -> Expr:
    sliding = Window(window, **geometry)
    padding = _padding_attributes(x, sliding, pooling=True)
    data = _padded(x, _covering_pads(x, sliding), value_range(x.dtype)[0]) if padding is None else x
    return site.node("MaxPool", data, **_sliding(sliding), **padding or {})


@emitter("argmax_pool")
def argmax_pool(site: Site, x: Expr, *, window: Sequence[int], **geometry: Any) -> Expr:
    sliding, spatial = Window(window, **geometry), ops.sizes(x)[2:]
    padding = _padding_attributes(x, sliding, pooling=True)
    pads = _covering_pads(x, sliding) if padding is None else [(0, 0)] * len(spatial)
    # As floats, no integer ties with the padding.
    data = x if is_float(x.dtype) or x.dtype.itemsize > 4 else ops.cast(x, np.result_type(x.dtype, FLOAT32))
    data = _padded(data, pads, value_range(data.dtype)[0])
    outputs = TupleType((TensorType(site.result.shape, data.dtype), site.result))
    # MaxPool's indices also count the batch and the channels.
    found = unpack(site.node("MaxPool", data, type=outputs, **_sliding(sliding), **padding or {}))[1]
    found = found % size_product(ops.sizes(data)[2:])
    if padding is not None:
        return found
    positions = _padded(ops.reshape(ops.iota(size_product(spatial)), [1, 1, *spatial]), pads, -1)
    return ops.gather(ops.reshape(positions, [-1]), found, axis=0)


@emitter("avg_pool")
def avg_pool(
    site: Site, x: Expr, *, window: Sequence[int], count_padding: bool, divisor: float | None, **geometry: Any
) -> Expr:
    sliding = Window(window, **geometry)
    padding = _padding_attributes(x, sliding, pooling=True)
    if padding is not None and divisor is None and not (count_padding and sliding.ceil_mode):
        return site.node("AveragePool", x, count_include_pad=count_padding, **_sliding(sliding), **padding)

    def whole_windows(data: Expr) -> Expr:
        pooled = TensorType((*data.shape[:2], *site.result.shape[2:]), x.dtype)
        return site.node("AveragePool", data, type=pooled, count_include_pad=1, **_sliding(sliding))

    covering = _covering_pads(x, sliding)
    # onnxruntime 1.31 folds a padding of +0 into the pool, and then refuses one that is as wide as the window.
    means = whole_windows(_padded(x, covering, -0.0))
    if divisor is not None:
        return means * (math.prod(window) / divisor)
    counted = ops.full([1, 1, *ops.sizes(x)[2:]], 1, x.dtype)
    if count_padding:
        pads = _pads(x, sliding)
        counted = _padded(counted, pads, 1)
        covering = [(0, reached - high) for (_, reached), (_, high) in zip(covering, pads, strict=True)]
    return means / whole_windows(_padded(counted, covering, -0.0))
