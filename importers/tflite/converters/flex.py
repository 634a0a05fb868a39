"""TensorFlow's own operators, by the TensorFlow importer's converters. No other file here touches that importer.

A Flex operator is named "Flex" and its op, and holds a FlexBuffer of that op and its NodeDef. TFLite's own
operators on tensor lists are TensorFlow's without the prefix, and need no TensorFlow to be read.
"""

import functools
from collections.abc import Sequence
from typing import Any

from importers.common.builder import Builder
from importers.common.converters import ConverterTable
from importers.common.nodes import Unsupported
from importers.tflite.model import type_name
from importers.tflite.nodes import Node
from importers.tflite.options import flex_node_def
from importers.tflite.tensor_data import dtype_of
from span.errors import MissingDependencyError
from span.ir.dtypes import as_dtype
from span.ir.expr import Expr

PREFIX = "Flex"
LIST_OPERATORS = tuple(
    f"TensorList{name}"
    for name in (
        "ElementShape",
        "FromTensor",
        "GetItem",
        "Length",
        "PopBack",
        "PushBack",
        "Reserve",
        "SetItem",
        "Stack",
    )
)


@functools.lru_cache(1024)
def converters_for(op_type: str) -> ConverterTable:
    """A table that holds this Flex operator, if TensorFlow's op of that name has a converter."""
    from importers.tensorflow.single_node import has_converter

    table = ConverterTable()
    if has_converter(op_type.removeprefix(PREFIX)):
        table(op_type)(_flex)
    return table


def _flex(*inputs: Any, custom_options: bytes = b"", node: Node, builder: Builder) -> list[Expr | None]:
    from importers.tensorflow.single_node import convert_node_def

    node_def = flex_node_def(custom_options, node.graphs.model.source)
    try:
        return convert_node_def(node_def, _values(inputs), builder)
    except MissingDependencyError as error:
        if builder.options.unsupported == "opaque":
            raise Unsupported(str(error)) from error
        raise


def list_operator(*inputs: Any, custom_options: bytes = b"", node: Node, builder: Builder) -> list[Expr | None]:
    """Only a new list has an option, the type of its elements. A write past a list's end makes it longer."""
    from importers.tensorflow.single_node import convert_op

    attrs: dict[str, Any] = {}
    if node.op_type == "TensorListReserve":
        (code,) = custom_options
        attrs["element_dtype"] = as_dtype(type_name(code))
    elif node.op_type == "TensorListElementShape":
        attrs["shape_type"] = dtype_of(node.output)
    elif node.op_type == "TensorListSetItem":
        attrs["resize_if_index_out_of_bounds"] = True
    return convert_op(node.op_type, attrs, _values(inputs), builder)


def _values(inputs: Sequence[Any]) -> Sequence[Expr]:
    if not all(isinstance(value, Expr) for value in inputs):
        raise Unsupported("it is not supported on a resource, or with an input left out")
    return inputs
