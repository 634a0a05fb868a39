"""Where NaN and Inf first appear, and what a narrower float could not hold."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from span.analysis.nodes import is_result, node_of, op_type_of
from span.data.generation import complete_inputs
from span.debug.calls import run_whole_calls
from span.debug.measures import is_numeric
from span.errors import TypeCheckError, UsageError, counted
from span.ir.dtypes import Array, DType, DTypeLike, as_dtype, compute_dtype, is_float, kind
from span.ir.expr import Call, Constant, Expr
from span.ir.spans import Span
from span.ir.values import Value
from span.module import Module, require_module
from span.support.quoting import printable

Trouble: TypeAlias = Literal["nan", "inf", "overflow", "underflow"]

# The operand that must not become zero.
_DIVISOR = {"divide": 1, "log": 0, "rsqrt": 0}


class Range(NamedTuple):
    """A tensor's finite values, and how many others it has. `name` is set for a weight or an input."""

    low: float
    high: float
    nans: int = 0
    infs: int = 0
    name: str = ""

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)


@dataclass(frozen=True)
class Finding:
    """A place where trouble starts. What only passes it on is not listed."""

    kind: Trouble
    span: Span | None
    message: str
    result: Range
    operands: tuple[Range, ...]
    expr: Expr = field(repr=False)


@dataclass(frozen=True)
class Numerics:
    """`findings` are in the order in which the model runs. `checked` counts the float tensors that it made."""

    findings: list[Finding]
    checked: int
    dtype: str | None = None

    @property
    def first(self) -> Finding | None:
        return self.findings[0] if self.findings else None

    @property
    def ok(self) -> bool:
        return not self.findings


def check_numerics(
    mod: Module,
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    dtype: DTypeLike | None = None,
    *,
    seed: int = 0,
) -> Numerics:
    """Run a module, and find each place where a NaN or an Inf is made.

    With a `dtype` such as "float16", also find the values that would overflow or underflow in it.
    """
    require_module(mod)
    narrow = None if dtype is None else _narrow_float(dtype)
    feeds = complete_inputs(mod, inputs, seed)
    watcher = _Watcher(narrow)
    with np.errstate(all="ignore"):
        for param in mod.main.params:
            watcher.given(param, feeds.get(param.name))
        # A composite may pass through Inf on purpose, as sigmoid does, so its inside is not watched.
        watcher.finish(run_whole_calls(mod, feeds, watcher.observe))
    return Numerics(list(watcher.findings.values()), watcher.checked, None if narrow is None else narrow.name)


def _narrow_float(given: DTypeLike) -> DType:
    try:
        dtype = as_dtype(given)
    except TypeCheckError:
        dtype = None
    if dtype is None or not is_float(dtype):
        raise UsageError(f"dtype is the float to check against, such as float16 or bfloat16, not {given!r}")
    return dtype


