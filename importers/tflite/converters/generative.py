"""The custom operators that litert-torch and ai-edge-quantizer write into language models."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from importers.common.builder import Builder
from importers.common.nodes import Unsupported
from importers.common.stablehlo import dynamic_update_slice
from importers.tflite.converters.table import converter, plain
from importers.tflite.nodes import Node
from span import ops
from span.ir.dtypes import INT64, is_float
from span.ir.expr import Expr, const
from span.ops.shapes import along_axis, index_scalar, size_product

# A Hadamard matrix is a Kronecker product of smaller ones, so none has to be larger than this.
_LARGEST_HADAMARD = 64


def _repeated_heads(x: Expr, like: Expr) -> Expr:
    """Each head along axis 1, once for every head of `like` that shares it."""
    if x.shape[1] in (1, like.shape[1]):
        return x
    return ops.gather(x, ops.iota(ops.size(like, 1)) // (ops.size(like, 1) // ops.size(x, 1)), axis=1)


@plain("odml.scaled_dot_product_attention")
def attention(query: Expr, key: Expr, value: Expr, mask: Expr, *, scale: float = 0) -> Expr:
    """The operands are (batch, length, heads, features). The mask is added, and has its heads first."""
    query, key, value = (ops.move_axis(x, 2, 1) for x in (query, key, value))
    key, value = _repeated_heads(key, query), _repeated_heads(value, query)
    return ops.move_axis(ops.attention(query, key, value, mask, scale=scale if scale > 0 else None), 1, 2)


@plain("odml.update_external_kv_cache", ignored=["kv_cache_max"])
def update_external_cache(keys: Expr, values: Expr, positions: Expr, new_keys: Expr, new_values: Expr) -> list[Expr]:
    """The entries end where the positions first fall: the rest is padding, which repeats the last entry's write."""
    at = ops.iota(ops.size(positions, 0))
    fallen = ops.less(positions, ops.gather(positions, ops.maximum(at - 1, 0), axis=0))
    count = ops.reduce_min(ops.where(fallen, at, ops.size(positions, 0)), axes=[0])
    used = ops.minimum(at, count - 1)
    targets = ops.expand_dims(ops.cast(ops.gather(positions, used, axis=0), INT64), axes=[1])
    return [
        ops.move_axis(
            ops.scatter_nd(ops.move_axis(old, 1, 0), targets, ops.move_axis(ops.gather(new, used, axis=1), 1, 0)), 0, 1
        )
        for old, new in ((keys, new_keys), (values, new_values))
    ]


@plain("odml.update_kv_cache", ignored=["num_layers"])
def update_cache(
    positions: Expr, *entries: Expr, kv_cache_max: int = 0, layer_index: int = 0, node: Node, builder: Builder
) -> list[Expr]:
    """The cache is state. Once it is full, it slides on, and drops its oldest entries."""
    resources, capacity = node.graphs.resources, kv_cache_max if kv_cache_max > 0 else 2048
    start, length = index_scalar(ops.select(positions, 0, 0)), ops.size(positions, 0)
    window = resources.variable(node.op_type, f"kv_cache_{layer_index}_start")
    old_first = resources.read_or_zeros(window, (), INT64)
    shift = ops.clip(start + length - capacity - old_first, 0, capacity)
    slot = start - old_first - shift
    fits = ops.logical_and(ops.greater_equal(slot, 0), ops.less_equal(slot + length, capacity))
    builder.require(fits, "the positions lie outside the cache's window")
    resources.assign(window, old_first + shift)
    moved = ops.iota(capacity) + shift
    sources = ops.where(ops.less(moved, capacity), moved, ops.iota(capacity))
    results = []
    for name, new in zip(("keys", "values"), entries, strict=True):
        cache = resources.variable(node.op_type, f"kv_cache_{layer_index}_{name}")
        old = resources.read_or_zeros(cache, (new.shape[0], capacity, *new.shape[2:]), new.dtype)
        results.append(dynamic_update_slice(ops.gather(old, sources, axis=1), new, [0, slot, 0, 0]))
        resources.assign(cache, results[-1])
    return results


