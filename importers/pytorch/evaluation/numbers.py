"""Python's arithmetic on numbers, any of which may only be known at run time."""

import math
import operator
from collections.abc import Callable
from typing import Any

from importers.common.builder import AlwaysFails
from importers.common.nodes import Unsupported
from importers.pytorch.values import Number, Symbolic, as_number, number_expr
from span import ops
from span.ir.dtypes import BOOL, FLOAT64, INT64, is_float
from span.ir.expr import Expr

_OnExprs = Callable[..., Expr]


def _arithmetic(op: _OnExprs, always_float: bool = False) -> _OnExprs:
    def apply(*operands: Expr) -> Expr:
        dtype = FLOAT64 if always_float or any(is_float(operand.dtype) for operand in operands) else INT64
        return op(*(ops.cast(operand, dtype) for operand in operands))

    return apply


def _logical(on_bools: _OnExprs, on_ints: _OnExprs) -> _OnExprs:
    return lambda a, b: on_bools(a, b) if a.dtype == b.dtype == BOOL else _arithmetic(on_ints)(a, b)


def _to_int(rounding: _OnExprs) -> _OnExprs:
    return lambda a: ops.cast(rounding(a) if is_float(a.dtype) else a, INT64)


# By name: what to do with known numbers, and what with expressions.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], _OnExprs]] = {
    "add": (operator.add, _arithmetic(ops.add)),
    "sub": (operator.sub, _arithmetic(ops.subtract)),
    "mul": (operator.mul, _arithmetic(ops.multiply)),
    "truediv": (operator.truediv, _arithmetic(ops.divide, always_float=True)),
    "floordiv": (operator.floordiv, _arithmetic(ops.floor_divide)),
    "mod": (operator.mod, _arithmetic(ops.mod)),
    "pow": (operator.pow, _arithmetic(ops.power)),
    "neg": (operator.neg, _arithmetic(ops.negative)),
    "pos": (operator.pos, lambda a: a),
    "abs": (abs, _arithmetic(ops.abs)),
    "min": (min, _arithmetic(ops.minimum)),
    "max": (max, _arithmetic(ops.maximum)),
    "eq": (operator.eq, _arithmetic(ops.equal)),
    "ne": (operator.ne, _arithmetic(ops.not_equal)),
    "lt": (operator.lt, _arithmetic(ops.less)),
    "le": (operator.le, _arithmetic(ops.less_equal)),
    "gt": (operator.gt, _arithmetic(ops.greater)),
    "ge": (operator.ge, _arithmetic(ops.greater_equal)),
    "and": (operator.and_, _logical(ops.logical_and, ops.bitwise_and)),
    "or": (operator.or_, _logical(ops.logical_or, ops.bitwise_or)),
    "xor": (operator.xor, _logical(ops.not_equal, ops.bitwise_xor)),
    "lshift": (operator.lshift, _arithmetic(ops.shift_left)),
    "rshift": (operator.rshift, _arithmetic(ops.shift_right)),
    "not": (operator.not_, lambda a: ops.logical_not(ops.cast(a, BOOL))),
    "ite": (lambda c, a, b: a if c else b, lambda c, a, b: _arithmetic(lambda a, b: ops.where(c, a, b))(a, b)),
    "bool": (bool, lambda a: ops.cast(a, BOOL)),
    "int": (int, lambda a: ops.cast(a, INT64)),
    "float": (float, lambda a: ops.cast(a, FLOAT64)),
    "trunc": (math.trunc, lambda a: ops.cast(a, INT64)),
    "floor": (math.floor, _to_int(ops.floor)),
    "ceil": (math.ceil, _to_int(ops.ceil)),
    "round": (round, _to_int(ops.round)),
    **{
        name: (getattr(math, name), _arithmetic(getattr(ops, name), always_float=True))
        for name in ("sqrt", "exp", "log", "log1p", "sin", "cos", "tan", "tanh", "atan", "atan2", "erf")
    },
}
NAMES = frozenset(_FUNCTIONS)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_INT_BITS = 64


def calculate(name: str, *operands: Any) -> Any:
    on_numbers, on_exprs = _FUNCTIONS[name]
    known = not any(isinstance(operand, Symbolic) for operand in operands)
    if not (known and name in _COMPARISONS) and not all(isinstance(x, Number | Symbolic) for x in operands):
        raise Unsupported("it is only supported on numbers")
    if not known:
        return as_number(on_exprs(*map(number_expr, operands)))
    too_wide = name in ("pow", "lshift") and all(type(x) is int for x in operands) and operands[1] > _INT_BITS
    try:
        result = None if too_wide else on_numbers(*operands)
    except (ArithmeticError, ValueError) as error:
        raise AlwaysFails(str(error)) from None
    if too_wide or (isinstance(result, int) and result.bit_length() > _INT_BITS):
        raise Unsupported(f"its result does not fit in {_INT_BITS} bits")
    return result
