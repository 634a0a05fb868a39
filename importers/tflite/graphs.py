"""Converting subgraphs: which operators are needed, and the value of each tensor that they read."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from importers.common.builder import Builder, as_list
from importers.common.nodes import Unsupported
from importers.tflite.history import History
from importers.tflite.model import Model, Operator, Subgraph, Tensor
from importers.tflite.nodes import Node, encoding_of
from importers.tflite.options import custom_options
from importers.tflite.resources import Resources, state_shape
from importers.tflite.tensor_data import PACKED_BITS, dtype_of, stored_values
from span.errors import ConversionError, InvalidModelError, counted
from span.ir.dtypes import BOOL, DType
from span.ir.expr import Expr
from span.ir.types import TensorType
from span.ops.quantized import unpack_bits
from span.ops.quantized.encoding import Kernels

_DEEPEST_NESTING = 24
# Calls are inlined and loop bodies may be converted again, so an operator is met more than once.
_MOST_VISITS_EACH = 64
_MOST_VISITS_BESIDES = 50_000


class Conversion:
    """One try at converting a model's subgraphs. Converters see it as `Graphs`."""

    def __init__(self, model: Model, history: History, builder: Builder, kernels: Kernels) -> None:
        self.model = model
        self.history = history
        self.builder = builder
        self.kernels = kernels
        self.resources = Resources(builder)
        self._weights: dict[Tensor, Expr] = {}
        self._state_names: dict[Tensor, str] = {}
        self._active: list[Subgraph] = []
        self._visits = _MOST_VISITS_BESIDES + _MOST_VISITS_EACH * sum(len(graph.operators) for graph in model.subgraphs)

    def call(self, index: int, arguments: Sequence[Any]) -> list[Any]:
        graph = self.model.subgraph(index)
        if len(arguments) != len(graph.inputs):
            raise ValueError(f"subgraph {index} takes {counted(len(graph.inputs), 'input')}, not {len(arguments)}")
        return self.run(graph, dict(zip(graph.inputs, arguments, strict=True)), graph.outputs)

    def run(self, graph: Subgraph, values: dict[Tensor, Any], outputs: Sequence[Tensor]) -> list[Any]:
        if graph in self._active or len(self._active) > _DEEPEST_NESTING:
            raise self.model.source.damaged(f"a subgraph calls itself, or they nest over {_DEEPEST_NESTING} deep")
        operators = self._needed(graph, outputs)
        self._visits -= len(operators) + 1
        if self._visits < 0:
            raise InvalidModelError(f"{self.model.source.title} calls its subgraphs too many times over to inline them")
        self._active.append(graph)
        try:
            for operator in operators:
                node = self._node(graph, operator)
                results = self.builder.emit(node, functools.partial(self._convert, node, values))
                values.update(zip(operator.outputs, results, strict=True))
            return [self._value(tensor, values) for tensor in outputs]
        finally:
            self._active.pop()

    def nodes(self, graph: Subgraph, outputs: Sequence[Tensor]) -> Iterator[Node]:
        """Every node that `run` would convert, inner subgraphs included."""
        pending, seen = [(graph, outputs)], {graph}
        for graph, outputs in pending:
            for operator in self._needed(graph, outputs):
                yield self._node(graph, operator)
                if operator.op_type not in self.builder.options.custom_convert_map:
                    for inner in map(self.model.subgraph, _subgraph_indices(operator)):
                        pending += [] if inner in seen else [(inner, inner.outputs)]
                        seen.add(inner)

    def weight(self, tensor: Tensor) -> Expr:
        if tensor not in self._weights:
            self._weights[tensor] = self.builder.weight(tensor.label, stored_values(tensor, self.model.source))
        stored = self._weights[tensor]
        if bits := PACKED_BITS.get(tensor.type_name):
            return unpack_bits(stored, shape=tensor.shape, bits=bits, signed=tensor.type_name[0] == "i")
        return stored

    def update(self, tensor: Tensor, value: Expr) -> None:
        if not tensor.is_variable:
            raise ValueError(f"its state {tensor.label!r} is not a variable tensor")
        self.builder.write_state(self._state_name(tensor), value)

    def _node(self, graph: Subgraph, operator: Operator) -> Node:
        attrs = custom_options(operator.custom_data) if operator.is_custom else operator.options
        return Node(operator.name, operator.op_type, attrs, operator=operator, subgraph=graph, graphs=self)

    def _convert(self, node: Node, values: dict[Tensor, Any]) -> list[Any]:
        inputs = [tensor and self._value(tensor, values) for tensor in node.operator.inputs]
        results = as_list(self.builder.apply(node, inputs))
        if len(results) != len(node.operator.outputs):
            raise ConversionError(
                f"the operator has {counted(len(node.operator.outputs), 'result')}, not {len(results)}"
            )
        if node.op_type not in self.builder.options.custom_convert_map:
            for tensor, result in zip(node.operator.outputs, results, strict=True):
                _check_dtype(tensor, result, inputs)
        return results

    def _value(self, tensor: Tensor, values: dict[Tensor, Any]) -> Any:
        if tensor in values:
            if values[tensor] is None:
                raise Unsupported(f"the result {tensor.label!r} of an earlier operator is not supported")
            return values[tensor]
        if tensor.is_variable:
            return self.builder.read_state(self._state_name(tensor))
        if tensor.data or tensor.sparsity or tensor.obstacle or 0 in tensor.shape:
            return self.weight(tensor)
        raise self.model.source.damaged(
            f"the tensor {tensor.label!r} is read, but is neither an input, a constant nor an earlier operator's result"
        )

    def _state_name(self, tensor: Tensor) -> str:
        if tensor not in self._state_names:
            shape = state_shape(tensor.label, tensor.shape)
            name = self._state_names[tensor] = self.resources.fresh_name(tensor.label)
            # The interpreter starts int8 state at its zero point, and all other state at 0.
            start = encoding_of(tensor)[1] if tensor.type_name == "int8" and tensor.quantization else 0
            self.builder.declare_state(name, np.full(shape, start, dtype_of(tensor)))
        return self._state_names[tensor]

    def _needed(self, graph: Subgraph, outputs: Sequence[Tensor]) -> list[Operator]:
        """What the outputs depend on, and what updates the state unless inner outputs do without any."""
        needed = _ancestors(graph, outputs, set())
        stateful = {operator for operator in graph.operators if self._touches_state(operator)}
        if stateful and (outputs is graph.outputs or not stateful.isdisjoint(needed)):
            return _ancestors(graph, outputs, stateful)
        return needed

    def _touches_state(self, operator: Operator) -> bool:
        if not self._has_state:
            return False
        return _has_own_state(operator) or bool(_subgraph_indices(operator))

    @functools.cached_property
    def _has_state(self) -> bool:
        return any(_has_own_state(operator) for graph in self.model.subgraphs for operator in graph.operators)


