"""One run of a model, in which the result of each call is looked at."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from span.analysis.nodes import is_result, node_of, op_type_of
from span.debug.calls import run_whole_calls
from span.debug.numerics.narrowing import NarrowFloat
from span.debug.numerics.report import Finding, Trouble
from span.debug.numerics.taints import Nature, Taint, Taints
from span.debug.ranges import Range, arrays_in, has_floats, range_of
from span.errors import counted
from span.ir.dtypes import Array
from span.ir.expr import Call, Constant, Expr, If, Tuple, While
from span.ir.values import Value
from span.module import Module
from span.support.quoting import printable

# An Inf from any other op stands for a finite number that was too large.
_WITH_POLES = {"divide", "log", "log1p", "rsqrt", "atanh", "tan", "exp", "expm1", "cosh", "sinh", "log_softmax"}
_TESTS: dict[Trouble, np.ufunc] = {"nan": np.isnan, "inf": np.isinf}
_NOUNS: dict[Trouble, str] = {"nan": "NaN", "inf": "Inf"}


class Watcher:
    """Runs a module on one sample after another. `checked` counts the float tensors that it made.

    `outputs` are those of the last sample.
    """

    def __init__(self, mod: Module, narrow: NarrowFloat | None) -> None:
        self._mod = mod
        self._narrow = narrow
        self._loop_conditions = {expr.cond.body for expr in mod.exprs() if isinstance(expr, While)}
        self._constants: dict[Expr, Range | None] = {}
        self._order = itertools.count()
        self.checked = 0
        self.outputs: dict[str, Value] = {}
        self._reset()

    def run(self, inputs: Mapping[str, Value]) -> tuple[dict[Hashable, Finding], dict[Hashable, Finding]]:
        """The findings that reached an output, the state or a branch's condition; and each NaN or Inf computed."""
        self._reset()
        with np.errstate(all="ignore"):
            for param in self._mod.main.params:
                self._check_whole(param, inputs.get(param.name), "the input")
            # A composite may pass through Inf on purpose, as sigmoid does, so its inside is not watched.
            result = run_whole_calls(self._mod, inputs, self._observe)
            body = self._mod.main.body
            for expr, value in zip(body.fields, result, strict=True) if isinstance(body, Tuple) else [(body, result)]:
                # No call has looked at a constant that is handed straight to an output.
                if isinstance(expr, Constant) or (not self._taints.is_tainted(value) and _has_non_finite(value)):
                    self._check_whole(expr, value, "the output")
            self._reach(result)
        results = result if isinstance(result, tuple) else [result]
        self.outputs = dict(zip(self._mod.outputs, results, strict=False))
        reached = sorted(self._reached.values(), key=lambda taint: taint.order)
        return {taint.key: taint.finding for taint in reached}, self._computed

    def _reset(self) -> None:
        self._taints = Taints()
        self._reached: dict[Hashable, Taint] = {}
        self._computed: dict[Hashable, Finding] = {}
        # A part of a node counts as out of range only if that shows in the node's result.
        self._in_parts: dict[Hashable, dict[Trouble, Finding]] = {}

    def _reach(self, value: Value) -> None:
        for taint in self._taints.of(value):
            if taint.order <= self._reached.get(taint.key, taint).order:
                self._reached[taint.key] = taint

    def _check_whole(self, expr: Expr, value: Value, subject: str) -> None:
        """For a value that no call made."""
        if (found := range_of(value, printable(expr.label))) is None:
            return
        for trouble, message in [*_non_finite(found), *(self._narrow.out_of_range(found) if self._narrow else ())]:
            finding = Finding(trouble, expr.span, f"{subject} has {message}", found, (), expr)
            for array in filter(has_floats, arrays_in(value)):
                if trouble in _TESTS:
                    self._taint(array, finding, Nature.UNDEFINED, _TESTS[trouble](array))
                else:
                    self._taint(array, finding, Nature.HIDDEN, self._too_large(array, trouble))

    def _observe(self, expr: Expr, operands: Sequence[Value], value: Value, seconds: float) -> None:
        if isinstance(expr, If):
            self._reach(operands[0])
        if isinstance(expr, Call) and expr.op.name != "after":
            if isinstance(value, list):
                value = _added(value, operands)
            result = range_of(value)
            if result is not None and (result.nans or result.infs):
                self._find_non_finite(expr, operands, value, result)
            self._taints.pass_on(expr, operands, value)
            if result is not None:
                self.checked += 1
                if self._narrow is not None:
                    self._find_out_of_range(self._narrow, expr, operands, value, result)
        if expr in self._loop_conditions:
            self._reach(value)

    def _find_non_finite(self, call: Call, operands: Sequence[Value], value: Value, result: Range) -> None:
        tainted = [array for array in arrays_in(operands) if has_floats(array) and self._taints.is_tainted(array)]
        for trouble, message in _non_finite(result):
            test = _TESTS[trouble]
            inherited = [mask for mask in map(test, tainted) if mask.any()]
            if inherited and not call.op.elementwise:
                continue
            for array in filter(has_floats, arrays_in(value)):
                new = test(array)
                for mask in inherited:
                    new = new & ~mask
                if new.any():
                    finding = self._finding(trouble, message, call, self._ranges(call, operands), result)
                    self._taint(array, finding, _nature(finding), new)

    def _find_out_of_range(
        self, narrow: NarrowFloat, call: Call, operands: Sequence[Value], value: Value, result: Range
    ) -> None:
        shows = {trouble for trouble, _ in narrow.out_of_range(result)}
        made = []
        if shows or narrow.may_spoil(call):
            ranges = self._ranges(call, operands)
            # Nothing reports a constant before its first user does.
            inherited = [r for arg, r in zip(call.args, ranges, strict=True) if r and not isinstance(arg, Constant)]
            troubles = [*narrow.spoiled(call, operands, ranges), *narrow.out_of_range(result, inherited)]
            made = [self._finding(trouble, message, call, ranges, result) for trouble, message in troubles]
        if not is_result(call):
            for finding in made:
                self._in_parts.setdefault(node_of(call), {}).setdefault(finding.kind, finding)
            return
        parts = self._in_parts.pop(node_of(call), {})
        for finding in [*(part for part in parts.values() if part.kind in shows), *made]:
            for array in filter(has_floats, arrays_in(value)):
                mask = self._too_large(array, finding.kind) if finding.kind in shows else None
                self._taint(array, finding, Nature.HIDDEN, mask)

    def _too_large(self, array: Array, trouble: Trouble) -> Array | None:
        return np.abs(array) > self._narrow.largest if self._narrow and trouble == "overflow" else None

    def _taint(self, array: Array, finding: Finding, nature: Nature, mask: Array | None) -> None:
        key = node_of(finding.expr), finding.kind
        if nature in (Nature.UNDEFINED, Nature.OVERFLOWED) and isinstance(finding.expr, Call):
            self._computed.setdefault(key, finding)
        mask = None if mask is None else np.asarray(mask)
        self._taints.add(array, [Taint(finding, key, next(self._order), nature, mask)])

    def _finding(
        self, trouble: Trouble, message: str, call: Call, ranges: Sequence[Range | None], result: Range
    ) -> Finding:
        known = tuple(filter(None, ranges))
        return Finding(trouble, call.span, f"{printable(op_type_of(call))} has {message}", result, known, call)

    def _ranges(self, call: Call, operands: Sequence[Value]) -> list[Range | None]:
        for arg, operand in zip(call.args, operands, strict=True):
            if isinstance(arg, Constant) and arg not in self._constants:
                self._constants[arg] = range_of(operand, printable(arg.name or ""))
        return [
            self._constants[arg] if isinstance(arg, Constant) else range_of(operand)
            for arg, operand in zip(call.args, operands, strict=True)
        ]


