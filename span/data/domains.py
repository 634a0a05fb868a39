"""The values that each input must keep to, so that the ops which read it are defined.

An op such as `log` or `gather` needs its operand in a domain. That need is handed back, from users to producers,
through the ops whose inverse is plain, until it reaches an input or an op that it cannot pass.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from span.ir.dims import Dim, substitute
from span.ir.dtypes import BOOL, is_float, is_integer, kind
from span.ir.expr import Call, Constant, Control, Expr, Tuple, TupleGetItem
from span.ir.known import concrete
from span.ir.visit import local_exprs
from span.module import Module

# Scores this low are masked out.
_MASKING = -1e4


@dataclass(frozen=True)
class Domain:
    """An interval. With `nonzero` its values divide something, and with `indexes` they pick from a table."""

    low: float = -math.inf
    high: float = math.inf
    nonzero: bool = False
    indexes: bool = False

    def __and__(self, other: "Domain") -> "Domain":
        """Both at once, or the one with the lesser values where they exclude each other."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        if low > high:
            return min(self, other, key=lambda domain: min(abs(domain.low), abs(domain.high)))
        return Domain(low, high, self.nonzero or other.nonzero, self.indexes or other.indexes)

    @property
    def interval(self) -> "Domain":
        """Without `nonzero`, which only an interval can keep through a sum."""
        if not self.nonzero:
            return self
        one_sided = self if self.high <= 0 else replace(self, low=max(self.low, 0))
        return replace(one_sided, nonzero=False)

    def mapped(self, function: Callable[[float, float], float], constant: tuple[float, float]) -> "Domain | None":
        """The values that stay inside whichever element of a constant they meet. `function` undoes the meeting."""
        ends = [sorted((function(self.low, value), function(self.high, value))) for value in constant]
        low, high = max(end[0] for end in ends), min(end[1] for end in ends)
        return replace(self, low=low, high=high) if low <= high else None


_POSITIVE = Domain(0)
_UNIT = Domain(-1, 1)
_TRUE, _FALSE = Domain(1, 1), Domain(0, 0)
_OF_OPERAND = {
    **dict.fromkeys(("log", "sqrt", "rsqrt"), (0, _POSITIVE)),
    **dict.fromkeys(("asin", "acos", "atanh"), (0, _UNIT)),
    **dict.fromkeys(("divide", "floor_divide", "mod", "fmod"), (1, Domain(nonzero=True))),
    "log1p": (0, Domain(-1)),
    "acosh": (0, Domain(1)),
}
# Their results lie between their operand's least and greatest values.
_WITHIN = {"reduce_max", "reduce_min", "reduce_mean", "max_pool", "avg_pool", "resize", "floor", "trunc", "round"}
# Their results are positive where their operand is.
_KEEP_SIGN = {"reduce_sum", "reduce_prod", "cumsum", "cumprod", "relu", "leaky_relu", "tanh", "silu", "gelu", "expm1"}

_Needs: TypeAlias = Iterator[tuple[Expr, Domain | None]]


def input_domains(mod: Module, sizes: Mapping[str, Dim]) -> dict[str, Domain]:
    """The domain of each input that has one, where the symbols have these sizes."""
    needs: dict[Expr, Domain] = {}
    main, *inner = mod.functions.values()
    # Each function comes before its callers, which take over the needs of its parameters.
    for function in (*inner, main):
        # What a `where` may discard is free to be undefined, and both of its choices should be seen.
        unguarded = {function.body}
        for expr in reversed(local_exprs(function)):
            counts = expr in unguarded or not (isinstance(expr, Call) and expr.op.elementwise)
            if counts:
                unguarded.update(expr.operands[:1] if _is(expr, "where") else expr.operands)
            own = _own_needs(expr, sizes) if counts and isinstance(expr, Call) else ()
            for operand, domain in (*own, *_handed_back(expr, needs)):
                if domain is not None:
                    needs[operand] = needs.get(operand, domain) & domain
    return {param.name: needs[param] for param in mod.main.params if param in needs}


