"""Matrix products and distances."""

import itertools
import string
from collections.abc import Mapping
from typing import Any

from importers.common.diagonals import diagonal_part
from importers.common.nodes import Unsupported
from importers.pytorch.axes import broadcast_all
from importers.pytorch.converters.arithmetic import add, multiply
from importers.pytorch.converters.reductions import sum_, vector_norm
from importers.pytorch.memory.aliasing import Aliasing
from importers.pytorch.promotion import Scalar, as_tensor, promoted
from importers.pytorch.table import aten
from span import ops
from span.ir.attributes import normal_axes
from span.ir.dtypes import INT64, DType, is_float
from span.ir.expr import Expr, const
from span.ops.shapes import Size, along_axis


@aten("linear")
def linear(x: Expr, weight: Expr, bias: Expr | None = None) -> Expr:
    if weight.rank == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return ops.linear(x, weight, bias)
    product = x @ (weight.mT if weight.rank > 1 else weight)
    return product if bias is None else product + bias


@aten("matmul", "linalg_matmul")
def matmul(x: Expr, other: Expr) -> Expr:
    return x @ other


aten("mm", "bmm")(lambda x, mat2: x @ mat2)
aten("mv")(lambda x, vec: x @ vec)
aten("dot")(lambda x, tensor: x @ tensor)


@aten("transformers::grouped_mm_fallback")
def rows_by_group(x: Expr, weight: Expr, offs: Expr) -> Expr:
    """Each run of rows times its own matrix, as in a mixture of experts. `offs` are the ends of the runs."""
    count, rows = weight.shape[0], ops.size(x, 0)
    if not isinstance(count, int):
        raise Unsupported("the number of its groups must be known at import")
    ends: list[Size] = [0, *(ops.select(ops.cast(offs, INT64), 0, group) for group in range(count))]
    runs = enumerate(itertools.pairwise(ends))
    products = [ops.slice_axis(x, 0, start, end) @ ops.select(weight, 0, group) for group, (start, end) in runs]
    return ops.reshape(ops.pad(ops.concat(products, 0), [0, 0], [rows - ends[-1], 0]), [rows, ops.size(weight, 2)])


@aten("_grouped_mm")
def grouped_mm(x: Expr, mat2: Expr, offs: Expr | None = None, out_dtype: DType | None = None) -> Expr:
    if mat2.rank != 3 or x.rank != (3 if offs is None else 2):
        raise Unsupported("it is only supported with a matrix for each group")
    x, mat2 = (ops.cast(operand, x.dtype if out_dtype is None else out_dtype) for operand in (x, mat2))
    return x @ mat2 if offs is None else rows_by_group(x, mat2, offs)


def _accumulated(x: Expr, product: Expr, beta: Scalar, alpha: Scalar) -> Expr:
    """With `beta` 0, `x` is not read, so that NaN in it does not spread."""
    scaled = product if alpha == 1 else multiply(product, as_tensor(alpha, product.dtype))
    return scaled if beta == 0 else add(scaled, x, beta)


@aten("addmm")
def addmm(x: Expr, mat1: Expr, mat2: Expr, beta: Scalar = 1, alpha: Scalar = 1) -> Expr:
    return _accumulated(x, mat1 @ mat2, beta, alpha)


@aten("addmv")
def addmv(x: Expr, mat: Expr, vec: Expr, beta: Scalar = 1, alpha: Scalar = 1) -> Expr:
    return _accumulated(x, mat @ vec, beta, alpha)


@aten("baddbmm")
def baddbmm(x: Expr, batch1: Expr, batch2: Expr, beta: Scalar = 1, alpha: Scalar = 1) -> Expr:
    return _accumulated(x, batch1 @ batch2, beta, alpha)


@aten("addbmm")
def addbmm(x: Expr, batch1: Expr, batch2: Expr, beta: Scalar = 1, alpha: Scalar = 1) -> Expr:
    return _accumulated(x, ops.reduce_sum(batch1 @ batch2, axes=[0]), beta, alpha)


@aten("outer", "ger")
def outer(x: Expr, vec2: Expr) -> Expr:
    return multiply(along_axis(x, 0, 2), vec2)


