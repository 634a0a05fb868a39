"""A run written down as a straight line of steps, any of which can be computed again on other values.

Branches that were taken are inlined and loops unrolled, so two models need not share their control flow.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from span.analysis.nodes import is_result
from span.backends.interpreter import Interpreter
from span.backends.timing import arguments_of
from span.boundary.store import Store
from span.debug.calls import isolated, whole_kernel
from span.debug.measures import Fingerprint, errors, fingerprint, is_numeric
from span.errors import UsageError
from span.ir.dtypes import Array, is_integer, kind
from span.ir.expr import Call, Constant, Expr, Function, const, var
from span.ir.op import Kernel
from span.ir.types import TupleType
from span.ir.values import Value
from span.module import Module, Quantization
from span.ops.quantization import dequantize
from span.ops.quantized import qdq_form
from span.ops.shapes import along_axis

_MOST_STEPS = 2_000_000
_NOISE_MARGIN = 3
# What summing in another order does to a fingerprint.
_SAME_VALUES = 1e-11
# Composites that another format may spell out as several nodes.
_SPELLED_OUT = frozenset(
    {"linear", "attention", "softmax", "log_softmax", "gelu", "silu", "hard_swish"}
    | {"batch_norm", "layer_norm", "rms_norm", "group_norm"}
)


@dataclass(eq=False, slots=True, repr=False)
class Step:
    """One value. `operation` made it, on behalf of the module's `expr`; it is the value of all that it `yields`.

    It `varies` if it depends on the inputs' elements, and only then has a fingerprint. `root` is the
    first step that held the same elements, in whatever order.
    """

    index: int
    expr: Expr
    operation: Expr
    compute: Kernel | None
    operands: Sequence[Step]
    varies: bool
    shape: tuple[int, ...] = ()
    fingerprint: Fingerprint | None = None
    root: Step = field(init=False)
    users: list[Step] = field(default_factory=list)
    yields: list[Expr] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.operation.label

    @property
    def is_result(self) -> bool:
        return any(map(is_result, self.yields))

    @property
    def producer(self) -> Step:
        """Itself, but a dequantised value belongs to the step that made the integers."""
        return self.operands[0].root if self.label == "dequantize" and self.operands[0].varies else self

    @property
    def moves(self) -> bool:
        return isinstance(self.operation, Call) and self.operation.op.moves is not None

    def evaluate(self, operands: Sequence[Value]) -> Value:
        assert self.compute is not None
        return self.compute(*(operands if self.moves else map(_aligned, operands)))


class Trace:
    """Runs a module once from its initial state.

    With `fine`, composites are spelled out and quantised ops compute in floats, so that there are
    more values to recognise in another model.
    """

    def __init__(self, mod: Module, inputs: Mapping[str, Value], *, fine: bool) -> None:
        self.mod = mod
        self.fine = fine
        self.steps: list[Step] = []
        self.values = Store()
        given = zip(mod.main.params, arguments_of(mod, inputs), strict=True)
        arguments = [self._given(param, value, varies=param.name in inputs) for param, value in given]
        result = Interpreter(mod.main, _Recorder(self, None), _note_expr)(arguments)
        results = result if isinstance(mod.main.body.type, TupleType) else (result,)
        self.outputs: dict[str, Step] = {
            name: (self._dequantized(held, mod.quantization.get(name)) if fine else held).step
            for name, held in zip(mod.outputs, results, strict=False)
            if isinstance(held, _Held)
        }

    def constant(self, constant: Constant) -> _Held:
        return self._given(constant, constant.data, varies=False)

    def record(self, owner: Expr, call: Call, compute: Kernel, operands: Sequence[_Held]) -> Value:
        if call.op.name == "after":
            return operands[-1]
        steps = [operand.step for operand in operands]
        varies = call.op.name.startswith("random") or (not call.op.shape_value and any(step.varies for step in steps))
        step = Step(len(self.steps), owner, call, compute, steps, varies)
        whole = self._add(step, step.evaluate([operand.value for operand in operands]))
        if not isinstance(call.type, TupleType):
            return whole
        return tuple(
            self._add(Step(len(self.steps), owner, call, operator.itemgetter(index), [step], varies), value)
            for index, value in enumerate(whole.value)
        )

    def _dequantized(self, held: _Held, encoding: Quantization | None) -> _Held:
        if encoding is None or not is_integer(held.value.dtype):
            return held
        scale, zero_point = const(encoding.scale, "float32"), const(encoding.zero_point, held.value.dtype)
        call = dequantize(var("", held.shape, held.value.dtype), scale, zero_point, axis=encoding.axis or 0)
        operands = [held, self.constant(scale), self.constant(zero_point)]
        real: _Held = self.record(held.step.expr, call, whole_kernel(call), operands)
        return real

    def _given(self, expr: Expr, value: Value, *, varies: bool) -> _Held:
        return self._add(Step(len(self.steps), expr, expr, None, (), varies, yields=[expr]), value)

    def _add(self, step: Step, value: Value) -> _Held:
        if step.index >= _MOST_STEPS:
            raise UsageError(f"the run has over {_MOST_STEPS:,} steps, too many to compare; use shorter inputs")
        self.steps.append(step)
        step.root = step
        step.shape = getattr(value, "shape", ())
        for operand in dict.fromkeys(step.operands):
            operand.users.append(step)
        if step.varies and is_numeric(value):
            step.fingerprint = fingerprint(value)
            step.root = next((operand.root for operand in step.operands if _same_elements(operand, step)), step)
        if step.compute is None or (step.moves and self._views_a_weight(value, step.operands[0])):
            self.values.pin(step, value)
        else:
            self.values[step] = value
        return _Held(step, value)

    def _views_a_weight(self, value: Value, source: Step) -> bool:
        return isinstance(source.operation, Constant) and np.may_share_memory(value, source.operation.data)


def ancestors(step: Step, stops: Callable[[Step], bool], most: int | None = None) -> list[Step]:
    """`step` and the varying steps that lead to it, back to those at which `stops` holds, in order."""
    found = [step]
    seen = {step}
    for user in found:
        if most is not None and len(found) > most:
            break
        fresh = [operand for operand in dict.fromkeys(user.operands) if operand not in seen]
        seen.update(fresh)
        found += [operand for operand in fresh if operand.varies and not stops(operand)]
    return sorted(found, key=lambda earlier: earlier.index)


def descendants(steps: Iterable[Step]) -> set[Step]:
    """`steps` and the varying steps that they lead to."""
    found = set(steps)
    pending = list(found)
    while pending:
        fresh = [user for user in pending.pop().users if user.varies and user not in found]
        found.update(fresh)
        pending += fresh
    return found


def replayed(region: Iterable[Step], value_of: Callable[[Step], Value], changes: Mapping[Step, Value]) -> Value:
    """The value of the last step of `region`, computed again with some values changed."""
    values = dict(changes)
    for step in region:
        if step not in values:
            operands = [values[operand] if operand in values else value_of(operand) for operand in step.operands]
            values[step] = step.evaluate(operands) if step.compute else value_of(step)
    return values[step]


def rounding_noise(region: Sequence[Step], value_of: Callable[[Step], Value], rounding: float) -> float:
    """How far the last value of `region` may move if each step's operands are rounded a little differently."""
    generator = np.random.default_rng(0)
    values: dict[Step, Value] = {}

    def shaken(operand: Step) -> Value:
        value = values[operand] if operand in values else value_of(operand)
        if not operand.varies or not is_numeric(value) or kind(value.dtype) not in ("float", "complex"):
            return value
        return np.asarray(value * (1 + rounding * generator.standard_normal(value.shape))).astype(value.dtype)

    try:
        for step in region:
            values[step] = step.evaluate(list(map(shaken, step.operands))) if step.compute else value_of(step)
        noise = errors(values[region[-1]], value_of(region[-1])).noise
    except Exception:
        # A shaken value may be used as a size or an index.
        return 0.0
    return _NOISE_MARGIN * noise if math.isfinite(noise) else 0.0


