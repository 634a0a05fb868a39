"""Rules that give one spelling to what frameworks and converters spell in several ways."""

import math
from collections.abc import Collection
from typing import TypeGuard

from span import ops
from span.debug.diff.dequantizing import MOVES, RESHAPES, before, is_weight, with_own_padding
from span.ir.dtypes import is_float
from span.ir.expr import Call, Expr, const
from span.module import Module
from span.ops.dot_attention import scaled_query
from span.ops.indexing import lower_triangle
from span.ops.shapes import along_axis, size_product
from span.ops.windows import Window
from span.passes.common_subexpressions import merge_common_subexpressions
from span.passes.composites import recognize_composites
from span.passes.layer_folding import fold_padding
from span.passes.patterns import either_order, is_call, is_filled_with, scalar_value
from span.passes.rewriting import Rewriter, Rule, first_of, rewrite

CONVOLUTIONS = ("conv", "conv_transpose")
_SPATIAL = (*CONVOLUTIONS, "max_pool", "avg_pool")


def with_composites(mod: Module) -> Module:
    """Activations and normalisations that are written out become single ops."""
    for rule in (first_of(_whole_mean, _mean_of_sum, _squeezed_last, _reshaped_back), _centred_first):
        mod = merge_common_subexpressions(rewrite(mod, rule, keep_types=False))
    return recognize_composites(mod)


def one_spelling(expanded: Collection[str]) -> Rule:
    """`expanded` names the composites to spell out."""
    return first_of(
        lambda expr, _: _expansion(expr, expanded),
        _explicit_window,
        fold_padding,
        lambda expr, _: with_own_padding(expr) if is_call(expr, "max_pool") else None,
        _plain_window,
        _selection,
        _negative_indices,
        _arithmetic,
        _activation,
        _scale_first,
    )


def _whole_mean(expr: Expr, _: Rewriter) -> Expr | None:
    """A mean as the patterns of normalisations expect it: one op, which keeps its axes and names none of size 1."""
    if is_call(expr, "reduce_mean"):
        (x,), axes = expr.args, expr.attrs["axes"]
        needed = tuple(axis for axis in axes if x.shape[axis] != 1) or axes
        if expr.attrs["keepdims"]:
            return None if needed == axes else ops.reduce_mean(x, axes=needed, keepdims=True)
        return ops.squeeze(ops.reduce_mean(x, axes=needed, keepdims=True), axes=axes)
    return None


def _mean_of_sum(expr: Expr, _: Rewriter) -> Expr | None:
    if is_call(expr, "multiply", "divide") and (number := scalar_value(expr.args[1])):
        total = expr.args[0]
        if is_call(total, "reduce_sum") and total.shape == expr.shape and is_float(total.dtype):
            count = math.prod(total.args[0].shape[axis] for axis in total.attrs["axes"])
            divisor = number if expr.op.name == "divide" else 1 / number
            if isinstance(count, int) and math.isclose(divisor, count, rel_tol=1e-6):
                return ops.reduce_mean(total.args[0], **total.attrs)
    return None


def _squeezed_last(expr: Expr, _: Rewriter) -> Expr | None:
    """Arithmetic on statistics is done before their axes are dropped, which then cancels with putting them back."""
    if not isinstance(expr, Call) or not expr.op.elementwise or expr.known is not None:
        return None
    tensors = [arg for arg in expr.args if arg.rank]
    squeezes = [arg for arg in tensors if is_call(arg, "squeeze") and arg.shape == expr.shape]
    if not tensors or squeezes != tensors or any(one.attrs != squeezes[0].attrs for one in squeezes):
        return None
    inner = Call(expr.op, [arg.operands[0] if arg.rank else arg for arg in expr.args], expr.attrs, expr.span)
    return ops.squeeze(inner, **squeezes[0].attrs)


def _reshaped_back(expr: Expr, _: Rewriter) -> Expr | None:
    if is_call(expr, *RESHAPES) and (source := before(expr, *RESHAPES)).shape == expr.shape:
        return source if all(isinstance(size, int) for size in expr.shape[1:]) else None
    return None


def _centred_first(expr: Expr, _: Rewriter) -> Expr | None:
    """litert-torch writes `(x - mean) * factor` as `x * factor + (0 - factor * mean)`."""
    if not is_call(expr, "add") or not is_call(scaled := expr.args[0], "multiply"):
        return None
    offset = expr.args[1]
    if is_call(offset, "subtract") and scalar_value(offset.args[0]) == 0 and is_call(offset.args[1], "multiply"):
        x, factor = scaled.args
        return next(((x - mean) * factor for same, mean in either_order(offset.args[1]) if same is factor), None)
    return None