def _is(expr: Expr, op_name: str) -> bool:
    return isinstance(expr, Call) and expr.op.name == op_name


def _own_needs(call: Call, sizes: Mapping[str, Dim]) -> _Needs:
    name = call.op.name
    if name in _OF_OPERAND:
        position, domain = _OF_OPERAND[name]
        yield call.args[position], domain
    elif name == "power" and is_float(call.dtype):
        exponent = concrete(call.args[1])
        if exponent is None or (exponent.astype(np.float64) % 1 != 0).any():
            yield call.args[0], _POSITIVE
        elif (exponent < 0).any():
            yield call.args[0], Domain(nonzero=True)
    elif name.startswith(("gather", "scatter")):
        yield call.args[1], _indices(call, sizes)
    elif name == "where":
        # A mask that hides every score leaves nothing to look at.
        for choice, wanted in zip(call.args[1:], (_FALSE, _TRUE), strict=True):
            if (extent := _extent(choice)) is not None and extent[1] <= _MASKING:
                yield call.args[0], wanted


def _indices(call: Call, sizes: Mapping[str, Dim]) -> Domain | None:
    table, indices = call.args[:2]
    if "axis" in call.attrs:
        dims = table.shape[call.attrs["axis"] :][:1]
    else:
        depth = indices.shape[-1]
        dims = table.shape[call.attrs.get("batch_dims", 0) :][: depth if isinstance(depth, int) else 0]
    rows = [size for dim in dims if isinstance(size := substitute(dim, sizes), int)]
    return Domain(0, max(min(rows) - 1, 0), indexes=True) if rows else None


def _handed_back(expr: Expr, needs: Mapping[Expr, Domain]) -> _Needs:
    if isinstance(expr, Control):
        for function in expr.functions:
            yield from ((arg, needs.get(param)) for param, arg in zip(function.params, expr.args, strict=True))
    need = needs.get(expr)
    if need is None:
        return
    if isinstance(expr, TupleGetItem):
        source = expr.tuple_value
        yield (source.fields[expr.index] if isinstance(source, Tuple) else source), need
    elif isinstance(expr, Call):
        if expr.op.moves is not None:
            yield from ((arg, need) for arg in (expr.args if expr.op.moves == "all" else expr.args[:1]))
        elif expr.op.name in _WITHIN:
            yield expr.args[0], need.interval
        elif expr.op.name in _KEEP_SIGN:
            yield expr.args[0], _sign_of(need)
        elif expr.op.name in _INVERSES:
            yield from _INVERSES[expr.op.name](expr, need)


def _sign_of(need: Domain) -> Domain | None:
    """Positive operands, if those go some way to meet `need`."""
    return _POSITIVE if need.interval.low > -1 and need.high > 0 else None


def _extent(expr: Expr) -> tuple[float, float] | None:
    """The least and the greatest element of a constant."""
    while isinstance(expr, Call) and concrete(expr) is None and (expr.op.moves == "first" or _is(expr, "cast")):
        expr = expr.args[0]
    data = expr.data if isinstance(expr, Constant) else concrete(expr)
    if data is None or not data.size or kind(data.dtype) in ("string", "complex"):
        return None
    low, high = float(data.min()), float(data.max())
    return None if math.isnan(low) else (low, high)


def _finite_extent(expr: Expr) -> tuple[float, float] | None:
    extent = _extent(expr)
    return extent if extent is not None and all(map(math.isfinite, extent)) else None


def _negated(need: Domain | None) -> Domain | None:
    return need and replace(need, low=-need.high, high=-need.low)


def _sum(call: Call, need: Domain) -> _Needs:
    (left, right), need = call.args, need.interval
    sign = _negated if call.op.name == "subtract" else lambda domain: domain
    if (extent := _finite_extent(right)) is not None:
        yield left, need.mapped(lambda total, c: total + c if call.op.name == "subtract" else total - c, extent)
    elif (extent := _finite_extent(left)) is not None:
        yield right, sign(need.mapped(lambda total, c: total - c, extent))
    elif call.op.name == "add":
        yield from ((arg, replace(need, low=need.low / 2, high=need.high / 2)) for arg in call.args)
    elif need.indexes:
        yield left, need


