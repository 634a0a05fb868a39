"""Writing a part of a TFLite model as a model of its own, through the object interface of LiteRT's schema."""

import copy
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np

from importers.tflite.containers import open_model
from importers.tflite.importer import choose_signature
from importers.tflite.model import Model, Operator, Subgraph, Tensor
from importers.tflite.tensor_data import PACKED_BITS, dtype_of
from span.boundary.cutting import Cut, FileNode
from span.boundary.format import Source
from span.errors import UsageError
from span.ir.dtypes import Array, is_float
from span.ir.types import TensorType
from span.module import unique_names
from span.support.bundles import TFLITE_IDENTIFIER
from span.support.extras import require
from span.support.files import atomic_write

# CALL_ONCE fills variables and tables. No tensor says so, so this name stands for one.
_INITIALISED = "#initialised"
# Other metadata describes the whole model's inputs, outputs, tensors or source.
_KEPT_METADATA = (b"min_runtime_version", b"reduced_precision_support")
_ALIGNMENT = 16
_MOST_BYTES = (1 << 31) - (1 << 26)


class TfliteGraph:
    """The subgraph that was imported. In a part it is the first, and has the only signature."""

    suffix = ".tflite"

    def __init__(self, source: Source) -> None:
        self._schema = require("ai_edge_litert.schema_py_generated", "Cutting a TFLite file")
        contents, signature = open_model(source.model, source.options.get("signature"), mapped=True)
        self._model = Model(contents)
        self._whole = self._schema.ModelT.InitFromPackedBuf(contents.view, 0)
        graph = choose_signature(self._model, signature).subgraph
        self._entry = self._model.subgraphs.index(graph)
        self._names, shared = _tensor_names(graph)
        self._indices = {name: tensor.index for tensor, name in self._names.items()}
        initialises = any(operator.op_type == "CALL_ONCE" for operator in graph.operators)
        self.nodes: Sequence[FileNode] = [self._node(operator, initialises) for operator in graph.operators]
        self.inputs: Sequence[str] = [self._names[tensor] for tensor in graph.inputs]
        self.outputs: Sequence[str] = [self._names[tensor] for tensor in graph.outputs]
        handles = (name for x, name in self._names.items() if x.obstacle or x.type_name in ("resource", *PACKED_BITS))
        self.opaque: Collection[str] = {_INITIALISED, *shared, *handles}

    def write(self, cut: Cut, path: Path) -> None:
        copier = _Copier(self._schema, self._model, self._whole, cut)
        main = copy.copy(self._whole.subgraphs[self._entry])
        main.operators = [main.operators[node.position] for node in cut.nodes]
        main.inputs, main.outputs = ([self._indices[name] for name in side] for side in (cut.inputs, cut.outputs))
        main.tensors = list(main.tensors)
        for name, type_ in {**cut.outputs, **cut.inputs}.items():
            index = self._indices[name]
            main.tensors[index] = _declared(main.tensors[index], name, type_, is_input=name in cut.inputs)
        numbers = copier.add_main(self._entry, main, {self._indices[name]: x for name, x in cut.constants.items()})
        copier.part.signatureDefs = [self._signature(old, cut, numbers) for old in self._signatures()[:1]]
        with atomic_write(path) as file:
            file.write(copier.packed())

    def _node(self, operator: Operator, initialises: bool) -> FileNode:
        inputs, outputs = ([self._names[x] for x in side if x] for side in (operator.inputs, operator.outputs))
        if operator.op_type == "CALL_ONCE":
            outputs.append(_INITIALISED)
        elif initialises and operator.op_type in ("VAR_HANDLE", "HASHTABLE", "WHILE", "IF"):
            inputs.append(_INITIALISED)
        return FileNode(operator.index, operator.name, operator.op_type, inputs, outputs)

    def _signatures(self) -> list[Any]:
        return [entry for entry in self._whole.signatureDefs or () if entry.subgraphIndex == self._entry]

    def _signature(self, old: Any, cut: Cut, numbers: Mapping[int, int]) -> Any:
        """A tensor keeps its key, and a new input or output goes by its own name."""

        def entries(names: Collection[str], known: Iterable[Any] | None) -> list[Any]:
            keys = {entry.tensorIndex: entry.name.decode() for entry in known or ()}
            made = []
            for name, key in zip(names, unique_names(keys.get(self._indices[x], x) for x in names), strict=True):
                made.append(self._schema.TensorMapT())
                made[-1].name, made[-1].tensorIndex = key, numbers[self._indices[name]]
            return made

        new = copy.copy(old)
        new.inputs, new.outputs = entries(cut.inputs, old.inputs), entries(cut.outputs, old.outputs)
        new.subgraphIndex = 0
        return new


