"""Comparing an import with the model's own framework.

Each node is computed from the framework's values for its inputs, so that its error is its own.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from span.analysis.nodes import is_result, node_of
from span.boundary.format import Source
from span.boundary.recording import Recording
from span.boundary.store import Store
from span.data.generation import complete_inputs
from span.debug.encodings import dequantized
from span.debug.interfaces import joined
from span.debug.measures import INCOMPARABLE, Errors, Fingerprint, errors, fingerprint, is_numeric, mismatch
from span.debug.precision import QUANTIZED, precision_of
from span.debug.report import Comparison, OutputRow, Row, Verdict
from span.debug.rows import OUTPUT_STEPS, coverage, figures, one_for_each, output_row, verdict_without_fault
from span.debug.trace import Step, Trace, ancestors, rounding_noise
from span.errors import UsageError
from span.ir.dims import format_shape
from span.ir.dtypes import Array, convert, dtype_name, is_integer, kind
from span.ir.expr import Constant, Expr, Var
from span.ir.values import Value
from span.runtimes.failures import reported

# Frameworks' kernels approximate their functions, and sum in other orders.
_LAYER = 1e-4
# One layer of floats over integers, where a tie may round the other way.
_HYBRID_LAYER = 3e-2
# Runtimes approximate these to an absolute error, which is a large relative one in their tails.
_SATURATING = frozenset({"sigmoid", "tanh", "erf", "gelu", "silu", "softplus", "elu"})
_TAIL_ERROR = 1e-6
_CANDIDATES = 4
_LARGEST_REGION = 200


def compare_with_framework(
    source: Source, inputs: Sequence[Any] | Mapping[str, Any] | None, tolerance: float | None, seed: int
) -> Comparison:
    mod = source.mod
    if source.format is None or source.format.reference is None:
        raise UsageError("this model has no framework of its own to be compared with; give a second model")
    if mod.main.body.span is None:
        raise UsageError("a model's nodes are found in its framework by their spans, so spans=False cannot be used")
    feeds = complete_inputs(mod, inputs, seed)
    trace = Trace(mod, feeds, fine=False)
    start = source.format.reference
    reference = reported("the model's own framework", lambda: start(source))(feeds)
    check = _Check(trace, reference, tolerance)
    outputs = list(check.outputs())
    rows = one_for_each(check.rows())
    notes = [f"compared with {reference.runner}", *reference.notes]
    return Comparison(
        rows, outputs, coverage(trace, check.checked.__contains__), None, check.precision.name, notes, mod
    )


class _Exposed(NamedTuple):
    number: int
    shape: tuple[int, ...]
    fingerprint: Fingerprint


class _Check:
    def __init__(self, trace: Trace, reference: Recording, tolerance: float | None) -> None:
        self.trace = trace
        self._reference = reference
        precision = precision_of(trace.mod)
        layer = _HYBRID_LAYER if precision == QUANTIZED else max(precision.layer, _LAYER)
        self.precision = precision._replace(layer=layer).allowing(tolerance)
        self.checked: set[Step] = set()
        self._values = Store()
        self._theirs = Store()
        self._exposed: dict[str, list[_Exposed]] = defaultdict(list)
        for number, (key, value) in enumerate(reference._unread):
            if is_numeric(value):
                self._theirs[number] = value
                self._exposed[key].append(_Exposed(number, value.shape, fingerprint(value)))
        self._used: set[int] = set()
        self._after_fault: set[Step] = set()

    def outputs(self) -> Iterator[OutputRow]:
        mod = self.trace.mod
        for name, theirs in zip(mod.outputs, self._reference.outputs.values(), strict=False):
            if name in self.trace.outputs:
                encoding = mod.quantization.get(name)
                ours, expected = joined(self.trace.values[self.trace.outputs[name]]), joined(theirs)
                steps = OUTPUT_STEPS * float(np.max(encoding.scale)) if encoding else _slack(self.trace.outputs[name])
                actual = dequantized(ours, encoding) if ours.shape == expected.shape else None
                yield output_row(name, name, actual, dequantized(expected, encoding), self.precision.model, steps)

    def rows(self) -> Iterator[tuple[Hashable, Row]]:
        results = {step: expr for step in self.trace.steps if (expr := self._exposed_result(step)) is not None}
        left = Counter(self._key(expr) for expr in results.values())
        surplus = {key for key, count in left.items() if count > len(self._exposed[key])}
        final = dict(zip(self.trace.outputs.values(), map(joined, self._reference.outputs.values()), strict=False))
        for step in self.trace.steps:
            if not step.varies:
                continue
            value = self._computed(step)
            if not self._after_fault.isdisjoint(step.operands):
                self._after_fault.add(step)
            expr, expected = results.get(step), None
            if expr is not None and is_numeric(value):
                key = self._key(expr)
                left[key] -= 1
                # A node's body may be inlined under the node's name, and then only its last value is the result.
                expected = self._counterpart(key, value, insist=key not in surplus or not left[key])
            if expected is None and step.fingerprint and is_numeric(final.get(step)):
                expr, expected = step.expr, final[step]
            if expr is not None and expected is not None:
                row = self._row(step, expr, value, expected)
                yield node_of(expr), row
                if row.verdict == "fault":
                    self._after_fault.add(step)
                self.checked.add(step)
                value = convert(expected, value.dtype) if expected.shape == value.shape else value
            self._values[step] = value

    def _value(self, step: Step) -> Value:
        return self._values[step] if step in self._values else self.trace.values[step]

    def _computed(self, step: Step) -> Value:
        try:
            return step.evaluate(list(map(self._value, step.operands))) if step.compute else self._value(step)
        except Exception:
            # Sizes or indices that were worked out from our own values may not fit the framework's.
            return self.trace.values[step]

    def _key(self, expr: Expr) -> str:
        assert expr.span is not None
        return self._reference.key(expr.span.origins[0])

    def _exposed_result(self, step: Step) -> Expr | None:
        results = (
            expr for expr in step.yields if expr.span and is_result(expr) and not isinstance(expr, Var | Constant)
        )
        return next((expr for expr in results if self._key(expr) in self._exposed), None) if step.fingerprint else None

    def _counterpart(self, key: str, value: Array, *, insist: bool) -> Array | None:
        """Of the framework's tensors under `key`, the one that `value` is. With `insist`, the nearest will do."""
        summary = fingerprint(value)
        exposed = sorted(
            self._exposed[key],
            key=lambda one: (one.shape != value.shape, one.fingerprint.distance(summary), one.number in self._used),
        )
        for one in exposed[:_CANDIDATES]:
            if one.shape == value.shape and self._agrees(value, self._theirs[one.number]):
                self._used.add(one.number)
                return np.asarray(self._theirs[one.number])
        nearest = next((one for one in exposed if one.number not in self._used), None)
        if nearest is None or not insist:
            return None
        self._used.add(nearest.number)
        return np.asarray(self._theirs[nearest.number])

    def _agrees(self, value: Array, expected: Array) -> bool:
        if kind(value.dtype) in ("float", "complex"):
            return mismatch(value, expected, fingerprint(expected).peak) <= self.precision.layer
        quantised = self.precision.name == QUANTIZED.name and is_integer(value.dtype) and value.dtype.itemsize <= 2
        return errors(value, expected).max_abs <= quantised

    def _row(self, step: Step, expr: Expr, value: Array, expected: Array) -> Row:
        verdict: Verdict = "fault"
        found: Errors = INCOMPARABLE
        added, note = INCOMPARABLE, ""
        if value.shape != expected.shape:
            note = f"shape {format_shape(value.shape)}, but the framework gives {format_shape(expected.shape)}"
        else:
            own = self.trace.values[step]
            added = errors(value, expected)
            found = errors(own, expected) if own.shape == expected.shape else INCOMPARABLE
            region = ancestors(step, self.checked.__contains__, _LARGEST_REGION)
            if value.dtype != expected.dtype and kind(value.dtype) != kind(expected.dtype):
                note = f"dtype {dtype_name(value.dtype)}, but the framework gives {dtype_name(expected.dtype)}"
            elif any(earlier.label.startswith("random") for earlier in region):
                verdict, note = "affected", "it is drawn at random"
            elif (
                added.max_abs <= _slack(step)
                or self._agrees(value, expected)
                or added.noise <= self._noise(step, region, value)
            ):
                verdict = verdict_without_fault(found, self.precision, after_fault=step in self._after_fault)
        return Row(expr.span, None, verdict, value.shape, expected.shape, *figures(found), added.rms, note, expr)

    def _noise(self, step: Step, region: Sequence[Step], value: Array) -> float:
        return rounding_noise(
            region, lambda other: value if other is step else self._value(other), self.precision.rounding
        )


def _slack(step: Step) -> float:
    return _TAIL_ERROR if step.root.label in _SATURATING else 0.0
