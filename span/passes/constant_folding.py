"""Computing ahead what depends on constants alone."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from span.errors import SpanError
from span.ir.dtypes import Array
from span.ir.expr import Call, Constant, Expr, Tuple, TupleGetItem
from span.ir.known import concrete
from span.ir.types import TensorType, TupleType
from span.ir.values import Value
from span.ir.visit import walk
from span.module import Module
from span.passes.dead_code import project
from span.passes.rewriting import Rewriter, first_of, rewrite

# A constant this small costs about as much as the call that would compute it.
_FREE_BYTES = 1024
_MOST_CHANNELS = 16_384
_FOLDED = ".folded"


def fold_constants(mod: Module) -> Module:
    """Replace what depends only on constants and static shapes by its value.

    A result larger than the constants that it replaces is left to be computed, and so is `dequantize`.
    """
    return rewrite(mod, first_of(project, fold))


def fold(expr: Expr, rewriter: Rewriter) -> Expr | None:
    if not isinstance(expr, Call) or not expr.op.pure or expr.op.name == "dequantize":
        return None
    constants = [arg for arg in expr.args if isinstance(arg, Constant)]
    if len(constants) < len(expr.args):
        known = concrete(expr)
        return None if known is None else Constant(known)
    arrays = _results_within(expr, allowance(constants, rewriter))
    if arrays is None:
        return None
    results = [derived_constant(array, constants) for array in arrays]
    return Tuple(results) if isinstance(expr.type, TupleType) else results[0]


def _results_within(call: Call, most_bytes: float) -> Sequence[Array] | None:
    """The call's results, if they are tensors that fit. What is sure to be too large is not computed."""
    fields = call.type.fields if isinstance(call.type, TupleType) else (call.type,)
    types = [field for field in fields if isinstance(field, TensorType)]
    expected = sum(math.prod(t.static_shape) * t.dtype.itemsize for t in types if t.static_shape is not None)
    if len(types) < len(fields) or expected > most_bytes or (value := _value_of(call)) is None:
        return None
    arrays: Sequence[Array] = value if isinstance(call.type, TupleType) else [value]
    return arrays if sum(array.nbytes for array in arrays) <= most_bytes else None


def allowance(constants: Iterable[Constant], rewriter: Rewriter) -> float:
    """The bytes that may be spent on replacing these uses of constants. A shared one lends only its share."""
    return max(_FREE_BYTES, sum(_share(constant, rewriter) for constant in constants))


def _share(constant: Constant, rewriter: Rewriter) -> float:
    data = constant.data
    # A value for each channel is tiny beside the layer that it belongs to, however often it is copied.
    per_channel = data.size == max(data.shape, default=1) <= _MOST_CHANNELS
    return data.nbytes / (1 if per_channel else rewriter.uses(constant))


def derived_constant(data: Array, sources: Iterable[Constant]) -> Constant:
    """A constant named after the largest weight that it was computed from, which keeps its own name."""
    largest = max((source for source in sources if source.name), key=lambda source: source.data.size, default=None)
    name = largest.name.removesuffix(_FOLDED) + _FOLDED if largest and largest.name else None
    return Constant(np.asarray(data, order="C"), name=name)


def _value_of(call: Call) -> Value | None:
    try:
        with np.errstate(all="ignore"):
            return _evaluate(call, {})
    except (ArithmeticError, LookupError, MemoryError, TypeError, ValueError, SpanError, NotImplementedError):
        # It is an error only if it is ever run, and is reported then.
        return None


def _evaluate(root: Expr, values: dict[Expr, Value]) -> Value:
    """Recurses only as deep as decompositions nest."""
    for expr in walk([root], lambda expr: expr not in values):
        operands = [values[operand] for operand in expr.operands]
        match expr:
            case Constant():
                values[expr] = expr.data
            case Tuple():
                values[expr] = tuple(operands)
            case TupleGetItem():
                values[expr] = operands[0][expr.index]
            case Call(op=op) if op.pure and op.kernel:
                values[expr] = op.evaluator(expr)(*operands)
            case Call(op=op) if op.pure and op.decomposition and (parts := op.decomposition(*expr.args, **expr.attrs)):
                values[expr] = _evaluate(parts, values)
            case _:
                raise NotImplementedError
    return values[root]