@converter("moe", ignored=["hidden_dim", "renormalized_top_weights"])
def mixture_of_experts(
    x: Expr,
    shares: Expr,
    chosen: Expr,
    *parameters: Expr,
    num_experts: int,
    num_active_experts: int,
    model_dim: int,
    activation: str,
    weight_type: str,
) -> Expr:
    """Gated feed-forward experts. A weight is (outputs, experts, 1, inputs), and its scales follow an int8 one."""
    if weight_type not in ("fp32", "int8") or activation not in ("gelu", "gelu_tanh"):
        raise Unsupported(f"experts with {weight_type} weights and the activation {activation} are not supported")
    *weights, expert_scales = parameters
    chosen = ops.reshape(chosen, [-1, num_active_experts])

    def layer(number: int, rows: Expr) -> Expr:
        """Only the chosen experts' weights become floats."""
        stored = weights[2 * number : 2 * number + 2] if weight_type == "int8" else [weights[number]]
        picked = (ops.gather(ops.move_axis(ops.squeeze(part, axes=[2]), 1, 0), chosen, axis=0) for part in stored)
        return rows @ functools.reduce(ops.multiply, (ops.cast(part, x.dtype) for part in picked)).mT

    if is_float(weights[0].dtype) != (weight_type == "fp32"):
        raise Unsupported(f"its weights are {weights[0].dtype}, though its options say {weight_type}")
    tokens = ops.reshape(x, [-1, 1, 1, model_dim])
    results = layer(2, ops.gelu(layer(0, tokens), approximate=activation == "gelu_tanh") * layer(1, tokens))
    factors = ops.gather(ops.reshape(expert_scales, [num_experts]), chosen, axis=0) * ops.reshape(
        shares, ops.sizes(chosen)
    )
    return ops.reshape(ops.reduce_sum(results * ops.expand_dims(factors, axes=[2, 3]), axes=[1]), ops.sizes(x))


@plain("gated_delta_update", ignored=["mode", "state_dtype"])
def gated_delta_update(query: Expr, key: Expr, value: Expr, beta: Expr, decay: Expr, state: Expr) -> list[Expr]:
    """Linear attention over (batch, heads, time, features). Each step moves what a key recalls towards its value."""
    series = [_repeated_heads(query, value), _repeated_heads(key, value), value, beta, ops.exp(decay)]
    query, key, value, beta, kept = (ops.move_axis(ops.cast(x, state.dtype), 2, 0) for x in series)

    def step(time: Expr, outputs: Expr, memory: Expr) -> list[Expr]:
        q, k, v = (ops.expand_dims(ops.select(x, 0, time), axes=[2]) for x in (query, key, value))
        rate, factor = (ops.expand_dims(ops.select(x, 0, time), axes=[2, 3]) for x in (beta, kept))
        memory = memory * factor
        memory = memory + k.mT * ((v - k @ memory) * rate)
        return [time + 1, ops.scatter_nd(outputs, ops.reshape(time, [1]), ops.squeeze(q @ memory, axes=[2])), memory]

    length = ops.size(value, 0)
    _, outputs, state = ops.while_loop(
        lambda time, *_: ops.less(time, length), step, [const(0), ops.full_like(value, 0), state]
    )
    return [ops.move_axis(outputs, 0, 2), state]


@plain("gdn_tril_inv")
def unit_triangular_inverse(x: Expr) -> Expr:
    """The inverse of `1 - x`, for a strictly lower triangular `x`, by forward substitution."""
    length = ops.size(x, -1)
    rows = along_axis(ops.iota(length), x.rank - 2, x.rank)

    def step(at: Expr, done: Expr) -> list[Expr]:
        row = ops.expand_dims(ops.select(x, -2, at), axes=[-2])
        return [at + 1, ops.where(ops.equal(rows, at), row + row @ done, done)]

    _, lower = ops.while_loop(lambda at, _: ops.less(at, length), step, [const(1), x])
    return lower + ops.cast(ops.equal(rows, ops.iota(length)), x.dtype)


@plain("aeq.hadamard_rotation")
def hadamard_rotation(x: Expr, *, hadamard_size: int, random_binary_vector: Sequence[int]) -> Expr:
    """The orthonormal Walsh-Hadamard transform of each run of that many features."""
    if hadamard_size.bit_count() != 1:
        raise ValueError("its size must be a power of two")
    if set(random_binary_vector) != {1}:
        raise Unsupported(
            "its signs must all be 1, as ai-edge-quantizer writes them: LiteRT's releases differ on others"
        )
    runs = size_product(ops.sizes(x)) // hadamard_size
    result: Expr = x * (1 / math.sqrt(hadamard_size))
    done = 1
    while done < hadamard_size:
        side = min(hadamard_size // done, _LARGEST_HADAMARD)
        matrix = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * (side.bit_length() - 1))
        result = const(matrix, x.dtype) @ ops.reshape(result, [runs * (hadamard_size // (side * done)), side, done])
        done *= side
    return ops.reshape(result, ops.sizes(x))