def _product(call: Call, need: Domain) -> _Needs:
    left, right = call.args
    if left is right:
        yield left, Domain(nonzero=True) if need.nonzero else None
        return
    for factor, other in ((left, right), (right, left)):
        if (extent := _finite_extent(other)) is not None:
            yield factor, need.mapped(lambda total, c: total / c, extent) if extent[0] * extent[1] > 0 else None
            return
    yield from ((arg, need if need.indexes else _sign_of(need)) for arg in call.args)


def _quotient(call: Call, need: Domain) -> _Needs:
    if (extent := _finite_extent(call.args[1])) is None:
        yield from ((arg, _sign_of(need)) for arg in call.args)
    elif extent[0] * extent[1] > 0:
        yield call.args[0], need.mapped(lambda total, c: total * c, extent)


def _weighted_sum(call: Call, need: Domain) -> _Needs:
    """A bank of filters, as before the logarithm of a mel spectrogram, has no negative weight."""
    extent = _extent(call.args[1]) if _sign_of(need) else None
    yield call.args[0], _POSITIVE if extent is not None and extent[0] >= 0 else None


def _cast(call: Call, need: Domain) -> _Needs:
    source = call.args[0]
    # Any number but 0 is true.
    yield source, None if call.dtype == BOOL and source.dtype != BOOL and need != _FALSE else need


def _choice(call: Call, need: Domain) -> _Needs:
    condition, *choices = call.args
    if need.indexes:
        # In `where(i < 0, i + n, i)`, the choice that wraps a negative index around says nothing of `i`.
        yield from ((x, need) for x in choices if not any(other in x.operands for other in choices))
    elif concrete(condition) is not None:
        yield from ((x, need) for x in choices)


def _bounded_below(call: Call, need: Domain) -> _Needs:
    """`maximum(x, eps)` and `clip` are how a model keeps itself in a domain."""
    floors = [extent for arg in call.args[:2] if (extent := _extent(arg)) is not None]
    if not any(floor[0] >= need.interval.low for floor in floors):
        yield call.args[0], need.interval


def _comparison(call: Call, need: Domain) -> _Needs:
    """`mask == 0`, where it must be false or true."""
    extent = _extent(call.args[1])
    if extent == (0, 0) and need == (_TRUE if call.op.name == "equal" else _FALSE):
        yield call.args[0], _FALSE


def _dequantized(call: Call, need: Domain) -> _Needs:
    scale, zero_point = map(_finite_extent, call.args[1:])
    if scale is not None and zero_point is not None and scale[0] > 0 and is_integer(call.args[0].dtype):
        steps = need.interval.mapped(lambda real, c: real / c, scale)
        yield call.args[0], steps and steps.mapped(lambda step, c: step + c, zero_point)


_INVERSES: dict[str, Callable[[Call, Domain], _Needs]] = {
    **dict.fromkeys(("add", "subtract"), _sum),
    **dict.fromkeys(("divide", "floor_divide"), _quotient),
    **dict.fromkeys(("matmul", "linear", "conv"), _weighted_sum),
    **dict.fromkeys(("maximum", "clip"), _bounded_below),
    **dict.fromkeys(("equal", "not_equal"), _comparison),
    "multiply": _product,
    "cast": _cast,
    "where": _choice,
    "dequantize": _dequantized,
    "negative": lambda call, need: iter([(call.args[0], _negated(need))]),
    "logical_not": lambda call, need: iter([(call.args[0], {_TRUE: _FALSE, _FALSE: _TRUE}.get(need))]),
    "abs": lambda call, need: iter([(call.args[0], Domain(nonzero=True) if need.nonzero else None)]),
    "minimum": lambda call, need: ((arg, Domain(need.interval.low)) for arg in call.args),
    "after": lambda call, need: iter([(call.args[-1], need)]),
}
