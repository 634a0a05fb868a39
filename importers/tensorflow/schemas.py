"""Op definitions: which inputs are lists, what the outputs are called, and the attributes' defaults."""

from collections.abc import Mapping, Sequence
from typing import Any

from importers.tensorflow.model import Model, Proto
from importers.tensorflow.tensors import array_of, dtype_of, shape_of
from span.errors import InvalidModelError
from span.ir.dtypes import DType

_MOST_IN_A_LIST = 1 << 20
_KIND_OF_FIELD = {"s": "string", "i": "int", "f": "float", "b": "bool"}


def _decode(value: Proto, contents: Mapping[bytes, memoryview]) -> Any:
    """An AttrValue as a Python value. A function is its name, and a list a tuple."""
    field = value.WhichOneof("value")
    if field != "list":
        return None if field is None else _decode_item(field, getattr(value, field), contents)
    lists = value.list.ListFields()
    return tuple([_decode_item(descriptor.name, item, contents) for descriptor, items in lists for item in items])


def _decode_item(field: str, item: Any, contents: Mapping[bytes, memoryview]) -> Any:
    match field:
        case "s":
            return item.decode(errors="replace")
        case "type":
            return dtype_of(item)
        case "shape":
            return shape_of(item)
        case "tensor":
            return array_of(item, contents)
        case "func":
            return item.name
    return item


class Schema:
    """An op's definition. For an op that has none, every input and output is a single tensor."""

    def __init__(self, op_def: Proto | None) -> None:
        self.known = op_def is not None
        self._inputs: Sequence[Proto] = op_def.input_arg if op_def else ()
        self._outputs: Sequence[Proto] = op_def.output_arg if op_def else ()
        attrs = op_def.attr if op_def else ()
        self._defaults = {
            attr.name: _decode(attr.default_value, {}) for attr in attrs if attr.HasField("default_value")
        }
        self._kinds = {"_output_shapes": "list(shape)", **{attr.name: attr.type for attr in attrs}}
        # The operands themselves tell their number and their dtypes.
        self._implied = {name for arg in self._inputs for name in (arg.type_attr, arg.number_attr, arg.type_list_attr)}
        self._free_defaults = {name: value for name, value in self._defaults.items() if name not in self._implied}
        self._takes_lists = any(map(_is_list, self._inputs))
        self.takes_reference = any(arg.is_ref for arg in self._inputs[:1])

    def attributes(self, node: Proto, contents: Mapping[bytes, memoryview], *, implied: bool = False) -> dict[str, Any]:
        """A node's attributes, with the defaults of those that it leaves out."""
        attrs = dict(self._defaults if implied else self._free_defaults)
        for name in node.attr:
            if not name.startswith("_") and (implied or name not in self._implied):
                attrs[name] = self.given(node, name, contents)
        return attrs

    def given(self, node: Proto, name: str, contents: Mapping[bytes, memoryview]) -> Any:
        """An attribute as the node has it, or None."""
        if name not in node.attr:
            return None
        value, kind = node.attr[name], self._kinds.get(name)
        if kind is not None and not _is_of_kind(value, kind):
            raise InvalidModelError(f"node {node.name!r} is damaged: its attribute {name!r} is not a {kind}")
        return _decode(value, contents)

    def grouped(self, node: Proto, inputs: list[Any]) -> list[Any]:
        """One entry for each input of the definition, where some are lists."""
        if not self._takes_lists:
            return inputs
        groups: list[Any] = []
        start = 0
        for arg in self._inputs:
            stop = start + self._length(node, arg)
            groups += [inputs[start:stop]] if _is_list(arg) else inputs[start:stop]
            start = stop
        if start != len(inputs):
            raise InvalidModelError(f"the node has {len(inputs)} inputs, but its attributes call for {start}")
        return groups

    def first_port(self, node: Proto, output: str) -> int | None:
        """Where a named output starts among the node's results. Functions name their tensors this way."""
        port = 0
        for arg in self._outputs:
            if arg.name == output:
                return port
            port += self._length(node, arg)
        return None if self.known else 0

    def result_dtypes(self, node: Proto) -> list[DType | str | None]:
        dtypes: list[DType | str | None] = []
        for arg in self._outputs:
            if arg.type_list_attr:
                dtypes += self._attribute(node, arg.type_list_attr) or ()
            else:
                dtype = self._attribute(node, arg.type_attr) if arg.type_attr else dtype_of(arg.type)
                dtypes += [dtype] * self._length(node, arg)
        return dtypes

    def _attribute(self, node: Proto, name: str) -> Any:
        return self.given(node, name, {}) if name in node.attr else self._defaults.get(name)

    def _length(self, node: Proto, arg: Proto) -> int:
        if arg.type_list_attr:
            return len(self._attribute(node, arg.type_list_attr) or ())
        length = self._attribute(node, arg.number_attr) if arg.number_attr else 1
        if not isinstance(length, int) or not 0 <= length <= _MOST_IN_A_LIST:
            raise InvalidModelError(f"node {node.name!r} is damaged: its attribute {arg.number_attr!r} is {length}")
        return length


class Schemas(dict[str, Schema]):
    """By op type: TensorFlow's own definition, else the one that the model brings."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        functions = (function.signature for function in model.graph.library.function)
        self._brought = {op_def.name: op_def for op_def in (*model.op_defs, *functions)}

    def __missing__(self, op_type: str) -> Schema:
        from tensorflow.python.framework import op_def_registry

        schema = self[op_type] = Schema(op_def_registry.get(op_type) or self._brought.get(op_type))
        return schema


def _is_of_kind(value: Proto, kind: str) -> bool:
    field = value.WhichOneof("value")
    if field != "list":
        return bool(_KIND_OF_FIELD.get(field, field) == kind) or (field is None and kind.startswith("list"))
    kinds = {f"list({_KIND_OF_FIELD.get(held.name, held.name)})" for held, _ in value.list.ListFields()}
    return kind.startswith("list") and kinds <= {kind}


def _is_list(arg: Proto) -> bool:
    return bool(arg.number_attr or arg.type_list_attr)
