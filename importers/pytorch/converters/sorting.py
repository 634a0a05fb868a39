"""Sorting, order statistics, searching and counting."""

from importers.pytorch.axes import flattened, reshaped, scalar_as_vector, wrap
from importers.pytorch.converters.creation import linspace
from importers.pytorch.converters.reductions import running
from importers.pytorch.promotion import Scalar, as_tensor, promoted
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import FLOAT64, INT32, INT64
from span.ir.expr import Expr, unpack
from span.ops.shapes import Size, along_axis, index_scalar


@aten("sort", ignored=["stable"])
@scalar_as_vector
def sort(x: Expr, dim: int = -1, descending: bool = False) -> list[Expr]:
    return ops.top_k(x, ops.size(x, dim), axis=dim, largest=descending)


@aten("argsort", ignored=["stable"])
def argsort(x: Expr, dim: int = -1, descending: bool = False) -> Expr:
    return sort(x, dim, descending)[1]


@aten("topk", ignored=["sorted"])
@scalar_as_vector
def topk(x: Expr, k: Size, dim: int = -1, largest: bool = True) -> list[Expr]:
    return ops.top_k(x, k, axis=dim, largest=largest)


def _pick(tensors: list[Expr], position: Expr, dim: int, keepdim: bool) -> list[Expr]:
    picked = [ops.gather_elements(x, position, axis=dim) for x in tensors]
    return [x if keepdim else ops.squeeze(x, axes=[dim]) for x in picked]


@aten("kthvalue")
@scalar_as_vector
def kth_value(x: Expr, k: Size, dim: int = -1, keepdim: bool = False) -> list[Expr]:
    last = [ops.slice_axis(result, dim, -1) for result in ops.top_k(x, k, axis=dim, largest=False)]
    return [result if keepdim else ops.squeeze(result, axes=[dim]) for result in last]


def _count_numbers(x: Expr, dim: int) -> Expr:
    return ops.reduce_sum(ops.cast(ops.equal(x, x), INT64), axes=[dim], keepdims=True)


def _median(name: str, skips_nan: bool) -> None:
    @aten(f"{name}.dim")
    @scalar_as_vector
    def along(x: Expr, dim: int, keepdim: bool = False) -> list[Expr]:
        """The lower of two middle elements. NaN sorts last."""
        numbers = _count_numbers(x, dim)
        middle = ops.maximum(numbers - 1, 0) // 2
        position = middle if skips_nan else ops.where(ops.less(numbers, ops.size(x, dim)), numbers, middle)
        return _pick(sort(x, dim), position, dim, keepdim)

    @aten(name)
    def whole(x: Expr) -> Expr:
        return along(flattened(x), 0)[0]


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


def _quantile(name: str, skips_nan: bool) -> None:
    @aten(name)
    def convert(
        x: Expr, q: Scalar, dim: int | None = None, keepdim: bool = False, interpolation: str = "linear"
    ) -> Expr:
        rows = flattened(x) if dim is None or not x.rank else ops.move_axis(x, dim, -1)
        fractions, numbers, length = as_tensor(q, x.dtype), _count_numbers(rows, -1), ops.size(rows, -1)
        ranks = flattened(fractions) * ops.cast(ops.maximum(numbers - 1, 0), x.dtype)
        if not skips_nan:
            ranks = ops.where(ops.less(numbers, length), ops.cast(index_scalar(length - 1), x.dtype), ranks)
        ordered = sort(rows)[0]

        def at(rounded: Expr) -> Expr:
            return ops.gather_elements(ordered, ops.cast(rounded, INT64), axis=-1)

        if interpolation in ("linear", "midpoint"):
            low, high = at(ops.floor(ranks)), at(ops.ceil(ranks))
            result = low + (high - low) * (0.5 if interpolation == "midpoint" else ranks - ops.floor(ranks))
        else:
            result = at({"lower": ops.floor, "higher": ops.ceil, "nearest": ops.round}[interpolation](ranks))
        gone = range(x.rank) if dim is None else [wrap(dim, x.rank)]
        kept = [1 if axis in gone else n for axis, n in enumerate(ops.sizes(x)) if keepdim or axis not in gone]
        return reshaped(ops.move_axis(result, -1, 0), [*ops.sizes(fractions), *kept])


_quantile("quantile", skips_nan=False)
_quantile("nanquantile", skips_nan=True)


@aten("searchsorted")
def search_sorted(
    sequence: Expr,
    self: Scalar,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Expr | None = None,
) -> Expr:
    """A binary search, of as many rounds as the sequence's length has bits."""
    ordered, values = promoted(sequence if sorter is None else ops.gather_elements(sequence, sorter, axis=-1), self)
    length = index_scalar(ops.size(ordered, -1))
    stops_at = ops.greater if right or side == "right" else ops.greater_equal

    def halve(low: Expr, high: Expr) -> list[Expr]:
        middle = (low + high) // 2
        at = ops.minimum(middle, length - 1)
        pivot = ops.gather(ordered, at, axis=0) if ordered.rank == 1 else ops.gather_elements(ordered, at, axis=-1)
        below = ops.logical_or(stops_at(pivot, values), ops.equal(low, high))
        return [ops.where(below, low, middle + 1), ops.where(below, middle, high)]

    bounds = [ops.full_like(values, 0, INT64), ops.broadcast_to(length, ops.sizes(values))]
    found = ops.while_loop(lambda low, high: ops.reduce_any(ops.less(low, high)), halve, bounds)[0]
    return ops.cast(found, INT32 if out_int32 else INT64)


