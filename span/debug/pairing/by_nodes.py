"""Pairing our own run of a model with a recording of the same model, whose tensors are known by their source nodes.

Each node is computed from the recording's values for its inputs, so that its error is its own.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from span.analysis.nodes import is_result
from span.analysis.quantization import encodings
from span.boundary.recording import Recording
from span.debug.judge.layers import Judge
from span.debug.judge.noise import Roundings, perturbations
from span.debug.measures import INCOMPARABLE, Errors, is_numeric, norm, widened
from span.debug.tracing.lockstep import Lockstep
from span.debug.tracing.steps import Step
from span.debug.tracing.trace import Trace
from span.ir.dims import format_shape
from span.ir.dtypes import Array, DType, convert, dtype_name, kind
from span.ir.expr import Constant, Expr, Var

# Of the tensors under one key, those nearest in norm are compared whole.
_FINALISTS = 4


class NodePair(NamedTuple):
    """A step that yields `expr`, and the recorded tensor. `errors` compare the two on equal inputs."""

    step: Step
    expr: Expr
    recorded: Array
    errors: Errors
    is_fault: bool = False
    note: str = ""


class NodePairing:
    """There is a recording for each call of the trace. Their runtime may have `narrowed` float32 to that float."""

    def __init__(self, trace: Trace, recordings: Sequence[Recording], judge: Judge, narrowed: DType | None) -> None:
        self.follower = Lockstep(trace)
        self._trace = trace
        self._recordings = recordings
        self._judge = judge
        self._narrowed = narrowed
        self._quantised = encodings(trace.mod)
        self._used: set[tuple[int, int]] = set()
        self._norms: dict[tuple[int, int], float] = {}

    def pairs(self) -> Iterator[NodePair]:
        results = {step: expr for step in self._trace.steps if (expr := self._recorded_result(step)) is not None}
        left = Counter((step.call, self._key(step, expr)) for step, expr in results.items())
        surplus = {
            (call, key) for (call, key), count in left.items() if count > len(self._recordings[call].numbers(key))
        }
        outputs = self._recorded_outputs()
        for step in self._trace.steps:
            self.follower.advance(step)
            value, expr, recorded = self.follower.value(step), results.get(step), None
            if expr is not None and is_numeric(value):
                left[key := (step.call, self._key(step, expr))] -= 1
                # A node's body may be inlined under the node's name, and then only its last value is the result.
                recorded = self._counterpart(step, key[1], value, insist=key not in surplus or not left[key])
            if recorded is None and step in outputs and self._recordings[step.call].has_tensors:
                expr, recorded = step.expr, outputs[step]
            if expr is not None and recorded is not None:
                yield self._judged(step, expr, value, recorded)
                self.follower.anchor(step, convert(recorded, value.dtype) if recorded.shape == value.shape else None)

    def _recorded_outputs(self) -> dict[Step, Array]:
        calls = zip(self._trace.outputs, self._recordings, strict=False)
        outputs = ((step, recording.outputs.get(name)) for steps, recording in calls for name, step in steps.items())
        return {
            step: value for step, value in outputs if value is not None and step.is_comparable and is_numeric(value)
        }

    def _key(self, step: Step, expr: Expr) -> str:
        assert expr.span is not None
        return self._recordings[step.call].key(expr.span.origins[0])

    def _recorded_result(self, step: Step) -> Expr | None:
        if not step.is_comparable or step.call >= len(self._recordings):
            return None
        results = (one for one in step.yields if one.span and is_result(one) and not isinstance(one, Var | Constant))
        return next((expr for expr in results if self._recordings[step.call].numbers(self._key(step, expr))), None)

    def _counterpart(self, step: Step, key: str, value: Array, *, insist: bool) -> Array | None:
        """Of the recorded tensors under `key`, the one that `value` is. With `insist`, the nearest will do."""
        recording = self._recordings[step.call]
        numbers = [number for number in recording.numbers(key) if (step.call, number) not in self._used]
        # The next one in order is nearly always right, which keeps a long run of one operator linear.
        if numbers and self._is_equal(step, value, tensor := recording.tensor(numbers[0])):
            self._used.add((step.call, numbers[0]))
            return np.asarray(tensor)
        wanted = norm(value)
        ranked = sorted(recording.numbers(key), key=lambda number: self._unlikeness(step, number, wanted))
        equal = (number for number in ranked[:_FINALISTS] if self._is_equal(step, value, recording.tensor(number)))
        unused = (one for one in ranked if insist and one in numbers and is_numeric(recording.tensor(one)))
        if (number := next(equal, next(unused, None))) is None:
            return None
        self._used.add((step.call, number))
        return np.asarray(recording.tensor(number))

    def _unlikeness(self, step: Step, number: int, wanted: float) -> tuple[bool, float]:
        recording = self._recordings[step.call]
        if (step.call, number) not in self._norms:
            tensor = recording.tensor(number)
            self._norms[step.call, number] = norm(tensor) if is_numeric(tensor) else np.inf
        return recording.shape(number) != step.shape, abs(self._norms[step.call, number] - wanted)

    def _is_equal(self, step: Step, value: Array, recorded: Array) -> bool:
        if not is_numeric(recorded) or recorded.shape != value.shape:
            return False
        return self._is_within_slack(step, value, self._judge.measure(step, value, recorded))

    def _is_within_slack(self, step: Step, value: Array, found: Errors) -> bool:
        """An integer kernel may round its last bit the other way."""
        return self._judge.accepts(found, value) or found.max_abs <= self._is_quantised(step)

    def _judged(self, step: Step, expr: Expr, value: Array, recorded: Array) -> NodePair:
        runner = self._recordings[step.call].runner
        pair = NodePair(step, expr, recorded, INCOMPARABLE)
        if value.shape == recorded.shape:
            pair = pair._replace(errors=self._judge.measure(step, value, recorded))
        if kind(value.dtype) != kind(recorded.dtype):
            note = f"dtype {dtype_name(value.dtype)}, but {runner} gives {dtype_name(recorded.dtype)}"
            return pair._replace(is_fault=True, note=note)
        if value.shape == recorded.shape and self._is_within_slack(step, value, pair.errors):
            return pair
        if any(earlier.is_random for earlier in self.follower.region(step)):
            return pair._replace(note="it is drawn at random")
        if self._is_rounding(step, value, recorded):
            return pair
        return pair._replace(is_fault=True, note=_difference(value, recorded, runner))

    def _is_rounding(self, step: Step, value: Array, recorded: Array) -> bool:
        """Codes stand for real numbers. A few draws cannot reach each of many, as they must reach each wrong index."""
        draws = perturbations(self.follower, step, Roundings.RUNTIME, self._narrowed)
        if self._is_quantised(step):
            value, recorded, draws = widened(value), widened(recorded), map(widened, draws)
        return self._judge.explains(value, recorded, value, draws)

    def _is_quantised(self, step: Step) -> bool:
        return any(expr in self._quantised for expr in step.yields)


def _difference(value: Array, recorded: Array, runner: str) -> str:
    if value.shape != recorded.shape:
        return f"shape {format_shape(value.shape)}, but {runner} gives {format_shape(recorded.shape)}"
    ours, theirs = (~np.isfinite(side if side.dtype.kind == "c" else widened(side)) for side in (value, recorded))
    if (theirs & ~ours).any():
        return f"a NaN or Inf starts here in {runner}"
    return f"{runner} has numbers where the file means NaN or Inf" if (ours & ~theirs).any() else ""