@aten("addr")
def addr(x: Expr, vec1: Expr, vec2: Expr, beta: Scalar = 1, alpha: Scalar = 1) -> Expr:
    return _accumulated(x, outer(vec1, vec2), beta, alpha)


def _einsum_aliasing(arguments: Mapping[str, Any]) -> Aliasing | None:
    """With one operand and nothing to add up, torch only permutes it and takes diagonals."""
    if len(arguments["tensors"]) != 1:
        return None
    given, arrow, kept = arguments["equation"].replace(" ", "").partition("->")
    letters = given.replace("...", "")
    if not arrow:
        return "view" if len(set(letters)) == len(letters) else None
    keeps_ellipsis = "..." in kept or arguments["tensors"][0].rank == len(letters)
    return "view" if set(letters) <= set(kept) and keeps_ellipsis else None


@aten("einsum", aliasing=_einsum_aliasing, ignored=["path"])
def einsum(equation: str, tensors: list[Expr]) -> Expr:
    if not is_float(tensors[0].dtype) and tensors[0].dtype.itemsize < INT64.itemsize:
        raise Unsupported("whether narrow integers add up in int64 depends on torch's order of contraction")
    return ops.einsum(*tensors, equation=equation)


@aten("tensordot")
def tensordot(x: Expr, other: Expr, dims_self: list[int], dims_other: list[int]) -> Expr:
    left, right = string.ascii_lowercase[: x.rank], list(string.ascii_uppercase[: other.rank])
    for a, b in zip(normal_axes(dims_self, x.rank), normal_axes(dims_other, other.rank), strict=True):
        right[b] = left[a]
    kept = [letter for letter in (*left, *right) if (letter in left) != (letter in right)]
    return ops.einsum(x, other, equation=f"{left},{''.join(right)}->{''.join(kept)}")


@aten("bilinear")
def bilinear(input1: Expr, input2: Expr, weight: Expr, bias: Expr | None = None) -> Expr:
    product = ops.einsum(input1, weight, input2, equation="...i,oij,...j->...o")
    return product if bias is None else product + bias


@aten("cdist", "_cdist_forward", "_euclidean_dist", ignored=["compute_mode"])
def cdist(x1: Expr, x2: Expr, p: float = 2.0) -> Expr:
    return vector_norm(ops.expand_dims(x1, axes=[-2]) - ops.expand_dims(x2, axes=[-3]), p, -1)


@aten("pdist", "_pdist_forward")
def pdist(x: Expr, p: float = 2.0) -> Expr:
    count = ops.size(x, 0)
    pairs = ops.nonzero(ops.less(along_axis(ops.iota(count), 0, 2), ops.iota(count)))
    return ops.gather_nd(cdist(x, x, p), ops.reshape(pairs, [count * (count - 1) // 2, 2]))


@aten("cosine_similarity")
def cosine_similarity(x1: Expr, x2: Expr, dim: int = 1, eps: float = 1e-8) -> Expr:
    a, b = (x / ops.maximum(vector_norm(x, 2, dim, True), eps) for x in broadcast_all(*promoted(x1, x2)))
    return sum_(a * b, dim)


@aten("linalg_cross")
def cross(x: Expr, other: Expr, dim: int = -1) -> Expr:
    def turned(vectors: Expr, by: int) -> Expr:
        return ops.gather(vectors, const([(axis + by) % 3 for axis in range(3)]), axis=dim)

    return turned(x, 1) * turned(other, 2) - turned(x, 2) * turned(other, 1)


@aten("inner")
def inner(x: Expr, other: Expr) -> Expr:
    return tensordot(x, other, [-1], [-1]) if x.rank and other.rank else multiply(x, other)


@aten("kron")
def kronecker(x: Expr, other: Expr) -> Expr:
    rank = max(x.rank, other.rank)
    outer_sizes, inner_sizes = ([*[1] * (rank - t.rank), *ops.sizes(t)] for t in (x, other))
    blocks = multiply(
        ops.reshape(x, [n for size in outer_sizes for n in (size, 1)]),
        ops.reshape(other, [n for size in inner_sizes for n in (1, size)]),
    )
    return ops.reshape(blocks, [a * b for a, b in zip(outer_sizes, inner_sizes, strict=True)])


@aten("trace")
def trace(x: Expr) -> Expr:
    return sum_(diagonal_part(x))
