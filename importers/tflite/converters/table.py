"""The converter tables. A quantised operator never falls back on a converter that ignores its scales."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from importers.common.converters import Converter, ConverterTable
from importers.common.nodes import SourceNode, Unsupported
from importers.tflite.converters import flex
from importers.tflite.nodes import Node

_F = TypeVar("_F", bound=Callable[..., Any])

# For operators that have a quantised tensor.
quantized = ConverterTable()


class _Converters(ConverterTable):
    def lookup(self, node: SourceNode) -> Converter:
        assert isinstance(node, Node)
        if node.op_type.startswith(flex.PREFIX):
            return flex.converters_for(node.op_type).lookup(node)
        known = node.op_type in self or node.op_type in quantized
        if known and node.op_type not in (quantized if node.is_quantized else self):
            raise Unsupported(f"only its {'float' if node.is_quantized else 'quantised'} form is supported")
        return quantized.lookup(node) if node.is_quantized else super().lookup(node)


# For operators that have none.
plain = CONVERTERS = _Converters()
plain(*flex.LIST_OPERATORS)(flex.list_operator)


def converter(*op_types: str, ignored: Collection[str] = ()) -> Callable[[_F], _F]:
    """For both kinds: the converter minds the scales itself, or only moves the stored values."""
    return lambda function: plain(*op_types, ignored=ignored)(quantized(*op_types, ignored=ignored)(function))
