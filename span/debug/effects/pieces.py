"""The two kinds of site that a twin has: a tensor held as integers, and a piece of its own arithmetic."""

from collections.abc import Container, Mapping, Sequence
from functools import cached_property

import numpy as np

from span import ops
from span.analysis.quantization import Encoding, encodings
from span.debug.effects.dataflow import moves
from span.debug.effects.gaps import gap, inner
from span.debug.effects.meetings import decoded, encoded
from span.debug.effects.simulation import Cause, Simulation, Site, operands_of
from span.debug.judge.layers import clipping
from span.debug.ranges import Range, range_of
from span.debug.tracing.lockstep import exact_run
from span.debug.tracing.tracer import ExactTracer
from span.debug.tracing.widening import is_narrow
from span.ir.dtypes import FLOAT32, convert, float_limits, integer_range, is_float
from span.ir.expr import Constant, Expr, Function, Var
from span.ir.values import Value
from span.ir.visit import walk
from span.module import Module


class TwinSite(Site):
    """`function` is what it computes. `parts` are the twin's expressions that it stands for, its result last."""

    function: Function
    parts: Sequence[Expr]


class Rounding(TwinSite):
    """A tensor that the twin holds as integers."""

    def __init__(self, at: Expr, encoding: Encoding, parts: Sequence[Expr]) -> None:
        self.at, self.reads, self.parts = at, [at], parts
        self.encoding = encoding
        self._step = float(encoding.step(()))
        self._ends = [float(limit) for limit in encoding.limits(())]
        self.limits = self._ends[0] - self._step / 2, self._ends[1] + self._step / 2
        param = Var("value", at.type)
        self.function = Function([param], ops.cast(decoded(encoded(param, encoding), encoding), at.dtype))

    def apply(self, values: Sequence[Value], active: Container[Site]) -> Value:
        scale, zero_point = self.encoding.scale.reshape(()), self.encoding.zero_point.item()
        low, high = (bound - zero_point for bound in integer_range(self.encoding.dtype))
        steps = np.asarray(convert(values[0], FLOAT32) / scale)
        np.rint(steps, out=steps).clip(low, high, out=steps)
        return convert(np.multiply(steps, scale, out=steps), self.at.dtype)

    def ranges(self, cause: Cause, values: Range | None) -> str:
        held = f"held from {self._ends[0]:.3g} to {self._ends[1]:.3g}"
        return f"{super().ranges(cause, values)}, {held}" + (
            "" if cause == "clipping" else f" in steps of {self._step:.2g}"
        )


class Piece(TwinSite):
    """A part of the twin. `stands_for` holds the float model's expressions that it replaces.

    Of those that it reads, the twin has the `quantised_reads` only as integers, and it is this piece that rounds them.
    """

    def __init__(
        self,
        at: Expr,
        reads: Sequence[Expr],
        function: Function,
        parts: Sequence[Expr],
        causes: set[Cause],
        holds: bool,
    ) -> None:
        self.at, self.reads, self.function, self.parts = at, reads, function, parts
        self.stands_for: Sequence[Expr] = ()
        self.quantised_reads: Sequence[Expr] = ()
        self.rounds_weights = "weights" in causes
        self._causes, self._holds = causes, holds
        self._clipped = ""
        self._inputs: Range | None = None
        if is_narrow(dtype := parts[-1].dtype):
            self.limits = -float(float_limits(dtype).max), float(float_limits(dtype).max)

    def apply(self, values: Sequence[Value], active: Container[Site]) -> Value:
        return self._simulation.run(values)

    def causes(self, values: Sequence[Value], exact: Value, result: Value) -> Mapping[Cause, float]:
        """Where it rounds its activations, it runs again without that, which leaves what the weights do."""
        whole = gap(result, exact)
        if "activations" not in self._causes or not (total := inner(whole, whole)):
            return dict.fromkeys(self._causes or ["activations"], 1.0)
        inputs = {param.name: value for param, value in zip(self.function.params, values, strict=True)}
        trace = ExactTracer(Module(self.function), ()).trace([inputs])
        if trace.failure is not None:
            return {"activations": 1.0}
        run, self._inputs = exact_run(trace), range_of(list(values))
        left = gap(convert(run.real(*trace.outputs[0].values()), exact.dtype), exact)
        weights = min(inner(left, left) / total, 1.0) if self.rounds_weights else 0.0
        for step in (step for step in trace.steps if step.saturates and step.encoding):
            found = clipping(step, value := run.real(step))
            lost = gap(step.real(trace.value(step)), value)
            if found and 2 * found.rms**2 * inner(value, value) > inner(lost, lost):
                self._clipped = f"values from {value.min():.3g} to {value.max():.3g}, "
                self._clipped += f"held from {found.low:.3g} to {found.high:.3g}"
        return {"weights": weights, "clipping" if self._clipped else "activations": 1 - weights}

    def ranges(self, cause: Cause, values: Range | None) -> str:
        if cause == "clipping" and (self._clipped or self.limits):
            return self._clipped or f"{super().ranges(cause, values)}, beyond {self.parts[-1].dtype}"
        if cause == "activations" and self._inputs and not self.limits:
            return f"inputs from {self._inputs.low:.3g} to {self._inputs.high:.3g}"
        return self._weight_ranges() if cause == "weights" else super().ranges(cause, values)

    @cached_property
    def _simulation(self) -> Simulation:
        return Simulation(self.function, holds=self._holds)

    def _weight_ranges(self) -> str:
        found, coded = _largest_weight(self.stands_for), encodings(Module(self.function))
        stored = [expr for expr in self._simulation.fixed if expr in coded and expr.dtype.itemsize <= 2]
        step = max((float(np.abs(coded[expr].scale).max()) for expr in stored), default=0.0)
        extent = f"weights from {found.low:.3g} to {found.high:.3g}" if found else ""
        return ", ".join(filter(None, [extent, f"in steps of up to {step:.2g}" if step else ""]))


def _largest_weight(layer: Sequence[Expr]) -> Range | None:
    read = [operand for expr in layer for operand in operands_of(expr)]
    below = walk(read, lambda expr: isinstance(expr, Constant) or moves(expr))
    weights = [expr.data for expr in below if isinstance(expr, Constant) and is_float(expr.dtype)]
    return range_of(max(weights, key=np.size)) if weights else None
