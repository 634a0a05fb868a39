"""Random numbers. Each run draws afresh: no framework's generator is reproduced."""

import numpy as np

from span.ir.attributes import DTypeAttr
from span.ir.dtypes import Array, DType, as_dtype, float_limits, is_float
from span.ir.expr import Expr
from span.ir.op import Op
from span.ir.types import TensorType
from span.ops.checks import index_values


def _random_type(shape: Expr, *, dtype: DTypeAttr) -> TensorType:
    if not is_float(as_dtype(dtype)):
        raise ValueError(f"it gives floats, not {dtype}")
    return TensorType(index_values(shape, "the shape"), dtype)


def _run_uniform(shape: Array, *, dtype: DType) -> Array:
    # Multiples of the dtype's step at 1, so that neither rounding nor adding 1 leaves the interval.
    steps = 2 ** int(float_limits(dtype).nmant)
    return np.asarray(np.random.default_rng().integers(0, steps, shape.tolist()) / steps)


def _run_normal(shape: Array, *, dtype: DType) -> Array:
    return np.asarray(np.random.default_rng().standard_normal(shape.tolist()))


random_uniform = Op("random_uniform", _random_type, kernel=_run_uniform, pure=False)  # in [0, 1)
random_normal = Op("random_normal", _random_type, kernel=_run_normal, pure=False)
