"""Special functions, elementwise on floats. They are SciPy's, by its names; few can run anywhere but on NumPy."""

from typing import Any, Literal, TypeAlias

import numpy as np

from span.ir.dtypes import Array
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.ops import elementwise as el
from span.ops.checks import FLOATS, broadcast_shapes, common_dtype

OfOne: TypeAlias = Literal[
    "airy", "digamma", "erfc", "erfcx", "erfinv", "gammaln", "log_ndtr", "ndtri",
    "i0", "i0e", "i1", "i1e", "j0", "j1", "k0", "k0e", "k1", "k1e", "y0", "y1",
]  # fmt: skip
OfTwo: TypeAlias = Literal["gammainc", "gammaincc", "zeta"]


def _run(*operands: Array, function: str) -> Any:
    import scipy.special

    results = getattr(scipy.special, function)(*(operand.astype(np.float64) for operand in operands))
    return results[0] if function == "airy" else results


@op(_run, elementwise=True)
def special_function(x: Expr, *, function: OfOne) -> TensorType:
    """Of the four Airy functions, "airy" is Ai."""
    return TensorType(x.shape, common_dtype(x, kinds=FLOATS))


@special_function.def_decomposition
def _expand_special_function(x: Expr, *, function: OfOne) -> Expr | None:
    return 1 - el.erf(x) if function == "erfc" else None


@op(_run, elementwise=True)
def special_function_of_two(a: Expr, b: Expr, *, function: OfTwo) -> TensorType:
    return TensorType(broadcast_shapes(a.shape, b.shape), common_dtype(a, b, kinds=FLOATS))
