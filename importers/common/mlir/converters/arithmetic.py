"""Elementwise operations, products, normalisation, linear algebra and random numbers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from importers.common import stablehlo
from importers.common.mlir.converters import idioms
from importers.common.mlir.converters.table import converter
from importers.common.mlir.nodes import Operation
from importers.common.nodes import Unsupported
from importers.common.static import static_ints
from span import ops
from span.ir.dims import provably_equal
from span.ir.expr import Call, Expr
from span.ops.shapes import Size, vector_sizes

_IDIOMS: dict[str, Callable[..., Expr | None]] = {"divide": idioms.logistic, "select": idioms.floor_divide}


def _unbroadcast(operands: Sequence[Expr], node: Operation) -> list[Expr]:
    """StableHLO spells out every broadcast. Our ops broadcast, so one is needed only if nothing else has the shape."""
    kept = list(operands)
    broadcasts = [at for at, x in enumerate(operands) if _is_broadcast(x) and node.type.shape]
    for at in sorted(broadcasts, key=lambda at: operands[at].operands[0].rank):
        while _is_broadcast(kept[at]) and _covered(operands[at], [*kept[:at], kept[at].operands[0], *kept[at + 1 :]]):
            kept[at] = kept[at].operands[0]
    return kept


def _is_broadcast(x: Expr) -> bool:
    return isinstance(x, Call) and x.label == "broadcast_to"


def _covered(x: Expr, operands: Sequence[Expr]) -> bool:
    """Whether some operand has each of the axes of `x` in full."""
    return all(
        any(other.rank >= -axis and provably_equal(other.shape[axis], x.shape[axis]) for other in operands)
        for axis in range(-x.rank, 0)
    )


@converter(*(f"stablehlo.{name}" for name in stablehlo.ELEMENTWISE))
def elementwise(*operands: Expr, node: Operation) -> Expr:
    name, kept = node.op_type.removeprefix("stablehlo."), _unbroadcast(operands, node)
    return (name in _IDIOMS and _IDIOMS[name](*kept)) or stablehlo.ELEMENTWISE[name](*kept)


@converter("stablehlo.compare")
def compare(*operands: Expr, comparison_direction: str, compare_type: str = "NOTYPE", node: Operation) -> Expr:
    lhs, rhs = _unbroadcast(operands, node)
    return stablehlo.compare(lhs, rhs, comparison_direction=comparison_direction, compare_type=compare_type)


@converter("stablehlo.convert")
def convert(operand: Expr, *, node: Operation) -> Expr:
    return stablehlo.convert(operand, dtype=node.dtype)


@converter("stablehlo.bitcast_convert")
def bitcast_convert(operand: Expr, *, node: Operation) -> Expr:
    return stablehlo.bitcast_convert(operand, dtype=node.dtype)


@converter("stablehlo.dot_general")
def dot_general(lhs: Expr, rhs: Expr, *, node: Operation, **dimensions: Any) -> Expr:
    return stablehlo.dot_general(lhs, rhs, **dimensions, dtype=node.dtype)


@converter("stablehlo.dot")
def dot(lhs: Expr, rhs: Expr, *, node: Operation) -> Expr:
    return stablehlo.dot_general(
        lhs,
        rhs,
        lhs_batching_dimensions=(),
        rhs_batching_dimensions=(),
        lhs_contracting_dimensions=[lhs.rank - 1],
        rhs_contracting_dimensions=[0],
        dtype=node.dtype,
    )


@converter("stablehlo.einsum", "stablehlo.unary_einsum")
def einsum(*operands: Expr, einsum_config: str, node: Operation) -> Expr:
    return ops.einsum(*(ops.cast(x, node.dtype) for x in operands), equation=einsum_config)


@converter("stablehlo.convolution")
def convolution(lhs: Expr, rhs: Expr, *, node: Operation, **attrs: Any) -> Expr:
    return stablehlo.convolution(lhs, rhs, **attrs, dtype=node.dtype)


@converter("stablehlo.dynamic_conv")
def dynamic_conv(lhs: Expr, rhs: Expr, padding: Expr, *, node: Operation, **attrs: Any) -> Expr:
    return stablehlo.convolution(lhs, rhs, **attrs, padding=size_pairs(padding), dtype=node.dtype)


def size_pairs(matrix: Expr) -> list[tuple[Size, Size]]:
    flat = vector_sizes(ops.reshape(matrix, [-1]))
    return list(zip(flat[::2], flat[1::2], strict=True))


@converter("stablehlo.rng_bit_generator", "stablehlo.dynamic_rng_bit_generator")
def rng_bit_generator(state: Expr, sizes: Expr | None = None, *, rng_algorithm: str, node: Operation) -> list[Expr]:
    """XLA lays the two words of a Threefry block along the first axis of even size, or else along the longest."""
    dtype, declared = node.tensor(1).dtype, node.tensor(1).static_shape
    if (shape := declared if sizes is None else static_ints(sizes, "the shape of the bits")) is None:
        raise Unsupported("its result's shape must be static")
    generate = functools.partial(stablehlo.rng_bit_generator, state, rng_algorithm=rng_algorithm, dtype=dtype)
    if rng_algorithm != "THREE_FRY" or dtype.itemsize != 4 or len(shape) < 2:
        return generate(shape=shape)
    axis = next((axis for axis, size in enumerate(shape) if size % 2 == 0), shape.index(max(shape)))
    before, pairs, after = shape[:axis], -(-shape[axis] // 2), shape[axis + 1 :]
    state, blocks = generate(shape=[*before, pairs, *after, 2])
    bits = ops.reshape(ops.move_axis(blocks, -1, axis + 1), [*before, 2 * pairs, *after])
    return [state, ops.slice_axis(bits, axis, 0, shape[axis])]


_AS_THEY_ARE: list[Callable[..., Any]] = [
    stablehlo.batch_norm_grad,
    stablehlo.batch_norm_inference,
    stablehlo.batch_norm_training,
    stablehlo.cholesky,
    stablehlo.fft,
    stablehlo.reduce_precision,
    stablehlo.rng,
    stablehlo.triangular_solve,
]
for _lowering in _AS_THEY_ARE:
    converter(f"stablehlo.{_lowering.__name__}")(_lowering)
