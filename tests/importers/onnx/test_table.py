from types import SimpleNamespace

import onnx

import importers.onnx.converters  # noqa: F401
from importers.common.converters import ConverterTable
from importers.common.nodes import Unsupported
from importers.onnx.model import op_name
from importers.onnx.table import NEWEST_OPSET, converter


def unread(schemas):
    """For each version of an operator that has a converter, an attribute that the converter would refuse."""
    found = {}
    for schema in schemas:
        name = op_name(schema.domain, schema.name)
        node = SimpleNamespace(op_type=name, version=schema.since_version, attrs=dict.fromkeys(schema.attributes))
        if name in converter and schema.since_version <= NEWEST_OPSET:
            try:
                ConverterTable.lookup(converter, node).arguments(node)
            except Unsupported as reason:
                found[name, schema.since_version] = str(reason)
    return found


def test_converters_know_every_attribute_of_every_version():
    assert unread(onnx.defs.get_all_schemas_with_history()) == {}