def _check_dtype(tensor: Tensor, result: Any, operands: Sequence[Any]) -> None:
    """Many kernels overrule the declared type with an operand's, or with bool. No other difference may pass."""
    dtype = _dtype(result)
    if dtype is None or tensor.obstacle or dtype == dtype_of(tensor) or dtype == BOOL:
        return
    if not any(dtype == given for given in map(_dtype, operands) if given is not None):
        raise Unsupported(f"it computes {dtype}, but its result {tensor.label!r} is declared as {tensor.type_name}")


def _dtype(value: Any) -> DType | None:
    return value.dtype if isinstance(value, Expr) and isinstance(value.type, TensorType) else None


def _has_own_state(operator: Operator) -> bool:
    tensors = filter(None, (*operator.inputs, *operator.outputs))
    return operator.op_type == "odml.update_kv_cache" or any(
        t.is_variable or t.type_name == "resource" for t in tensors
    )


def _subgraph_indices(operator: Operator) -> list[int]:
    single = [value for name, value in operator.options.items() if name.endswith("subgraph_index")]
    return single + list(operator.options.get("branch_subgraph_indices", ()))


def _ancestors(graph: Subgraph, tensors: Sequence[Tensor], also: set[Operator]) -> list[Operator]:
    wanted: set[Tensor | None] = set(tensors)
    found = []
    for operator in reversed(graph.operators):
        if operator in also or not wanted.isdisjoint(operator.outputs):
            found.append(operator)
            wanted.update(operator.inputs)
    return found[::-1]
