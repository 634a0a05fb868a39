"""The determinant."""

import numpy as np

from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.ops.checks import INEXACT, common_dtype, same_dim


@op(np.linalg.det)
def determinant(x: Expr) -> TensorType:
    """Of each square matrix in the last two axes."""
    if x.rank < 2:
        raise ValueError("it takes matrices")
    same_dim(x.shape[-2], x.shape[-1], "the sides of the matrices")
    return TensorType(x.shape[:-2], common_dtype(x, kinds=INEXACT))
