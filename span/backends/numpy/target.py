"""Runs a function on the kernels that the ops themselves define."""

from collections.abc import Sequence

import numpy as np

from span.backends.interpreter import Interpreter, Observer
from span.backends.targets import ExecutorKind, Program, Target
from span.backends.timing import observing_timer
from span.ir.expr import Call, Constant, Function
from span.ir.op import Kernel
from span.ir.values import Value
from span.passes.legalization import legalize_function


class _NumPyKernels:
    def constant(self, constant: Constant) -> Value:
        # A view of a mapped file may be unaligned, which takes NumPy off its fast paths.
        return constant.data if constant.data.flags.aligned else constant.data.copy()

    def kernel(self, call: Call) -> Kernel:
        return call.op.evaluator(call)


def compile_function(
    function: Function, *, kind: ExecutorKind = "vm", device: str = "cpu", observer: Observer | None = None
) -> Program:
    legal = legalize_function(function, lambda call: call.op.kernel is not None, "the numpy target")
    with np.errstate(all="ignore"):
        interpreter = Interpreter(legal, _NumPyKernels(), observer)

    def program(arguments: Sequence[Value]) -> Value:
        with np.errstate(all="ignore"):
            return _copied(interpreter(arguments))

    return program


def _copied(value: Value) -> Value:
    """Kernels return views freely, so a result may be part of an input or of a weight."""
    if isinstance(value, list | tuple):
        return type(value)(map(_copied, value))
    return None if value is None else np.array(value, order="C")


TARGET = Target(compile_function, timer=observing_timer("numpy", compile_function))
