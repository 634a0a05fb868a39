"""The table that every TensorFlow converter joins."""

from importers.common.converters import Converter, ConverterTable
from importers.common.mlir import converters as stablehlo
from importers.common.mlir.nodes import Operation
from importers.common.nodes import SourceNode


class _Table(ConverterTable):
    def lookup(self, node: SourceNode) -> Converter:
        """The operations inside an `XlaCallModule` are StableHLO's."""
        return stablehlo.converter.lookup(node) if isinstance(node, Operation) else super().lookup(node)


# Hints for kernels, gradients and threads. None changes a result.
converter = _Table(ignored=("use_cudnn_on_gpu", "grad_a", "grad_b", "grad_x", "grad_y", "use_locking"))