def _expansion(expr: Expr, names: Collection[str]) -> Expr | None:
    if is_call(expr, "group_norm"):
        return _as_layer_norm(*expr.args, **expr.attrs)
    if not is_call(expr, *names) or expr.op.decomposition is None:
        return None
    expand = _attention if expr.op.name == "attention" else expr.op.decomposition
    return expand(*expr.args, **expr.attrs)


def _attention(query: Expr, key: Expr, value: Expr, mask: Expr | None = None, *, scale: float, causal: bool) -> Expr:
    """As models write it, without the guard for a row that is all masked."""
    scores = ops.cast(scaled_query(query, scale), query.dtype) @ key.mT
    visible = [lower_triangle(ops.size(scores, -2), ops.size(scores, -1))] if causal else []
    for one in [*visible, *([] if mask is None else [mask])]:
        scores = scores + (one if is_float(one.dtype) else ops.where(one, const(0, scores.dtype), -math.inf))
    return ops.softmax(scores, axis=-1) @ value


def _as_layer_norm(x: Expr, scale: Expr, bias: Expr, *, groups: int, epsilon: float) -> Expr:
    grouped = ops.reshape(x, [ops.size(x, 0), groups, size_product(ops.sizes(x)[1:]) // groups])
    normal = ops.reshape(ops.layer_norm(grouped, axes=[2], epsilon=epsilon), ops.sizes(x))
    # torch's exporters write a group norm as an instance norm of a reshaped tensor, with a scale that does nothing.
    if is_call(x, "reshape") and is_filled_with(scale, 1) and is_filled_with(bias, 0):
        return normal
    return normal * along_axis(scale, 1, x.rank) + along_axis(bias, 1, x.rank)


def _spatial_axes(call: Call) -> range:
    first = 1 if call.attrs["channels_last"] else 2
    return range(first, first + call.rank - 2)


def _window(call: Call) -> tuple[object, ...]:
    return tuple(call.attrs.get("window") or call.args[1].shape[2:])


def _explicit_window(expr: Expr, _: Rewriter) -> Expr | None:
    """Padding as numbers, where the sizes or a stride of 1 decide them."""
    if not is_call(expr, *_SPATIAL) or not isinstance(expr.attrs["padding"], str):
        return None
    spatial = [expr.args[0].shape[axis] for axis in _spatial_axes(expr)]
    sizes = [1 if stride == 1 else size for size, stride in zip(spatial, expr.attrs["strides"], strict=True)]
    static = [size for size in (*sizes, *_window(expr)) if isinstance(size, int)]
    if len(static) < 2 * len(sizes):
        return None
    window = Window(_window(expr), *(expr.attrs[name] for name in ("strides", "padding", "dilations")))
    return Call(expr.op, expr.args, {**expr.attrs, "padding": window.pads(static[: len(sizes)])})


def _plain_window(expr: Expr, _: Rewriter) -> Expr | None:
    """A window over everything is a reduction, and one that has nowhere to slide along an axis does not have it."""
    if not is_call(expr, *_SPATIAL) or isinstance(expr.attrs["padding"], str):
        return None
    x, axes, attrs = expr.args[0], _spatial_axes(expr), expr.attrs
    whole = [size == x.shape[axis] for size, axis in zip(_window(expr), axes, strict=True)]
    still = [fits and padding == (0, 0) for fits, padding in zip(whole, attrs["padding"], strict=True)]
    if all(still) and expr.op.name not in CONVOLUTIONS and attrs.get("divisor") is None:
        return (ops.reduce_max if expr.op.name == "max_pool" else ops.reduce_mean)(x, axes=axes, keepdims=True)
    at = next((at for at, axis in enumerate(axes) if still[at] and x.shape[axis] == 1), None)
    if at is None or len(axes) == 1:
        return None
    return _without_axis(expr, at)


def _without_axis(expr: Call, at: int) -> Expr:
    x, axes, attrs = expr.args[0], _spatial_axes(expr), expr.attrs
    per_axis = attrs.keys() & {"window", "strides", "padding", "dilations"}
    fewer = {name: attrs[name][:at] + attrs[name][at + 1 :] for name in per_axis}
    args = [ops.squeeze(x, axes=[axes[at]]), *(ops.squeeze(weight, axes=[2 + at]) for weight in expr.args[1:])]
    return ops.expand_dims(Call(expr.op, args, {**attrs, **fewer}), axes=[axes[at]])


def _selection(expr: Expr, _: Rewriter) -> Expr | None:
    if not is_call(expr, "gather") or expr.known is not None or expr.args[1].rank or is_weight(x := expr.args[0]):
        return None
    if (number := scalar_value(expr.args[1])) is None:
        return None
    axis, index = expr.attrs["axis"], int(number)
    sliced = ops.slice_axis(x, axis, index, index + 1 or ops.size(x, axis))
    return ops.squeeze(sliced, axes=[axis]) if sliced.shape[axis] == 1 else None


def _negative_indices(expr: Expr, _: Rewriter) -> Expr | None:
    """TFLite's gather takes no index below zero, so onnx2tf writes `index + (index < 0) * size`. Ours takes them."""
    if not is_call(expr, "gather") or not is_call(total := expr.args[1], "add"):
        return None
    table, (indices, shift) = expr.args[0], total.args
    if not is_call(shift, "multiply") or scalar_value(shift.args[1]) != table.shape[expr.attrs["axis"]]:
        return None
    is_below = before(shift.args[0], "cast")
    wraps = is_call(is_below, "less") and is_below.args[0] is indices and scalar_value(is_below.args[1]) == 0
    return ops.gather(table, indices, **expr.attrs) if wraps else None


def _is_on_one_tensor(expr: Expr, *names: str) -> TypeGuard[Call]:
    return is_call(expr, *names) and is_float(expr.dtype) and expr.args[0].shape == expr.shape and expr.known is None


def _arithmetic(expr: Expr, _: Rewriter) -> Expr | None:
    if not _is_on_one_tensor(expr, "divide", "subtract", "power"):
        return None
    (x, other), number = expr.args, scalar_value(expr.args[1])
    if expr.op.name == "power":
        return x * x if number == 2 else None
    if is_weight(x) or (number is None and not is_weight(other)):
        return None
    return x * (1 / other) if expr.op.name == "divide" else x + -other


def _activation(expr: Expr, rewriter: Rewriter) -> Expr | None:
    if not _is_on_one_tensor(expr, "maximum", "minimum", "clip", "multiply"):
        return None
    x, *rest = expr.args
    name, numbers = expr.op.name, list(map(scalar_value, rest))
    if (name, numbers) in (("maximum", [0]), ("clip", [0, math.inf])):
        return ops.relu(x)
    if numbers[0] is None or rewriter.uses(x) != 1:
        return None
    if name == "minimum" and is_call(x, "relu", "maximum") and x.args[0].shape == x.shape:
        return ops.clip(x.args[0], x.args[1] if x.args[1:] else 0, rest[0])
    is_sixth = name == "multiply" and math.isclose(numbers[0], 1 / 6, rel_tol=1e-6)
    # A hard sigmoid ends in its clip, so that all of its scaling and shifting can be seen to fold into a layer.
    is_relu6 = is_call(x, "clip") and list(map(scalar_value, x.args[1:])) == [0, 6]
    return ops.clip(x.operands[0] * rest[0], 0, 1) if is_sixth and is_relu6 else None


def _scaled(expr: Expr, rewriter: Rewriter) -> tuple[Expr, Expr] | None:
    """The tensor and the number, if `expr` is their product and has no other use."""
    for x, factor in either_order(expr) if is_call(expr, "multiply") and rewriter.uses(expr) == 1 else ():
        if scalar_value(factor) is not None and x.shape == expr.shape and is_float(x.dtype):
            return x, ops.reshape(factor, [])
    return None


def _scale_first(expr: Expr, rewriter: Rewriter) -> Expr | None:
    """Attention's scale may be on the scores, on the queries, or shared with the keys. It goes to the queries."""
    if is_call(expr, "matmul") and (right := _scaled(before(expr.args[1], *MOVES), rewriter)):
        moves = [expr.args[1]]
        while is_call(moves[-1], *MOVES):
            moves.append(moves[-1].operands[0])
        keys = right[0]
        for move in reversed(moves[:-1]):
            keys = move.with_operands([keys, *move.operands[1:]], move.span)
        return Call(expr.op, [Call("multiply", [expr.args[0], right[1]], span=moves[-1].span), keys], span=expr.span)
    if (scaled := _scaled(expr, rewriter)) is None:
        return None
    x, factor = scaled
    if inner := _scaled(x, rewriter):
        return inner[0] * (inner[1] * factor)
    source = before(x, *MOVES)
    is_attention = is_call(source, "multiply") or (is_call(source, "matmul") and not is_weight(source.args[1]))
    if is_attention and rewriter.uses(x) == 1 and is_call(x, *MOVES, "matmul"):
        return x.with_operands([Call("multiply", [x.args[0], factor], span=expr.span), *x.args[1:]], x.span)
    return None
