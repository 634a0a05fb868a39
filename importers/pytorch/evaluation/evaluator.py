"""Applying one operator to a program's values: its converter computes, and the memory it shares is kept here."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import importers.pytorch.converters  # noqa: F401 - fills the table
from importers.common.builder import Builder, InvalidOperands
from importers.common.nodes import Unsupported
from importers.pytorch.evaluation.attributes import Attributes, KnownState
from importers.pytorch.evaluation.results import Call, by_declaration, by_schema
from importers.pytorch.memory import aliasing, overlap, writing
from importers.pytorch.memory.layouts import asks_channels_last
from importers.pytorch.nodes import TorchNode
from importers.pytorch.table import AtenConverter, Updating, aten
from importers.pytorch.values import Dict, Heap, List, Maybe, Number, Storage, Symbolic, Tensor, number_expr
from span import ops
from span.ir.expr import Expr, next_serial
from span.ir.types import shapes_may_match

_T = TypeVar("_T")
# Evaluates an operator that has no converter, or raises `Unsupported`.
Fallback = Callable[["Evaluator", TorchNode, dict[str, Any]], Any]
# These write one value everywhere, so they may write an element twice.
_FILLS = ("aten::fill", "aten::zero")


class Evaluator:
    def __init__(self, builder: Builder, known: KnownState, fallback: Fallback) -> None:
        self.builder = builder
        self.heap = Heap(self.also_emitted, tracks_placeholders=known.tracks_placeholders)
        self.attributes = Attributes(builder, self.heap, known)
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
        lowered = {name: self.lower(value) for name, value in arguments.items()}
        converter = None if node.op_type in self.builder.options.custom_convert_map else aten.find(node)
        call = Call(node, arguments, lowered, converter.aliasing_of(lowered) if converter else None, next_serial())
        results = self._results(call, converter)
        if out is not None:
            return self._store(call, out, results, call.operands, resizes=True)
        first = next(iter(arguments.values()), None)
        if node.functional_type == node.op_type or results is first:
            return results
        if not isinstance(first, Tensor):
            raise Unsupported("it changes in place something other than one tensor")
        if call.aliasing in aliasing.ALWAYS_VIEWS:
            return self._restride(first, results)
        return self._store(call, first, results, call.operands[1:], resizes=call.aliasing == "resize")

    def lower(self, value: Any) -> Any:
        """A value as a converter takes it."""
        if isinstance(value, Tensor):
            return self.heap.read(value)
        if isinstance(value, List):
            value = value.value
        return [self.lower(item) for item in value] if isinstance(value, list | tuple) else value

    def write(self, tensor: Tensor, value: Expr, *, resizes: bool = False) -> None:
        old = self.heap.read(tensor)
        if not shapes_may_match(old.shape, value.shape):
            if not resizes or tensor.view is not None:
                raise InvalidOperands(f"a result of {value.type} cannot be written into {old.type}")
            if tensor.storage.has_views:
                raise Unsupported("it changes the size of a tensor that has views")
        writing.write(self.heap, tensor, ops.cast(value, old.dtype))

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

    def _results(self, call: Call, converter: AtenConverter | None) -> Any:
        """By the user's converter, by ours, by torch's decomposition, or else as an opaque call."""
        node, reason = call.node, None
        if node.op_type in self.builder.options.custom_convert_map:
            return by_schema(self.heap, call, self.builder.apply(node, [call.lowered]))
        if converter is not None:
            try:
                return self._converted(call)
            except Unsupported as refusal:
                reason = refusal
        try:
            return self._fallback(self, node, call.arguments)
        except Unsupported as refusal:
            if self.builder.options.unsupported != "opaque" or node.declared_types() is None:
                raise (reason or refusal) from None
        return by_schema(self.heap, call, self.builder.apply(node, [call.lowered]))

    def _converted(self, call: Call) -> Any:
        if call.aliasing in aliasing.ADDRESSING:
            aliasing.check_addressable(call.operands[0], call.arguments.get("storage_offset"))
        results = self.builder.apply(call.node, [call.lowered])
        if isinstance(results, Updating):
            for name, value in results.updates.items():
                self.write(call.arguments[name], value)
            results = results.results
        return by_declaration(self.builder, call, results)

    def _store(self, call: Call, target: Tensor, result: Tensor, operands: list[Tensor], *, resizes: bool) -> Tensor:
        """Put what an in-place or `out=` operator computed from `operands` into its `target`."""
        value = self.heap.read(result)
        if call.node.functional_type not in _FILLS:
            overlap.check_written_once(self.builder, self.heap, target)
        for operand in operands:
            overlap.check_read_first(self.builder, self.heap, target, operand, value, call.since)
        self.write(target, value, resizes=resizes)
        if resizes and asks_channels_last(call.arguments):
            target.contiguous = None
        return target

    def _restride(self, tensor: Tensor, view: Tensor) -> Tensor:
        """`unsqueeze_` and its like make a tensor a view of what it was."""
        if view.view is not None and view.view.expr is not view.view.source:
            if self.heap.is_outer(tensor.storage):
                raise Unsupported("it changes in place the shape of a tensor from outside its branch or loop")
            tensor.view, tensor.contiguous = view.view, view.contiguous
            for twin in tensor.all_twins():
                twin.storage, twin.view = Storage(None), None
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
