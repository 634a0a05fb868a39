"""onnxruntime's mixtures of experts, as its CPU kernels compute them.

Every expert is computed for every token and the chosen ones are kept, so that no shape depends on the data.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from importers.common.nodes import Unsupported
from importers.onnx.converters.operands import choice, flag, refuse_if_set
from importers.onnx.converters.packed import block_values, unpacked
from importers.onnx.table import converter
from span import ops
from span.ir.dims import provably_different
from span.ir.expr import Expr
from span.ops.elementwise import widen

_Activation = Callable[[Expr], Expr]


def _swiglu(x: Expr, alpha: float, beta: float, limit: float) -> Expr:
    """The gate and the linear term alternate along the last axis."""
    gate, linear = (ops.slice_axis(x, -1, first, ops.size(x, -1), 2) for first in (0, 1))
    if limit != math.inf:
        gate, linear = ops.minimum(gate, limit), ops.clip(linear, -limit, limit)
    return gate * ops.sigmoid(gate * alpha) * (linear + beta)


def _activation(
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    **unknown: Any,
) -> _Activation:
    refuse_if_set(**unknown)
    if swiglu_fusion != (activation_type == "swiglu"):
        raise Unsupported("swiglu_fusion must be 1 for SwiGLU, whose two terms then alternate, and 0 for the rest")
    functions: dict[str, _Activation] = {
        "relu": ops.relu,
        "gelu": functools.partial(ops.gelu, approximate=True),
        "silu": ops.silu,
        "identity": lambda x: x,
        "swiglu": lambda x: _swiglu(x, activation_alpha, activation_beta, swiglu_limit),
    }
    return choice("activation_type", activation_type, functions)


def _chosen(logits: Expr, k: int) -> Expr:
    """Each token's experts. Of two that tie, the later one wins."""
    return ops.size(logits, 1) - 1 - ops.top_k(ops.flip(logits, [1]), k)[1]


def _layer(x: Expr, weights: Expr, bias: Expr | None) -> Expr:
    y = x @ widen(weights).mT
    return y if bias is None else y + ops.expand_dims(widen(bias), axes=[1])


def _mixed(
    x: Expr, first: tuple[Expr, Expr | None], second: tuple[Expr, Expr | None], chosen: Expr, shares: Expr, **attrs: Any
) -> Expr:
    hidden = ops.size(x, -1)
    tokens = ops.reshape(widen(x), [ops.size(chosen, 0), hidden])
    every = ops.move_axis(_layer(_activation(**attrs)(_layer(tokens, *first)), *second), 0, 1)
    places = ops.broadcast_to(ops.expand_dims(chosen, axes=[2]), [*ops.sizes(chosen), hidden])
    total = ops.reduce_sum(ops.gather_elements(every, places, axis=1) * ops.expand_dims(shares, axes=[2]), axes=[1])
    return ops.cast(ops.reshape(total, ops.sizes(x)), x.dtype)


def _as_shares(weights: Expr, normalize: int) -> Expr:
    if not flag("normalize_routing_weights", normalize):
        return weights
    total = ops.reduce_sum(weights, axes=[1], keepdims=True)
    return ops.where(ops.equal(total, 0), 0, weights / total)


@converter("com.microsoft::MoE", since=1)
def mixture_of_experts(
    x: Expr,
    logits: Expr,
    fc1: Expr,
    fc1_bias: Expr | None,
    fc2: Expr,
    fc2_bias: Expr | None = None,
    *fc3: Expr | None,
    k: int = 1,
    normalize_routing_weights: int = 0,
    **attrs: Any,
) -> Expr:
    refuse_if_set(fc3_experts_weights=fc3)
    chosen = _chosen(logits, k)
    probabilities = ops.softmax(widen(logits), axis=1)
    shares = _as_shares(ops.gather_elements(probabilities, chosen, axis=1), normalize_routing_weights)
    # Older files declare these with their last two axes swapped, and hold the same bytes.
    experts, hidden = ops.size(logits, 1), ops.size(x, -1)
    first, second = _shaped(fc1, [experts, -1, hidden]), _shaped(fc2, [experts, hidden, -1])
    return _mixed(x, (first, fc1_bias), (second, fc2_bias), chosen, shares, **attrs)


def _shaped(x: Expr, shape: list[Any]) -> Expr:
    reshaped = ops.reshape(x, shape)
    return x if reshaped.shape == x.shape else reshaped


def _dequantized(packed: Expr, scales: Expr | None, zero_points: Expr | None, bits: int) -> Expr:
    """(experts, outputs, inputs), with a scale for each output or for each block of its inputs."""
    if scales is None:
        raise ValueError("integer weights need scales")
    if provably_different(packed.shape[1], scales.shape[1]):
        raise Unsupported("its weights are laid out for an older GPU kernel")
    steps = unpacked(packed, bits)
    zero_points = zero_points and unpacked(zero_points, bits, ops.size(scales, -1))
    if scales.rank == 2:
        scales = ops.expand_dims(scales, axes=[2])
        zero_points = zero_points and ops.expand_dims(zero_points, axes=[2])
    block_size = ops.size(steps, 2) // ops.size(scales, 2)
    if not isinstance(block_size, int):
        raise Unsupported("the sizes of its weights are only known at run time")
    return block_values(steps, widen(scales), zero_points, bits, 2, block_size)


# The scales' shape gives `block_size`. `accuracy_level` allows a runtime to compute less precisely.
@converter("com.microsoft::QMoE", since=1, ignored=["accuracy_level", "block_size", "fc3_expert_weight_bits"])
def quantized_mixture_of_experts(
    x: Expr,
    logits: Expr,
    fc1: Expr,
    fc1_scales: Expr | None,
    fc1_bias: Expr | None,
    fc2: Expr,
    fc2_scales: Expr | None = None,
    fc2_bias: Expr | None = None,
    fc3: Expr | None = None,
    fc3_scales: Expr | None = None,
    fc3_bias: Expr | None = None,
    fc1_zero_points: Expr | None = None,
    fc2_zero_points: Expr | None = None,
    fc3_zero_points: Expr | None = None,
    router_weights: Expr | None = None,
    *global_scales: Expr | None,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    k: int = 1,
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    **attrs: Any,
) -> Expr:
    refuse_if_set(
        fc3_experts_weights=fc3 or fc3_scales or fc3_bias or fc3_zero_points,
        fc1_global_scale=global_scales,
        quant_type=quant_type != "int",
        weights_prepacked=weights_prepacked == 1,
    )
    chosen = _chosen(logits, k)
    if router_weights is None:
        # Unlike MoE's, this kernel's softmax is over the chosen experts, whatever the node says.
        shares: Expr = ops.softmax(ops.gather_elements(widen(logits), chosen, axis=1), axis=1)
    else:
        shares = _as_shares(ops.gather_elements(widen(router_weights), chosen, axis=1), normalize_routing_weights)
        # An expert whose share is not positive is never run.
        shares = ops.relu(shares)
    first = _dequantized(fc1, fc1_scales, fc1_zero_points, fc1_expert_weight_bits or expert_weight_bits)
    second = _dequantized(fc2, fc2_scales, fc2_zero_points, fc2_expert_weight_bits or expert_weight_bits)
    return _mixed(x, (first, fc1_bias), (second, fc2_bias), chosen, shares, **attrs)
