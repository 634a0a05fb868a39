"""Dimensions: ints, canonical polynomials over the inputs' symbols, or unknown.

A symbol stands for any size, zero included. `==` compares how two dimensions are written; what
they may be at run time is asked with `provably_equal` and `provably_different`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Final, TypeAlias

from span.errors import TypeCheckError
from span.support.quoting import quote

LARGEST_SIZE = 2**63 - 1
# Past this length a formula helps nobody, and nested ones would grow exponentially.
_LONGEST_FORMULA = 400

Bounds: TypeAlias = tuple[float, float]


@dataclass(frozen=True, order=True, slots=True)
class Atom:
    """A factor of a polynomial: a symbol (`kind` "symbol"), or floordiv, mod, min or max of two dims."""

    text: str
    kind: str = field(compare=False)
    bounds: Bounds = field(compare=False)
    operands: tuple[Dim, ...] = field(compare=False, default=())
    name: str = field(compare=False, default="")


_Terms: TypeAlias = dict[tuple[Atom, ...], int]


class _Arithmetic:
    __slots__ = ()

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        return _add(self, other, -1)

    def __rsub__(self, other: Dim) -> Dim:
        return _add(other, self, -1)

    def __neg__(self) -> Dim:
        return _add(0, self, -1)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return _mod(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return _mod(other, self)


class UnknownDim(_Arithmetic):
    """The type of `UNKNOWN`: a size that depends on the data."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "?"

    def __reduce__(self) -> str:
        return "UNKNOWN"


UNKNOWN: Final = UnknownDim()


class SymbolicDim(_Arithmetic):
    """A polynomial with at least one symbol. A lone symbol equals its name."""

    __slots__ = ("name", "terms", "text")

    def __init__(self, terms: _Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (not term[0], term[1] < 0, term[0])))
        self.text = _format_terms(self.terms)
        atom = _lone_atom(self)
        self.name = atom.name if atom and atom.kind == "symbol" else None

    def __eq__(self, other: object) -> bool:
        if isinstance(other, SymbolicDim):
            return self.text == other.text
        return isinstance(other, str) and other == self.name

    def __hash__(self) -> int:
        return hash(self.name or self.text)

    def __repr__(self) -> str:
        return self.name or self.text


Dim: TypeAlias = int | SymbolicDim | UnknownDim
Shape: TypeAlias = tuple[Dim, ...]
DimLike: TypeAlias = Dim | str | None
_AnyDim: TypeAlias = int | _Arithmetic


def symbol(name: str) -> SymbolicDim:
    plain = name.isascii() and name.isidentifier()
    return SymbolicDim({(Atom(name if plain else quote(name), "symbol", (0, math.inf), name=name),): 1})


def as_dim(value: DimLike) -> Dim:
    """An int or a dimension as it is, a name as its symbol, and None or "?" as unknown."""
    if isinstance(value, SymbolicDim | UnknownDim):
        return value
    if value is None or isinstance(value, str):
        return symbol(value) if value and value != "?" else UNKNOWN
    if not hasattr(value, "__index__") or value < 0:
        raise TypeCheckError(f"a dimension is a size, a symbol's name or None, not {value!r}")
    if value > LARGEST_SIZE:
        raise TypeCheckError(f"a size must fit in int64, and {value} does not")
    return operator.index(value)


def format_dim(dim: Dim) -> str:
    return dim.text if isinstance(dim, SymbolicDim) else str(dim)


def format_shape(shape: Iterable[Dim]) -> str:
    parts = [format_dim(dim) for dim in shape]
    return f"({parts[0]},)" if len(parts) == 1 else f"({', '.join(parts)})"


def product(dims: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.mul, dims, 1)


def bounds(dim: Dim) -> Bounds:
    """An interval that holds `dim`. Unknown values may be negative, since indices are dims too."""
    if not isinstance(dim, SymbolicDim):
        return (dim, dim) if isinstance(dim, int) else (-math.inf, math.inf)
    low: float = 0
    high: float = 0
    for atoms, coefficient in dim.terms.items():
        term: Bounds = (coefficient, coefficient)
        for atom in atoms:
            corners = [a * b if a and b else 0 for a in term for b in atom.bounds]
            term = (min(corners), max(corners))
        low, high = low + term[0], high + term[1]
    return low, high


def provably_equal(a: Dim, b: Dim) -> bool:
    return a is not UNKNOWN and a == b


def provably_different(a: Dim, b: Dim) -> bool:
    if isinstance(a, int) and isinstance(b, int):
        return a != b
    return a != b and (provably_at_most(a + 1, b) or provably_at_most(b + 1, a))