def _tensor_names(graph: Subgraph) -> tuple[dict[Tensor, str], set[str]]:
    """A name of its own for each tensor, and those among them that `outputs=` could not tell from a namesake."""
    names = dict(zip(graph.inputs, unique_names(tensor.name for tensor in graph.inputs), strict=True))
    counts = Counter(tensor.label for tensor in graph.tensors)
    for tensor in graph.tensors:
        names.setdefault(tensor, tensor.label if counts[tensor.label] == 1 else f"{tensor.label}#{tensor.index}")
    return names, {name for tensor, name in names.items() if name != tensor.label}


def _declared(tensor: Any, name: str, type_: TensorType | None, *, is_input: bool) -> Any:
    tensor = copy.copy(tensor)
    tensor.name = name
    if type_ is not None and is_input:
        old = _listed(tensor.shape) if len(_listed(tensor.shape)) == len(type_.shape) else [1] * len(type_.shape)
        tensor.shape = [dim if isinstance(dim, int) else size for dim, size in zip(type_.shape, old, strict=True)]
        signature = [dim if isinstance(dim, int) else -1 for dim in type_.shape]
        tensor.shapeSignature = signature if -1 in signature else None
    return tensor


def _listed(numbers: Iterable[int] | None) -> list[int]:
    return [] if numbers is None else list(map(int, numbers))


