"""A TFLite file's operators as LiteRT's tools see them, and the copies of it that the tools are shown."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np

from span.boundary.format import Source
from span.partition.answers import Refusal
from span.partition.handovers import count_handovers
from span.support.bundles import TFLITE_IDENTIFIER, choose_member, is_archive
from span.support.extras import require
from span.support.files import read_bytes

_BODIES = ("condSubgraphIndex", "bodySubgraphIndex", "thenSubgraphIndex", "elseSubgraphIndex")


@dataclass(eq=False)
class Tensor:
    """`table` is the schema's object, here and in `Operator`."""

    name: str
    type: str
    shape: tuple[int, ...]
    is_constant: bool
    table: Any


@dataclass(eq=False)
class Operator:
    """`inputs` leaves out the optional ones that are absent."""

    subgraph: int
    index: int
    op_type: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    table: Any

    @property
    def name(self) -> str:
        """As the importer names its node."""
        return f"location: {self.index}, output_name: {', '.join(tensor.name for tensor in self.outputs)}"

    @property
    def options(self) -> Any:
        return self.table.builtinOptions or self.table.builtinOptions2

    def option(self, name: str, default: Any = 0) -> Any:
        return getattr(self.options, name, default)

    @property
    def bodies(self) -> list[int]:
        """The subgraphs of a branch or a loop."""
        single = [self.option(name) for name in _BODIES if hasattr(self.options, name)]
        return single + _numbers(self.option("branchSubgraphIndices", None))


def model_content(source: Source) -> tuple[bytes, str | None]:
    """The model, which may be a member of a bundle, and the key of the signature that was asked for."""
    assert source.path is not None
    data, signature = read_bytes(source.path, mapped=True), source.options.get("signature")
    if is_archive(data):
        _, data, signature = choose_member(data, source.path.name, signature)
    return bytes(data), signature


