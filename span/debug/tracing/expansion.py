"""Spelling out composites, so that a model has the values that another one computes with several nodes."""

import math
from collections import Counter
from collections.abc import Collection

from span.debug.calls import isolated
from span.ir.expr import Call, Expr, Function
from span.module import Module
from span.ops.shapes import along_axis

# Another model may have these whole or in parts. Parts cost time and memory, so they are spelled out only if need be.
_COMPOSITES = frozenset(
    {"attention", "softmax", "log_softmax", "gelu", "silu", "hard_swish", "rsqrt"}
    | {"batch_norm", "layer_norm", "rms_norm", "group_norm"}
)


def composites_to_expand(a: Module, b: Module) -> set[str]:
    """Those that the two models do not have equally often, and attention where an operator has fused it with more."""
    first, second = map(_counts, (a, b))
    is_fused = any(expr.label == "attention" and _is_inside_node(expr) for mod in (a, b) for expr in mod.exprs())
    return {name for name in _COMPOSITES if first[name] != second[name] or (name == "attention" and is_fused)}


def expansion(call: Call, composites: Collection[str]) -> Function | None:
    """The call's parts. A bias is always added apart, which shows a fault in it beneath the rounding of the weights."""
    name = call.op.name
    has_bias = name in ("conv", "conv_transpose") and len(call.args) > 2
    if not has_bias and name != "linear" and name not in composites:
        return None
    params, alone = isolated(call)
    body: Expr | None
    if has_bias:
        x, weight, bias = alone.args
        body = call.op(x, weight, **call.attrs) + along_axis(bias, -1 if call.attrs["channels_last"] else 1, x.rank)
    else:
        alone = _scaled_apart(alone) if name == "attention" else alone
        assert call.op.decomposition is not None
        body = call.op.decomposition(*alone.args, **alone.attrs)
    return None if body is None else Function(params, body)


def _is_inside_node(attention: Expr) -> bool:
    return attention.span is not None and not attention.span.is_result


def _counts(mod: Module) -> Counter[str]:
    counts = Counter(expr.label for expr in mod.exprs())
    counts["softmax"] += counts["attention"]
    return counts


def _scaled_apart(call: Call) -> Call:
    """torch's exporters scale the queries and the keys, each by the root of the scale."""
    query, key, *rest = call.args
    scale, features = call.attrs["scale"], query.shape[-1]
    if scale is None and isinstance(features, int) and features:
        scale = 1 / math.sqrt(features)
    if scale is None or scale <= 0:
        return call
    return call.op(query * math.sqrt(scale), key * math.sqrt(scale), *rest, **{**call.attrs, "scale": 1.0})
