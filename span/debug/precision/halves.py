"""A model in float16 or bfloat16.

Each op rounds its operands and its result, which a CPU runtime that lacks the type quietly does not. Sums are added up
in float32 here, as most kernels do. But some kernels add up in the narrow float, so a sum that could overflow there is
a hazard, and its node is kept.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from span.analysis.nodes import node_of
from span.backends.numpy.target import compile_function
from span.backends.timing import arguments_of
from span.debug.calls import isolated, whole_calls
from span.debug.effects.gaps import gap, inner
from span.debug.effects.simulation import Cause, Nodes, Simulation, Site, alone, operands_of
from span.debug.measures import ordinary
from span.debug.numerics.sums import inner_sum
from span.debug.precision.coarsening import Coarsening, Reason
from span.debug.ranges import Range, arrays_in, range_of
from span.errors import UsageError
from span.ir.dtypes import FLOAT32, Array, DType, convert, float_limits
from span.ir.expr import Call, Control, Expr, Function, TupleGetItem
from span.ir.values import Value
from span.module import Module
from span.passes.mixed_precision import (
    is_float32,
    moves_floats,
    narrow_constant,
    narrow_floats,
    narrow_function,
    narrowable,
)

# Other samples reach a little farther than those that were seen.
_HEADROOM = 2
_NOUNS = {"exp": "exponential", "reduce_sum": "sum", "reduce_mean": "mean", "add": "sum", "divide": "quotient"}
_NOUNS |= dict.fromkeys(["multiply", "matmul", "linear"], "product")


class Halves(Coarsening):
    def __init__(self, mod: Module, dtype: DType) -> None:
        self.source, self.precision, self._dtype = mod, dtype.name, dtype
        self._calls = {call for function in mod.functions.values() for call in narrowable(function, dtype)}
        if not self._calls:
            raise UsageError(f"the model does no arithmetic in float32, so there is nothing to turn into {dtype.name}")
        self._unsafe: set[Hashable] = set()
        self._weight_peaks: dict[Expr, float] = {}
        self._plain = Simulation(mod.main, holds=False)
        self.simulation = Simulation(mod.main, self._sites())

    def mixed(self, kept: Collection[Hashable]) -> Module:
        mod = narrow_floats(self.source, self._dtype, kept)
        # The name tells the ONNX exporter that the types are meant, though onnxruntime's CPU kernels may lack them.
        return mod.replace(main=Function(mod.main.params, mod.main.body, mod.main.span, name="mixed_precision"))

    def hazards(self, samples: Iterable[Mapping[str, Value]]) -> dict[Hashable, Reason]:
        found: dict[Hashable, Reason] = {}
        peaks: dict[Expr, float] = {}

        def observe(expr: Expr, operands: Sequence[Value], value: Value, seconds: float) -> None:
            if isinstance(expr, Call) and expr in self._calls:
                peaks[expr] = self._peak(value)
                read = [self._peak_of(*both, peaks) for both in zip(expr.args, operands, strict=True)]
                reason, known = self._hazard(expr, operands, read, value, peaks[expr]), found.get(node_of(expr))
                if reason and (known is None or reason.weight > known.weight):
                    found[node_of(expr)] = reason

        # bfloat16 has the range of float32.
        if self._largest < float(np.finfo(FLOAT32).max) / _HEADROOM:
            run = whole_calls(self.source, observe)
            for inputs in samples:
                run(arguments_of(self.source, inputs))
        self._unsafe.update(found)
        return found

    @cached_property
    def _largest(self) -> float:
        return float(float_limits(self._dtype).max)

    def _peak(self, value: Value) -> float:
        """A mask's stand-in for minus infinity does not count."""
        arrays = [array for array in arrays_in(value) if array.size and array.dtype == FLOAT32]
        peak = max((max(float(array.max()), -float(array.min())) for array in arrays), default=0.0)
        if peak * _HEADROOM <= self._largest:
            return peak
        return max(float(np.abs(array).max(where=ordinary(array), initial=0)) for array in arrays)

    def _peak_of(self, operand: Expr, value: Value, peaks: Mapping[Expr, float]) -> float:
        if operand in self._plain.fixed and operand not in self._weight_peaks:
            self._weight_peaks[operand] = self._peak(value)
        known = peaks.get(operand, self._weight_peaks.get(operand))
        return self._peak(value) if known is None else known

    def _hazard(
        self, call: Call, operands: Sequence[Value], read: Sequence[float], value: Value, peak: float
    ) -> Reason | None:
        """The node where an overflow starts has the weightiest reason."""
        limit, end = self._largest / _HEADROOM, f"and {self.precision} ends at {self._largest:.5g}"
        varying = [size for arg, size in zip(call.args, read, strict=True) if arg not in self._plain.fixed]
        if (largest := max(varying, default=0)) > limit:
            return Reason("overflow", f"it reads values up to {largest:.3g}, {end}", _ranked(1, largest))
        if peak > limit:
            verb = "overflows" if peak > self._largest else "comes close to overflowing"
            return Reason("overflow", f"its {_noun(call)} {verb}: it reaches {peak:.3g}, {end}", _ranked(3, peak))
        if is_float32(call) and (total := inner_sum(call, operands, read, value, self._largest)):
            text = f"its {total.what} can overflow inside the kernel: it reaches {total.peak:.3g}, {end}"
            return Reason("overflow", text, _ranked(2, total.peak))
        return None

    def _sites(self) -> list[Site]:
        """`sources` holds the sites that must all be active for a value to be narrow already, if there are such."""
        exprs, sites = self._plain.exprs, list[Site]()
        readers = self._readers()
        sources: dict[Expr, frozenset[Site] | None] = defaultdict(lambda: None)
        for expr in exprs:
            if isinstance(expr, Call) and expr in self._calls:
                result = _Result(expr, self._dtype, readers[expr])
                sites += [_Operands(expr, self._dtype, self._plain, [sources[arg] for arg in expr.args]), result]
                sources[expr] = frozenset([result])
            elif isinstance(expr, Control):
                sites.append(_Body(expr, self._dtype, self._unsafe))
            elif moves_floats(expr) or isinstance(expr, TupleGetItem):
                known = [sources[x] for x in expr.operands if is_float32(x) or isinstance(expr, TupleGetItem)]
                sources[expr] = None if None in known else frozenset().union(*filter(None, known))
        return sites

    def _readers(self) -> dict[Expr, Nodes]:
        """The nodes that would round each value as they read it, directly or after moves."""
        found: dict[Expr, Nodes] = defaultdict(frozenset)
        for expr in reversed(self._plain.exprs):
            passes = moves_floats(expr) or isinstance(expr, TupleGetItem)
            nodes = frozenset([node_of(expr)]) if expr in self._calls else found[expr] if passes else frozenset()
            for operand in expr.operands if nodes else ():
                found[operand] |= nodes
        return found


