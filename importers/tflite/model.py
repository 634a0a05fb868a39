"""The structure of a .tflite file. Field numbers are those of TFLite's schema.fbs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import tflite

from importers.common.flatbuffer import Bytes, Table
from importers.tflite.options import builtin_options, enum_names
from span.ir.dtypes import Array

_T = TypeVar("_T")

# In the schema's order, which has grown since the `tflite` package was generated.
_TYPE_NAMES = (
    "float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex64", "int8", "float64",
    "complex128", "uint64", "resource", "variant", "uint32", "uint16", "int4", "bfloat16", "int2", "uint4",
    "float8_e4m3fn", "float8_e5m2",
)  # fmt: skip
OPERATOR_NAMES = {209: "STABLEHLO_CASE", **enum_names(tflite.BuiltinOperator)}
_BLOCKWISE = 2
_MOST_AXES = 32


@dataclass(frozen=True, slots=True)
class Scales:
    """One scale and zero point, or one for each position along `axis`."""

    scale: Array
    zero_point: Array
    axis: int


@dataclass(frozen=True, slots=True)
class BlockScales:
    """The numbers of the tensors that hold a scale and a zero point for each block of the last axis."""

    scale: int
    zero_point: int
    block_size: int


@dataclass(eq=False, slots=True)
class Tensor:
    """`shape` is what the tensor has until an input is resized; `signature` has None where that may be."""

    index: int
    name: str
    type_name: str
    shape: tuple[int, ...]
    signature: tuple[int | None, ...]
    data: memoryview
    quantization: Scales | BlockScales | None
    sparsity: Table | None
    is_variable: bool
    # Why its values cannot be read, if they cannot.
    obstacle: str

    @property
    def label(self) -> str:
        return self.name or f"tensor_{self.index}"


@dataclass(eq=False, slots=True)
class Operator:
    index: int
    op_type: str
    is_custom: bool
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    intermediates: list[Tensor]
    options: dict[str, Any]
    custom_data: memoryview
    debug_index: int

    @property
    def name(self) -> str:
        return f"location: {self.index}, output_name: {', '.join([tensor.name for tensor in self.outputs])}"


@dataclass(eq=False, slots=True)
class Subgraph:
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    debug_index: int


@dataclass(slots=True)
class Signature:
    """A subgraph, and the user's names for its inputs and outputs."""

    subgraph: Subgraph
    inputs: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)