def provably_at_most(a: Dim, b: Dim) -> bool:
    if bounds(b - a)[0] >= 0:
        return True
    left, right = _lone_atom(a), _lone_atom(b)
    if left and left.kind == "min" and any(bounds(b - operand)[0] >= 0 for operand in left.operands):
        return True
    return bool(right and right.kind == "max" and any(bounds(operand - a)[0] >= 0 for operand in right.operands))


def minimum(a: Dim, b: Dim) -> Dim:
    return a if provably_at_most(a, b) else b if provably_at_most(b, a) else _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return b if provably_at_most(a, b) else a if provably_at_most(b, a) else _extreme("max", a, b)


def ceil_div(a: Dim, b: int) -> Dim:
    return (a + (b - 1)) // b


def most_precise(a: Dim, b: Dim) -> Dim:
    """The more precise of two dimensions that must be equal at run time."""
    return b if a is UNKNOWN or (isinstance(b, int) and not isinstance(a, int)) else a


def _is_clamp_of(dim: Dim, whole: Dim) -> bool:
    """Whether `dim` is `whole`, clamped so that broadcasting the two can only give `whole`."""
    clamp = _lone_atom(dim)
    if clamp is None:
        return False
    if clamp.kind == "min" and whole in clamp.operands:
        # A table of positions cut to the sequence's length meets the sequence itself.
        return provably_at_most(1, clamp.operands[1 - clamp.operands.index(whole)])
    # A size is never negative, so clamping it at 0 changes nothing.
    return clamp.kind == "max" and clamp.operands == (whole, 0)


