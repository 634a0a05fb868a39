"""Reading onnxruntime's .ort files: a FlatBuffer (ort.fbs) with the same contents as a ModelProto.

The graph is rebuilt as a ModelProto whose weights are views of the file. What the file keeps for
onnxruntime's own use (edges, kernels' type constraints, and optimisations to apply when it is loaded) does
not change its meaning, and is not read.
"""

from typing import Any

import onnx

from importers.common.flatbuffer import Bytes, Table
from importers.onnx.wire import VIEW_KEY
from span.errors import InvalidModelError

# Of the format. The fields that are read here have kept their numbers throughout.
_VERSIONS = ("1", "2", "3", "4", "5", "6")
# Of graphs and types. Protobuf's own limit is 100 messages, and a graph in a graph takes three.
_DEEPEST_NESTING = 30
_LARGEST_COPIED = 256
_TENSOR, _SEQUENCE, _MAP = 1, 2, 3
_DIM_VALUE, _DIM_PARAM = 1, 2
_FUSED = 1
_Attribute = onnx.AttributeProto


def read_ort(data: memoryview, title: str, *, with_weights: bool = False) -> Any:
    """The ModelProto of a .ort file. Unless `with_weights`, large tensors are notes of where their bytes lie."""
    source = Bytes(data, title)
    session = source.table(0)
    if (version := session.text(0)) not in _VERSIONS:
        raise InvalidModelError(
            f"{title} is in version {version[:20]!r} of onnxruntime's format, and the newest that we read is "
            f"{_VERSIONS[-1]}. Give the ONNX file that it was made from"
        )
    return _Reader(source, with_weights).model(session)


class _Reader:
    """Each method fills a message from the table of the same name, whose fields it asks for by number."""

    def __init__(self, source: Bytes, with_weights: bool) -> None:
        self._source = source
        self._with_weights = with_weights

    def model(self, session: Table) -> Any:
        table = self._required(session, 1, "model")
        proto = onnx.ModelProto(ir_version=table.scalar(0, "q"), producer_name=table.text(2))
        for entry in table.tables(1):
            proto.opset_import.add(domain=entry.text(0), version=entry.scalar(1, "q"))
        for entry in table.tables(9):
            proto.metadata_props.add(key=entry.text(0), value=entry.text(1))
        self._graph(self._required(table, 7, "graph"), proto.graph, 0)
        return proto

    def _required(self, table: Table, field: int, what: str) -> Table:
        found = table.table(field)
        if found is None:
            raise self._source.damaged(f"a {what} is missing")
        return found

    def _check_depth(self, depth: int) -> None:
        if depth > _DEEPEST_NESTING:
            raise self._source.damaged(f"its graphs or types hold themselves, or nest over {_DEEPEST_NESTING} deep")

    def _graph(self, table: Table, proto: Any, depth: int) -> None:
        self._check_depth(depth)
        proto.name = "graph"
        types = {value.text(0): value.table(2) for value in table.tables(1)}
        inputs, outputs = table.texts(5), table.texts(6)
        inner = sorted(types.keys() - {"", *inputs, *outputs})
        for names, values in ((inputs, proto.input), (outputs, proto.output), (inner, proto.value_info)):
            for name in names:
                self._type(types.get(name), values.add(name=name).type, depth)
        for tensor in table.tables(0):
            self._tensor(tensor, proto.initializer.add())
        for tensor in table.tables(7):
            sparse = proto.sparse_initializer.add(dims=tensor.numbers(2, "q"))
            self._tensor(self._required(tensor, 0, "sparse tensor's values"), sparse.values)
            self._tensor(self._required(tensor, 1, "sparse tensor's indices"), sparse.indices)
        for node in table.tables(2):
            self._node(node, proto.node, depth)

    def _node(self, table: Table, nodes: Any, depth: int) -> None:
        if table.scalar(6, "i") == _FUSED:
            raise InvalidModelError(
                f"{self._source.title} holds a part that was compiled for an accelerator, {table.text(0)!r}. "
                "Give the ONNX file that it was made from"
            )
        proto = nodes.add(name=table.text(0), doc_string=table.text(1), domain=table.text(2), op_type=table.text(5))
        proto.input.extend(table.texts(8))
        proto.output.extend(table.texts(9))
        for attribute in table.tables(10):
            self._attribute(attribute, proto.attribute, depth)

    def _attribute(self, table: Table, attributes: Any, depth: int) -> None:
        proto = attributes.add(name=table.text(0))
        match kind := table.scalar(2, "i"):
            case _Attribute.FLOAT:
                proto.f = table.scalar(3, "f")
            case _Attribute.INT:
                proto.i = table.scalar(4, "q")
            case _Attribute.STRING:
                proto.s = table.text(5).encode()
            case _Attribute.TENSOR:
                self._tensor(self._required(table, 6, "tensor"), proto.t)
            case _Attribute.GRAPH:
                self._graph(self._required(table, 7, "graph"), proto.g, depth + 1)
            case _Attribute.FLOATS:
                proto.floats.extend(table.numbers(8, "f"))
            case _Attribute.INTS:
                proto.ints.extend(table.numbers(9, "q"))
            case _Attribute.STRINGS:
                proto.strings.extend(item.encode() for item in table.texts(10))
            case _Attribute.TENSORS:
                for tensor in table.tables(11):
                    self._tensor(tensor, proto.tensors.add())
            case _:
                raise self._source.damaged(f"the attribute {proto.name!r} is of a kind, {kind}, that it cannot hold")
        proto.type = kind

    def _tensor(self, table: Table, proto: Any) -> None:
        proto.name, proto.data_type = table.text(0), table.scalar(3, "i")
        proto.dims.extend(table.numbers(2, "q"))
        if table.scalar(6, "q", -1) >= 0:
            raise self._source.damaged(f"the tensor {proto.name!r} is in another file, as only a checkpoint's may be")
        start, length = table.extent(4)
        data = self._source.part(start, length)
        if proto.data_type == onnx.TensorProto.STRING:
            proto.string_data.extend(item.encode() for item in table.texts(5))
        elif self._with_weights or length <= _LARGEST_COPIED:
            self._source.spend(length)
            proto.raw_data = bytes(data)
        else:
            proto.external_data.add(key=VIEW_KEY, value=f"{start}:{start + length}")

    def _type(self, table: Table | None, proto: Any, depth: int) -> None:
        self._check_depth(depth)
        if table is None or (value := table.table(2)) is None:
            return
        if (kind := table.scalar(1, "B")) == _TENSOR:
            proto.tensor_type.elem_type = value.scalar(0, "i")
            if (shape := value.table(1)) is not None:
                _read_shape(shape, proto.tensor_type.shape)
        elif kind == _SEQUENCE:
            self._type(value.table(0), proto.sequence_type.elem_type, depth + 1)
        elif kind == _MAP:
            proto.map_type.key_type = value.scalar(0, "i")
            self._type(value.table(1), proto.map_type.value_type, depth + 1)


def _read_shape(table: Table, proto: Any) -> None:
    proto.SetInParent()
    for dimension in table.tables(0):
        dim, value = proto.dim.add(), dimension.table(0)
        if value is not None and value.scalar(0, "b") == _DIM_VALUE:
            dim.dim_value = value.scalar(1, "q")
        elif value is not None and value.scalar(0, "b") == _DIM_PARAM:
            dim.dim_param = value.text(2)
