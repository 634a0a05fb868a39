"""Matrix products."""

import math
from typing import Any

import numpy as np

from span.ir.dtypes import Array
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.ops.checks import NUMBERS, broadcast_shapes, check_shape, common_dtype, same_dim

_EXACT_IN_FLOAT64 = 2**53


def multiply_matrices(a: Array, b: Array) -> Any:
    """`a @ b`, steered onto BLAS: as one product where `b` has no batch, and in floats where that is exact."""
    if a.dtype.kind in "iu" and a.size and b.size:
        largest = math.prod(max(-int(side.min()), int(side.max())) for side in (a, b)) * a.shape[-1]
        if largest < _EXACT_IN_FLOAT64:
            return multiply_matrices(a.astype(np.float64), b.astype(np.float64)).astype(np.int64)
    if a.ndim > 2 and b.ndim == 2:
        return (a.reshape(math.prod(a.shape[:-1]), a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    return a @ b


@op(multiply_matrices)
def matmul(a: Expr, b: Expr) -> TensorType:
    """NumPy's `matmul`: batch axes broadcast, and either side may be a vector."""
    if a.rank == 0 or b.rank == 0:
        raise ValueError("it does not take scalars")
    same_dim(a.shape[-1], b.shape[-2 if b.rank > 1 else 0], "the inner sizes")
    columns = b.shape[-1:] if b.rank > 1 else ()
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)
    return TensorType(shape, common_dtype(a, b, kinds=NUMBERS))


@op()
def linear(x: Expr, weight: Expr, bias: Expr | None = None) -> TensorType:
    """A dense layer, `x @ weight.mT + bias`. `weight` is (outputs, inputs), and `bias` (outputs,)."""
    if x.rank == 0 or weight.rank != 2:
        raise ValueError("it takes a tensor of rank 1 or more, and a matrix of weights")
    same_dim(x.shape[-1], weight.shape[1], "the numbers of input features")
    if bias is not None:
        check_shape(bias, weight.shape[:1], "the bias")
    return TensorType((*x.shape[:-1], weight.shape[0]), common_dtype(x, weight, bias, kinds=NUMBERS))


@linear.def_kernel
def _run_linear(x: Array, weight: Array, bias: Array | None = None) -> Any:
    product = multiply_matrices(x, weight.T)
    if bias is not None:
        product += bias
    return product


linear.def_decomposition(lambda x, weight, bias=None: x @ weight.mT if bias is None else x @ weight.mT + bias)
