"""How far rounding alone can move a value, found by Monte Carlo arithmetic.

The steps that lead to the value are computed again several times, each with a random error wherever the real
computation has a rounding. No op needs a formula, and cancellation, long sums and ties show by themselves.
"""

import math
from collections.abc import Iterator, Sequence
from enum import Enum

import numpy as np

from span.analysis.quantization import Encoding, is_quantized
from span.debug.measures import is_numeric, ordinary, widened
from span.debug.tracing.lockstep import Lockstep
from span.debug.tracing.steps import Step, ancestors, replayed
from span.debug.tracing.widening import PRODUCTS, float_spacing, is_narrow
from span.errors import ExecutionError
from span.ir.dtypes import FLOAT32, Array, DType, convert, integer_range, is_float, is_integer, kind
from span.ir.expr import Call
from span.ir.values import Value
from span.ops.quantization import quantize
from span.ops.quantized import dynamic_fake_quantize

# The unit roundoff of float32.
ROUNDOFF = 2.0**-24
# A library's exp, pow or sum is good to some tens of roundoffs, and two libraries err apart.
_KERNEL_ERROR = 32 * ROUNDOFF
# A longer stretch than this with no anchor is judged by its last part, which can only make the judge stricter.
_LONGEST_STRETCH = 2000
_SUMS = frozenset({"reduce_sum", "reduce_mean", "reduce_prod", "variance", "avg_pool"})
# Runtimes approximate these to an absolute error, which is a large relative one in their tails.
_SATURATING = frozenset({"sigmoid", "tanh", "erf", "gelu", "silu", "softplus", "elu"})
_TAIL_ERROR = 1e-6


class Roundings(Enum):
    """Each includes the one before."""

    STORED = "the weights, as they were rounded before the run"
    FLOAT32 = "float32 arithmetic"
    RUNTIME = "a runtime's narrow floats and integers, for a trace that does not set them apart"


def perturbations(run: Lockstep, step: Step, roundings: Roundings, narrowed: DType | None = None) -> Iterator[Value]:
    """The step's value, again and again, with other roundings since its anchors."""
    return (values[step] for values in perturbed_runs(run, _stretch(run, step), roundings, narrowed))


