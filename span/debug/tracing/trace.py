"""A run as a straight line of steps.

Branches that were taken are inlined, and loops and calls in a row are unrolled, so two models need not share their
control flow.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from span.boundary.store import Store
from span.debug.measures import is_numeric
from span.debug.tracing.steps import Step
from span.errors import ExecutionError, UsageError
from span.ir.dtypes import Array, kind
from span.ir.expr import Call, Expr
from span.ir.op import Kernel
from span.ir.types import TupleType
from span.ir.values import Value
from span.module import Module

# About a gigabyte of steps, before their values.
_MOST_STEPS = 2_000_000
_LARGE_WEIGHT = 1 << 18
_LONGEST_CHAIN = 16


@dataclass(slots=True)
class Held:
    """What the interpreter passes around in place of a value."""

    step: Step
    value: Value

    @property
    def shape(self) -> tuple[int, ...]:
        return self.step.shape

    def __bool__(self) -> bool:
        return bool(self.value)


class Trace:
    """The steps of a module's calls, with the value that each has in the file's own arithmetic.

    `inputs` and `outputs` hold the steps of each call by name. `arms` are the branches that were reached, with whether
    their condition held. If the run stopped at a `failure`, `failed` is the step that has no value.
    """

    def __init__(self, mod: Module) -> None:
        self.mod = mod
        self.steps: list[Step] = []
        self.inputs: list[dict[str, Step]] = []
        self.outputs: list[dict[str, Step]] = []
        self.arms: set[tuple[Expr, bool]] = set()
        self.failure: ExecutionError | None = None
        self.failed: Step | None = None
        self._values = Store()
        # The steps whose values are not kept, each with the number of steps that it takes to get the value again.
        self._recomputed: dict[Step, int] = {}
        self._constant_results: dict[tuple[Any, ...], Any] = {}

    def value(self, step: Step) -> Value:
        if step in self._recomputed:
            return step.evaluate([self.value(operand) for operand in step.operands])
        return self._values[step]

    def given(self, expr: Expr, value: Value, *, varies: bool, **details: Any) -> Held:
        step = Step(len(self.steps), len(self.outputs), expr, expr, None, (), varies, yields=[expr], **details)
        self._add(step, value)
        self._values.pin(step, value)
        return Held(step, value)

    def record(
        self,
        owner: Expr,
        operation: Expr,
        compute: Kernel,
        operands: Sequence[Held],
        value: Value = None,
        **details: Any,
    ) -> Any:
        """Add a step, or one for each field of a tuple. It is computed unless its `value` is known already.

        Work on constants alone is done once.
        """
        sources = [operand.step for operand in operands]
        step = Step(len(self.steps), len(self.outputs), owner, operation, compute, sources, False, **details)
        reads_elements = not (isinstance(operation, Call) and operation.op.shape_value)
        step.varies = step.is_random or (reads_elements and any(source.varies for source in sources))
        if not step.varies and (key := (operation, compute, *sources)) in self._constant_results:
            return self._held(self._constant_results[key])
        if value is None:
            self.failed = step
            value = step.as_in_file([operand.value for operand in operands])
            self.failed = None
        self._store(step, value, operands)
        result: Any = Held(step, value)
        if isinstance(operation.type, TupleType):
            result = tuple(self._field(result, index) for index in range(len(value)))
        if not step.varies:
            self._constant_results[key] = tuple(one.step for one in result) if isinstance(result, tuple) else step
        return result

    def _held(self, steps: Any) -> Any:
        return tuple(map(self._held, steps)) if isinstance(steps, tuple) else Held(steps, self.value(steps))

    def _field(self, whole: Held, index: int) -> Held:
        source, value = whole.step, whole.value[index]
        compute = operator.itemgetter(index)
        step = Step(len(self.steps), source.call, source.expr, source.operation, compute, [source], source.varies)
        step.code, step.encoding = source.code, source.encoding
        self._add(step, value)
        self._values[step] = value
        return Held(step, value)

    def _store(self, step: Step, value: Value, operands: Sequence[Held]) -> None:
        self._add(step, value)
        chain = 1 + sum(self._recomputed.get(operand, 0) for operand in step.operands)
        if chain <= _LONGEST_CHAIN and isinstance(value, np.ndarray) and _is_cheap(step, value, operands):
            self._recomputed[step] = chain
        else:
            self._values[step] = value

    def _add(self, step: Step, value: Value) -> None:
        if step.index >= _MOST_STEPS:
            raise UsageError(f"the run has over {_MOST_STEPS:,} steps, too many to compare; use shorter inputs")
        self.steps.append(step)
        step.shape = getattr(value, "shape", ())
        step.size = value.size if is_numeric(value) else 0
        step.is_real = step.size > 0 and kind(value.dtype) in ("float", "complex")
        for operand in dict.fromkeys(step.operands):
            operand.users.append(step)


def _is_cheap(step: Step, value: Array, operands: Sequence[Held]) -> bool:
    """Whether computing it again costs less than keeping it, as for a view or a large weight being unpacked."""
    if step.moves:
        return np.may_share_memory(value, operands[0].value)
    unpacks = step.label in ("shift_right", "bitwise_and", "dequantize")
    return unpacks and not step.varies and not step.round and value.size >= _LARGE_WEIGHT
