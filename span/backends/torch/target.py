"""The entry in the table of targets. torch itself is not loaded until something is compiled."""

from typing import Any

from span.backends.targets import Program, Target
from span.backends.timing import observing_timer
from span.ir.expr import Function
from span.ir.types import TensorType
from span.support.extras import require


def compile_function(function: Function, **options: Any) -> Program:
    require("torch", "the torch target")
    from span.backends.torch.program import TorchProgram

    return TorchProgram(function, **options)


def _native_type(value: Any) -> TensorType | None:
    from span.backends.torch.tensors import native_type

    return native_type(value)


TARGET = Target(
    compile_function,
    devices=("cpu", "cuda"),
    native_type=_native_type,
    timer=observing_timer("torch", compile_function),
)
