"""The table that every converter of an MLIR operation joins."""

from importers.common.converters import Converter, ConverterTable
from importers.common.mlir.nodes import Operation
from importers.common.nodes import SourceNode, Unsupported


class _Table(ConverterTable):
    def lookup(self, node: SourceNode) -> Converter:
        if isinstance(node, Operation) and node.refusal:
            raise Unsupported(node.refusal)
        return super().lookup(node)


# These let a compiler be less exact, or promise something of the operands. None changes the exact result.
converter = _Table(
    ignored=(
        *("algorithm", "precision_config", "result_accuracy"),
        *("indices_are_sorted", "is_stable", "known_expanding_dimensions", "known_nonexpanding_dimensions"),
    )
)
