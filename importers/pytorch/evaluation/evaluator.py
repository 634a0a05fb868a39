"""Applying one operator to a program's values: its converter computes, and the memory it shares is kept here."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import importers.pytorch.converters  # noqa: F401 - fills the table
from importers.common.builder import Builder, InvalidOperands
from importers.common.nodes import Unsupported
from importers.pytorch.evaluation.attributes import Attributes, LaterValues
from importers.pytorch.memory import aliasing
from importers.pytorch.nodes import TorchNode
from importers.pytorch.table import AtenConverter, Updating, aten
from importers.pytorch.values import Dict, Heap, List, Maybe, Number, Symbolic, Tensor, number_expr
from span import ops
from span.ir.expr import Expr, next_serial
from span.ir.known import concrete
from span.ir.types import SequenceType, shapes_may_match

_T = TypeVar("_T")
# Evaluates an operator that has no converter, or raises `Unsupported`.
Fallback = Callable[["Evaluator", TorchNode, dict[str, Any]], Any]


class Evaluator:
    def __init__(self, builder: Builder, later_values: LaterValues, fallback: Fallback) -> None:
        self.builder = builder
        self.heap = Heap(self.also_emitted)
        self.attributes = Attributes(builder, self.heap, later_values)
        self._fallback = fallback
        self._newest_side_result = -1

    def also_emitted(self, expr: Expr) -> None:
        self._newest_side_result = max(self._newest_side_result, expr.serial)
        self.builder.also_emitted(expr)

    def emit(self, node: TorchNode, evaluate: Callable[[], _T], *, computes: bool = True) -> _T:
        """Evaluate on behalf of `node`. One that only passes values around does not stand for them."""
        values: list[_T] = []

        def convert() -> list[Expr]:
            since, checks = next_serial(), len(self.builder.effects.checks)
            values.append(evaluate())
            exprs = [expr for expr in self._exprs_in(values[0]) if computes or (expr.serial > since and not expr.span)]
            made = [expr for expr in (*exprs, *self.builder.effects.checks[checks:]) if expr.serial > since]
            node.settle(any(expr.span is None for expr in made) or (self._newest_side_result > since and computes))
            return exprs

        self.builder.emit(node, convert)
        return values[0]

    def call(self, node: TorchNode, arguments: dict[str, Any]) -> Any:
        """The operator's result: a value, or a list of them. `arguments` are in the schema's order."""
        out = arguments.pop("out") if isinstance(arguments.get("out"), Tensor) else None
        custom = node.op_type in self.builder.options.custom_convert_map
        converter = None if custom else aten.find(node)
        lowered = {name: self.lower(value) for name, value in arguments.items()}
        try:
            if converter is None and not custom:
                raise Unsupported(node.why_unsupported())
            if converter and converter.aliasing in ("strided", "strided copy", "resize"):
                aliasing.check_addressable(next(iter(arguments.values())), arguments.get("storage_offset"))
            results = self.builder.apply(node, [lowered])
        except Unsupported as reason:
            if custom:
                raise
            results = self._without_converter(node, arguments, lowered, reason if converter else None)
        else:
            results = self._as_values(results, converter, node, arguments, lowered)
            if aliasing.asks_channels_last(arguments) and isinstance(results, Tensor):
                results.contiguous = None
        first = next(iter(arguments.values()), None)
        if out is not None:
            self.write(out, self.heap.read(results), resizes=True)
            return out
        if node.functional_type == node.op_type or results is first:
            return results
        if not isinstance(first, Tensor):
            raise Unsupported("it changes in place something other than one tensor")
        if converter is not None and converter.aliasing in ("view", "strided"):
            return self._restride(first, results)
        self.write(first, self.heap.read(results), resizes=converter is not None and converter.aliasing == "resize")
        return first

    def lower(self, value: Any) -> Any:
        """A value as a converter takes it."""
        if isinstance(value, Tensor):
            return self.heap.read(value)
        if isinstance(value, List):
            value = value.value
        return [self.lower(item) for item in value] if isinstance(value, list | tuple) else value

    def write(self, tensor: Tensor, value: Expr, *, resizes: bool = False) -> None:
        old = self.heap.read(tensor)
        if not shapes_may_match(old.shape, value.shape) and not (resizes and tensor.view is None):
            raise InvalidOperands(f"a result of {value.type} cannot be written into {old.type}")
        self.heap.write(tensor, ops.cast(value, old.dtype), aliasing.put_back)

    def finish(self, outputs: Callable[[], list[tuple[str, Expr]]]) -> list[tuple[str, Expr]]:
        """Read the model's outputs, and hand its state on to the next call."""
        found: list[tuple[str, Expr]] = []

        def read() -> None:
            found.extend(outputs())
            self.builder.also_emitted(*(expr for _, expr in found if expr.span is None))
            self.attributes.finish()

        self.builder.emit(TorchNode("outputs", "Output"), read)
        return found

    def flat_outputs(self, value: Any, path: str = "") -> Iterator[tuple[str, Expr]]:
        """The expressions in a model's result, each with the keys and positions that lead to it."""
        contents = value.value if isinstance(value, List | Dict) else value
        if isinstance(contents, dict | tuple | list):
            items = contents.items() if isinstance(contents, dict) else enumerate(contents)
            for key, item in items:
                yield from self.flat_outputs(item, f"{path}.{key}" if path else str(key))
        elif isinstance(contents, Tensor | Number | Symbolic):
            yield path, self.heap.read(contents) if isinstance(contents, Tensor) else number_expr(contents)
        elif isinstance(contents, Expr | Maybe):
            yield path, contents.expr if isinstance(contents, Maybe) else contents
        elif contents is not None:
            raise Unsupported(f"it returns a {type(contents).__name__}; outputs must be tensors or numbers")

    def _without_converter(
        self, node: TorchNode, arguments: dict[str, Any], lowered: dict[str, Any], reason: Unsupported | None
    ) -> Any:
        try:
            return self._fallback(self, node, arguments)
        except Unsupported as refusal:
            if self.builder.options.unsupported != "opaque" or node.declared_types() is None:
                raise (reason or refusal) from None
        return self._as_values(self.builder.apply(node, [lowered]), None, node, arguments, lowered)

    def _as_values(
        self,
        results: Any,
        converter: AtenConverter | None,
        node: TorchNode,
        arguments: Mapping[str, Any],
        lowered: Mapping[str, Any],
    ) -> Any:
        """A converter's results as the program's values."""
        if isinstance(results, Updating):
            for name, value in results.updates.items():
                self.write(arguments[name], value)
            results = results.results
        operands = list(_tensors_in(arguments.values()))
        name, first = next(iter(arguments.items()), ("", None))
        kind = converter.aliasing if converter else None

        def as_value(result: Any, index: int | None) -> Any:
            if not isinstance(result, Expr):
                return result
            if isinstance(result.type, SequenceType):
                operands[0].pinned()
                return List(result)
            if kind == "each" and index is not None:
                tensor = Tensor.of(result)
                tensor.storage.may_be(operands[index].storage)
                return tensor
            if kind is None or not isinstance(first, Tensor):
                # Tracing turns arithmetic on sizes into operators on tensors of rank 0.
                literal = result.rank == 0 and operands and all(operand.is_literal for operand in operands)
                known = concrete(result) if literal else None
                return Tensor.of(result if known is None else known, aliasing.result_is_contiguous(result, operands))

            def replay(source: Expr) -> Any:
                again = self.builder.apply(node, [{**lowered, name: source}])
                return again if index is None else again[index]

            return aliasing.derived(kind, first, lowered[name], result, replay, arguments)

        if isinstance(results, list | tuple):
            return [as_value(result, index) for index, result in enumerate(results)]
        return as_value(results, None)

    def _restride(self, tensor: Tensor, view: Tensor) -> Tensor:
        """`unsqueeze_` and its like make a tensor a view of what it was."""
        if view.view is not None and view.view.expr is not view.view.source:
            if self.heap.is_outer(tensor.storage):
                raise Unsupported("it changes in place the shape of a tensor from outside its branch or loop")
            tensor.view, tensor.contiguous = view.view, view.contiguous
        return tensor

    def _exprs_in(self, value: Any) -> Iterator[Expr]:
        if isinstance(value, Tensor):
            if value.storage.value is not None and not (value.is_literal and value.view is None):
                yield self.heap.read(value)
        elif isinstance(value, Symbolic | Maybe):
            yield value.expr
        elif isinstance(value, List) and isinstance(value.value, Expr):
            yield value.value
        elif isinstance(value, List | list | tuple):
            for item in value.value if isinstance(value, List) else value:
                yield from self._exprs_in(item)


def _tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        items = value.value if isinstance(value, List) else value
        if isinstance(items, list | tuple):
            yield from _tensors_in(items)
        elif isinstance(value, Tensor):
            yield value
