"""An operator's options by name: built-in ones through the schema, custom ones from their FlexBuffer."""

import functools
import re
import struct
from collections.abc import Callable
from typing import Any

import tflite
from flatbuffers import flexbuffers

from importers.common.flatbuffer import Bytes, Table

_ENUM_OF_OPTION = {
    "fused_activation_function": tflite.ActivationFunctionType,
    "kernel_type": tflite.LSTMKernelType,
    "mode": tflite.MirrorPadMode,
    "padding": tflite.Padding,
    "reduce_function": tflite.ReduceWindowFunction,
    "weights_format": tflite.FullyConnectedOptionsWeightsFormat,
}
# What the generated readers and the FlexBuffer reader raise on nonsense.
_MALFORMED = (ArithmeticError, AssertionError, LookupError, RecursionError, TypeError, ValueError, struct.error)


@functools.cache
def enum_names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


class _FieldCounter:
    """Stands in for a FlatBuffers builder, to learn how many fields the schema gives a table."""

    def StartObject(self, count: int) -> None:
        self.count = count


@functools.cache
def _schema(table_name: str) -> tuple[type, dict[str, Callable[[Any], Any]], int]:
    """A table's generated reader, the getter of each option, and its number of fields."""
    reader = getattr(tflite, table_name)
    getters = {
        re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower(): getattr(reader, f"{name}AsNumpy", getter)
        for name, getter in vars(reader).items()
        if hasattr(tflite, f"{table_name}Add{name}")
    }
    counter = _FieldCounter()
    getattr(tflite, f"{table_name}Start")(counter)
    return reader, getters, counter.count


def builtin_options(table: Table, union: type, member: int) -> dict[str, Any]:
    """Every option in the schema. One that is newer than the schema is `field_N`, which no converter reads."""
    name = enum_names(union).get(member, "NONE")
    if name == "NONE":
        return {f"field_{field}": None for field in table.fields()}
    reader, getters, count = _schema(name)
    fields = reader()
    fields.Init(table.source.view, table.position)
    try:
        options = {option: _plain(option, getter, fields) for option, getter in getters.items()}
    except _MALFORMED as error:
        raise table.source.damaged(f"an operator's {name} cannot be read") from error
    table.source.spend(sum(len(value) for value in options.values() if isinstance(value, list | str)))
    return options | {f"field_{field}": None for field in table.fields() if field >= count}


def _plain(option: str, getter: Callable[[Any], Any], fields: Any) -> Any:
    value = getter(fields)
    if getter.__name__.endswith("AsNumpy"):
        return [] if isinstance(value, int) else value.tolist()
    if option in _ENUM_OF_OPTION and isinstance(value, int):
        return enum_names(_ENUM_OF_OPTION[option]).get(value, str(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def custom_options(data: memoryview) -> dict[str, Any]:
    """The entries of a FlexBuffer map. Anything else is handed over whole, as `custom_options`."""
    # A map's root ends with its type and its width.
    if len(data) > 2 and data[-2] >> 2 == flexbuffers.Type.MAP:
        try:
            return dict(_decoded(flexbuffers.GetRoot(bytes(data)), [len(data)]))
        except _MALFORMED:
            pass
    return {"custom_options": bytes(data)} if data else {}


def flex_node_def(data: bytes, source: Bytes) -> bytes:
    """The second of the two strings that a Flex operator holds."""
    try:
        return bytes(flexbuffers.GetRoot(data).AsVector[1].AsStringBytes)
    except _MALFORMED as error:
        raise source.damaged("a Flex operator holds no NodeDef") from error


def _decoded(item: Any, allowance: list[int]) -> Any:
    """As `item.Value`, but gives up once there are more values than bytes: containers may be shared."""
    if not (item.IsVector or item.IsTypedVector):
        return item.Value
    elements = item.AsMap.Values if item.IsMap else item.AsVector if item.IsVector else item.AsTypedVector
    allowance[0] -= len(elements)
    if allowance[0] < 0:
        raise ValueError("more values than bytes")
    values = [_decoded(element, allowance) for element in elements]
    return dict(zip((key.AsKey for key in item.AsMap.Keys), values, strict=True)) if item.IsMap else values
