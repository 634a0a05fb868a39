"""A converter's expressions as the program's tensors, each in the memory that torch would give it."""

import functools
from dataclasses import dataclass
from typing import Any

from importers.common.builder import Builder
from importers.pytorch.memory import writing
from importers.pytorch.memory.aliasing import Aliasing, derived
from importers.pytorch.memory.layouts import result_is_contiguous
from importers.pytorch.nodes import TorchNode
from importers.pytorch.values import Heap, List, Tensor, tensors_in
from span import ops
from span.ir.expr import Expr
from span.ir.known import concrete
from span.ir.types import SequenceType


@dataclass
class Call:
    """An operator on its `arguments`, which a converter takes as `lowered`. What that makes is newer than `since`."""

    node: TorchNode
    arguments: dict[str, Any]
    lowered: dict[str, Any]
    aliasing: Aliasing | None
    since: int

    @functools.cached_property
    def operands(self) -> list[Tensor]:
        return list(tensors_in(self.arguments))


def by_declaration(builder: Builder, call: Call, results: Any) -> Any:
    """The results of one of our converters, which declares the memory that they share."""
    if isinstance(results, list | tuple):
        return [_as_value(builder, call, result, index) for index, result in enumerate(results)]
    return _as_value(builder, call, results, None)


def _as_value(builder: Builder, call: Call, result: Any, index: int | None) -> Any:
    if not isinstance(result, Expr):
        return result
    if isinstance(result.type, SequenceType):
        call.operands[0].pinned()
        return List(result)
    if call.aliasing is None or not call.operands:
        # One of several results that is an operand unchanged is a copy in the layout that the kernel worked in.
        return Tensor.of(result) if index and result.serial < call.since else _new_tensor(call, result)
    name = next(name for name, value in call.arguments.items() if any(tensors_in(value)))
    given = call.lowered[name]
    at = (index or 0) if call.aliasing == "each" else 0

    def replay(source: Expr) -> Any:
        again = builder.apply(call.node, [{**call.lowered, name: [source] if isinstance(given, list) else source}])
        return again if index is None else again[index]

    source = given[at] if isinstance(given, list) else given
    return derived(call.aliasing, call.operands[at], source, result, replay, call.arguments)


def _new_tensor(call: Call, result: Expr) -> Tensor:
    # Tracing turns arithmetic on sizes into operators on tensors of rank 0.
    literal = result.rank == 0 and call.operands and all(operand.is_literal for operand in call.operands)
    known = concrete(result) if literal else None
    contiguous = result_is_contiguous(result, call.since, call.operands, call.arguments)
    return Tensor.of(result if known is None else known, contiguous)


def by_schema(heap: Heap, call: Call, results: Any) -> Any:
    """The results of a custom converter or an opaque call, of whose memory only the operator's schema tells.

    An operand that the operator changes takes the result that stands for it, and is unreadable if there is none.
    """
    several = isinstance(results, list | tuple)
    values = [_unplaced(result) for result in (results if several else [results])]
    operator = call.node.operator()
    schema = operator and operator._schema
    # The evaluator itself stores the result of one of torch's in-place operators.
    if schema and call.node.functional_type == call.node.op_type:
        for argument in schema.arguments:
            for operand in tensors_in(call.arguments.get(argument.name)) if argument.alias_info else ():
                _follow_alias(heap, operand, argument.alias_info, schema.returns, values)
    return values if several else values[0]


def _unplaced(result: Any) -> Any:
    if not isinstance(result, Expr):
        return result
    return List(result) if isinstance(result.type, SequenceType) else Tensor.of(result)


def _follow_alias(heap: Heap, operand: Tensor, alias: Any, returns: list[Any], values: list[Any]) -> None:
    marked = [
        at
        for at, result in enumerate(returns)
        if result.alias_info and result.alias_info.before_set == alias.before_set
    ]
    if not alias.is_write:
        for tensor in tensors_in(values):
            tensor.may_be(operand, itself=True)
    elif marked and isinstance(values[marked[0]], Tensor):
        writing.write(heap, operand, ops.cast(heap.read(values[marked[0]]), heap.read(operand).dtype))
        values[marked[0]] = operand
    else:
        heap.write(operand.storage, None)
