"""Giving each rounded weight the form in which another model has it, so that the two can be paired.

A converter may pack the projections of queries, keys and values into one product, or unpack them. It may also
dequantise only those rows of a table of embeddings that are looked up.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import accumulate, pairwise

from span import ops
from span.analysis.nodes import fixed_exprs
from span.ir.dims import Dim
from span.ir.expr import Call, Expr
from span.ir.known import concrete
from span.ir.types import TensorType, TupleType
from span.module import Module
from span.passes.rewriting import Rewriter, rewrite

_ON_THE_WAY = frozenset({"reshape", "transpose", "add", "cast"})


def has_block_weights(mod: Module) -> bool:
    """Whether it has weights that are quantised in blocks, as those of language models are."""
    return any(isinstance(x, Call) and x.op is ops.dequantize and x.attrs["block_size"] for x in mod.exprs())


def unpacked(mod: Module) -> Module:
    """It computes the same, with a product for each part of a packed one, and with its tables dequantised whole."""
    exprs = mod.exprs()
    fixed, users = fixed_exprs(exprs), defaultdict(list)
    for expr in (expr for expr in exprs if not (isinstance(expr, Call) and expr.op.shape_value)):
        for operand in expr.operands:
            users[operand].append(expr)

    def rule(expr: Expr, rewriter: Rewriter) -> Expr | None:
        original = rewriter.original
        if not isinstance(expr, Call) or original in fixed or original not in users:
            return None
        if expr.op is ops.dequantize:
            return _whole_lookup(expr, fixed)
        if expr.label in ("linear", "matmul") and original.operands[1] in fixed and expr.args[1].rank == 2:
            return _in_parts(expr, _shares(original, users))
        return None

    return rewrite(mod, rule, keep_types=False)


def _shares(product: Expr, users: Mapping[Expr, Sequence[Expr]]) -> list[int]:
    """The sizes of the parts that the product's result is cut into, in any unit."""
    value = product
    while len(users[value]) == 1 and users[value][0].label in _ON_THE_WAY:
        value = users[value][0]
    cuts = [user for user in users[value] if isinstance(user, Call) and user.label in ("split", "slice")]
    if not cuts or len(cuts) < len(users[value]):
        return []
    axis, sizes = _cut_sizes(cuts)
    # Only the features are cut, which are the last axis or have been divided into heads.
    is_of_features = axis % value.rank == value.rank - 1 or value.rank > product.rank
    known = [size for size in sizes if isinstance(size, int)]
    return known if is_of_features and known == sizes and sum(known) == value.shape[axis] else []


def _cut_sizes(cuts: Sequence[Call]) -> tuple[int, list[Dim]]:
    """The axis of one split or of several slices, and the sizes along it in their order."""
    if isinstance(parts := cuts[0].type, TupleType):
        axis = cuts[0].attrs["axis"]
        return axis, [part.shape[axis] for part in parts.fields if isinstance(part, TensorType)]
    starts = {cut: start.item() for cut in cuts if (start := concrete(cut.args[1])) is not None and start.size == 1}
    axis = cuts[0].attrs["axes"][0]
    return axis, [cut.shape[axis] for cut in sorted(starts, key=starts.__getitem__) if cut.label == "slice"]


def _in_parts(product: Call, shares: Sequence[int]) -> Expr | None:
    x, weight, *bias = product.args
    axis = 0 if product.op is ops.linear else 1
    features = weight.shape[axis]
    if len(shares) < 2 or not isinstance(features, int) or not all(shares) or features % sum(shares):
        return None
    parts = []
    for start, stop in pairwise(edge * features // sum(shares) for edge in accumulate(shares, initial=0)):
        own = [ops.slice_axis(weight, axis, start, stop), *(ops.slice_axis(one, 0, start, stop) for one in bias)]
        parts.append(product.op(x, *own))
        # Each is a result of the node, so that each gets a row beside the other model's own product.
        if product.span is not None:
            parts[-1].span = product.span.named(product.span.source_name)
    return ops.concat(parts, axis=product.rank - 1)


def _takes_rows(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op is ops.gather and expr.attrs["axis"] == 0


def _whole_lookup(rows: Call, fixed: Container[Expr]) -> Expr | None:
    lookups = [arg.operands[0] if arg.label == "cast" else arg for arg in rows.args if arg.rank]
    if len(lookups) < 2 or rows.attrs["axis"] % rows.rank != rows.rank - 1 or not all(map(_takes_rows, lookups)):
        return None
    tables, indices = [x.operands[0] for x in lookups], {x.operands[1] for x in lookups}
    if len(indices) > 1 or not all(table in fixed and table.rank == 2 for table in tables):
        return None
    steps, scales, zero_points = [*tables, rows.args[2]][:3]
    whole = ops.dequantize(ops.cast(steps, zero_points.dtype), scales, zero_points, **{**rows.attrs, "axis": 1})
    return ops.gather(whole, indices.pop(), axis=0)