@aten("bucketize")
def bucketize(x: Scalar, boundaries: Expr, out_int32: bool = False, right: bool = False) -> Expr:
    """There are few boundaries as a rule, so each is compared, with no loop."""
    values, edges = promoted(x, boundaries)
    stops = (ops.greater if right else ops.greater_equal)(edges, ops.expand_dims(values, axes=[-1]))
    return ops.reduce_sum(ops.cast(ops.logical_not(stops), INT32 if out_int32 else INT64), axes=[-1])


def _groups(x: Expr, dim: int | None, group: list[Expr], wants_inverse: bool, wants_counts: bool) -> list[Expr]:
    first, inverse, counts = group
    values = ops.gather(flattened(x), first, axis=0) if dim is None else ops.gather(x, first, axis=dim)
    nothing = ops.full([0], 0, INT64)
    inverse = reshaped(inverse, ops.sizes(x)) if dim is None else inverse
    return [values, inverse if wants_inverse else nothing, counts if wants_counts else nothing]


@aten("_unique2", "unique_dim", ignored=["sorted"])
def unique(x: Expr, dim: int | None = None, return_inverse: bool = False, return_counts: bool = False) -> list[Expr]:
    group = unpack(ops.unique(flattened(x) if dim is None else ops.move_axis(x, dim, 0)))
    return _groups(x, dim, group, return_inverse or dim is not None, return_counts or dim is not None)


@aten("unique_consecutive")
def unique_consecutive(
    x: Expr, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> list[Expr]:
    rows = flattened(x) if dim is None else ops.move_axis(x, dim, 0)
    positions = ops.iota(ops.size(rows, 0))
    differs = ops.not_equal(rows, ops.gather(rows, positions - 1, axis=0))
    starts = ops.logical_or(ops.reduce_any(differs, axes=range(1, rows.rank)), ops.equal(positions, 0))
    first = ops.select(ops.nonzero(starts), 1, 0)
    ends = ops.slice_axis(ops.pad(first, [0], [1], index_scalar(ops.size(rows, 0))), 0, 1)
    group = [first, ops.cumsum(ops.cast(starts, INT64), axis=0) - 1, ends - first]
    return _groups(x, dim, group, return_inverse or dim is not None, return_counts or dim is not None)


@aten("bincount")
def bincount(x: Expr, weights: Expr | None = None, minlength: Size = 0) -> Expr:
    bins = ops.maximum(ops.reduce_max(ops.cast(x, INT64)), index_scalar(minlength - 1)) + 1
    if weights is not None and weights.dtype != "float32":
        weights = ops.cast(weights, FLOAT64)
    amounts = ops.full_like(x, 1, INT64) if weights is None else weights
    return ops.scatter_elements(ops.full([bins], 0, amounts.dtype), x, amounts, axis=0, combine="add")


@aten("histc")
def histc(x: Expr, bins: int = 100, min: float = 0, max: float = 0) -> Expr:
    values = flattened(x)
    low, high = (
        (ops.reduce_min(values), ops.reduce_max(values))
        if min == max
        else (as_tensor(min, x.dtype), as_tensor(max, x.dtype))
    )
    margin = ops.cast(ops.equal(low, high), x.dtype)
    low, high = low - margin, high + margin
    inside = ops.logical_and(ops.greater_equal(values, low), ops.less_equal(values, high))
    found = ops.cast(ops.where(inside, (values - low) * bins / (high - low), 0), INT64)
    counts = ops.full([bins], 0, x.dtype)
    return ops.scatter_elements(counts, ops.minimum(found, bins - 1), ops.cast(inside, x.dtype), axis=0, combine="add")


@aten("mode")
@scalar_as_vector
def mode(x: Expr, dim: int = -1, keepdim: bool = False) -> list[Expr]:
    """The least of the most frequent values, at its last position."""
    values, order = sort(x, dim)
    positions = along_axis(ops.iota(ops.size(x, dim)), dim, x.rank)
    starts_run = ops.not_equal(values, ops.gather(values, flattened(positions) - 1, axis=dim))
    lengths = positions - running(ops.maximum, ops.where(starts_run, positions, 0), dim)
    return _pick([values, order], ops.argmax(lengths, axis=dim, keepdims=True), dim, keepdim)


@aten("histogram")
def histogram(
    x: Expr, bins: Size = 100, range: list[float] | None = None, weight: Expr | None = None, density: bool = False
) -> list[Expr]:
    values = flattened(x)
    edges = bins if isinstance(bins, Expr) and bins.rank else linspace(*_limits(values, range), bins + 1, x.dtype)
    count = ops.size(edges, 0) - 1
    found = ops.clip(search_sorted(edges, values, right=True) - 1, 0, count - 1)
    inside = ops.logical_and(
        ops.greater_equal(values, ops.select(edges, 0, 0)), ops.less_equal(values, ops.select(edges, 0, -1))
    )
    amounts = ops.cast(inside, x.dtype) if weight is None else ops.where(inside, flattened(weight), 0)
    totals = ops.scatter_elements(ops.full([count], 0, x.dtype), found, amounts, axis=0, combine="add")
    widths = ops.slice_axis(edges, 0, 1) - ops.slice_axis(edges, 0, 0, -1)
    return [totals / ops.reduce_sum(totals) / widths if density else totals, edges]


def _limits(values: Expr, given: list[float] | None) -> tuple[Expr, Expr]:
    low, high = (as_tensor(limit, values.dtype) for limit in given or (ops.reduce_min(values), ops.reduce_max(values)))
    margin, is_empty = ops.cast(ops.equal(low, high), values.dtype) / 2, ops.greater(low, high)
    return ops.where(is_empty, 0, low - margin), ops.where(is_empty, 1, high + margin)
