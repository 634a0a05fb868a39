"""TFLite's StableHLO operators, and its own forms of three of them. Only their options are decoded here."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from importers.common import stablehlo
from importers.common.nodes import Unsupported
from importers.tflite.converters.table import converter, plain
from importers.tflite.model import OPERATOR_NAMES
from importers.tflite.nodes import Node
from importers.tflite.tensor_data import dtype_of
from span import ops
from span.ir.expr import Expr
from span.ops.shapes import vector_sizes

# In the order of the schema's enums.
_DIRECTIONS = "EQ", "NE", "GE", "GT", "LE", "LT"
_COMPARE_TYPES = "NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"
_RNG_ALGORITHMS = "DEFAULT", "PHILOX", "THREE_FRY"
_WINDOW_FUNCTIONS = {
    "ADD": "add",
    "ALL": "and",
    "ANY": "or",
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
    "MUL": "multiply",
}


def _declared_shape(node: Node, position: int = 0) -> Sequence[int]:
    result = node.operator.outputs[position]
    if None in result.signature:
        raise Unsupported("its result's shape must be static")
    return result.shape


def _pairs(padding: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(padding[::2], padding[1::2], strict=True))


def _body(node: Node, index: int) -> stablehlo.Body:
    return functools.partial(node.graphs.call, index)


def _promoted(operands: Sequence[Expr], node: Node) -> list[Expr]:
    """One operand for each result, in its dtype: a body may compute in a wider one than the operands have."""
    return [ops.cast(x, dtype_of(result)) for x, result in zip(operands, node.operator.outputs, strict=True)]


def _lowered(function: Callable[..., Any], *operands: Any, options: dict[str, Any], **decoded: Any) -> Any:
    """For options that have the specification's names and form. One that is newer than the schema is refused."""
    if newer := [name for name in options if name.startswith("field_")]:
        raise Unsupported(f"its attribute {min(newer)!r} is not supported")
    return function(*operands, **options, **decoded)


@plain(*{f"STABLEHLO_{name.upper()}" for name in stablehlo.ELEMENTWISE}.intersection(OPERATOR_NAMES.values()))
def elementwise(*operands: Expr, node: Node) -> Expr:
    return stablehlo.ELEMENTWISE[node.op_type.removeprefix("STABLEHLO_").lower()](*operands)


@plain("STABLEHLO_COMPARE")
def compare(a: Expr, b: Expr, *, comparison_direction: int = 0, compare_type: int = 0) -> Expr:
    direction, kind = _DIRECTIONS[comparison_direction], _COMPARE_TYPES[compare_type]
    return stablehlo.compare(a, b, comparison_direction=direction, compare_type=kind)


@plain("STABLEHLO_CONVERT")
def convert(x: Expr, *, node: Node) -> Expr:
    return stablehlo.convert(x, dtype=node.dtype)


@plain("STABLEHLO_IOTA")
def iota(*, iota_dimension: int = 0, node: Node) -> Expr:
    return stablehlo.iota(iota_dimension=iota_dimension, shape=_declared_shape(node), dtype=node.dtype)


@converter("STABLEHLO_RESHAPE")
def reshape(x: Expr, *, node: Node) -> Expr:
    return ops.reshape(x, _declared_shape(node))


@converter("STABLEHLO_TRANSPOSE")
def transpose(x: Expr, *, permutation: list[int]) -> Expr:
    return ops.transpose(x, perm=permutation)


@converter("STABLEHLO_BROADCAST_IN_DIM")
def broadcast_in_dim(x: Expr, *, broadcast_dimensions: list[int], node: Node) -> Expr:
    return stablehlo.broadcast_in_dim(x, broadcast_dimensions=broadcast_dimensions, shape=_declared_shape(node))


@plain("STABLEHLO_CONCATENATE")
def concatenate(*parts: Expr, dimension: int = 0) -> Expr:
    return ops.concat(parts, dimension)


@converter("STABLEHLO_SLICE")
def slice_(x: Expr, *, start_indices: list[int], limit_indices: list[int], strides: list[int]) -> Expr:
    return ops.slice(x, start_indices, limit_indices, strides)


@converter("STABLEHLO_DYNAMIC_SLICE")
def dynamic_slice(x: Expr, *starts: Expr, slice_sizes: list[int]) -> Expr:
    return stablehlo.dynamic_slice(x, starts, slice_sizes=slice_sizes)


