"""Recognising composite ops that a framework or an exporter wrote out as arithmetic.

Patterns are matched on products and polynomials, so the order of the factors does not matter.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from span import ops
from span.ir.dtypes import DType, is_float
from span.ir.expr import Call, Constant, Expr, Var
from span.module import Module
from span.passes.patterns import either_order, is_call, precision, scalar_value
from span.passes.rewriting import Rewriter, first_of, rewrite

# No pattern nests deeper than this, and the bound keeps long chains linear.
_DEPTH = 5
_ERF_ARGUMENT = (math.sqrt(0.5), 0)
_TANH_ARGUMENT = (0.044715 * math.sqrt(2 / math.pi), 0, math.sqrt(2 / math.pi), 0)


def recognize_composites(mod: Module) -> Module:
    """Replace the arithmetic of GELU, SiLU, hard swish, softmax, layer norm and RMS norm by those ops."""
    rule = first_of(_gated_activation, _softmax, _rms_norm, _layer_norm, _norm_parameters, _moments_form)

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
    if depth > _DEPTH or not is_call(expr, "add", "multiply", "divide", "power"):
        return None
    left = _coefficients(expr.args[0], x, depth + 1)
    if left is None or (right := _coefficients(expr.args[1], x, depth + 1)) is None:
        return None
    match expr.op.name, right:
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


def _one_plus(expr: Expr) -> Expr | None:
    return next((x for x, one in either_order(expr) if scalar_value(one) == 1), None) if is_call(expr, "add") else None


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
        if number == 0.5 and (curve := _one_plus(gate)) is not None:
            if is_call(curve, "erf") and _is_polynomial(curve.args[0], x, *_ERF_ARGUMENT):
                return ops.gelu(x)
            if is_call(curve, "tanh") and _is_polynomial(curve.args[0], x, *_TANH_ARGUMENT):
                return ops.gelu(x, approximate=True)
    return None


def _reduced_axes(expr: Expr, name: str, x: Expr) -> tuple[int, ...] | None:
    """The axes, if `expr` is the reduction `name` of `x` and keeps them."""
    if is_call(expr, name) and expr.args[0] is x and expr.attrs["keepdims"] and not expr.attrs.get("correction"):
        return tuple(expr.attrs["axes"])
    return None


def _softmax(expr: Expr, rewriter: Rewriter) -> Expr | None:
    if not is_call(expr, "divide") or not is_call(weights := expr.args[0], "exp") or rewriter.uses(weights) != 2:
        return None
    axes, x = _reduced_axes(expr.args[1], "reduce_sum", weights), weights.args[0]
    if axes is None or len(axes) != 1:
        return None
    shifted = is_call(x, "subtract") and _reduced_axes(x.args[1], "reduce_max", x.args[0]) == axes
    return ops.softmax(x.operands[0] if shifted else x, axis=axes[0])


class _Spread(NamedTuple):
    """What stands under a normalisation's square root."""

    variance: Expr
    epsilon: float


def _spread_under(root: Call) -> _Spread | None:
    if is_call(total := root.args[0], "add"):
        for variance, small in either_order(total):
            if (epsilon := scalar_value(small)) is not None:
                return _Spread(variance, epsilon)
    return None


def _inverse_root(expr: Expr) -> _Spread | None:
    if is_call(expr, "rsqrt") or (is_call(expr, "power") and scalar_value(expr.args[1]) == -0.5):
        return _spread_under(expr)
    if is_call(expr, "divide") and scalar_value(expr.args[0]) == 1 and is_call(expr.args[1], "sqrt"):
        return _spread_under(expr.args[1])
    return None


def _normalisations(expr: Expr, rewriter: Rewriter) -> Iterator[tuple[Expr, _Spread]]:
    """Each way to read `expr` as `x / sqrt(variance + epsilon)`."""
    if is_call(expr, "divide") and is_call(root := expr.args[1], "sqrt") and rewriter.uses(root) == 1:
        if spread := _spread_under(root):
            yield expr.args[0], spread
    elif is_call(expr, "multiply"):
        for x, factor in either_order(expr):
            if rewriter.uses(factor) == 1 and (spread := _inverse_root(factor)):
                yield x, spread