def perturbed_runs(
    run: Lockstep, steps: Sequence[Step], roundings: Roundings, narrowed: DType | None = None
) -> Iterator[dict[Step, Value]]:
    """Errors of arithmetic come in opposite pairs, so that a tie is sure to fall both ways.

    A runtime may have `narrowed` the file's float32 to that float.
    """
    for number in range(1 << 16):
        seed, sign = (number, 1) if roundings is Roundings.STORED else (number // 2, (-1) ** number)
        dither = _Dither(run, np.random.default_rng(seed), sign, roundings, narrowed)
        try:
            yield replayed(steps, run.value, {}, dither.evaluate)
        except ExecutionError:
            # A perturbed value was used as a size or an index, so rounding is no excuse here.
            return


def _stretch(run: Lockstep, step: Step) -> list[Step]:
    """The steps since the anchors, with the rounded constants that they read."""
    last = ancestors(step, lambda one: one.varies and not run.is_anchored(one), _LONGEST_STRETCH)
    constants: dict[Step, None] = {}
    pending = [operand for user in last for operand in user.operands]
    while pending:
        if not (one := pending.pop()).varies and run.is_noisy(one) and one not in constants:
            constants[one] = None
            pending += [] if one.spacing or one in run.weights else one.operands
    return sorted([*last, *constants], key=lambda one: one.index)


class _Dither:
    def __init__(
        self, run: Lockstep, generator: np.random.Generator, sign: int, roundings: Roundings, narrowed: DType | None
    ) -> None:
        self._narrowed = narrowed
        self._run = run
        self._generator = generator
        self._sign = sign
        self._roundings = roundings

    def evaluate(self, step: Step, operands: Sequence[Value]) -> Value:
        if (weight := self._run.weights.get(step)) is not None:
            return weight.value if weight.spread is None else weight.value * (1 + self._signed(weight.spread))
        if not step.varies:
            value = self._run.value(step) if step.spacing else step.evaluate(operands)
        elif self._roundings is Roundings.STORED or step.moves:
            value = step.evaluate(operands)
        else:
            value = self._computed(step, operands)
        if step.spacing and is_numeric(value):
            return self._moved(value, np.broadcast_to(step.spacing(value, operands), value.shape) / 2)
        return value

    def _computed(self, step: Step, operands: Sequence[Value]) -> Value:
        shaken = [
            self._operand(step, at, value) if step.operands[at].varies else value for at, value in enumerate(operands)
        ]
        if self._narrowed is not None:
            shaken = [self._held_in(self._narrowed, value) for value in shaken]
        value = step.evaluate(shaken)
        if step.label in _SUMS and step.size and kind(value.dtype) == "float":
            # Each addition rounds the total so far, so the error of a sum grows as the root of its length.
            return self._moved(value, widened(value) * (4 * ROUNDOFF * math.sqrt(operands[0].size / step.size)))
        if self._roundings is Roundings.RUNTIME and step.label in _SATURATING and step.size:
            return self._moved(value, np.full(value.shape, _TAIL_ERROR))
        return value

    def _operand(self, user: Step, position: int, value: Value) -> Value:
        if not is_numeric(value) or kind(value.dtype) not in ("float", "complex"):
            return self._moved(value, np.ones(value.shape)) if self._may_be_a_step_off(user, position) else value
        size = np.abs(value if value.dtype.kind == "c" else widened(value))
        size = np.where(np.isfinite(size), size, 0)
        # Only an absolute error can part the zeros that a ReLU leaves tied.
        amounts = _KERNEL_ERROR * (size + (_peak(value) if _decides(user) else 0))
        if self._roundings is Roundings.RUNTIME:
            amounts = amounts + _runtime_error(self._run, user, position, value)
        return self._moved(value, amounts * self._generator.uniform(0.5, 1.5, value.shape))

    def _held_in(self, dtype: DType, value: Value) -> Value:
        """A scalar, such as an exponent or a bound, stays as it is in the kernel."""
        if not is_numeric(value) or value.dtype != FLOAT32 or value.size <= 1:
            return value
        return self._moved(value, float_spacing(value, dtype) / 2)

    def _may_be_a_step_off(self, user: Step, position: int) -> bool:
        source = user.operands[position]
        computed = source.size > 0 and not source.is_input and not self._run.is_anchored(source)
        return self._roundings is Roundings.RUNTIME and position == 0 and computed and is_quantized(user.operation)

    def _moved(self, value: Array, amounts: Array) -> Array:
        if is_integer(value.dtype):
            moved = value.astype(np.int64) + self._signed(np.ceil(amounts)) * self._generator.integers(
                0, 2, value.shape
            )
            return convert(np.asarray(np.clip(moved, *integer_range(value.dtype))), value.dtype)
        return convert(np.asarray(value + self._signed(np.nan_to_num(amounts, posinf=0, neginf=0))), value.dtype)

    def _signed(self, amounts: Array) -> Array:
        signs = self._generator.integers(0, 2, np.shape(amounts), np.int8) * 2 - 1
        return np.asarray(amounts * (signs * self._sign), np.float32)


def _runtime_error(run: Lockstep, user: Step, position: int, value: Array) -> Array | float:
    """Half the step to which a runtime rounds this operand."""
    call = user.operation
    assert isinstance(call, Call)
    if call.op is quantize and position == 0:
        scale, zero_point = (run.value(operand) for operand in user.operands[1:])
        return (
            Encoding.of(scale, zero_point, call.dtype, call.attrs["axis"], call.attrs["block_size"]).step(value.shape)
            / 2
        )
    # For speed, runtimes also round to int8 what they multiply with quantised weights.
    if call.op is dynamic_fake_quantize or (call.op.name in PRODUCTS and any(map(_is_quantized_weight, user.operands))):
        return _peak(value) / 254
    return float_spacing(widened(value), value.dtype) if is_narrow(value.dtype) else 0.0


def _is_quantized_weight(step: Step) -> bool:
    while step.operands and (step.moves or step.label == "cast"):
        step = step.operands[0]
    return not step.varies and is_quantized(step.operation)


def decides(step: Step) -> bool:
    """Whether the step turns real numbers into a choice, which the least error may tip."""
    return step.varies and _decides(step) and not step.code and any(map(_is_real, step.sources))


def _decides(step: Step) -> bool:
    call = step.operation
    if not isinstance(call, Call) or call.op is quantize:
        return False
    types = getattr(call.type, "fields", [call.type])
    return call.op.name in ("floor", "ceil", "round", "trunc", "sign") or any(
        hasattr(type_, "dtype") and kind(type_.dtype) in ("bool", "int", "uint") for type_ in types
    )


def _is_real(step: Step) -> bool:
    types = getattr(step.operation.type, "fields", [step.operation.type])
    return step.code or any(hasattr(type_, "dtype") and is_float(type_.dtype) for type_ in types)


def _peak(value: Array) -> float:
    sizes = np.abs(value) if value.dtype.kind == "c" else widened(value)
    return float(np.abs(sizes).max(where=ordinary(sizes), initial=0))