def _ranked(rank: int, peak: float) -> float:
    """Above any share of the error, and among equal ranks by the peak."""
    return 1000.0 * rank + math.log10(min(peak, 1e300))


def _noun(call: Call) -> str:
    exponent = call.args[-1].known if call.op.name == "power" else None
    is_square = call.op.name == "multiply" and call.args[0] is call.args[1]
    if is_square or (exponent is not None and exponent.size == 1 and exponent.item() == 2):
        return "square"
    return _NOUNS.get(call.op.name, "result")


def _rounded(value: Value, dtype: DType) -> Value:
    if isinstance(value, tuple):
        return tuple(_rounded(field, dtype) for field in value)
    if value.dtype != FLOAT32:
        return value
    is_plain = dtype == np.float16 and value.size > 1 and max(value.max(), -value.min()) <= np.finfo(np.float16).max
    return to_nearest_float16(value) if is_plain else convert(convert(value, dtype), FLOAT32)


def to_nearest_float16(values: Array) -> Array:
    """For float32 within float16's range. NumPy's cast takes twice as long, and far longer on subnormal results.

    Adding 1.5 * 2**13 times a value's power of two pushes out just the 13 bits that float16 lacks.
    """
    bits = np.maximum(values.view(np.int32) & 0x7F800000, (127 - 14) << 23)
    bits += (13 << 23) | (1 << 22)
    rounded: Array = values + bits.view(FLOAT32)
    rounded -= bits.view(FLOAT32)
    return rounded