class _Copier:
    """Builds the `part`. Tensors, buffers, operator codes and subgraphs are numbered afresh as they are needed."""

    def __init__(self, schema: Any, model: Model, whole: Any, cut: Cut) -> None:
        self._schema, self._model, self._whole, self._reweigh = schema, model, whole, cut.reweigh
        self.part = part = schema.ModelT()
        part.version, part.description = whole.version, whole.description
        part.subgraphs, part.operatorCodes, part.buffers = [], [], [schema.BufferT()]
        self._subgraphs: dict[int, int] = {}
        self._codes: dict[int, int] = {}
        self._buffers: dict[int, int] = {}
        part.metadata = [copy.copy(entry) for entry in whole.metadata or () if entry.name in _KEPT_METADATA]
        for entry in part.metadata:
            entry.buffer = self._new_buffer(model.buffer(entry.buffer))

    def add_main(self, index: int, graph: Any, constants: Mapping[int, Array]) -> dict[int, int]:
        """Returns the new number of each of its tensors."""
        self.part.subgraphs.append(graph)
        return self._renumber(self._model.subgraph(index), graph, constants)

    def packed(self) -> bytes:
        size = sum(len(buffer.data) for buffer in self.part.buffers[1:])
        if size > _MOST_BYTES:
            raise UsageError(f"this part has {size:,} bytes of weights, and a TFLite part must stay under 2 GB")
        builder = flatbuffers.Builder(size + (1 << 12))
        builder.Finish(self.part.Pack(builder), file_identifier=TFLITE_IDENTIFIER)
        return bytes(builder.Output())

    def _subgraph(self, index: int) -> int:
        if index not in self._subgraphs:
            self._subgraphs[index] = len(self.part.subgraphs)
            parsed = self._model.subgraph(index)
            self.part.subgraphs.append(graph := copy.copy(self._whole.subgraphs[index]))
            self._renumber(parsed, graph, {})
        return self._subgraphs[index]

    def _renumber(self, parsed: Subgraph, graph: Any, constants: Mapping[int, Array]) -> dict[int, int]:
        old, graph.tensors, graph.debugMetadataIndex = graph.tensors, [], -1
        numbers = {-1: -1}
        fed = set(_listed(graph.inputs))

        def number(index: int) -> int:
            if index not in numbers:
                numbers[index] = len(graph.tensors)
                graph.tensors.append(tensor := copy.copy(old[index]))
                tensor.buffer = 0 if index in fed else self._buffer(parsed.tensors[index], tensor, constants.get(index))
                if hasattr(getattr(tensor.quantization, "details", None), "zeroPoints"):
                    tensor.quantization = copy.deepcopy(tensor.quantization)
                    blocks = tensor.quantization.details
                    blocks.scales, blocks.zeroPoints = number(blocks.scales), number(blocks.zeroPoints)
            return numbers[index]

        graph.inputs = list(map(number, _listed(graph.inputs)))
        graph.operators = list(map(self._operator, graph.operators or ()))
        for operator in graph.operators:
            for side in ("inputs", "outputs", "intermediates"):
                setattr(operator, side, list(map(number, _listed(getattr(operator, side)))))
        graph.outputs = list(map(number, _listed(graph.outputs)))
        return numbers

    def _operator(self, old: Any) -> Any:
        operator = copy.copy(old)
        if old.opcodeIndex not in self._codes:
            self._codes[old.opcodeIndex] = len(self.part.operatorCodes)
            self.part.operatorCodes.append(self._whole.operatorCodes[old.opcodeIndex])
        operator.opcodeIndex, operator.debugMetadataIndex = self._codes[old.opcodeIndex], -1
        if old.largeCustomOptionsOffset > 1:
            stored = self._model.source.part(old.largeCustomOptionsOffset, old.largeCustomOptionsSize)
            operator.customOptions = np.frombuffer(stored, np.uint8)
            operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
        operator.builtinOptions, operator.builtinOptions2 = map(
            self._options, (old.builtinOptions, old.builtinOptions2)
        )
        return operator

    def _options(self, old: Any) -> Any:
        options = copy.copy(old)
        for name, value in vars(old).items() if old else ():
            if name.endswith("SubgraphIndex"):
                setattr(options, name, self._subgraph(value))
            elif name.endswith("SubgraphIndices"):
                setattr(options, name, list(map(self._subgraph, _listed(value))))
        return options

    def _buffer(self, parsed: Tensor, tensor: Any, constant: Array | None) -> int:
        if constant is not None:
            tensor.shape, tensor.shapeSignature = list(constant.shape), None
            return self._new_buffer(self._stored(parsed, memoryview(constant.tobytes())))
        if tensor.buffer not in self._buffers:
            self._buffers[tensor.buffer] = self._new_buffer(self._stored(parsed, parsed.data))
        return self._buffers[tensor.buffer]

    def _stored(self, tensor: Tensor, data: memoryview) -> memoryview:
        if self._reweigh is None or not data or tensor.obstacle:
            return data
        if not tensor.quantization and not is_float(dtype_of(tensor)):
            return data
        return memoryview(self._reweigh(np.frombuffer(data, dtype_of(tensor))).tobytes())

    def _new_buffer(self, data: memoryview) -> int:
        if not data:
            return 0
        self.part.buffers.append(_AlignedBuffer(self._schema, data))
        return len(self.part.buffers) - 1


class _AlignedBuffer:
    """The schema asks for data to be aligned, which its Python classes do not see to."""

    def __init__(self, schema: Any, data: memoryview) -> None:
        self._schema, self.data = schema, data

    def Pack(self, builder: Any) -> int:
        builder.Prep(_ALIGNMENT, len(self.data))
        vector = builder.CreateByteVector(bytes(self.data))
        self._schema.BufferStart(builder)
        self._schema.BufferAddData(builder, vector)
        return int(self._schema.BufferEnd(builder))
