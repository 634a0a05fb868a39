"""Runs a function one expression at a time, with whatever kernels a back end supplies.

All decisions are made ahead: each function becomes a flat list of steps over numbered slots.
"""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from span.errors import ExecutionError, SpanError, UsageError
from span.ir.expr import Apply, Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, While
from span.ir.op import Kernel
from span.ir.values import Value
from span.ir.visit import local_exprs

# Told of each computed expression: its operands' values, its own value, and the seconds it took.
Observer: TypeAlias = Callable[[Expr, Sequence[Value], Value, float], None]
# How NumPy's and torch's kernels refuse their operands' values. Any other error is a fault in a kernel.
_BAD_VALUES = (SpanError, ArithmeticError, LookupError, MemoryError, RuntimeError, ValueError)


class Kernels(Protocol):
    def constant(self, constant: Constant) -> Value:
        """The constant as this back end holds values. It is asked once for each."""

    def kernel(self, call: Call) -> Kernel:
        """A function from the values of the call's operands to its own."""


class _Step(NamedTuple):
    compute: Kernel
    reads: tuple[int, ...]
    writes: int
    frees: tuple[int, ...]
    expr: Expr


class Interpreter:
    """A compiled function. What depends on constants alone is computed here, once, unless it is observed."""

    def __init__(
        self,
        function: Function,
        kernels: Kernels,
        observer: Observer | None = None,
        constants: dict[Expr, Value] | None = None,
    ) -> None:
        self._kernels = kernels
        self._observer = observer
        self._constants = {} if constants is None else constants
        self._arity = len(function.params)
        exprs = local_exprs(function)
        slots = {expr: slot for slot, expr in enumerate(exprs)}
        self._result = slots[function.body]
        reads = [tuple([slots[operand] for operand in expr.operands if operand in slots]) for expr in exprs]
        self._steps: list[_Step] = []
        fixed = self._schedule(exprs, reads)
        self._initial = [fixed.get(slot) for slot in range(len(exprs))]

    def __call__(self, arguments: Sequence[Value]) -> Value:
        values = self._initial.copy()
        values[: self._arity] = arguments
        observer = self._observer
        for compute, reads, writes, frees, expr in self._steps:
            operands = [values[slot] for slot in reads]
            started = time.perf_counter() if observer else 0.0
            try:
                values[writes] = compute(*operands)
            except SpanError as error:
                raise error.at(expr.span) from error.__cause__
            except Exception as error:
                raise ExecutionError(_failure(expr, operands, error), expr.span) from error
            if observer:
                observer(expr, operands, values[writes], time.perf_counter() - started)
            for slot in frees:
                values[slot] = None
        return values[self._result]

    def _schedule(self, exprs: Sequence[Expr], reads: Sequence[tuple[int, ...]]) -> dict[int, Value]:
        """Add a step for each expression that cannot be computed now. Returns the fixed values that the steps read."""
        last_reader = {slot: reader for reader, read in enumerate(reads) for slot in read}
        last_reader[self._result] = len(exprs)
        fixed: dict[int, Value] = {}
        needed = {self._result}
        for slot, expr in enumerate(exprs[self._arity :], self._arity):
            frees = tuple([read for read in set(reads[slot]) if last_reader[read] == slot])
            if isinstance(expr, Constant):
                fixed[slot] = self._constant(expr)
                continue
            step = _Step(self._computation(expr), reads[slot], slot, frees, expr)
            if not self._fold(step, fixed):
                self._steps.append(step)
                needed.update(step.reads)
            for spent in frees:
                if spent not in needed:
                    fixed.pop(spent, None)
        return fixed

    def _constant(self, constant: Constant) -> Value:
        if constant not in self._constants:
            self._constants[constant] = self._kernels.constant(constant)
        return self._constants[constant]

    def _fold(self, step: _Step, fixed: dict[int, Value]) -> bool:
        pure = step.expr.op.pure if isinstance(step.expr, Call) else isinstance(step.expr, Tuple | TupleGetItem)
        if self._observer or not pure or not all(slot in fixed for slot in step.reads):
            return False
        operands = [fixed[slot] for slot in step.reads]
        try:
            fixed[step.writes] = step.compute(*operands)
        except _BAD_VALUES:
            # It is an error only if the step is reached: it stays in the program, and is reported then.
            return False
        except Exception as error:
            raise ExecutionError(_failure(step.expr, operands, error), step.expr.span) from error
        return True

    def _computation(self, expr: Expr) -> Kernel:
        match expr:
            case Call():
                return self._kernels.kernel(expr)
            case Tuple():
                return lambda *fields: fields
            case TupleGetItem():
                return operator.itemgetter(expr.index)
            case If():
                then, otherwise = map(self._nested, expr.functions)
                return lambda condition, *args: then(args) if condition else otherwise(args)
            case While():
                return _loop(self._nested(expr.cond), self._nested(expr.body), expr.carried_count)
            case Apply():
                callee = self._nested(expr.function)
                return lambda *args: callee(args)
        assert isinstance(expr, Var)
        raise UsageError(f"the function uses %{expr.name}, which is not one of its parameters", expr.span)

    def _nested(self, function: Function) -> Interpreter:
        return Interpreter(function, self._kernels, self._observer, self._constants)


def _loop(condition: Interpreter, body: Interpreter, count: int) -> Kernel:
    def run(*args: Value) -> tuple[Value, ...]:
        captures = args[count:]
        while condition(args):
            args = (*body(args), *captures)
        return args[:count]

    return run


def _failure(expr: Expr, operands: Sequence[Value], error: Exception) -> str:
    shapes = ", ".join(
        str(tuple(value.shape)) if hasattr(value, "shape") else type(value).__name__ for value in operands
    )
    return f"{expr.label} failed on operands of shape {shapes}: {str(error).strip() or type(error).__name__}"
