"""Activations, matrix products, normalisation and attention."""

import math
import string
from collections.abc import Sequence

import numpy as np

from span import ops
from span.backends.onnx_export.emitters.table import direct, emitter
from span.backends.onnx_export.operators import Site
from span.ir.dims import UNKNOWN, Dim
from span.ir.dtypes import BOOL, is_float
from span.ir.expr import Expr, const
from span.ops.dot_attention import attention_weights, scaled_query
from span.ops.indexing import lower_triangle
from span.ops.shapes import along_axis, size_product

direct(sigmoid="Sigmoid", softplus="Softplus", hard_swish="HardSwish", hard_sigmoid="HardSigmoid")
direct(leaky_relu="LeakyRelu", elu="Elu", softmax="Softmax", log_softmax="LogSoftmax")
direct(determinant="Det")


@emitter("relu")
def relu(site: Site, x: Expr) -> Expr:
    return site.node("Relu", x) if is_float(x.dtype) else ops.maximum(x, 0)


@emitter("rsqrt")
def rsqrt(site: Site, x: Expr) -> Expr:
    return site.node("Reciprocal", ops.sqrt(x))


@emitter("silu")
def silu(site: Site, x: Expr) -> Expr:
    return x * ops.sigmoid(x)


@emitter("gelu")
def gelu(site: Site, x: Expr, *, approximate: bool) -> Expr:
    return site.node("Gelu", x, approximate="tanh" if approximate else None)


@emitter("clip")
def clip(site: Site, x: Expr, low: Expr, high: Expr) -> Expr | None:
    return None if low.rank or high.rank else site.node("Clip", x, low, high)


@emitter("prelu")
def prelu(site: Site, x: Expr, slope: Expr) -> Expr | None:
    keeps_shape = site.result.shape == x.shape and all(isinstance(dim, int) for dim in slope.shape)
    return site.node("PRelu", x, slope) if keeps_shape and is_float(x.dtype) else None


@emitter("matmul")
def matmul(site: Site, a: Expr, b: Expr) -> Expr:
    # onnxruntime gives wrong numbers when it fuses a Transpose into a product with a vector.
    if a.rank == 1:
        return ops.squeeze(ops.expand_dims(a, axes=[0]) @ b, axes=[-2 if b.rank > 1 else -1])
    if b.rank == 1:
        return ops.squeeze(a @ ops.expand_dims(b, axes=[1]), axes=[-1])
    return site.node("MatMul", a, b)


@emitter("linear")
def linear(site: Site, x: Expr, weight: Expr, bias: Expr | None = None) -> Expr | None:
    return site.node("Gemm", x, weight, bias, transB=1) if x.rank == 2 and is_float(x.dtype) else None


@emitter("einsum")
def einsum(site: Site, *operands: Expr, equation: str) -> Expr | None:
    # Einsum has no bfloat16, but the MatMul of its decomposition has.
    if site.keeps_halves and site.result.dtype.name == "bfloat16":
        return None
    terms = equation.partition("->")[0].split(",")
    extents: dict[str, set[Dim]] = {}
    for term, x in zip(terms, operands, strict=True):
        for letter, dim in zip(term, x.shape, strict=True):
            extents.setdefault(letter, set()).add(dim)
    # Einsum broadcasts only under an ellipsis, and many of its readers know only small letters.
    may_broadcast = any(len(dims) > 1 or dims & {0, UNKNOWN} for dims in extents.values())
    if may_broadcast or not all(terms) or len(extents) > len(string.ascii_lowercase):
        return None
    letters = str.maketrans(dict(zip(extents, string.ascii_lowercase, strict=False)))
    return site.node("Einsum", *operands, equation=equation.translate(letters))


@emitter("batch_norm")
def batch_norm(site: Site, x: Expr, *parameters: Expr, axis: int, epsilon: float) -> Expr | None:
    return site.node("BatchNormalization", x, *parameters, epsilon=epsilon) if axis == 1 else None


def _normalise(
    op_type: str, site: Site, x: Expr, parameters: Sequence[Expr | None], axes: Sequence[int], epsilon: float
) -> Expr | None:
    """These operators work on trailing axes, and take parameters of just that shape."""
    first = x.rank - len(axes)
    if not axes or min(axes) != first or any(given and given.rank > len(axes) for given in parameters):
        return None
    shape, extent = ops.sizes(x)[first:], x.shape[first:]
    scale, *rest = (p if p is None or p.shape == extent else ops.broadcast_to(p, shape) for p in parameters)
    return site.node(op_type, x, scale or ops.full(shape, 1, x.dtype), *rest, axis=-len(axes), epsilon=epsilon)


@emitter("layer_norm")
def layer_norm(
    site: Site, x: Expr, scale: Expr | None = None, bias: Expr | None = None, *, axes: Sequence[int], epsilon: float
) -> Expr | None:
    return _normalise("LayerNormalization", site, x, [scale, bias], axes, epsilon)


@emitter("rms_norm")
def rms_norm(site: Site, x: Expr, scale: Expr | None = None, *, axes: Sequence[int], epsilon: float) -> Expr | None:
    return _normalise("RMSNormalization", site, x, [scale], axes, epsilon)


@emitter("group_norm")
def group_norm(site: Site, x: Expr, scale: Expr, bias: Expr, *, groups: int, epsilon: float) -> Expr:
    """Through InstanceNormalization, which every opset and runtime has."""
    if x.shape[1] == groups and x.rank > 2:
        return site.node("InstanceNormalization", x, scale, bias, epsilon=epsilon)
    grouped = ops.reshape(x, [ops.size(x, 0), groups, size_product(ops.sizes(x)[1:]) // groups])
    ones, zeros = const(np.ones(groups), x.dtype), const(np.zeros(groups), x.dtype)
    normal = site.node("InstanceNormalization", grouped, ones, zeros, type=grouped.type, epsilon=epsilon)
    return ops.reshape(normal, ops.shape_of(x)) * along_axis(scale, 1, x.rank) + along_axis(bias, 1, x.rank)


@emitter("attention")
def attention(
    site: Site, query: Expr, key: Expr, value: Expr, mask: Expr | None = None, *, scale: float | None, causal: bool
) -> Expr | None:
    """Finds the queries that see no key from the mask, which is far smaller than the scores."""
    if site.keeps_halves and query.dtype.itemsize == 2:
        return _half_attention(query, key, value, mask, scale, causal)
    features = query.shape[-1]
    if mask is None or not mask.rank or not isinstance(features, int) or not features:
        return None
    wide = ops.elementwise.widen
    bias = ops.where(mask, const(0, wide(query).dtype), -math.inf) if mask.dtype == BOOL else wide(mask)
    if causal:
        bias = ops.where(lower_triangle(ops.size(query, -2), ops.size(key, -2)), bias, -math.inf)
    blocked = ops.equal(ops.reduce_max(bias, axes=[-1], keepdims=True), -math.inf)
    scores = wide(query) @ wide(key).mT * (features**-0.5 if scale is None else scale)
    attended = ops.softmax(scores + ops.where(blocked, 0.0, bias), axis=-1) @ wide(value)
    return ops.cast(attended * ops.cast(ops.logical_not(blocked), attended.dtype), query.dtype)


def _half_attention(query: Expr, key: Expr, value: Expr, mask: Expr | None, scale: float | None, causal: bool) -> Expr:
    """Both products in the operands' own dtype, and only the softmax in float32."""
    scores = ops.cast(scaled_query(query, scale), query.dtype) @ key.mT
    return ops.cast(attention_weights(ops.elementwise.widen(scores), mask, causal), query.dtype) @ value