def _non_finite(found: Range) -> Iterator[tuple[Trouble, str]]:
    counts: dict[Trouble, int] = {"nan": found.nans, "inf": found.infs}
    return ((trouble, counted(count, _NOUNS[trouble])) for trouble, count in counts.items() if count)


def _added(sequence: list[Array], operands: Sequence[Value]) -> list[Array]:
    """A loop that appends to a sequence would otherwise have all of it looked at again in every turn."""
    earlier = {id(item) for operand in operands if isinstance(operand, list) for item in operand}
    return [item for item in sequence if id(item) not in earlier]


def _has_non_finite(value: Value) -> bool:
    return (found := range_of(value)) is not None and bool(found.nans or found.infs)


def _nature(finding: Finding) -> Nature:
    call = finding.expr
    assert isinstance(call, Call)
    if finding.kind == "nan":
        return Nature.UNDEFINED
    if any(found.infs for found in finding.operands):
        return Nature.HIDDEN if any(map(_is_wild_weight, call.args)) else Nature.STORED
    has_pole = call.op.name in _WITH_POLES or (call.op.name == "power" and finding.operands[-1].low < 0)
    return Nature.UNDEFINED if has_pole else Nature.OVERFLOWED


def _is_wild_weight(expr: Expr) -> bool:
    """A stored mask holds -inf, and a stored bound holds nothing else. A weight with +inf among numbers is damaged."""
    if not isinstance(expr, Constant) or not expr.name or (found := range_of(expr.data)) is None:
        return False
    return bool(found.infs and found.low != found.high and (expr.data == np.inf).any())
