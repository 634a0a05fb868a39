"""Between real numbers and their quantised form, `real = scale * (stored - zero_point)`.

`scale` and `zero_point` are scalars, or vectors along `axis`. With `block_size` they have the
data's rank, and each entry along `axis` serves that many elements.
"""

from typing import Literal, TypeAlias

from span.ir.attributes import normal_axis
from span.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, integer_range, is_integer
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.ops import elementwise as el
from span.ops.activations import clip
from span.ops.checks import FLOATS, REALS, check_shape, common_dtype
from span.ops.indexing import gather
from span.ops.shapes import along_axis, expand_dims, iota, reshape, size, sizes

Ties: TypeAlias = Literal["even", "away"]


def round_ties(x: Expr, ties: Ties) -> Expr:
    """The nearest whole number; a tie goes to the even one, or away from zero."""
    if ties == "even":
        return el.round(x)
    # Adding a half before truncating would round the float just below 0.5 up.
    whole = el.trunc(x)
    return el.where(el.greater_equal(el.abs(x - whole), 0.5), whole + el.sign(x), whole)


def _check_parameters(x: Expr, scale: Expr, zero_point: Expr, axis: int, block_size: int) -> None:
    common_dtype(scale, kinds=FLOATS)
    for parameter in (scale, zero_point):
        if parameter.rank and block_size:
            blocked = normal_axis(axis, x.rank)
            blocks = [(dim + block_size - 1) // block_size if at == blocked else dim for at, dim in enumerate(x.shape)]
            check_shape(parameter, blocks, "a blockwise scale or zero point")
        elif parameter.rank:
            check_shape(parameter, (x.shape[normal_axis(axis, x.rank)],), "a per-axis scale or zero point")


def _spread(parameter: Expr, x: Expr, axis: int, block_size: int) -> Expr:
    if block_size and parameter.rank:
        return gather(parameter, iota(size(x, axis)) // block_size, axis=axis)
    return along_axis(parameter, axis, x.rank)


@op()
def quantize(
    x: Expr,
    scale: Expr,
    zero_point: Expr,
    *,
    axis: int = 0,
    block_size: int = 0,
    ties: Ties = "even",
    reciprocal: bool = False,
) -> TensorType:
    """`round(x / scale) + zero_point`, saturated to the integer dtype of `zero_point`.

    With `reciprocal` the quotient is `x * (1 / scale)`, as in torch, which can fall on the other side of a tie.
    """
    common_dtype(x, scale, kinds=FLOATS)
    _check_parameters(x, scale, zero_point, axis, block_size)
    if not is_integer(zero_point.dtype):
        raise ValueError("the zero point must be an integer")
    return TensorType(x.shape, zero_point.dtype)


@quantize.def_decomposition
def _expand_quantize(
    x: Expr, scale: Expr, zero_point: Expr, *, axis: int, block_size: int, ties: Ties, reciprocal: bool
) -> Expr:
    # Going through float64 gives the same reciprocal, and keeps onnxruntime from turning the product into a division.
    inverse = el.cast(1 / el.cast(scale, FLOAT64), scale.dtype) if reciprocal else None
    factor = _spread(inverse or scale, x, axis, block_size)
    steps = round_ties(el.widen(x * factor if reciprocal else x / factor), ties)
    exact = FLOAT64 if zero_point.dtype.itemsize > 2 else steps.dtype
    shifted = el.cast(steps, exact) + _spread(el.cast(zero_point, exact), x, axis, block_size)
    return el.cast(clip(shifted, *integer_range(zero_point.dtype)), zero_point.dtype)


@op()
def dequantize(x: Expr, scale: Expr, zero_point: Expr, *, axis: int = 0, block_size: int = 0) -> TensorType:
    """`(x - zero_point) * scale`, in the dtype of `scale`."""
    common_dtype(x, zero_point, kinds=REALS)
    _check_parameters(x, scale, zero_point, axis, block_size)
    return TensorType(x.shape, scale.dtype)


@dequantize.def_decomposition
def _expand_dequantize(x: Expr, scale: Expr, zero_point: Expr, *, axis: int, block_size: int) -> Expr:
    exact = FLOAT32 if not is_integer(x.dtype) else INT64 if x.dtype.itemsize > 2 else INT32
    parameters, data = [el.cast(zero_point, exact), el.widen(scale)], x
    if block_size and (shape := x.tensor_type.static_shape) and not shape[axis] % block_size:
        # Whole blocks get an axis of their own, which spares spreading the parameters over a large weight.
        at = normal_axis(axis, x.rank)
        data = reshape(x, [*shape[:at], shape[at] // block_size, block_size, *shape[at + 1 :]])
        offset, factor = (expand_dims(one, axes=[at + 1]) if one.rank else one for one in parameters)
    else:
        offset, factor = (_spread(one, x, axis, block_size) for one in parameters)
    real = el.cast(el.cast(el.cast(data, exact) - offset, factor.dtype) * factor, scale.dtype)
    return real if data is x else reshape(real, sizes(x))
