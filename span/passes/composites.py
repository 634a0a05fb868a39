"""Recognising composite ops that a framework or an exporter wrote out as arithmetic.

Patterns are matched on products and polynomials, so the order of the factors does not matter.
"""

import math

import numpy as np

from span import ops
from span.ir.dtypes import DType, is_float
from span.ir.expr import Expr
from span.module import Module
from span.passes.normalizations import NORMALIZATION_RULES
from span.passes.patterns import either_order, is_call, kept_axes, precision, scalar_value
from span.passes.rewriting import Rewriter, first_of, rewrite

# No pattern nests deeper than this, and the bound keeps long chains linear.
_DEPTH = 5
_GELU_ARGUMENTS = {
    "erf": (math.sqrt(0.5), 0),
    "tanh": (0.044715 * math.sqrt(2 / math.pi), 0, math.sqrt(2 / math.pi), 0),
}


def recognize_composites(mod: Module) -> Module:
    """Replace the arithmetic of GELU, SiLU, hard swish, softmax, layer norm and RMS norm by those ops."""
    rule = first_of(_gated_activation, _softmax, *NORMALIZATION_RULES)

    def on_floats(expr: Expr, rewriter: Rewriter) -> Expr | None:
        if not is_call(expr, "add", "multiply", "divide"):
            return None
        return rule(expr, rewriter) if is_float(expr.dtype) else None

    return rewrite(mod, on_floats)


def _is_near(value: float | None, expected: float, dtype: DType) -> bool:
    """Models write their constants with six digits or so, and then round them to the dtype."""
    slack = precision(dtype) * (2 if dtype.itemsize < 4 else 100)
    return value is not None and math.isclose(value, expected, rel_tol=slack)


def _product(expr: Expr, rewriter: Rewriter, depth: int = 0) -> tuple[float, list[Expr]]:
    """A number and the other factors. A product that has another user counts as one factor."""
    if (number := scalar_value(expr)) is not None:
        return number, []
    if depth < _DEPTH and is_call(expr, "multiply", "divide") and (not depth or rewriter.uses(expr) == 1):
        (left, factors), (right, others) = (_product(arg, rewriter, depth + 1) for arg in expr.args)
        if expr.op.name == "multiply":
            return left * right, factors + others
        if right and not others:
            return left / right, factors
    return 1.0, [expr]


def _coefficients(expr: Expr, x: Expr, depth: int = 0) -> list[float] | None:
    """`expr` as a polynomial in `x`, highest power first."""
    if expr is x:
        return [1.0, 0.0]
    if (number := scalar_value(expr)) is not None:
        return [number]
    if depth > _DEPTH or not is_call(expr, "add", "multiply", "divide", "power", "negative"):
        return None
    left = _coefficients(expr.args[0], x, depth + 1)
    if left is not None and expr.op.name == "negative":
        return [-coefficient for coefficient in left]
    if left is None or (right := _coefficients(expr.args[1], x, depth + 1)) is None:
        return None
    return _combined(expr.op.name, left, right)


def _combined(op_name: str, left: list[float], right: list[float]) -> list[float] | None:
    match op_name, right:
        case "add", _:
            return list(np.polyadd(left, right))
        case "multiply", _:
            return list(np.convolve(left, right))
        case "divide", [divisor] if divisor:
            return [coefficient / divisor for coefficient in left]
        case "power", [2]:
            return list(np.convolve(left, left))
        case "power", [3]:
            return list(np.convolve(np.convolve(left, left), left))
    return None


def _is_polynomial(expr: Expr, x: Expr, *expected: float) -> bool:
    found = _coefficients(expr, x) or []
    return len(found) == len(expected) and all(_is_near(a, b, x.dtype) for a, b in zip(found, expected, strict=True))


def _one_plus(expr: Expr) -> tuple[Expr, int] | None:
    """The term and its sign, if `expr` is `1 + term` or `1 - term`."""
    if is_call(expr, "subtract") and scalar_value(expr.args[0]) == 1:
        return expr.args[1], -1
    terms = either_order(expr) if is_call(expr, "add") else ()
    return next(((term, 1) for term, one in terms if scalar_value(one) == 1), None)


def _gelu(x: Expr, gate: Expr) -> Expr | None:
    """`0.5 * x * gate`, if that is one of the forms of GELU."""
    is_erfc = is_call(gate, "special_function") and gate.attrs["function"] == "erfc"
    if is_erfc and _is_polynomial(gate.operands[0], x, -math.sqrt(0.5), 0):
        return ops.gelu(x)
    if (term := _one_plus(gate)) and is_call(curve := term[0], *_GELU_ARGUMENTS):
        # Both curves are odd, so the sign moves inside.
        expected = [coefficient * term[1] for coefficient in _GELU_ARGUMENTS[curve.op.name]]
        if _is_polynomial(curve.args[0], x, *expected):
            return ops.gelu(x, approximate=curve.op.name == "tanh")
    return None


def _gated_activation(expr: Expr, rewriter: Rewriter) -> Expr | None:
    number, factors = _product(expr, rewriter)
    if len(factors) != 2:
        return None
    for x, gate in (factors, factors[::-1]):
        if rewriter.uses(gate) != 1:
            continue
        if number == 1 and is_call(gate, "sigmoid") and gate.args[0] is x:
            return ops.silu(x)
        if _is_near(number, 1 / 6, x.dtype) and is_call(gate, "clip"):
            bounds = [scalar_value(bound) for bound in gate.args[1:]]
            if bounds == [0, 6] and _is_polynomial(gate.args[0], x, 1, 3):
                return ops.hard_swish(x)
        if number == 0.5 and (gelu := _gelu(x, gate)):
            return gelu
    return None


def _softmax(expr: Expr, rewriter: Rewriter) -> Expr | None:
    if not is_call(expr, "divide") or not is_call(weights := expr.args[0], "exp") or rewriter.uses(weights) != 2:
        return None
    axes, x = kept_axes(expr.args[1], "reduce_sum", weights), weights.args[0]
    if axes is None or len(axes) != 1:
        return None
    shifted = is_call(x, "subtract") and kept_axes(x.args[1], "reduce_max", x.args[0]) == axes
    return ops.softmax(x.operands[0] if shifted else x, axis=axes[0])
