"""Holding a run to the call that was recorded, wherever the program depends on what happened in that call."""

import functools
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from importers.common.builder import Builder
from importers.pytorch.evaluation.evaluator import Evaluator
from importers.pytorch.export.graph import Declared, ExportNode, Recorded, UserInput
from importers.pytorch.values import Tensor, number_expr, tensors_in
from span import ops
from span.ir.dtypes import INT64, Array, float_limits, is_float
from span.ir.expr import Constant, Expr
from span.ops.control import after
from span.ops.elementwise import widen

# The node that stands where Python read a value. Its arguments are that value, and what it was then.
EXPECT = "python::expect"

# Our arithmetic rounds otherwise than torch's, so floats agree as two sound runs of one operator do: within this
# share of their size, or within a few units in the last place of a narrow type.
_TOLERANCE = 1e-4
_NARROW_UNITS = 4
# Python may decide by the smallest element, so that is held closely, as if it were this share of the largest.
_LEAST_READ = 1e-2
_MOST_SHOWN = 4


class Expectations:
    """`inputs` are the program's, each with its expression.

    A sum that cancels differs from torch's by far more than its own size allows. So no float is held to its value in a
    run on the very inputs of the recorded call, where Python can only do as it did then.
    """

    def __init__(self, evaluator: Evaluator, inputs: Collection[tuple[UserInput, Expr]] = ()) -> None:
        self._evaluator = evaluator
        self._inputs = inputs

    def expect(self, value: Any, expected: Tensor) -> None:
        actual = self._evaluator.heap.read(value) if isinstance(value, Tensor) else number_expr(value)
        recorded = expected.storage.value
        shown = recorded.tolist() if recorded.size <= _MOST_SHOWN else "another"
        message = f"Python read this value, which was {shown} in the recorded call; record a call with these inputs"
        self._evaluator.builder.require(self._agrees(actual, recorded, _LEAST_READ), message)

    def stand_in(self, node: ExportNode, recorded: Recorded, arguments: dict[str, Any]) -> Any:
        """The results that an operator with no converter gave, for as long as its operands are what they were."""
        evaluator = self._evaluator
        checks = evaluator.builder.effects.checks
        first = len(checks)
        message = f"{node.op_type} has no converter, and its result is known only for the operands of the recorded call"
        operands = zip(tensors_in(arguments), recorded.operands, strict=True)
        evaluator.builder.require(_all(self._agrees(evaluator.heap.read(x), was, 1) for x, was in operands), message)

        def held(array: Array) -> Expr:
            """It depends on the operands, or else all that follows would pass for a constant, and not be compared."""
            stored = Constant(array)
            return ops.where(checks[-1], stored, stored) if checks[first:] else stored

        def value(result: Any) -> Any:
            if isinstance(result, np.ndarray):
                return Tensor.of(held(result))
            if isinstance(result, str) and result in recorded.updates:
                return arguments[result]
            return list(map(value, result)) if isinstance(result, list | tuple) else result

        for name, arrays in recorded.updates.items():
            for tensor, array in zip(tensors_in(arguments.get(name)), arrays, strict=True):
                evaluator.write(tensor, held(array), resizes=True)
        return value(recorded.results)

    def _agrees(self, actual: Expr, expected: Array, least: float) -> Expr:
        """An element counts as no smaller than the share `least` of the largest."""
        same = _same(actual, expected)
        if not is_float(actual.dtype):
            return _everywhere(same)
        sizes = np.nan_to_num(np.abs(expected.astype(np.float64)), posinf=0)
        share = max(_TOLERANCE, _NARROW_UNITS * float(float_limits(actual.dtype).eps))
        gap = ops.abs(widen(actual) - widen(ops.cast(Constant(expected), actual.dtype)))
        allowed = share * np.maximum(sizes, least * sizes.max(initial=0))
        near = _everywhere(ops.logical_or(same, ops.less_equal(gap, Constant(np.asarray(allowed, gap.dtype)))))
        return near if self._is_recorded_call is None else ops.logical_or(near, self._is_recorded_call)

    @functools.cached_property
    def _is_recorded_call(self) -> Expr | None:
        """None if the inputs do not decide what a call does."""
        reads = [(given.recorded, expr) for given, expr in self._inputs if given.recorded]
        if self._evaluator.builder.state or not reads:
            return None
        return _all(_everywhere(_same(expr, read())) for read, expr in reads)


def with_exact_sizes(builder: Builder, result: Expr, declared: Declared) -> Expr:
    """Python may have read any size, so one that depends on the data must be what it was."""
    sizes, first = [int(size or 0) for size in declared.shape], len(builder.effects.checks)
    message = f"this result's shape was {tuple(sizes)} in the recorded call; record a call with these inputs"
    for axis, size in enumerate(sizes):
        if result.shape[axis] != size:
            builder.require(ops.equal(ops.size(result, axis), size), message)
    return ops.reshape(after(*builder.effects.checks[first:], result), sizes)


def _same(actual: Expr, expected: Array) -> Expr:
    wanted = ops.cast(Constant(expected), actual.dtype)
    same = ops.equal(actual, wanted)
    has_nan = is_float(actual.dtype) and np.isnan(expected).any()
    return ops.logical_or(same, ops.logical_and(ops.is_nan(actual), ops.is_nan(wanted))) if has_nan else same


def _everywhere(holds: Expr) -> Expr:
    return ops.equal(ops.reduce_sum(ops.cast(ops.logical_not(holds), INT64)), 0) if holds.rank else holds


def _all(conditions: Iterable[Expr]) -> Expr:
    return functools.reduce(ops.logical_and, list(conditions) or [Constant(np.array(True))])
