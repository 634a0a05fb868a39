"""Functions of one quantised value. On 8 bits, each is one look-up in a table made from its formula."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from span.ir.dtypes import INT64, Array, DType, integer_range
from span.ir.expr import Call, Expr, const
from span.ir.op import op
from span.ir.types import TensorType
from span.ops import activations
from span.ops import elementwise as el
from span.ops.checks import INTEGERS, common_dtype
from span.ops.indexing import gather
from span.ops.quantized import fixed_point as fixed
from span.ops.quantized.encoding import Bounds, Encoding, Kernels, double, real, real_form, single, steps, stored
from span.ops.quantized.fixed_point_functions import inverse_sqrt, sigmoid, tanh
from span.ops.quantized.tables import all_values, interpolate_int16, look_up, sample_int16

# "identity" with bounds is a ReLU. The gates' functions are those inside TFLite's integer LSTM.
Function: TypeAlias = Literal[
    "abs", "elu", "exp", "gate_sigmoid", "gate_tanh", "gelu", "gelu_tanh", "hard_swish", "identity",
    "leaky_relu", "log", "rsqrt", "sigmoid", "sqrt", "tanh",
]  # fmt: skip


class _Setting(NamedTuple):
    dtype: DType
    input: Encoding
    output: Encoding
    alpha: float
    kernels: Kernels


# From the argument's steps to the result's.
_Formula: TypeAlias = Callable[[Expr, _Setting], Expr]
# From a fixed-point value, its integer bits and all its bits, to a value with no integer bits.
_Series: TypeAlias = Callable[[Expr, int, int], Expr]


def _libm(function: Callable[[Any], Any], x: Array) -> Any:
    """A float32 function as C rounds it, which NumPy's faster versions do not."""
    return np.asarray(function(np.asarray(x, np.float64))).astype(np.float32)


def _sampled(function: Callable[[Array], Array]) -> _Formula:
    def formula(x: Expr, at: _Setting) -> Expr:
        if at.dtype.itemsize == 2:
            table = sample_int16(function, (single(at.input), at.input[1]), (single(at.output), at.output[1]))
            return interpolate_int16(table, x + at.input[1]) - at.output[1]
        counts = all_values(at.dtype) - at.input[1]
        with np.errstate(all="ignore"):
            results = function(counts.astype(np.float32) * single(at.input)) * (1 / single(at.output))
            table = np.clip(np.nan_to_num(fixed.round_away(results), nan=-512), -512, 512).astype(np.int64)
        return gather(const(table), x - int(counts[0]), axis=0)

    return formula


def _elu(x: Expr, at: _Setting) -> Expr:
    def function(value: Array) -> Array:
        return np.where(value < 0, _libm(np.exp, value) - 1 if at.kernels == "micro" else _libm(np.expm1, value), value)

    return _sampled(function)(x, at)


def _gelu(x: Array) -> Any:
    return 0.5 * x * _libm(np.vectorize(math.erfc), x * -math.sqrt(0.5))


