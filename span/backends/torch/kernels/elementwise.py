"""Elementwise ops and activations. Where torch leaves an integer result undefined, the op's own rule is kept."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from span.backends.torch.table import kernel, on_floats, on_integers
from span.backends.torch.tensors import carrier, torch_dtype
from span.ir.dtypes import DType, float_limits, integer_range, is_integer, kind
from span.ir.expr import Call, Constant

_SAME_NAME = """
    abs negative exp expm1 log log1p rsqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf
    floor ceil trunc round real imag add subtract multiply atan2 maximum minimum not_equal less less_equal greater
    greater_equal logical_not logical_and logical_or bitwise_not bitwise_and bitwise_or bitwise_xor where relu sigmoid
"""
_OTHER_NAME = {
    "is_nan": torch.isnan,
    "is_inf": torch.isinf,
    "equal": torch.eq,
    "shift_left": torch.bitwise_left_shift,
    "shift_right": torch.bitwise_right_shift,
    "clip": torch.clamp,
}
for _name, _function in {**{name: getattr(torch, name) for name in _SAME_NAME.split()}, **_OTHER_NAME}.items():
    kernel(_name)(_function)


@kernel("sqrt")
def _sqrt(x: Tensor) -> Tensor:
    # MKL's root may be off in the last place, which would change the integer that it is rounded to.
    return x.double().sqrt() if x.is_cpu and x.dtype == torch.float32 else x.sqrt()


@kernel("sign")
def _sign(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, x.sign()) if x.is_floating_point() else x.sign()


@kernel("make_complex")
def _make_complex(real: Tensor, imag: Tensor) -> Tensor:
    wide = torch.promote_types(real.dtype, torch.float32)
    return torch.complex(real.to(wide), imag.to(wide))


def _safe_divisor(call: Call) -> bool:
    divisor = call.args[1]
    return divisor.known is not None and all(isinstance(n, int) and n > 0 for n in divisor.known.reshape(-1).tolist())


def _guarded(divide: Any, *, quotient: bool) -> Any:
    """The processor traps on a division by zero, and on the least integer divided by -1."""

    def run(a: Tensor, b: Tensor) -> Tensor:
        special = b == 0 if b.dtype == torch.uint8 else (b == 0) | (b == -1)
        # By 1 the remainder is already 0, and by 0 or -1 the quotient is the product.
        result = divide(a, b.masked_fill(special, 1))
        return torch.where(special, a * b, result) if quotient else result

    return run


kernel("divide", when=lambda call: not on_integers(call))(torch.div)
for _name, _function in {
    "divide": functools.partial(torch.div, rounding_mode="trunc"),
    "floor_divide": torch.floor_divide,
    "fmod": torch.fmod,
    "mod": torch.remainder,
}.items():
    kernel(_name, when=lambda call: on_floats(call) or _safe_divisor(call))(_function)
    kernel(_name)(_guarded(_function, quotient=_name.endswith("divide")))


def _small_whole_power(call: Call) -> bool:
    exponent = call.args[1]
    return isinstance(exponent, Constant) and exponent.rank == 0 and exponent.data.item() in (2, 3)


@kernel("power", when=_small_whole_power)
def _square_or_cube(x: Tensor, exponent: Tensor | float) -> Tensor:
    return x * x if exponent == 2 else x * x * x


kernel("power")(torch.pow)


@kernel("cast")
def _cast(x: Tensor, *, dtype: DType) -> Tensor:
    if x.is_complex() and kind(dtype) != "complex":
        x = x != 0 if kind(dtype) == "bool" else x.real
    if carrier(dtype) == dtype:
        return x.to(torch_dtype(dtype))
    if x.is_floating_point() and is_integer(dtype) and dtype.itemsize == 1:
        # ml_dtypes gives 0 for a float that a 2- or 4-bit integer cannot hold.
        return torch.where(x == x.clamp(*integer_range(dtype)), x, 0)
    # A carried dtype is narrowed afterwards, as after any op.
    return x


def _has_plain_bits(call: Call) -> bool:
    return all(carrier(d) == d or (is_integer(d) and d.itemsize > 1) for d in (call.args[0].dtype, call.dtype))


@kernel("bitcast", when=_has_plain_bits)
def _bitcast(x: Tensor, *, dtype: DType, call: Call) -> Tensor:
    bits = getattr(torch, f"int{8 * min(dtype.itemsize, 8)}")
    if carrier(call.args[0].dtype) != call.args[0].dtype:
        x = x.to(bits)
    return x.view(torch_dtype(dtype) if carrier(dtype) == dtype else bits)


@kernel("silu")
def _silu(x: Tensor) -> Tensor:
    return F.silu(x)


@kernel("hard_swish")
def _hard_swish(x: Tensor) -> Tensor:
    return F.hardswish(x)


@kernel("softplus")
def _softplus(x: Tensor) -> Tensor:
    # Past the threshold torch returns x itself, and its default of 20 is too early for float64.
    return F.softplus(x, threshold=40)


def _finite_slope(call: Call) -> bool:
    """torch puts 0 on the sloped side, where an infinite slope makes it NaN."""
    return math.isfinite(call.attrs["alpha"])


@kernel("leaky_relu", when=_finite_slope)
def _leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return F.leaky_relu(x, alpha)


@kernel("elu", when=_finite_slope)
def _elu(x: Tensor, *, alpha: float) -> Tensor:
    return F.elu(x, alpha)


@kernel("gelu")
def _gelu(x: Tensor, *, approximate: bool) -> Tensor:
    return F.gelu(x, approximate="tanh" if approximate else "none")


# Those that torch.special has under SciPy's names.
_SPECIAL = ("digamma", "erfc", "erfcx", "erfinv", "gammaln", "log_ndtr", "ndtri", "i0", "i0e", "i1", "i1e")


@kernel("special_function", when=lambda call: call.attrs["function"] in _SPECIAL)
@kernel("special_function_of_two")
def _special(*operands: Tensor, function: str) -> Tensor:
    return getattr(torch.special, function)(*(operand.double() for operand in operands))


@kernel("random_uniform")
def _random_uniform(shape: list[int], *, dtype: DType, device: torch.device) -> Tensor:
    # Multiples of the dtype's step at 1, so that neither rounding nor adding 1 leaves the interval.
    steps = 2 ** int(float_limits(dtype).nmant)
    return torch.randint(steps, shape, device=device).to(torch_dtype(dtype)) / steps


@kernel("random_normal")
def _random_normal(shape: list[int], *, dtype: DType, device: torch.device) -> Tensor:
    return torch.randn(shape, dtype=torch_dtype(dtype), device=device)
