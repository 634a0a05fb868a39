"""Looking values up among a list of keys."""

import numpy as np

from span.ir.dims import UNKNOWN
from span.ir.dtypes import INT64, STRING, Array, is_float
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.ops import elementwise as el
from span.ops.checks import check_shape, common_dtype
from span.ops.reductions import reduce_max
from span.ops.shapes import expand_dims, iota, size


@op()
def position_in(x: Expr, keys: Expr) -> TensorType:
    """For each element, the position of the last key that equals it, or -1. NaN finds NaN."""
    common_dtype(x, keys)
    check_shape(keys, (UNKNOWN,), "the keys")
    return TensorType(x.shape, INT64)


@position_in.def_kernel
def _run_position_in(x: Array, keys: Array) -> Array:
    if not keys.size:
        return np.full(x.shape, -1)
    if x.dtype == STRING:
        positions = {key: position for position, key in enumerate(keys)}
        return np.array([positions.get(text, -1) for text in x.flat], INT64).reshape(x.shape)
    order = np.argsort(keys, kind="stable")
    found = order[np.searchsorted(keys[order], x, side="right") - 1]
    return np.where((keys[found] == x) | (np.isnan(keys[found]) & np.isnan(x)), found, -1)


@position_in.def_decomposition
def _expand_position_in(x: Expr, keys: Expr) -> Expr:
    column = expand_dims(x, axes=[-1])
    same: Expr = el.equal(column, keys)
    if is_float(x.dtype):
        same = el.logical_or(same, el.logical_and(el.is_nan(column), el.is_nan(keys)))
    return el.maximum(reduce_max(el.where(same, iota(size(keys, 0)), -1), axes=[-1]), -1)