class TFLiteFile:
    """`subgraphs` holds the operators of each, and `entry` is the number of the one that was imported."""

    def __init__(self, content: bytes, signature: str | None = None) -> None:
        self._schema = require("ai_edge_litert.schema_py_generated", "Reading a TFLite file for an accelerator")
        self.content = content
        self._model = self._schema.ModelT.InitFromPackedBuf(content, 0)
        for buffer in self._model.buffers or ():
            if buffer.offset > 1:
                buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        self._types, self._op_types = _names(self._schema.TensorType), _names(self._schema.BuiltinOperator)
        self.tensors = [list(map(self._tensor, graph.tensors or ())) for graph in self._model.subgraphs]
        self.subgraphs = [
            [self._operator(number, index, table) for index, table in enumerate(graph.operators or ())]
            for number, graph in enumerate(self._model.subgraphs)
        ]
        entries = {_text(entry.signatureKey): entry.subgraphIndex for entry in self._model.signatureDefs or ()}
        default = next(iter(entries.values())) if len(entries) == 1 else 0
        self.entry: int = entries.get(signature or "serving_default", default)

    @property
    def operators(self) -> list[Operator]:
        return [operator for operators in self.subgraphs for operator in operators]

    def refusals(self, reasons: Mapping[Operator, str]) -> list[Refusal]:
        """In the file's order, each with the hand-overs that the file's own graph shows."""
        producers = {tensor: operator for operator in self.operators for tensor in operator.outputs}
        edges = (
            (producers[tensor], tensor, reader)
            for reader in self.operators
            for tensor in reader.inputs
            if tensor in producers and tensor.type != "RESOURCE"
        )
        handovers = count_handovers(edges, reasons)
        return [Refusal(op.name, op.op_type, reasons[op], handovers[op]) for op in self.operators if op in reasons]

    def delegated(self, judge: Callable[[int], Mapping[Operator, str]]) -> list[Refusal]:
        """What `judge` refuses in the subgraphs that a call runs. LiteRT offers each to a delegate on its own."""
        reasons: dict[Operator, str] = {}
        reached = [self.entry]
        for number in reached:
            reasons |= judge(number)
            for operator in self.subgraphs[number]:
                inner = operator.bodies
                if operator.op_type == "STABLEHLO_COMPOSITE" and operator in reasons:
                    inner = [operator.option("decompositionSubgraphIndex")]
                reached += [body for body in inner if body not in reached]
        return self.refusals(reasons)

    def starting_at(self, subgraph: int) -> bytes:
        """The file with that subgraph as its first."""
        if subgraph == 0:
            return self.content
        graphs = self._model.subgraphs
        return self._packed(subgraphs=[graphs[subgraph], *graphs[1:]], signatureDefs=None)

    def with_distinct_names(self) -> tuple[bytes, dict[Tensor, str]]:
        """The file with a name of its own for every tensor, and those names."""
        tensors = [tensor for graph in self.tensors for tensor in graph]
        uses = Counter(tensor.name for tensor in tensors)
        names = {t: t.name if t.name and uses[t.name] == 1 else f"{t.name}#{at}" for at, t in enumerate(tensors)}
        if all(tensor.name == name for tensor, name in names.items()):
            return self.content, names
        graphs = [
            _changed(graph, tensors=[_changed(tensor.table, name=names[tensor]) for tensor in own])
            for graph, own in zip(self._model.subgraphs, self.tensors, strict=True)
        ]
        return self._packed(subgraphs=graphs), names

    def alone(self, operator: Operator) -> bytes:
        """A model of this one operator, whose inputs are the operands that others would compute."""
        table, tensors = operator.table, self.tensors[operator.subgraph]
        roles = {role: _numbers(getattr(table, role)) for role in ("inputs", "outputs", "intermediates")}
        kept = sorted({index for indices in roles.values() for index in indices} - {-1})
        places = {-1: -1} | {index: place for place, index in enumerate(kept)}
        fed = [at for at in kept if at in roles["inputs"] and not tensors[at].is_constant]
        renumbered = {role: [places[index] for index in indices] for role, indices in roles.items()}
        graph = _changed(
            self._model.subgraphs[operator.subgraph],
            tensors=[_changed(tensors[index].table, buffer=place + 1) for place, index in enumerate(kept)],
            inputs=[places[index] for index in fed if not tensors[index].table.isVariable],
            outputs=renumbered["outputs"],
            operators=[_changed(table, opcodeIndex=0, **renumbered)],
        )
        return self._packed(
            subgraphs=[graph],
            operatorCodes=[self._model.operatorCodes[table.opcodeIndex]],
            buffers=[self._schema.BufferT(), *(self._buffer(tensors[index].table) for index in kept)],
            signatureDefs=None,
            metadata=None,
            metadataBuffer=None,
        )

    def _packed(self, **changes: Any) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(_changed(self._model, **changes).Pack(builder), file_identifier=TFLITE_IDENTIFIER)
        return bytes(builder.Output())

    def _buffer(self, tensor: Any) -> Any:
        return self._model.buffers[tensor.buffer] if self._model.buffers else self._schema.BufferT()

    def _tensor(self, table: Any) -> Tensor:
        data = self._buffer(table).data
        is_constant = data is not None and len(data) > 0 and not table.isVariable
        return Tensor(_text(table.name), self._types.get(table.type, ""), (*_numbers(table.shape),), is_constant, table)

    def _operator(self, subgraph: int, index: int, table: Any) -> Operator:
        code = self._model.operatorCodes[table.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        op_type = self._op_types.get(number, f"BUILTIN_{number}")
        inputs, outputs = (_pick(self.tensors[subgraph], _numbers(side)) for side in (table.inputs, table.outputs))
        op_type = _text(code.customCode) if op_type == "CUSTOM" else op_type
        return Operator(subgraph, index, op_type, inputs, outputs, table)


def _pick(tensors: Sequence[Tensor], indices: Iterable[int]) -> list[Tensor]:
    return [tensors[index] for index in indices if index >= 0]


def _changed(table: Any, **fields: Any) -> Any:
    changed = copy.copy(table)
    vars(changed).update(fields)
    return changed


def _names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


def _numbers(vector: Any) -> list[int]:
    return [] if vector is None else list(map(int, vector))


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
