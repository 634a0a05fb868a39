"""Running a module so that each step is written down."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from span.analysis.quantization import Encoding, encodings, keeps_encoding
from span.backends.interpreter import Interpreter
from span.debug.calls import isolated, whole_kernel
from span.debug.tracing import quantized_steps
from span.debug.tracing.expansion import expansion
from span.debug.tracing.memo import Memo, suits_memo
from span.debug.tracing.steps import RANDOM
from span.debug.tracing.trace import Held, Trace
from span.debug.tracing.widening import (
    PRODUCTS,
    Widened,
    float_spacing,
    is_narrow,
    narrowed_value,
    widened_call,
    widened_value,
)
from span.errors import ExecutionError
from span.ir.dtypes import FLOAT32, Array, DType, convert, is_integer
from span.ir.expr import Call, Constant, Expr, Function, If
from span.ir.op import Kernel
from span.ir.types import TensorType, TupleType
from span.ir.values import Value
from span.module import Module
from span.ops.quantization import dequantize, quantize
from span.ops.quantized import dynamic_fake_quantize, has_real_form, real_result

# Records a call's steps, given the trace, the module's expression that they serve, and the operands.
_Plan: TypeAlias = Callable[["_Run", Expr, Sequence[Held]], Any]


class Tracer:
    """Traces a module's calls one by one, exactly as the NumPy target computes them.

    Random ops draw the same numbers in every trace, so that two models which draw alike can be compared.
    """

    def __init__(self, mod: Module) -> None:
        self.mod = mod
        self._plans: dict[tuple[Call, tuple[bool, ...]], _Plan] = {}

    def trace(self, calls: Sequence[Mapping[str, Value]], memo: Memo | None = None) -> Trace:
        """Call the module on each of these inputs in turn, from its initial state. A failure ends the trace early."""
        run = _Run(self, memo)
        state = {
            param.name: self.given(run.trace, param, self.mod.state[param.name].initial, varies=False)
            for param in self.mod.main.params
            if param.name in self.mod.state
        }
        try:
            for inputs in calls:
                state = self._call(run, inputs, state)
        except ExecutionError as error:
            run.trace.failure = error
        return run.trace

    def given(self, trace: Trace, expr: Expr, value: Value, *, varies: bool) -> Held:
        """The step of an input, of initial state or of a constant."""
        return trace.given(expr, value, varies=varies)

    def plan(self, call: Call, codes: tuple[bool, ...]) -> _Plan:
        if (call, codes) not in self._plans:
            self._plans[call, codes] = (
                (lambda run, owner, held: held[-1]) if call.op.name == "after" else self._planned(call, codes)
            )
        return self._plans[call, codes]

    def _planned(self, call: Call, codes: tuple[bool, ...]) -> _Plan:
        compute = whole_kernel(call)
        return lambda run, owner, held: run.record(owner, call, compute, held)

    def _output(self, trace: Trace, name: str, held: Held) -> Held:
        return held

    def _call(self, run: "_Run", inputs: Mapping[str, Value], state: Mapping[str, Held]) -> dict[str, Held]:
        mod, trace = self.mod, run.trace
        given = {p.name: self.given(trace, p, inputs[p.name], varies=True) for p in mod.main.params if p.name in inputs}
        trace.inputs.append({name: held.step for name, held in given.items()})
        arguments = [given[param.name] if param.name in given else state[param.name] for param in mod.main.params]
        result = Interpreter(mod.main, _Kernels(run, None), run.observe)(arguments)
        results = result if isinstance(mod.main.body.type, TupleType) else (result,)
        named = zip(mod.outputs, results, strict=False)
        trace.outputs.append(
            {name: self._output(trace, name, held).step for name, held in named if isinstance(held, Held)}
        )
        return dict(zip(mod.state, results[len(mod.output_names) :], strict=True))


class ExactTracer(Tracer):
    """Traces a module with its roundings set apart from its arithmetic, and with the `composites` spelled out.

    Every narrow float and quantised integer is held as a float32. So a step can be computed again as the file would,
    or with no rounding at all, and what then separates it from another model is not the precision of its activations.
    """

    def __init__(self, mod: Module, composites: Collection[str]) -> None:
        super().__init__(mod)
        self._composites = composites
        self._encodings = encodings(mod)

    def given(self, trace: Trace, expr: Expr, value: Value, *, varies: bool) -> Held:
        if varies and (encoding := self._encodings.get(expr)):
            return trace.given(expr, convert(value, FLOAT32), varies=True, code=True, encoding=encoding)
        if varies or not isinstance(expr.type, TensorType) or not is_narrow(expr.dtype):
            return trace.given(expr, widened_value(value, expr.type), varies=varies)
        stored = trace.given(expr, value, varies=False)
        widened: Held = trace.record(
            expr, expr, _as_float32, [stored], spacing=lambda x, _: _stored_spacing(x, expr.dtype)
        )
        return widened

    def _output(self, trace: Trace, name: str, held: Held) -> Held:
        declared, type_ = self.mod.quantization.get(name), self.mod.outputs[name]
        if declared is None or not isinstance(type_, TensorType) or not is_integer(type_.dtype):
            return held
        return quantized_steps.decoded(trace, held, Encoding.declared(declared, type_.dtype))

    def _planned(self, call: Call, codes: tuple[bool, ...]) -> _Plan:
        if call.op is quantize:
            encoding = self._encodings.get(call)
            return lambda run, owner, held: quantized_steps.quantized(run.trace, owner, call, held, encoding)
        if call.op is dequantize:
            kernel = quantized_steps.Dequantizer(call)
            return lambda run, owner, held: kernel.record(run.trace, owner, held)
        if call.op is dynamic_fake_quantize:
            rounded = whole_kernel(call)
            return lambda run, owner, held: run.record(owner, call, _unchanged, held, round=rounded)
        if has_real_form(call.op):
            params, alone = isolated(call)
            parts = Function(params, real_result(alone))
            return lambda run, owner, held: quantized_steps.bounded(
                run.trace, owner, call, run.inline(parts, owner, held)
            )
        widened = widened_call(call, codes)
        return self._on_stored_values(call) if widened is None else self._on_floats(call, widened)

    def _on_floats(self, call: Call, widened: Widened) -> _Plan:
        parts = expansion(widened.call, self._composites)
        compute = None if parts else whole_kernel(widened.call)
        rounds = isinstance(call.type, TensorType) and is_narrow(call.dtype) and call.op.moves is None

        def plan(run: _Run, owner: Expr, operands: Sequence[Held]) -> Any:
            held = list(operands)
            if quantized_steps.widens_table_rows(call, held):
                return quantized_steps.table_rows(run.trace, owner, held[0])
            for at in widened.as_codes:
                held[at] = quantized_steps.as_code(run.trace, owner, held[at], rounded=_takes_weights(call))
            if parts is not None:
                result = run.inline(parts, owner, held)
                return _rounded(run.trace, owner, call, result) if rounds else result
            assert compute is not None
            details = _rounding(call) if rounds else {}
            if widened.gives_code:
                encoding = quantized_steps.shared_encoding([held[at] for at in widened.as_codes])
                details = {"code": True, "encoding": encoding if keeps_encoding(call) else None}
            if details:
                return run.record(owner, widened.call, compute, held, **details)
            return run.record_once(owner, widened.call, compute, held)

        return plan

    def _on_stored_values(self, call: Call) -> _Plan:
        """For an op that works on bits, and so cannot do without rounding."""
        kernel = whole_kernel(call)
        types = TupleType(tuple(arg.type for arg in call.args))

        def compute(*values: Value) -> Value:
            return widened_value(kernel(*narrowed_value(values, types)), call.type)

        def plan(run: _Run, owner: Expr, operands: Sequence[Held]) -> Any:
            held = [
                quantized_steps.as_stored(run.trace, owner, *pair) for pair in zip(operands, call.args, strict=True)
            ]
            return run.record(owner, call, compute, held)

        return plan


def _stored_spacing(values: Array, dtype: DType) -> Array:
    """A converter may have worked a constant out in the narrow type itself, as when it folds a norm into a layer.

    Then a matrix has been rounded twice, and a vector's terms may have been as large as its typical element.
    """
    sizes, axes = np.abs(values), sum(size > 1 for size in values.shape)
    spacing = float_spacing(np.maximum(sizes, np.median(sizes)) if axes == 1 else sizes, dtype)
    return 2 * spacing if axes > 1 else spacing


def _as_float32(value: Value) -> Value:
    return convert(value, FLOAT32)


def _unchanged(value: Value) -> Value:
    return value


def _takes_weights(call: Call) -> bool:
    """Whether an integer constant among the operands is a rounded weight, bias or token, rather than a zero point."""
    return call.op.name in (*PRODUCTS, "concat") or (call.op.name == "add" and call.dtype.itemsize > 2)


@functools.lru_cache(maxsize=256)
def _rounding(call: Call) -> dict[str, Any]:
    dtype = call.dtype
    return {"round": lambda x: convert(convert(x, dtype), FLOAT32), "saturates": True, "stored_as": dtype}


def _rounded(trace: Trace, owner: Expr, call: Call, result: Held) -> Any:
    """A composite computes in float32, and rounds its result once."""
    return trace.record(owner, quantized_steps.cast_to(call.dtype), _unchanged, [result], **_rounding(call))


class _Run:
    """One trace in the making."""

    def __init__(self, tracer: Tracer, memo: Memo | None) -> None:
        self.tracer = tracer
        self._memo = memo
        self.trace = Trace(tracer.mod)
        self._constants: dict[Constant, Held] = {}
        self._draws: Counter[str] = Counter()

    def constant(self, constant: Constant) -> Held:
        if constant in self._constants:
            step = self._constants[constant].step
            return Held(step, self.trace.value(step))
        held = self.tracer.given(self.trace, constant, constant.data, varies=False)
        self._constants[constant] = Held(held.step, None)
        return held

    def record(self, owner: Expr, call: Call, compute: Kernel, operands: Sequence[Held], **details: Any) -> Any:
        if call.op.name in RANDOM:
            self._draws[call.op.name] += 1
            compute = functools.partial(_drawn, call, self._draws[call.op.name])
        return self.trace.record(owner, call, compute, operands, **details)

    def record_once(self, owner: Expr, call: Call, compute: Kernel, operands: Sequence[Held]) -> Any:
        """For a step that is its op's kernel and no more, so that another trace's result of it is as good."""
        if self._memo is None or not suits_memo(call, operands):
            return self.record(owner, call, compute, operands)
        held = self.trace.record(owner, call, compute, operands, self._memo.find(call, operands))
        self._memo.add(self.trace, held.step, operands)
        return held

    def inline(self, parts: Function, owner: Expr, operands: Sequence[Held]) -> Any:
        return Interpreter(parts, _Kernels(self, owner), _ignored)(operands)

    def observe(self, expr: Expr, operands: Sequence[Value], held: Value, seconds: float) -> None:
        if isinstance(expr, If):
            self.trace.arms.add((expr, bool(operands[0])))
        if isinstance(held, Held) and expr not in held.step.yields:
            held.step.yields.append(expr)


def _ignored(expr: Expr, operands: Sequence[Value], held: Value, seconds: float) -> None:
    """Under an observer, the interpreter leaves constant work to the trace."""


def _drawn(call: Call, number: int, shape: Value) -> Value:
    generator = np.random.default_rng(number)
    draw = generator.random if call.op.name == "random_uniform" else generator.standard_normal
    return convert(np.asarray(draw(tuple(shape.tolist()), np.float32)), call.dtype)


class _Kernels:
    """Inside a composite, `owner` is the module's own expression."""

    def __init__(self, run: _Run, owner: Expr | None) -> None:
        self._run = run
        self._owner = owner

    def constant(self, constant: Constant) -> Held:
        return self._run.constant(constant)

    def kernel(self, call: Call) -> Kernel:
        def record(*operands: Any) -> Any:
            codes = tuple(isinstance(operand, Held) and operand.step.code for operand in operands)
            return self._run.tracer.plan(call, codes)(self._run, self._owner or call, operands)

        return record
