"""Rules that recognise layer norm and RMS norm, for `recognize_composites`."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from span import ops
from span.ir.expr import Call, Constant, Expr, Var
from span.passes.patterns import either_order, is_call, kept_axes, scalar_value
from span.passes.rewriting import Rewriter

_Axes: TypeAlias = tuple[int, ...]


class _Factor(NamedTuple):
    """`scale / sqrt(variance + epsilon)`."""

    variance: Expr
    epsilon: float
    scale: Expr | None = None

    def scaling(self, normal: Expr) -> Expr:
        return normal if self.scale is None else normal * self.scale


def _under_root(root: Call) -> _Factor | None:
    if is_call(total := root.args[0], "add"):
        for variance, small in either_order(total):
            if (epsilon := scalar_value(small)) is not None:
                return _Factor(variance, epsilon)
    return None


def _inverse_root(expr: Expr) -> _Factor | None:
    if is_call(expr, "rsqrt") or (is_call(expr, "power") and scalar_value(expr.args[1]) == -0.5):
        return _under_root(expr)
    if is_call(expr, "divide") and scalar_value(expr.args[0]) == 1 and is_call(expr.args[1], "sqrt"):
        return _under_root(expr.args[1])
    return None


def _factor(expr: Expr) -> _Factor | None:
    for root, scale in either_order(expr) if is_call(expr, "multiply") else ():
        if isinstance(scale, Constant | Var) and (factor := _inverse_root(root)):
            return factor._replace(scale=scale)
    return _inverse_root(expr)


def _readings(expr: Expr, rewriter: Rewriter) -> Iterator[tuple[Expr, _Factor]]:
    """Each way to read `expr` as a value times a normalising factor."""
    if is_call(expr, "divide") and is_call(root := expr.args[1], "sqrt") and rewriter.uses(root) == 1:
        if factor := _under_root(root):
            yield expr.args[0], factor
    elif is_call(expr, "multiply"):
        for x, other in either_order(expr):
            if rewriter.uses(other) == 1 and (factor := _factor(other)):
                yield x, factor


def _squared_value(expr: Expr) -> Expr | None:
    """`x`, if `expr` is written as its square."""
    by_product = is_call(expr, "multiply") and expr.args[0] is expr.args[1]
    by_power = is_call(expr, "power") and scalar_value(expr.args[1]) == 2 and expr.rank == expr.args[0].rank
    return expr.operands[0] if by_product or by_power else None


def _mean_square(expr: Expr) -> tuple[Expr, _Axes] | None:
    """The value and the axes, if `expr` is `mean(x * x)`."""
    if is_call(expr, "reduce_mean") and expr.attrs["keepdims"] and (x := _squared_value(expr.args[0])):
        return x, expr.attrs["axes"]
    return None


def _centred(expr: Expr, axes: _Axes) -> Expr | None:
    """`x`, if `expr` is `x - mean(x)`."""
    if is_call(expr, "subtract") and kept_axes(expr.args[1], "reduce_mean", expr.args[0]) == axes:
        return expr.args[0]
    return None


def _variance_axes(expr: Expr, x: Expr) -> _Axes | None:
    """TensorFlow takes off the squared mean of the deviations, which is 0 but for rounding, and clamps at 0."""
    correction = None
    if is_call(expr, "maximum") and scalar_value(expr.args[1]) == 0 and is_call(expr.args[0], "subtract"):
        expr, correction = expr.args[0].args
    if (squared := _mean_square(expr)) is None:
        return None if correction else kept_axes(expr, "variance", x)
    deviations, axes = squared
    if correction and kept_axes(_squared_value(correction) or x, "reduce_mean", deviations) != axes:
        return None
    return axes if _centred(deviations, axes) is x else None


def _norm(expr: Expr, rewriter: Rewriter) -> Expr | None:
    for value, factor in _readings(expr, rewriter):
        axes = _variance_axes(factor.variance, value.args[0]) if is_call(value, "subtract") else None
        if axes is not None and (x := _centred(value, axes)):
            return factor.scaling(ops.layer_norm(x, axes=axes, epsilon=factor.epsilon))
        if (squared := _mean_square(factor.variance)) and squared[0] is value:
            return factor.scaling(ops.rms_norm(value, axes=squared[1], epsilon=factor.epsilon))
    return None


def _moments_form(expr: Expr, rewriter: Rewriter) -> Expr | None:
    """TensorFlow's layer norm: `x * factor + (bias - mean * factor)`."""
    for scaled, offset in either_order(expr) if is_call(expr, "add") else ():
        if not (is_call(scaled, "multiply") and is_call(offset, "subtract") and is_call(offset.args[1], "multiply")):
            continue
        (x, shared), (mean, again), bias = scaled.args, offset.args[1].args, offset.args[0]
        factor = _factor(shared) if shared is again and rewriter.uses(shared) == 2 else None
        axes = kept_axes(mean, "reduce_mean", x)
        if factor and axes is not None and _variance_axes(factor.variance, x) == axes:
            return factor.scaling(ops.layer_norm(x, axes=axes, epsilon=factor.epsilon)) + bias
    return None


def _norm_parameters(expr: Expr, rewriter: Rewriter) -> Expr | None:
    """Moves a scale, and then a bias, into the normalisation that they follow."""
    if not is_call(expr, "multiply", "add"):
        return None
    names, operands = (("layer_norm", "rms_norm"), 1) if expr.op.name == "multiply" else (("layer_norm",), 2)
    for norm, parameter in either_order(expr):
        if is_call(norm, *names) and len(norm.args) == operands and rewriter.uses(norm) == 1:
            # Runtimes expect a weight with one element for each that is normalised together.
            first = norm.rank - len(norm.attrs["axes"])
            trailing = norm.attrs["axes"] == tuple(range(first, norm.rank))
            if trailing and isinstance(parameter, Constant | Var) and parameter.shape == norm.shape[first:]:
                return Call(norm.op, [*norm.args, parameter], norm.attrs)
    return None


NORMALIZATION_RULES = (_norm, _moments_form, _norm_parameters)