class _Watcher:
    def __init__(self, narrow: DType | None) -> None:
        from ml_dtypes import finfo

        self._name = "" if narrow is None else narrow.name
        limits = None if narrow is None else finfo(narrow)
        self._largest = math.inf if limits is None else float(limits.max)
        self._smallest_normal = 0.0 if limits is None else float(limits.smallest_normal)
        self._rounds_to_zero = 0.0 if limits is None else float(limits.smallest_subnormal) / 2
        self.findings: dict[tuple[Hashable, Trouble], Finding] = {}
        self.checked = 0
        # What a node's parts did counts only if it shows in the node's result.
        self._in_parts: dict[Hashable, list[Finding]] = {}
        self._first_infinite: Finding | None = None
        self._constants: dict[Expr, Range | None] = {}
        self._fixed: set[Expr] = set()

    def given(self, param: Expr, value: Value) -> None:
        if (found := _range(value, param.label)) is not None:
            for trouble, message in self._troubles(found, []):
                self._report(Finding(trouble, param.span, f"the input has {message}", found, (), param))

    def observe(self, expr: Expr, operands: Sequence[Value], value: Value, seconds: float) -> None:
        if not isinstance(expr, Call) or expr.op.name == "after" or (result := _range(value)) is None:
            return
        self.checked += 1
        made = []
        ranges: list[Range | None] = []
        suspect = any(self._troubles(result, [])) or (self._name and self._may_lose(expr))
        if suspect:
            ranges = [self._operand_range(arg, operand) for arg, operand in zip(expr.args, operands, strict=True)]
            known = tuple(filter(None, ranges))
            inherited = [found for arg, found in zip(expr.args, ranges, strict=True) if found and not _is_stored(arg)]
            masks = any(found.infs for found in known) and not result.nans and not any(map(_has_wild_weight, known))
            for trouble, message in [*self._lost(expr, operands, ranges), *self._troubles(result, inherited)]:
                finding = Finding(
                    trouble, expr.span, f"{printable(op_type_of(expr))} has {message}", result, known, expr
                )
                if trouble == "inf" and masks:
                    self._first_infinite = self._first_infinite or finding
                else:
                    made.append(finding)
        earlier = self._in_parts.setdefault(node_of(expr), [])
        if not is_result(expr):
            earlier += made
            return
        shows = {trouble for trouble, _ in self._troubles(result, [])} | ({"inf"} if result.nans else set())
        for finding in [*(part for part in earlier if part.kind in shows), *made]:
            self._report(finding)
        earlier.clear()

    def finish(self, result: Value) -> None:
        """An infinite constant is a mask, unless it is still there at the end."""
        ending = _range(result)
        if ending is not None and ending.infs and self._first_infinite and not self._has("inf"):
            self._report(self._first_infinite)

    def _has(self, trouble: Trouble) -> bool:
        return any(finding.kind == trouble for finding in self.findings.values())

    def _report(self, finding: Finding) -> None:
        self.findings.setdefault((node_of(finding.expr), finding.kind), finding)

    def _troubles(self, result: Range, inherited: Sequence[Range]) -> Iterator[tuple[Trouble, str]]:
        if result.nans and not any(found.nans for found in inherited):
            yield "nan", counted(result.nans, "NaN")
        if result.infs and not any(found.infs for found in inherited):
            yield "inf", counted(result.infs, "Inf")
        if result.peak > self._largest and not any(found.peak > self._largest for found in inherited):
            yield "overflow", f"values up to {result.peak:.4g}, and {self._name} ends at {self._largest:.5g}"
        if 0 < result.peak < self._smallest_normal and not any(0 < f.peak < self._smallest_normal for f in inherited):
            limit = f"{self._name} loses precision below {self._smallest_normal:.3g}"
            yield "underflow", f"no value above {result.peak:.3g}, and {limit}"

    def _may_lose(self, call: Call) -> bool:
        return call.op.name in _DIVISOR or any(isinstance(arg, Constant) for arg in call.args)

    def _lost(
        self, call: Call, operands: Sequence[Value], ranges: Sequence[Range | None]
    ) -> Iterator[tuple[Trouble, str]]:
        """Operands that the narrow type would spoil, although the result as computed is in range."""
        for arg, found in zip(call.args, ranges, strict=True):
            if isinstance(arg, Constant) and found is not None and call.op.name not in ("clip", "minimum", "maximum"):
                what = f"the weight {found.name}" if found.name else "a constant"
                if found.peak > self._largest:
                    yield "overflow", f"{what} of up to {found.peak:.4g}, and {self._name} ends at {self._largest:.5g}"
                elif 0 < found.peak <= self._rounds_to_zero:
                    yield "underflow", f"{what} of at most {found.peak:.3g}, which is zero in {self._name}"
        if (position := _DIVISOR.get(call.op.name)) is not None and is_float(operands[position].dtype):
            magnitudes = np.abs(operands[position])
            if count := int(((magnitudes > 0) & (magnitudes <= self._rounds_to_zero)).sum()):
                yield "underflow", f"an operand with {counted(count, 'value')} that would be zero in {self._name}"

    def _operand_range(self, arg: Expr, value: Value) -> Range | None:
        if not isinstance(arg, Constant):
            return _range(value)
        if arg not in self._constants:
            self._constants[arg] = _range(value, printable(arg.name or ""))
        return self._constants[arg]


def _is_stored(expr: Expr) -> bool:
    """Nothing reports a constant before its first user does."""
    return isinstance(expr, Constant)


def _has_wild_weight(found: Range) -> bool:
    """A stored mask holds zeros and infinities alone."""
    return bool(found.infs and found.name and found.low != found.high)


def _range(value: Value, name: str = "") -> Range | None:
    """None for a value that holds no floats."""
    arrays = list(_float_arrays(value))
    if not arrays:
        return None
    low, high, nans, infs = math.inf, -math.inf, 0, 0
    for array in arrays:
        least, most = float(array.min()), float(array.max())
        if not math.isfinite(most - least):
            finite = np.isfinite(array)
            nans += int(np.isnan(array).sum())
            infs += int(np.isinf(array).sum())
            least, most = (
                float(array.min(where=finite, initial=np.inf)),
                float(array.max(where=finite, initial=-np.inf)),
            )
        low, high = min(low, least), max(high, most)
    return Range(low, high, nans, infs, name) if low <= high else Range(0.0, 0.0, nans, infs, name)


def _float_arrays(value: Value) -> Iterator[Array]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _float_arrays(item)
    elif is_numeric(value) and kind(value.dtype) == "complex":
        yield from (value.real, value.imag)
    elif is_numeric(value) and is_float(value.dtype):
        yield value.astype(compute_dtype(value.dtype), copy=False)
