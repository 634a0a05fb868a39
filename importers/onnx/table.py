"""The table of ONNX converters. An operator that has none falls back on the function that defines it."""

import onnx

from importers.common.converters import Converter, ConverterTable
from importers.common.nodes import SourceNode, Unsupported
from importers.onnx.functions import call_local, call_standard, check_attributes, local_function, schema_of
from importers.onnx.graph import Node

# The converters were written against the standard up to this opset.
NEWEST_OPSET = 29

_LOCAL = Converter(call_local, 0, ())
_STANDARD = Converter(call_standard, 0, ())


class _Table(ConverterTable):
    def lookup(self, node: SourceNode) -> Converter:
        assert isinstance(node, Node)
        if local_function(node) is not None:
            return _LOCAL
        try:
            if node.version > NEWEST_OPSET and "::" not in node.op_type:
                _check_unchanged(node)
            return super().lookup(node)
        except Unsupported:
            schema = schema_of(node) if node.version <= onnx.defs.onnx_opset_version() else None
            if schema is None or not (schema.has_function or schema.has_context_dependent_function):
                raise
        check_attributes(node)
        return _STANDARD


def _check_unchanged(node: Node) -> None:
    schema = schema_of(node)
    if node.version > onnx.defs.onnx_opset_version() or (schema and schema.since_version > NEWEST_OPSET):
        raise Unsupported(
            f"opset {node.version} is newer than {NEWEST_OPSET}, the newest supported; "
            f"if the operator has not changed, import with opset={NEWEST_OPSET}"
        )


# Before opset 6, `consumed_inputs` was a hint about reusing memory.
converter = _Table(ignored=["consumed_inputs"])
