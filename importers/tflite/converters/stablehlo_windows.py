"""StableHLO's general padding, reductions, gather and scatter, which models from JAX and PyTorch bring along."""

from collections.abc import Callable, Sequence
from typing import Any

from importers.common.nodes import Unsupported
from importers.tflite.converters.table import converter, plain
from importers.tflite.nodes import Node
from span import ops
from span.ir.dtypes import BOOL, INT64
from span.ir.expr import Expr
from span.ops.shapes import along_axis, size_product, vector_sizes

# What a body of one operator does to two values, by the name that REDUCE_WINDOW has for it.
_BODIES = {"ADD": "ADD", "AND": "ALL", "MAXIMUM": "MAXIMUM", "MINIMUM": "MINIMUM", "MUL": "MUL", "MULTIPLY": "MUL"}
_REDUCERS: dict[str, tuple[Callable[..., Expr], Callable[..., Expr]]] = {
    "ADD": (ops.reduce_sum, ops.add),
    "ALL": (ops.reduce_all, ops.logical_and),
    "ANY": (ops.reduce_any, ops.logical_or),
    "MAXIMUM": (ops.reduce_max, ops.maximum),
    "MINIMUM": (ops.reduce_min, ops.minimum),
    "MUL": (ops.reduce_prod, ops.multiply),
}
_COMBINE: dict[str | None, Any] = {None: "replace", "ADD": "add", "MAXIMUM": "max", "MINIMUM": "min", "MUL": "multiply"}


def _body(node: Node, index: int) -> str | None:
    """The reduction that a subgraph is, or None if it just returns its second input."""
    graph = node.graphs.model.subgraph(index)
    if not graph.operators and graph.outputs == graph.inputs[1:]:
        return None
    if len(graph.operators) == 1:
        only = graph.operators[0]
        name = only.op_type.removeprefix("STABLEHLO_").removeprefix("LOGICAL_")
        unfused = only.options.get("fused_activation_function", "NONE") == "NONE"
        if unfused and set(only.inputs) == set(graph.inputs) and name in (*_BODIES, "OR"):
            return _BODIES.get(name, "ANY")
    raise Unsupported("its body must be a single sum, product, maximum, minimum or logical operator")