def broadcast_dim(a: Dim, b: Dim) -> Dim | None:
    """The size that NumPy's broadcasting gives, or None if the two can never be broadcast."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if provably_different(a, b) and provably_different(a, 1) and provably_different(b, 1):
        return None
    if isinstance(a, int) or isinstance(b, int):
        return most_precise(a, b)
    if _is_clamp_of(a, b):
        return b
    if _is_clamp_of(b, a):
        return a
    # Sizes 0 and 1 broadcast to 0, so the maximum is right only where neither can be 0.
    return maximum(a, b) if provably_at_most(1, a) and provably_at_most(1, b) else UNKNOWN


def symbols_in(dim: Dim) -> set[str]:
    atoms = [atom for term in dim.terms for atom in term] if isinstance(dim, SymbolicDim) else []
    return {atom.name for atom in atoms if atom.kind == "symbol"}.union(
        *(symbols_in(operand) for atom in atoms for operand in atom.operands)
    )


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """`dim` with the named symbols replaced; an int if they all are replaced by ints."""
    if not isinstance(dim, SymbolicDim):
        return dim

    def value(atom: Atom) -> Dim:
        if atom.kind == "symbol":
            return sizes[atom.name] if atom.name in sizes else symbol(atom.name)
        return FUNCTIONS[atom.kind](*(substitute(operand, sizes) for operand in atom.operands))

    total: Dim = 0
    for atoms, coefficient in dim.terms.items():
        total = total + coefficient * product(map(value, atoms))
    return total


def _terms(dim: _AnyDim) -> _Terms:
    if isinstance(dim, SymbolicDim):
        return dim.terms
    return {(): int(dim)} if dim and not isinstance(dim, _Arithmetic) else {}


def _polynomial(terms: _Terms) -> Dim:
    terms = {atoms: coefficient for atoms, coefficient in terms.items() if coefficient}
    if not any(terms):
        return terms.get((), 0)
    dim = SymbolicDim(terms)
    return dim if len(dim.text) <= _LONGEST_FORMULA else UNKNOWN


def _lone_atom(dim: Dim) -> Atom | None:
    if isinstance(dim, SymbolicDim) and len(dim.terms) == 1:
        ((atoms, coefficient),) = dim.terms.items()
        if coefficient == 1 and len(atoms) == 1:
            return atoms[0]
    return None


def _add(a: _AnyDim, b: _AnyDim, sign: int) -> Dim:
    if a is UNKNOWN or b is UNKNOWN:
        return UNKNOWN
    terms = dict(_terms(a))
    for atoms, coefficient in _terms(b).items():
        terms[atoms] = terms.get(atoms, 0) + sign * coefficient
    return _polynomial(terms)


def _multiply(a: _AnyDim, b: _AnyDim) -> Dim:
    if a is UNKNOWN or b is UNKNOWN:
        return 0 if 0 in (a, b) else UNKNOWN
    terms: _Terms = {}
    for left, left_coefficient in _terms(a).items():
        for right, right_coefficient in _terms(b).items():
            atoms = tuple(sorted(left + right))
            terms[atoms] = terms.get(atoms, 0) + left_coefficient * right_coefficient
    return _polynomial(terms)


def _exact_quotient(dividend: _Terms, divisor: _Terms) -> Dim | None:
    """Long division of polynomials, or None if it leaves a remainder."""

    def degree_order(atoms: tuple[Atom, ...]) -> tuple[int, tuple[Atom, ...]]:
        return len(atoms), atoms[::-1]

    lead = max(divisor, key=degree_order)
    quotient: Dim = 0
    while dividend:
        top = max(dividend, key=degree_order)
        if dividend[top] % divisor[lead] or Counter(lead) - Counter(top):
            return None
        step = _polynomial({tuple(sorted((Counter(top) - Counter(lead)).elements())): dividend[top] // divisor[lead]})
        rest = _polynomial(dividend) - step * _polynomial(divisor)
        if rest is UNKNOWN:
            return None
        quotient, dividend = quotient + step, _terms(rest)
    return quotient


def _floordiv(a: _AnyDim, b: _AnyDim) -> Dim:
    if a is UNKNOWN or b is UNKNOWN or b == 0:
        return UNKNOWN
    dividend, divisor = _polynomial(_terms(a)), _polynomial(_terms(b))
    if isinstance(divisor, int):
        return _floordiv_by_int(dividend, divisor) if divisor > 0 else _floordiv_by_int(-dividend, -divisor)
    exact = _exact_quotient(_terms(a), _terms(b))
    if exact is not None:
        return exact
    positive = bounds(dividend)[0] >= 0 and bounds(divisor)[0] >= 0
    return _apply("floordiv", dividend, divisor, (0 if positive else -math.inf, math.inf))


def _floordiv_by_int(dividend: Dim, divisor: int) -> Dim:
    terms = _terms(dividend)
    whole = _polynomial({atoms: c // divisor for atoms, c in terms.items() if not atoms or c % divisor == 0})
    rest = _terms(dividend - whole * divisor)
    if not any(rest):
        return whole
    common = math.gcd(divisor, *(coefficient for atoms, coefficient in rest.items() if atoms))
    numerator, divisor = _polynomial({atoms: c // common for atoms, c in rest.items()}), divisor // common
    offset = _terms(numerator).get((), 0)
    inner = _lone_atom(numerator - offset)
    if inner and inner.kind == "floordiv" and isinstance(inner.operands[1], int):
        return whole + (inner.operands[0] + offset * inner.operands[1]) // (inner.operands[1] * divisor)
    low, high = (limit if math.isinf(limit) else limit // divisor for limit in bounds(numerator))
    return whole + (int(low) if low == high else _apply("floordiv", numerator, divisor, (low, high)))


def _mod(a: _AnyDim, b: _AnyDim) -> Dim:
    if a is UNKNOWN or b is UNKNOWN or b == 0:
        return UNKNOWN
    divisor = _polynomial(_terms(b))
    if isinstance(divisor, int):
        rest = _polynomial({atoms: coefficient % divisor for atoms, coefficient in _terms(a).items()})
        limits = (0, divisor - 1) if divisor > 0 else (divisor + 1, 0)
        return rest if isinstance(rest, int) else _apply("mod", rest, divisor, limits)
    if _exact_quotient(_terms(a), _terms(b)) is not None:
        return 0
    return _apply("mod", _polynomial(_terms(a)), divisor, (0 if bounds(divisor)[0] >= 0 else -math.inf, math.inf))


def _extreme(kind: str, a: Dim, b: Dim) -> Dim:
    pick = min if kind == "min" else max
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    a, b = sorted((a, b), key=lambda dim: (isinstance(dim, int), format_dim(dim)))
    return _apply(kind, a, b, (pick(a_low, b_low), pick(a_high, b_high)))


def _apply(kind: str, a: Dim, b: Dim, limits: Bounds) -> Dim:
    if a is UNKNOWN or b is UNKNOWN:
        return UNKNOWN
    return _polynomial({(Atom(f"{kind}({format_dim(a)}, {format_dim(b)})", kind, limits, (a, b)),): 1})


def _format_terms(terms: _Terms) -> str:
    text = ""
    for atoms, coefficient in terms.items():
        factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not atoms) + [atom.text for atom in atoms]
        sign = (" - " if coefficient < 0 else " + ") if text else "-" * (coefficient < 0)
        text += sign + "*".join(factors)
    return text


# The functions that a formula may hold, by the name they print with. Like the ops, x // 0 and x % 0 are 0.
FUNCTIONS: Mapping[str, Callable[[Dim, Dim], Dim]] = {
    "floordiv": lambda a, b: 0 if b == 0 else a // b,
    "mod": lambda a, b: 0 if b == 0 else a % b,
    "min": minimum,
    "max": maximum,
}