@dataclass(slots=True)
class _Held:
    """What the interpreter passes around in place of a value."""

    step: Step
    value: Value

    @property
    def shape(self) -> tuple[int, ...]:
        return self.step.shape

    def __bool__(self) -> bool:
        return bool(self.value)


class _Recorder:
    """Kernels that write down each step. Inside a composite, `owner` is the module's own expression."""

    def __init__(self, trace: Trace, owner: Expr | None) -> None:
        self._trace = trace
        self._owner = owner

    def constant(self, constant: Constant) -> _Held:
        return self._trace.constant(constant)

    def kernel(self, call: Call) -> Kernel:
        prepared = functools.cache(lambda: self._prepare(call))
        return lambda *operands: prepared()(*operands)

    def _prepare(self, call: Call) -> Kernel:
        owner = self._owner or call
        if self._trace.fine and (parts := _spelled_out(call)) is not None:
            inner = Interpreter(parts, _Recorder(self._trace, owner))
            return lambda *operands: inner(operands)
        compute = whole_kernel(call)
        return lambda *operands: self._trace.record(owner, call, compute, operands)


def _spelled_out(call: Call) -> Function | None:
    name = call.op.name
    has_bias = name in ("conv", "conv_transpose") and len(call.args) > 2
    if not has_bias and name not in _SPELLED_OUT and "quantize" not in name:
        return None
    params, alone = isolated(call)
    body: Expr | None
    if has_bias:
        x, weight, bias = alone.args
        body = call.op(x, weight, **call.attrs) + along_axis(bias, -1 if call.attrs["channels_last"] else 1, x.rank)
    elif name in _SPELLED_OUT and call.op.decomposition:
        body = call.op.decomposition(*alone.args, **call.attrs)
    else:
        body = qdq_form(alone)
    return None if body is None else Function(params, body)


def _note_expr(expr: Expr, operands: Sequence[Value], held: Value, seconds: float) -> None:
    if isinstance(held, _Held) and expr not in held.step.yields:
        held.step.yields.append(expr)


def _same_elements(a: Step, b: Step) -> bool:
    if a.fingerprint is None or b.fingerprint is None or a.fingerprint.size != b.fingerprint.size:
        return False
    return a.fingerprint.distance(b.fingerprint) <= _SAME_VALUES


def _aligned(value: Array) -> Array:
    """A view of a mapped file may be unaligned. It is copied for each use, so that no copy stays."""
    return value.copy("K") if isinstance(value, np.ndarray) and not value.flags.aligned else value
