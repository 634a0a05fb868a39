"""One side of a comparison of two models, ready to be traced and run."""

from collections.abc import Collection, Mapping, Sequence

from span.analysis.nodes import fixed_exprs
from span.analysis.quantization import FINEST_FIRST, is_quantized, output_arithmetic
from span.backends.executor import create_executor
from span.debug.pairing.outputs import joined, real_outputs
from span.debug.tracing.memo import Memo
from span.debug.tracing.steps import RANDOM
from span.debug.tracing.trace import Trace
from span.debug.tracing.tracer import ExactTracer, Tracer
from span.ir.dtypes import Array
from span.ir.expr import Constant
from span.ir.values import Value
from span.module import Module


class Model:
    def __init__(self, mod: Module, composites: Collection[str]) -> None:
        self.mod = mod
        self.arithmetic = output_arithmetic(mod)
        self._tracer = ExactTracer(mod, composites)
        exprs = mod.exprs()
        draws = any(expr.label in RANDOM for expr in exprs)
        # A trace computes integer operators in floats, which is within a step. The outputs are wanted to the bit.
        # Rounded weights alone are traced as they are, and an executor would hold all of them dequantised.
        rounds = any(map(is_quantized, set(exprs) - fixed_exprs(exprs)))
        self._exact = create_executor("vm", mod).evaluate() if rounds and not draws else None

    @property
    def coarseness(self) -> tuple[int, int]:
        """Of two models with rounded weights, the coarser takes less room."""
        level = max(map(FINEST_FIRST.index, self.arithmetic.values()), default=0)
        weights = sum(expr.data.nbytes for expr in self.mod.exprs() if isinstance(expr, Constant))
        return level, -weights if level else 0

    def trace(self, calls: Sequence[Mapping[str, Value]], memo: Memo | None = None) -> Trace:
        trace = self._tracer.trace(calls, memo)
        if trace.failure is not None and Tracer(self.mod).trace(calls).failure is None:
            # The model itself runs, so this is no finding.
            raise trace.failure
        return trace

    def outputs(self, calls: Sequence[Mapping[str, Value]], trace: Trace) -> list[dict[str, Array]]:
        """Those of each call, as real numbers."""
        if self._exact is None:
            return [{name: joined(step.real(trace.value(step))) for name, step in one.items()} for one in trace.outputs]
        self._exact.reset()
        results = (self._exact.outputs_for((), inputs) for inputs in calls)
        return [real_outputs(self.mod, dict(zip(self.mod.outputs, values, strict=True))) for values in results]