class Model:
    """A whole file, with every reference in it checked. Tensors' data stay views of it."""

    def __init__(self, source: Bytes) -> None:
        self.source = source
        root = source.table(0)
        self._codes = [_operator_code(code) for code in root.tables(1)]
        self._buffers = [self._payload(buffer, 0, 1) for buffer in root.tables(4)] or [source.view[:0]]
        self.subgraphs = [self._subgraph(graph) for graph in root.tables(2)]
        self.metadata = {entry.text(0): entry.scalar(1, "I") for entry in root.tables(6)}
        self.signatures = {entry.text(2): self._signature(entry) for entry in root.tables(7)}
        self.subgraph(0)

    def subgraph(self, index: int) -> Subgraph:
        return self.pick(self.subgraphs, index, "subgraph")

    def buffer(self, index: int) -> memoryview:
        return self.pick(self._buffers, index, "buffer")

    def pick(self, items: Sequence[_T], index: int, noun: str) -> _T:
        if not 0 <= index < len(items):
            raise self.source.damaged(f"it refers to {noun} {index}, but has only {len(items)}")
        return items[index]

    def _payload(self, table: Table, inline_field: int, offset_field: int) -> memoryview:
        """Bytes within the flatbuffer or, as in files over 2 GB, past its end. An offset of 1 is a placeholder."""
        offset = table.scalar(offset_field, "Q")
        return (
            self.source.part(offset, table.scalar(offset_field + 1, "Q")) if offset > 1 else table.bytes(inline_field)
        )

    def _subgraph(self, table: Table) -> Subgraph:
        tensors = [self._tensor(index, tensor) for index, tensor in enumerate(table.tables(0))]
        inputs, outputs = ([self.pick(tensors, index, "tensor") for index in table.numbers(at)] for at in (1, 2))
        operators = [self._operator(index, operator, tensors) for index, operator in enumerate(table.tables(3))]
        return Subgraph(tensors, inputs, outputs, operators, table.scalar(5, "i", -1))

    def _tensor(self, index: int, table: Table) -> Tensor:
        name, shape, code = table.text(3), table.numbers(0), table.scalar(1, "B")
        signature = table.numbers(7) or shape
        if len(signature) != len(shape) or len(shape) > _MOST_AXES or min(shape, default=0) < -1:
            raise self.source.damaged(f"the tensor {name!r} has the shape {shape[: _MOST_AXES + 1]}")
        element = type_name(code)
        parameters = table.table(4) if "int" in element else None
        quantization, obstacle = self._quantization(parameters, name, shape) if parameters else (None, "")
        if code >= len(_TYPE_NAMES) or element == "variant":
            obstacle = f"holds elements of {element}"
        elif table.scalar(10, "I"):
            obstacle = "is stored in another file"
        return Tensor(
            index,
            name,
            element,
            shape,
            tuple([None if size < 0 else size for size in signature]),
            self.buffer(table.scalar(2, "I")),
            quantization,
            table.table(6),
            bool(table.scalar(5, "B")),
            obstacle,
        )

    def _quantization(self, table: Table, name: str, shape: tuple[int, ...]) -> tuple[Scales | BlockScales | None, str]:
        if kind := table.scalar(4, "B"):
            details = table.table(5)
            if kind != _BLOCKWISE or details is None:
                return None, "has a custom or multi-axis quantisation"
            *leading, block_size = details.numbers(3) or [details.scalar(2, "i")]
            if block_size < 1 or set(leading) - {1}:
                return None, "is quantised in blocks over several axes"
            return BlockScales(details.scalar(0, "i"), details.scalar(1, "i"), block_size), ""
        scale, zero_point, axis = table.array(2, "<f4"), table.array(3, "<i8"), table.scalar(6, "i")
        if len(scale) == 0 or (len(scale) == 1 and scale[0] == 0):
            return None, ""
        # Some converters give a bias the axis of its weights.
        axis = 0 if len(shape) == 1 else axis
        if len(zero_point) not in (0, 1, len(scale)) or (len(scale) > 1 and shape[axis:][:1] != (len(scale),)):
            counts = f"{len(scale)} scales and {len(zero_point)} zero points"
            raise self.source.damaged(f"the tensor {name!r} of shape {shape} has {counts} along axis {axis}")
        return Scales(scale, zero_point if len(zero_point) else np.zeros(1, np.int64), axis), ""

    def _operator(self, index: int, table: Table, tensors: list[Tensor]) -> Operator:
        op_type, is_custom = self.pick(self._codes, table.scalar(0, "I"), "operator code")
        options: dict[str, Any] = {}
        for union, at in ((tflite.BuiltinOptions, 3), (tflite.BuiltinOptions2, 11)):
            if not is_custom and (given := table.table(at + 1)):
                options |= builtin_options(given, union, table.scalar(at, "B"))
                if op_type == "STABLEHLO_CASE":
                    options = {"branch_subgraph_indices": list(given.numbers(0))}
        inputs = [None if at == -1 else self.pick(tensors, at, "tensor") for at in table.numbers(1)]
        outputs, intermediates = ([self.pick(tensors, at, "tensor") for at in table.numbers(f)] for f in (2, 8))
        custom_data, debug_index = self._payload(table, 5, 9), table.scalar(13, "i", -1)
        return Operator(index, op_type, is_custom, inputs, outputs, intermediates, options, custom_data, debug_index)

    def _signature(self, table: Table) -> Signature:
        graph = self.subgraph(table.scalar(4, "I"))
        inputs, outputs = (
            {entry.text(0): self.pick(graph.tensors, entry.scalar(1, "I"), "tensor") for entry in table.tables(at)}
            for at in (0, 1)
        )
        return Signature(graph, inputs, outputs)


def type_name(code: int) -> str:
    return _TYPE_NAMES[code] if code < len(_TYPE_NAMES) else f"type {code}"


def _operator_code(table: Table) -> tuple[str, bool]:
    """The operator's name, and whether it is a custom one. Codes past 127 moved to a wider field."""
    code = max(table.scalar(0, "b"), table.scalar(3, "i"))
    if code == tflite.BuiltinOperator.CUSTOM:
        return table.text(1), True
    return OPERATOR_NAMES.get(code, f"BUILTIN_{code}"), False
