"""An operator, as the shared driver and the converters see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from importers.common.nodes import SourceNode, Unsupported
from importers.tflite.history import History
from importers.tflite.model import Model, Operator, Scales, Subgraph, Tensor
from importers.tflite.resources import Resources
from importers.tflite.tensor_data import dtype_of
from span.ir.dtypes import DType
from span.ir.expr import Expr
from span.ir.spans import Origin
from span.ir.types import TensorType, Type
from span.ops.quantized.encoding import Encoding, Kernels


class Graphs(Protocol):
    """What a converter may ask of the model around its operator."""

    model: Model
    history: History
    resources: Resources
    kernels: Kernels

    def call(self, index: int, arguments: Sequence[Any]) -> list[Any]:
        """The results of a subgraph, converted in place."""

    def weight(self, tensor: Tensor) -> Expr:
        """The value of a constant tensor."""

    def update(self, tensor: Tensor, value: Expr) -> None:
        """What a recurrent operator does to the tensor that holds its state."""


@dataclass(slots=True, eq=False, kw_only=True)
class Node(SourceNode):
    framework = "tflite"

    operator: Operator
    subgraph: Subgraph
    graphs: Graphs

    def input(self, position: int) -> Tensor:
        tensor = self.operator.inputs[position]
        if tensor is None:
            raise ValueError(f"its input {position} is missing")
        return tensor

    @property
    def output(self) -> Tensor:
        return self.operator.outputs[0]

    @property
    def dtype(self) -> DType:
        """That of its first result."""
        return dtype_of(self.output)

    @property
    def for_micro(self) -> bool:
        """Whether to compute as TFLite Micro's kernel does, rather than LiteRT's."""
        return self.graphs.kernels == "micro"

    @property
    def is_quantized(self) -> bool:
        """Kernels compute with int32 and int64 tensors as they are, even if they have a scale."""
        tensors = (*self.operator.inputs, *self.operator.outputs)
        return any(tensor and tensor.quantization and tensor.type_name not in ("int32", "int64") for tensor in tensors)

    def needs_floats(self) -> None:
        """Marks an integer kernel that only LiteRT has, and that computes in floats."""
        if self.for_micro:
            raise Unsupported("TFLite Micro has no kernel for this form, and LiteRT's does not keep to integers")

    def origins(self, next_id: Callable[[], int]) -> list[Origin]:
        """Its own origin, which takes the layer and the line of the first node fused into it, then those nodes."""
        fused = self.graphs.history.fused_nodes(self.subgraph, self.operator)
        scope = next((node.scope for node in reversed(fused) if node.scope), "")
        frames = next((node.frames for node in reversed(fused) if node.frames), ())
        own = Origin(self.framework, self.name, self.op_type, scope, frames, next_id())
        return [own, *(Origin(*node, id=next_id(), recovered=True) for node in fused)]

    def declared_types(self) -> Sequence[Type] | None:
        try:
            return [TensorType(tensor.signature, dtype_of(tensor)) for tensor in self.operator.outputs]
        except Unsupported:
            return None

    def why_unsupported(self) -> str:
        if self.op_type == "STABLEHLO_CUSTOM_CALL":
            return f"it calls {self.attrs.get('call_target_name')!r}, whose code is not in the file"
        if not self.operator.is_custom:
            return "it is newer than the schema that Modelspan knows" if self.op_type.startswith("BUILTIN_") else ""
        if self.op_type.startswith("Flex"):
            return f"this is TensorFlow's own {self.op_type.removeprefix('Flex')}, which has no converter there either"
        if self.op_type == "edgetpu-custom-op":
            return "this is a program compiled for the Edge TPU; import the model that edgetpu_compiler was given"
        return ""


def encoding_of(tensor: Tensor) -> Encoding:
    scales = tensor.quantization
    if not isinstance(scales, Scales) or len(scales.scale) != 1:
        raise Unsupported(f"the tensor {tensor.label!r} must have one scale and one zero point")
    return float(scales.scale[0]), int(scales.zero_point[0])
