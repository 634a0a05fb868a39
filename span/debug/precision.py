"""How much two computations of one value may differ, given the coarsest arithmetic in either."""

from typing import NamedTuple

from span.ir.dtypes import is_float
from span.ir.expr import Call, Expr
from span.ir.types import TensorType
from span.module import Module


class Precision(NamedTuple):
    """`layer` bounds the mismatch that one layer adds to equal inputs, and `model` that of the outputs.

    `rounding` is a generous relative error for one operation.
    """

    layer: float
    model: float
    rounding: float
    name: str

    @property
    def is_reduced(self) -> bool:
        return self.name != FULL.name

    def allowing(self, tolerance: float | None) -> "Precision":
        """With the caller's own bound for a layer, which the outputs are allowed too."""
        return self if tolerance is None else self._replace(layer=tolerance, model=max(self.model, tolerance))


FULL = Precision(2e-5, 1e-3, 2e-6, "float32")
HALF = Precision(1e-2, 3e-2, 1e-3, "float16")
BFLOAT = Precision(5e-2, 3e-2, 8e-3, "bfloat16")
QUANTIZED = Precision(0.15, 3e-2, 1e-2, "quantised")


def precision_of(mod: Module) -> Precision:
    return QUANTIZED if mod.quantization else max(map(_precision, mod.exprs()))


def _precision(expr: Expr) -> Precision:
    if isinstance(expr, Call) and "quantize" in expr.op.name:
        return QUANTIZED
    if not isinstance(expr.type, TensorType) or not is_float(expr.dtype) or expr.dtype.itemsize > 2:
        return FULL
    return QUANTIZED if expr.dtype.itemsize < 2 else HALF if expr.dtype.name == "float16" else BFLOAT
