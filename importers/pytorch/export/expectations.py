"""Holding a run to the call that was recorded, wherever the program depends on what happened in that call."""

from typing import Any

import numpy as np

from importers.common.builder import Builder
from importers.pytorch.evaluation.evaluator import Evaluator
from importers.pytorch.export.graph import Declared, ExportNode, Recorded
from importers.pytorch.values import Tensor, number_expr, tensors_in
from span import ops
from span.ir.dtypes import INT64, Array, float_limits, is_float
from span.ir.expr import Constant, Expr
from span.ops.control import after
from span.ops.elementwise import widen

# The node that stands where Python read a value. Its arguments are that value, and what it was then.
EXPECT = "python::expect"

# Our arithmetic rounds otherwise than torch's, so floats agree as two sound runs of one operator do: within this
# share of the largest, or within a few units in the last place of a narrow type.
_TOLERANCE = 1e-4
_NARROW_UNITS = 4
_MOST_SHOWN = 4


def expect(evaluator: Evaluator, value: Any, expected: Tensor) -> None:
    actual = evaluator.heap.read(value) if isinstance(value, Tensor) else number_expr(value)
    recorded = expected.storage.value
    shown = recorded.tolist() if recorded.size <= _MOST_SHOWN else "another"
    message = f"Python read this value, which was {shown} in the recorded call; record a call with these inputs"
    evaluator.builder.require(_agrees(actual, recorded), message)


def with_exact_sizes(builder: Builder, result: Expr, declared: Declared) -> Expr:
    """Python may have read any size, so one that depends on the data must be what it was."""
    sizes, first = [int(size or 0) for size in declared.shape], len(builder.effects.checks)
    message = f"this result's shape was {tuple(sizes)} in the recorded call; record a call with these inputs"
    for axis, size in enumerate(sizes):
        if result.shape[axis] != size:
            builder.require(ops.equal(ops.size(result, axis), size), message)
    return ops.reshape(after(*builder.effects.checks[first:], result), sizes)


def stand_in(evaluator: Evaluator, node: ExportNode, recorded: Recorded, arguments: dict[str, Any]) -> Any:
    """The results that an operator with no converter gave, for as long as its operands are what they were."""
    checks = evaluator.builder.effects.checks
    first = len(checks)
    message = f"{node.op_type} has no converter, and its result is known only for the operands of the recorded call"
    agree: Expr = Constant(np.array(True))
    for operand, expected in zip(tensors_in(arguments), recorded.operands, strict=True):
        agree = ops.logical_and(agree, _agrees(evaluator.heap.read(operand), expected))
    evaluator.builder.require(agree, message)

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


def _agrees(actual: Expr, expected: Array) -> Expr:
    wanted = ops.cast(Constant(expected), actual.dtype)
    same = ops.equal(actual, wanted)
    if is_float(actual.dtype):
        magnitudes = np.abs(expected.astype(np.float64))
        share = max(_TOLERANCE, _NARROW_UNITS * float(float_limits(actual.dtype).eps))
        near = ops.less_equal(
            ops.abs(widen(actual) - widen(wanted)), share * float(magnitudes[np.isfinite(magnitudes)].max(initial=0))
        )
        same = ops.logical_or(ops.logical_or(same, near), ops.logical_and(ops.is_nan(actual), ops.is_nan(wanted)))
    return ops.equal(ops.reduce_sum(ops.cast(ops.logical_not(same), INT64)), 0) if same.rank else same
