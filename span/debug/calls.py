"""One call taken out of its module, so that it can be run or expanded alone."""

from collections.abc import Mapping

import numpy as np

from span.backends.interpreter import Interpreter, Observer
from span.backends.numpy.target import compile_function
from span.backends.timing import arguments_of
from span.ir.expr import Call, Constant, Function, Var
from span.ir.op import Kernel
from span.ir.values import Value
from span.module import Module


def isolated(call: Call) -> tuple[list[Var], Call]:
    """A parameter for each operand, and the call on them. Constants stay, as decompositions read them."""
    params = [Var(f"operand{index}", arg.type, known=arg.known) for index, arg in enumerate(call.args)]
    operands = [arg if isinstance(arg, Constant) else param for arg, param in zip(call.args, params, strict=True)]
    return params, call.with_operands(operands, call.span)


def whole_kernel(call: Call) -> Kernel:
    """Computes the call with NumPy as one step, even if it is a composite."""
    if call.op.kernel is not None:
        return call.op.evaluator(call)
    program = compile_function(Function(*isolated(call)))
    return lambda *values: program(values)


def run_whole_calls(mod: Module, inputs: Mapping[str, Value], observer: Observer) -> Value:
    """Run a module so that the observer is told of its own expressions, not of what they expand to."""
    with np.errstate(all="ignore"):
        return whole_calls(mod, observer)(arguments_of(mod, inputs))


def whole_calls(mod: Module, observer: Observer) -> Interpreter:
    """What `run_whole_calls` runs, for many samples."""
    return Interpreter(mod.main, _WholeCalls(), observer)


class _WholeCalls:
    def constant(self, constant: Constant) -> Value:
        return np.require(constant.data, requirements="A")

    def kernel(self, call: Call) -> Kernel:
        return whole_kernel(call)
