"""Converting one TensorFlow op that lies in another format's graph. This is all that the TFLite importer may use.

Its caller knows only expressions, so a list arrives and leaves as a plain sequence.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from importers.common.builder import Builder, as_list
from importers.common.nodes import SourceNode, Unsupported
from importers.tensorflow.converters import converter
from importers.tensorflow.schemas import Schema
from importers.tensorflow.values import TensorList, expr_of
from span import ops
from span.errors import InvalidModelError
from span.ir.expr import Call, Expr, Tuple, TupleGetItem, While
from span.ir.known import known_dims
from span.ir.types import SequenceType
from span.support.extras import require


def has_converter(op_type: str) -> bool:
    return op_type in converter


def convert_node_def(serialized: bytes, inputs: Sequence[Expr], builder: Builder) -> list[Expr | None]:
    """The results of a NodeDef, with None for any that its converter does not give. This needs TensorFlow."""
    purpose = "Importing TensorFlow's own operators in a TFLite file"
    node_def = require("tensorflow.core.framework.node_def_pb2", purpose).NodeDef()
    from google.protobuf.message import DecodeError
    from tensorflow.python.framework import op_def_registry

    try:
        node_def.ParseFromString(serialized)
    except DecodeError as error:
        raise InvalidModelError(f"the operator's NodeDef is damaged: {error}") from error
    schema = Schema(op_def_registry.get(node_def.op))
    node = SourceNode(node_def.name, node_def.op, schema.attributes(node_def, {}))
    results = _converted(node, schema.grouped(node_def, list(map(_as_operand, inputs))), builder)
    return results + [None] * (len(schema.result_dtypes(node_def)) - len(results))


def convert_op(op_type: str, attrs: Mapping[str, Any], inputs: Sequence[Expr], builder: Builder) -> list[Expr | None]:
    """The results of an op whose inputs are single values, and whose attributes are all given."""
    return _converted(SourceNode(op_type, op_type, attrs), list(map(_as_operand, inputs)), builder)


def _converted(node: SourceNode, operands: Sequence[Any], builder: Builder) -> list[Expr | None]:
    flat = (x for operand in operands for x in as_list(operand))
    if any(isinstance(x, TensorList) for x in flat) and not node.op_type.startswith(("TensorList", "Identity")):
        raise Unsupported("it is not supported on a list of tensors")
    return list(map(expr_of, as_list(converter.lookup(node)(node, operands, builder))))


def _as_operand(x: Expr) -> Expr | TensorList:
    return TensorList(x, _length(x)) if isinstance(x.type, SequenceType) else x


def _length(items: Expr) -> int | None:
    """How many elements a sequence has, if that was fixed when it was made."""
    items = _before_writes(items)
    if not isinstance(items, Call):
        return None
    if items.op is ops.sequence_reserve:
        (count,) = known_dims(items.args[0])
    elif items.op is ops.sequence_split and len(items.args) == 1:
        count = items.args[0].shape[items.attrs["axis"]]
    else:
        return None
    return count if isinstance(count, int) else None


def _before_writes(items: Expr) -> Expr:
    """The sequence that `items` came from by replacing elements alone, within loops too."""
    while True:
        if isinstance(items, Call) and items.op is ops.sequence_set and not items.attrs["grow"]:
            items = items.args[0]
        elif isinstance(items, TupleGetItem) and isinstance(loop := items.tuple_value, While):
            results = loop.body.body
            if not isinstance(results, Tuple):
                return items
            if _before_writes(results.fields[items.index]) is not loop.body.params[items.index]:
                return items
            items = loop.args[items.index]
        else:
            return items