def _gelu_tanh(x: Array) -> Any:
    return 0.5 * x * (1 + _libm(np.tanh, math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _log(x: Expr, at: _Setting) -> Expr:
    least = (integer_range(at.dtype)[0] - at.output[1]) * single(at.output)
    return _sampled(lambda value: np.where(value > 0, _libm(np.log, value), least))(x, at)


def _rsqrt(x: Expr, at: _Setting) -> Expr:
    if at.dtype.itemsize == 2 and at.kernels == "litert":
        return _sampled(lambda value: np.where(value > 0, 1 / np.sqrt(value), 32767 * single(at.output)))(x, at)
    fraction, exponent = inverse_sqrt(el.maximum(x, 0))
    inverse = fixed.multiply_split(const(1), fraction, exponent + 20)
    scale = double if at.kernels == "micro" else single
    fraction, exponent = fixed.split_multiplier(1 / float(np.sqrt(scale(at.input)) * scale(at.output)))
    return el.where(el.greater(x, 0), fixed.multiply_split(inverse, fraction, exponent - 20), 2**16)


def _sqrt(x: Expr, at: _Setting) -> Expr:
    """This kernel truncates."""
    return el.cast(el.sqrt(el.cast(el.maximum(x, 0), np.float32) * single(at.input)) / single(at.output), INT64)


def _identity(x: Expr, at: _Setting) -> Expr:
    return fixed.rescale(x, double(at.input) / double(at.output))


def _leaky_relu(x: Expr, at: _Setting) -> Expr:
    below = fixed.rescale(x, double(at.input) * at.alpha / double(at.output))
    return el.where(el.less(x, 0), below, _identity(x, at))


def _hard_swish(x: Expr, at: _Setting) -> Expr:
    """In 16-bit fixed point: x in the result's scale, times a ramp from 0 at -3 to 1 at 3."""
    x, scale = x * 128, single(at.input) / 128
    fraction, exponent = fixed.split_multiplier(scale / np.float32(3 / 32768))
    ramp = fixed.multiply_fractions(fixed.shift_saturating(x, max(exponent - 1, 0), 16), fixed.shorten(fraction), 16)
    ramp = fixed.shift_saturating(ramp, 1, 16) if exponent > 0 else fixed.shift_ties_away(ramp, -exponent)
    fraction, exponent = fixed.split_multiplier(scale / single(at.output))
    product = el.shift_right(ramp + 2**15, 1) * fixed.multiply_fractions(x, fixed.shorten(fraction), 16) / 2**15
    return fixed.shift_ties_away(product * 2 ** max(exponent, 0), max(-exponent, 0))


@functools.cache
def _sigmoid_samples() -> Array:
    """The sigmoid at multiples of 1/24, in 16 fractional bits, each moved by half of the next midpoint's error."""
    exact = 65536 / (1 + np.exp(-np.arange(511) / 48))
    ends, middles = exact[::2], exact[1::2]
    balanced = np.rint(ends[:-1] + (middles - (ends[:-1] + ends[1:]) / 2) / 2)
    return np.append(balanced, 65535).astype(np.int64)


def _sigmoid_of_magnitude(x: Expr, scale: float, bits: int, beyond: int) -> tuple[Expr, Expr]:
    """Whether x is negative, and the samples interpolated with that many more bits."""
    factor, shift = scale * 4096 * 3, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    x = fixed.shift_ties_up(x * int(factor), shift)
    index, samples = el.shift_right(el.abs(x), bits), _sigmoid_samples()
    start, slope = (gather(const(part), el.minimum(index, 254), axis=0) for part in (samples, np.diff(samples)))
    between = start * 2**bits + slope * el.bitwise_and(el.abs(x), 2**bits - 1)
    return el.less(x, 0), el.where(el.less(index, 255), between, beyond)


def _by_series(function: _Series, x: Expr, at: _Setting, result_bits: int) -> Expr:
    """TFLite Micro's way on 8 bits. What has no room in 4 integer bits saturates."""
    fraction, exponent = fixed.split_multiplier(double(at.input) * 2**27)
    radius = math.floor(15 * 2.0 ** (27 - exponent))
    argument = fixed.multiply_split(activations.clip(x, -radius, radius), fraction, exponent)
    result = fixed.shift_ties_away(function(argument, 4, 32), 31 - result_bits)
    return el.where(el.less_equal(x, -radius), -512, el.where(el.greater_equal(x, radius), 512, result))


def _sigmoid(x: Expr, at: _Setting) -> Expr:
    if at.dtype.itemsize == 1 and at.kernels == "micro":
        return _by_series(sigmoid, x, at, 8)
    if at.dtype.itemsize == 1:
        return _sampled(lambda value: 1 / (1 + _libm(np.exp, -value)))(x, at)
    negative, value = _sigmoid_of_magnitude(x, double(at.input), 9, 0x7FFF << 10)
    return fixed.shift_ties_up(el.where(negative, 2**25 - 1 - value, value), 10)


def _tanh(x: Expr, at: _Setting) -> Expr:
    if at.dtype.itemsize == 1 and at.kernels == "micro":
        return _by_series(tanh, x, at, 7) - at.output[1]
    if at.dtype.itemsize == 1:
        return _sampled(functools.partial(_libm, np.tanh))(x, at)
    negative, value = _sigmoid_of_magnitude(x, double(at.input), 8, 0xFFFF << 8)
    return fixed.shift_ties_up(el.where(negative, 2**23 - 1 - value, value - 2**23), 8)


@functools.cache
def _gate_table(function: _Series, integer_bits: int) -> Array:
    return fixed.tabulate(lambda x: function(x, integer_bits, 16), all_values(np.dtype(np.int16))).astype(np.int16)


def _integer_bits(encoding: Encoding) -> int:
    return 15 + round(math.log2(encoding[0]))


def _gate(function: _Series) -> _Formula:
    def formula(x: Expr, at: _Setting) -> Expr:
        return el.cast(gather(const(_gate_table(function, _integer_bits(at.input))), x + 32768, axis=0), INT64)

    return formula


def gate_without_table(call: Call) -> Expr | None:
    """A `quantized_activation` of a gate as the series from which its table is made. None for other functions."""
    series, attrs = {"gate_sigmoid": sigmoid, "gate_tanh": tanh}.get(call.attrs["function"]), call.attrs
    if series is None:
        return None
    count = series(steps(call.args[0], attrs["input"][1]), _integer_bits(attrs["input"]), 16)
    return stored(count, attrs["output"][1], call.dtype, attrs["bounds"])


# Each function's exact formula, and its meaning in floats.
_FUNCTIONS: dict[Function, tuple[_Formula, Callable[..., Expr]]] = {
    "abs": (lambda x, at: _identity(el.abs(x), at), el.abs),
    "elu": (_elu, activations.elu),
    "exp": (_sampled(functools.partial(_libm, np.exp)), el.exp),
    "gate_sigmoid": (_gate(sigmoid), activations.sigmoid),
    "gate_tanh": (_gate(tanh), el.tanh),
    "gelu": (_sampled(_gelu), activations.gelu),
    "gelu_tanh": (_sampled(_gelu_tanh), functools.partial(activations.gelu, approximate=True)),
    "hard_swish": (_hard_swish, activations.hard_swish),
    "identity": (_identity, lambda x: x),
    "leaky_relu": (_leaky_relu, activations.leaky_relu),
    "log": (_log, lambda x: el.log(el.maximum(x, 0))),
    "rsqrt": (_rsqrt, activations.rsqrt),
    "sigmoid": (_sigmoid, activations.sigmoid),
    "sqrt": (_sqrt, el.sqrt),
    "tanh": (_tanh, el.tanh),
}


@op(elementwise=True)
def quantized_activation(
    x: Expr,
    *,
    function: Function,
    alpha: float = 0.0,
    input: Encoding,
    output: Encoding,
    bounds: Bounds = None,
    kernels: Kernels = "litert",
) -> TensorType:
    """`alpha` is the slope of "leaky_relu"."""
    if common_dtype(x, kinds=INTEGERS).itemsize > 2:
        raise ValueError("it takes integers of 8 or 16 bits")
    if function == "hard_swish" and x.dtype.itemsize > 1:
        raise ValueError("hard_swish takes 8 bits")
    if function.startswith("gate") and (x.dtype != np.int16 or not 0 <= _integer_bits(input) <= 6):
        raise ValueError("a gate takes int16 with up to 6 integer bits")
    return x.tensor_type


@quantized_activation.def_decomposition
def _expand(
    x: Expr, *, function: Function, alpha: float, input: Encoding, output: Encoding, bounds: Bounds, kernels: Kernels
) -> Expr:
    def formula(value: Expr) -> Expr:
        count = _FUNCTIONS[function][0](steps(value, input[1]), _Setting(x.dtype, input, output, alpha, kernels))
        return stored(count, output[1], x.dtype, bounds)

    return look_up(fixed.tabulate(formula, all_values(x.dtype)), x) if x.dtype.itemsize == 1 else formula(x)


def _is_within_a_step(call: Call) -> bool:
    function = call.attrs["function"]
    return function != "sqrt" and (call.args[0].dtype.itemsize == 1 or function in ("abs", "identity", "leaky_relu"))


@real_form(quantized_activation, _is_within_a_step)
def _in_floats(x: Expr, *, function: Function, alpha: float, input: Encoding) -> Expr:
    return _FUNCTIONS[function][1](real(x, input), **({"alpha": alpha} if function == "leaky_relu" else {}))