@converter("STABLEHLO_DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: Expr, update: Expr, *starts: Expr) -> Expr:
    return stablehlo.dynamic_update_slice(x, update, starts)


@converter("DYNAMIC_UPDATE_SLICE")
def builtin_update_slice(x: Expr, update: Expr, starts: Expr) -> Expr:
    return stablehlo.dynamic_update_slice(x, update, vector_sizes(starts))


@converter("STABLEHLO_PAD")
def pad(x: Expr, value: Expr, **options: Any) -> Any:
    return _lowered(stablehlo.pad, x, value, options=options)


@converter("DILATE")
def dilate(x: Expr, dilations: Expr, value: Expr) -> Expr:
    return stablehlo.pad(x, value, interior_padding=[step - 1 for step in vector_sizes(dilations)])


@plain("STABLEHLO_DOT_GENERAL", ignored=["precision_config"])
def dot_general(a: Expr, b: Expr, *, node: Node, **options: Any) -> Any:
    return _lowered(stablehlo.dot_general, a, b, options=options, dtype=node.dtype)


@plain("STABLEHLO_CONVOLUTION", ignored=["precision_config"])
def convolution(x: Expr, weight: Expr, *, padding: list[int], node: Node, **options: Any) -> Any:
    return _lowered(stablehlo.convolution, x, weight, options=options, padding=_pairs(padding), dtype=node.dtype)


@plain("STABLEHLO_REDUCE")
def reduce(*operands: Expr, dimensions: list[int], body_subgraph_index: int, node: Node) -> list[Expr]:
    count = len(operands) // 2
    inputs, initial = _promoted(operands[:count], node), _promoted(operands[count:], node)
    return stablehlo.reduce(inputs, initial, dimensions=dimensions, body=_body(node, body_subgraph_index))


@plain("STABLEHLO_REDUCE_WINDOW")
def reduce_window(*operands: Expr, padding: list[int], body_subgraph_index: int, node: Node, **options: Any) -> Any:
    count, body = len(operands) // 2, _body(node, body_subgraph_index)
    inputs, initial = _promoted(operands[:count], node), _promoted(operands[count:], node)
    return _lowered(stablehlo.reduce_window, inputs, initial, options=options, padding=_pairs(padding), body=body)


@plain("REDUCE_WINDOW")
def builtin_reduce_window(
    x: Expr, initial: Expr, sizes: Expr, strides: Expr, dilations: Expr, *, reduce_function: str
) -> list[Expr]:
    if reduce_function not in _WINDOW_FUNCTIONS:
        raise Unsupported(f"the reduction {reduce_function} is not supported")
    return stablehlo.reduce_window(
        [x],
        [initial],
        window_dimensions=vector_sizes(sizes),
        window_strides=vector_sizes(strides),
        window_dilations=vector_sizes(dilations),
        body=lambda pair: [stablehlo.ELEMENTWISE[_WINDOW_FUNCTIONS[reduce_function]](*pair)],
    )


@converter("STABLEHLO_GATHER", ignored=["indices_are_sorted"])
def gather(x: Expr, indices: Expr, **options: Any) -> Any:
    return _lowered(stablehlo.gather, x, indices, options=options)


@plain("STABLEHLO_SCATTER", ignored=["indices_are_sorted"])
def scatter(*operands: Expr, update_computation_subgraph_index: int, node: Node, **options: Any) -> Any:
    count, body = len(operands) // 2, _body(node, update_computation_subgraph_index)
    inputs, updates = _promoted(operands[:count], node), _promoted(operands[count + 1 :], node)
    return _lowered(stablehlo.scatter, inputs, operands[count], updates, options=options, update_computation=body)


@plain("STABLEHLO_SORT", ignored=["is_stable"])
def sort(*inputs: Expr, dimension: int, comparator_subgraph_index: int, node: Node) -> list[Expr]:
    return stablehlo.sort(inputs, dimension=dimension, comparator=_body(node, comparator_subgraph_index))


@plain("STABLEHLO_RNG_BIT_GENERATOR")
def rng_bit_generator(state: Expr, *, algorithm: int = 0, node: Node) -> list[Expr]:
    shape, dtype = _declared_shape(node, 1), dtype_of(node.operator.outputs[1])
    return stablehlo.rng_bit_generator(state, rng_algorithm=_RNG_ALGORITHMS[algorithm], shape=shape, dtype=dtype)