def _dilated(x: Expr, gaps: Sequence[Any], value: Expr) -> Expr:
    """`x` with `gaps[axis]` copies of `value` between neighbours."""
    for axis, gap in enumerate(gaps):
        if gap != 0:
            positions = ops.iota((ops.size(x, axis) - 1) * (gap + 1) + 1)
            original = along_axis(ops.equal(positions % (gap + 1), 0), axis, x.rank)
            x = ops.where(original, ops.gather(x, positions // (gap + 1), axis=axis), value)
    return x


def _padded(x: Expr, low: Sequence[int], high: Sequence[int], gaps: Sequence[int], value: Expr) -> Expr:
    value = ops.reshape(value, []) if value.rank else value
    x = _dilated(x, gaps, value)
    return ops.pad(x, low, high, value) if any((*low, *high)) else x


@converter("DILATE")
def dilate(x: Expr, dilations: Expr, value: Expr) -> Expr:
    return _dilated(x, [step - 1 for step in vector_sizes(dilations)], ops.reshape(value, []))


@converter("STABLEHLO_PAD")
def pad(
    x: Expr, value: Expr, *, edge_padding_low: list[int], edge_padding_high: list[int], interior_padding: list[int]
) -> Expr:
    return _padded(x, edge_padding_low, edge_padding_high, interior_padding, value)


def _reducer(function: str | None, x: Expr) -> tuple[Callable[..., Expr], Callable[..., Expr]]:
    """The op along axes, and the op between two tensors."""
    if function not in _REDUCERS or (function in ("ALL", "ANY")) != (x.dtype == BOOL):
        raise Unsupported(f"the reduction {function} of {x.dtype} is not supported")
    return _REDUCERS[function]


@plain("STABLEHLO_REDUCE")
def reduce_(x: Expr, start: Expr, *others: Expr, dimensions: list[int], body_subgraph_index: int, node: Node) -> Expr:
    if others:
        raise Unsupported("it reduces several tensors together")
    reduce, combine = _reducer(_body(node, body_subgraph_index), x)
    return combine(reduce(x, axes=dimensions), ops.reshape(start, []))


def _reduced_windows(x: Expr, start: Expr, function: str | None, geometry: Sequence[Sequence[Any]]) -> Expr:
    """`geometry` is the window's sizes, strides and dilations. Each of the reductions separates by axis."""
    reduce, combine = _reducer(function, x)
    for axis, (size, stride, dilation) in enumerate(zip(*geometry, strict=True)):
        if (size, stride) != (1, 1):
            firsts = ops.iota((ops.size(x, axis) - (size - 1) * dilation - 1) // stride + 1) * stride
            taps = ops.expand_dims(firsts, axes=[1]) + ops.iota(size) * dilation
            x = reduce(ops.gather(x, taps, axis=axis), axes=[axis + 1])
    return combine(x, ops.reshape(start, []))


@plain("REDUCE_WINDOW")
def reduce_window(x: Expr, start: Expr, *geometry: Expr, reduce_function: str) -> Expr:
    return _reduced_windows(x, start, reduce_function, [vector_sizes(vector) for vector in geometry])


@plain("STABLEHLO_REDUCE_WINDOW")
def stablehlo_reduce_window(
    x: Expr,
    start: Expr,
    *,
    window_dimensions: list[int],
    window_strides: list[int],
    base_dilations: list[int],
    window_dilations: list[int],
    padding: list[int],
    body_subgraph_index: int,
    node: Node,
) -> Expr:
    x = _padded(x, padding[::2], padding[1::2], [step - 1 for step in base_dilations], start)
    geometry = window_dimensions, window_strides or [1] * x.rank, window_dilations or [1] * x.rank
    return _reduced_windows(x, start, _body(node, body_subgraph_index), geometry)


def _starts(indices: Expr, vector_axis: int, axes: Sequence[int]) -> tuple[int, dict[int, Expr]]:
    """The rank of the batch of index vectors, and each one's start on the axes that they name."""
    indices = ops.cast(indices, INT64)
    if vector_axis == indices.rank:
        return indices.rank, {axes[0]: indices}
    return indices.rank - 1, {axis: ops.select(indices, vector_axis, at) for at, axis in enumerate(axes)}


def _coordinates(
    x: Expr, starts: dict[int, Expr], windows: dict[int, tuple[int, Any]], rank: int
) -> tuple[list[Expr], list[Any]]:
    """For each element of the slices, its position on each axis of `x`; and the slices' shape.

    `windows` gives, for an axis of `x`, the axis of the slices that walks it and how far.
    """
    walking = dict(windows.values())
    batch = iter(ops.sizes(next(iter(starts.values()))))
    shape = [walking[at] if at in walking else next(batch) for at in range(rank)]
    positions = []
    for axis in range(x.rank):
        terms: list[Expr] = [ops.expand_dims(starts[axis], axes=list(walking))] if axis in starts else []
        terms += [along_axis(ops.iota(windows[axis][1]), windows[axis][0], rank)] if axis in windows else []
        positions.append(sum(terms[1:], terms[0]) if terms else ops.full([], 0, INT64))
    return positions, shape


def _stacked(positions: Sequence[Expr], shape: Sequence[Any]) -> Expr:
    return ops.stack([ops.broadcast_to(position, shape) for position in positions], -1)


@converter("STABLEHLO_GATHER", ignored=["indices_are_sorted"])
def gather(
    x: Expr,
    indices: Expr,
    *,
    offset_dims: list[int],
    collapsed_slice_dims: list[int],
    start_index_map: list[int],
    index_vector_dim: int,
    slice_sizes: list[int],
) -> Expr:
    """Starts are clamped so that each slice fits."""
    batch_rank, starts = _starts(indices, index_vector_dim, start_index_map)
    starts = {axis: ops.clip(start, 0, ops.size(x, axis) - slice_sizes[axis]) for axis, start in starts.items()}
    kept = [axis for axis in range(x.rank) if axis not in collapsed_slice_dims]
    windows = {axis: (at, slice_sizes[axis]) for axis, at in zip(kept, offset_dims, strict=True)}
    return ops.gather_nd(x, _stacked(*_coordinates(x, starts, windows, batch_rank + len(kept))))


@plain("STABLEHLO_SCATTER", ignored=["indices_are_sorted", "unique_indices"])
def scatter(
    x: Expr,
    indices: Expr,
    updates: Expr,
    *,
    update_window_dims: list[int],
    inserted_window_dims: list[int],
    scatter_dims_to_operand_dims: list[int],
    index_vector_dim: int,
    update_computation_subgraph_index: int,
    node: Node,
) -> Expr:
    """An update that falls outside is dropped, by way of one spare element past the end."""
    function = _body(node, update_computation_subgraph_index)
    if function not in _COMBINE:
        raise Unsupported("its body must not be a logical operator")
    kept = [axis for axis in range(x.rank) if axis not in inserted_window_dims]
    windows = {axis: (at, ops.size(updates, at)) for axis, at in zip(kept, update_window_dims, strict=True)}
    _, starts = _starts(indices, index_vector_dim, scatter_dims_to_operand_dims)
    positions, shape = _coordinates(x, starts, windows, updates.rank)
    flat, inside, sizes = ops.full(shape, 0, INT64), ops.full([], True, BOOL), ops.sizes(x)
    for position, size in zip(positions, sizes, strict=True):
        flat = flat * size + position
        inside = ops.logical_and(inside, ops.equal(position, ops.clip(position, 0, size - 1)))
    targets = ops.expand_dims(ops.where(inside, flat, size_product(sizes)), axes=[-1])
    written = ops.scatter_nd(ops.pad(ops.reshape(x, [-1]), [0], [1]), targets, updates, combine=_COMBINE[function])
    return ops.reshape(ops.slice_axis(written, 0, 0, -1), sizes)