def _mean_square(expr: Expr) -> tuple[Expr, tuple[int, ...]] | None:
    """The value and the axes, if `expr` is `mean(x * x)`."""
    if not is_call(expr, "reduce_mean") or not expr.attrs["keepdims"]:
        return None
    square = expr.args[0]
    by_product = is_call(square, "multiply") and square.args[0] is square.args[1]
    by_power = is_call(square, "power") and scalar_value(square.args[1]) == 2 and square.rank == square.args[0].rank
    return (square.operands[0], expr.attrs["axes"]) if by_product or by_power else None


def _centred(expr: Expr, axes: tuple[int, ...]) -> Expr | None:
    """`x`, if `expr` is `x - mean(x)`."""
    if is_call(expr, "subtract") and _reduced_axes(expr.args[1], "reduce_mean", expr.args[0]) == axes:
        return expr.args[0]
    return None


def _variance_axes(expr: Expr, x: Expr) -> tuple[int, ...] | None:
    squared = _mean_square(expr)
    return squared[1] if squared and _centred(*squared) is x else _reduced_axes(expr, "variance", x)


def _rms_norm(expr: Expr, rewriter: Rewriter) -> Expr | None:
    for x, (variance, epsilon) in _normalisations(expr, rewriter):
        if (squared := _mean_square(variance)) and squared[0] is x and _centred(*squared) is None:
            return ops.rms_norm(x, axes=squared[1], epsilon=epsilon)
    return None


def _layer_norm(expr: Expr, rewriter: Rewriter) -> Expr | None:
    for centred, (variance, epsilon) in _normalisations(expr, rewriter):
        axes = _variance_axes(variance, centred.args[0]) if is_call(centred, "subtract") else None
        if axes is not None and (x := _centred(centred, axes)) is not None:
            return ops.layer_norm(x, axes=axes, epsilon=epsilon)
    return None


def _is_parameter_of(parameter: Expr, x: Expr, axes: tuple[int, ...]) -> bool:
    """Whether it is a weight with one element for each that is normalised together, as runtimes expect."""
    trailing = axes == tuple(range(x.rank - len(axes), x.rank))
    return trailing and isinstance(parameter, Constant | Var) and parameter.shape == x.shape[x.rank - len(axes) :]


def _norm_parameters(expr: Expr, rewriter: Rewriter) -> Expr | None:
    """Moves a scale, and then a bias, into the normalisation that they follow."""
    if not is_call(expr, "multiply", "add"):
        return None
    names, operands = (("layer_norm", "rms_norm"), 1) if expr.op.name == "multiply" else (("layer_norm",), 2)
    for norm, parameter in either_order(expr):
        if not is_call(norm, *names) or len(norm.args) != operands or rewriter.uses(norm) != 1:
            continue
        if _is_parameter_of(parameter, norm, norm.attrs["axes"]):
            return Call(norm.op, [*norm.args, parameter], norm.attrs)
    return None


def _moments_form(expr: Expr, rewriter: Rewriter) -> Expr | None:
    """TensorFlow's layer norm: `x * factor + (bias - mean * factor)`, with `factor = rsqrt(...) * scale`."""
    if not is_call(expr, "add"):
        return None
    for scaled, offset in either_order(expr):
        if not (is_call(scaled, "multiply") and is_call(offset, "subtract") and is_call(offset.args[1], "multiply")):
            continue
        (x, factor), (mean, same_factor), bias = scaled.args, offset.args[1].args, offset.args[0]
        if factor is not same_factor or not is_call(factor, "multiply") or rewriter.uses(factor) != 2:
            continue
        spread, scale, axes = _inverse_root(factor.args[0]), factor.args[1], _reduced_axes(mean, "reduce_mean", x)
        if spread is None or axes is None or _variance_axes(spread.variance, x) != axes:
            continue
        if _is_parameter_of(scale, x, axes) and _is_parameter_of(bias, x, axes):
            return ops.layer_norm(x, scale, bias, axes=axes, epsilon=spread.epsilon)
    return None