class _Result(Site):
    def __init__(self, call: Call, dtype: DType, readers: Nodes) -> None:
        self.at, self.reads, self._dtype = call, [call], dtype
        self.nodes, self.neighbours = frozenset([node_of(call)]), readers
        self.limits = -float(float_limits(dtype).max), float(float_limits(dtype).max)

    def apply(self, values: Sequence[Value], active: Container[Site]) -> Value:
        return _rounded(values[0], self._dtype)

    def ranges(self, cause: Cause, values: Range | None) -> str:
        least = float(float_limits(self._dtype).smallest_normal)
        lost = f", and {self._dtype} loses precision below {least:.3g}" if values and values.peak < least else ""
        return super().ranges(cause, values) + lost


class _Operands(Site):
    """The call on its rounded weights, and on those other operands rounded that are not narrow already."""

    def __init__(self, call: Call, dtype: DType, plain: Simulation, sources: Sequence[frozenset[Site] | None]) -> None:
        self.at, self._dtype, self._plain = call, dtype, plain
        self._varying = [at for at, arg in enumerate(call.args) if arg not in plain.fixed]
        self._sources = [sources[at] for at in self._varying]
        self.reads, self.nodes = [call.args[at] for at in self._varying], frozenset([node_of(call)])

    def apply(self, values: Sequence[Value], active: Container[Site]) -> Value:
        is_narrow = (known is not None and all(site in active for site in known) for known in self._sources)
        return self._on([x if done else _rounded(x, self._dtype) for x, done in zip(values, is_narrow, strict=True)])

    def causes(self, values: Sequence[Value], exact: Value, result: Value) -> Mapping[Cause, float]:
        if not self._weights:
            return {"activations": 1.0}
        whole, left = gap(result, exact), gap(self._on(values), exact)
        weights = min(inner(left, left) / total, 1.0) if (total := inner(whole, whole)) else 1.0
        return {"weights": weights, "activations": 1 - weights}

    def ranges(self, cause: Cause, values: Range | None) -> str:
        found = range_of(self._plain.read(self._weights, {})) if cause == "weights" else None
        return f"weights from {found.low:.3g} to {found.high:.3g}" if found else super().ranges(cause, values)

    def _on(self, values: Sequence[Value]) -> Value:
        operands = {**self._constants, **dict(zip(self._varying, values, strict=True))}
        in_order = [operands[at] for at in range(len(operands))]
        return self._composite(in_order) if self._composite else self._plain.compute(self.at, in_order)

    @cached_property
    def _composite(self) -> Callable[[Sequence[Value]], Value] | None:
        """A composite may round on the way too, as a layer norm does before its scale. So it runs as written."""
        assert isinstance(self.at, Call)
        if self.at.op.kernel is not None:
            return None
        return compile_function(narrow_function(Function(*isolated(self.at)), self._dtype, ()))

    @property
    def _weights(self) -> list[Expr]:
        return [arg for arg in self.at.operands if arg in self._plain.fixed and is_float32(arg)]

    @cached_property
    def _constants(self) -> dict[int, Value]:
        found = {at: self._plain.constant(x) for at, x in enumerate(self.at.operands) if x in self._plain.fixed}
        return {
            at: convert(narrow_constant(x, self._dtype), FLOAT32) if x.dtype == FLOAT32 else x
            for at, x in found.items()
        }


class _Body(Site):
    """A branch or a loop, which is narrow as a whole but for its `unsafe` nodes. Those may grow in number."""

    def __init__(self, control: Control, dtype: DType, unsafe: Collection[Hashable]) -> None:
        self.at, self.reads, self.nodes = control, operands_of(control), frozenset([node_of(control)])
        self._dtype, self._unsafe = dtype, unsafe
        self._compiled_for = -1

    def apply(self, values: Sequence[Value], active: Container[Site]) -> Value:
        if self._compiled_for != len(self._unsafe):
            self._program = compile_function(narrow_function(alone(self.at), self._dtype, self._unsafe))
            self._compiled_for = len(self._unsafe)
        return self._program(values)
