"""Special functions, orthogonal polynomials, and the bits of floats."""

import functools
import math
from collections.abc import Callable
from typing import Any

from importers.pytorch.axes import broadcast_all
from importers.pytorch.converters.arithmetic import binary_function, floating_function, signbit, sinc
from importers.pytorch.promotion import Scalar, as_float, compute
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import FLOAT64, INT32
from span.ir.expr import Expr, const
from span.ops.activations import rounded_once
from span.ops.special import special_function, special_function_of_two

_NAMES_OF_FUNCTION: dict[Any, list[str]] = {
    "airy": ["special_airy_ai"],
    "gammaln": ["lgamma", "special_gammaln"],
    "i0": ["i0", "special_i0", "special_modified_bessel_i0"],
    "i1": ["special_i1", "special_modified_bessel_i1"],
    "digamma": ["digamma", "special_digamma", "special_psi"],
    **{name: [name, f"special_{name}"] for name in ("erfc", "erfinv")},
    **{name: [f"special_{name}"] for name in ("erfcx", "i0e", "i1e", "log_ndtr", "ndtri")},
    **{name: [f"special_bessel_{name}"] for name in ("j0", "j1", "y0", "y1")},
    **{name: [f"special_modified_bessel_{name}"] for name in ("k0", "k1")},
    **{f"{name}e": [f"special_scaled_modified_bessel_{name}"] for name in ("k0", "k1")},
}
for _function, _names in _NAMES_OF_FUNCTION.items():
    floating_function(functools.partial(special_function, function=_function), *_names)
_of_two = special_function_of_two
binary_function(functools.partial(_of_two, function="gammainc"), "igamma", "special_gammainc", floating=True)
binary_function(functools.partial(_of_two, function="gammaincc"), "igammac", "special_gammaincc", floating=True)
binary_function(functools.partial(_of_two, function="zeta"), "special_zeta", floating=True)
floating_function(rounded_once(lambda x: (1 + ops.erf(x * math.sqrt(0.5))) * 0.5), "special_ndtr")
floating_function(lambda x: ops.where(ops.is_inf(x), 0, sinc(x)), "special_spherical_bessel_j0")


@aten("polygamma", "special_polygamma")
def polygamma(n: int, self: Expr) -> Expr:
    x = as_float(self)
    if n == 0:
        return special_function(x, function="digamma")
    zeta = special_function_of_two(const(n + 1, FLOAT64), ops.cast(x, FLOAT64), function="zeta")
    return ops.cast(zeta * float((-1) ** (n + 1) * math.factorial(min(n, 170))), x.dtype)


def _polynomial(
    name: str, first: Callable[[Expr], Expr], following: Callable[..., Expr], shifted: bool = False
) -> None:
    """Degree 0 is 1, degree 1 is `first(x)`, and degree k + 1 is `following(k, x, degree k, degree k - 1)`."""

    def evaluate(x: Expr, n: Expr) -> Expr:
        x, degree = broadcast_all(2 * x - 1 if shifted else x, ops.trunc(n))
        highest = ops.reduce_max(ops.where(ops.is_inf(degree), 0, degree))

        def step(k: Expr, current: Expr, previous: Expr) -> list[Expr]:
            return [k + 1, ops.where(ops.less(k, degree), following(k, x, current, previous), current), current]

        start = [const(1, x.dtype), first(x), ops.full_like(x, 1)]
        value = ops.while_loop(lambda k, *_: ops.less(k, highest), step, start)[1]
        return ops.where(ops.greater(degree, 0), value, ops.cast(ops.equal(degree, 0), x.dtype))

    @aten(f"special_{name}")
    def convert(x: Scalar, n: Scalar) -> Expr:
        return compute(evaluate, x, n, floating=True, widely=True)


_FIRST_CHEBYSHEV: dict[str, Callable[[Expr], Expr]] = {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}
for _kind, _first in _FIRST_CHEBYSHEV.items():
    for _prefix in ("", "shifted_"):
        _polynomial(f"{_prefix}chebyshev_polynomial_{_kind}", _first, lambda k, x, p, q: 2 * x * p - q, bool(_prefix))
_polynomial("hermite_polynomial_h", lambda x: 2 * x, lambda k, x, p, q: 2 * x * p - 2 * k * q)
_polynomial("hermite_polynomial_he", lambda x: x, lambda k, x, p, q: x * p - k * q)
_polynomial("laguerre_polynomial_l", lambda x: 1 - x, lambda k, x, p, q: ((2 * k + (1 - x)) * p - k * q) / (k + 1))
_polynomial("legendre_polynomial_p", lambda x: x, lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1))


def _next_after(x: Expr, towards: Expr) -> Expr:
    bits = ops.bitcast(x, dtype=f"int{8 * x.dtype.itemsize}")
    outwards = ops.not_equal(ops.less(x, towards), signbit(x))
    neighbour = ops.bitcast(ops.where(outwards, bits + 1, bits - 1), dtype=x.dtype)
    smallest = ops.bitcast(const(1, bits.dtype), dtype=x.dtype)
    moved = ops.where(ops.equal(x, 0), ops.sign(towards) * smallest, neighbour)
    return ops.where(
        ops.logical_or(ops.is_nan(x), ops.is_nan(towards)), math.nan, ops.where(ops.equal(x, towards), towards, moved)
    )


binary_function(_next_after, "nextafter")


@aten("frexp")
def frexp(x: Expr) -> list[Expr]:
    wide = ops.cast(x, FLOAT64)
    ordinary = ops.logical_and(ops.greater(ops.abs(wide), 0), ops.logical_not(ops.is_inf(wide)))
    guess = ops.where(ordinary, ops.floor(ops.log(ops.abs(wide)) / math.log(2)), 0)
    # The logarithm may land on either side of a power of two.
    scaled = ops.abs(wide) / ops.power(2, guess)
    correction = ops.cast(ops.greater_equal(scaled, 1), FLOAT64) + ops.cast(ops.greater_equal(scaled, 2), FLOAT64)
    exponent = ops.where(ordinary, guess + correction, 0)
    return [ops.cast(wide / ops.power(2, guess) / ops.power(2, exponent - guess), x.dtype), ops.cast(exponent, INT32)]
