"""Computing once what is computed several times."""

from collections.abc import Hashable

from span.ir.dims import UNKNOWN, Dim
from span.ir.dtypes import STRING
from span.ir.equal import arrays_identical
from span.ir.expr import Call, Constant, Expr, TupleGetItem
from span.ir.known import LARGEST_KNOWN
from span.module import Module
from span.passes.rewriting import Rewriter, rewrite

_COMMUTATIVE = frozenset({"add", "multiply", "equal", "not_equal", "logical_and", "logical_or"})


def merge_common_subexpressions(mod: Module) -> Module:
    """Merge equal pure calls on equal operands. Constants and symbolic sizes are compared by value."""
    return rewrite(mod, DuplicateMerger())


class DuplicateMerger:
    """The rule. It remembers what it has seen, so each sweep needs its own."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Expr] = {}
        self._by_sample: dict[Hashable, Constant] = {}
        self._twins: dict[Constant, Constant] = {}

    def __call__(self, expr: Expr, rewriter: Rewriter) -> Expr | None:
        if isinstance(expr, Call) and (sizes := _symbolic_value(expr)):
            computation: Hashable = (expr.type, sizes)
        elif isinstance(expr, TupleGetItem):
            computation = (expr.tuple_value, expr.index)
        elif isinstance(expr, Call) and expr.op.pure:
            operands = tuple([self._twin(arg) if isinstance(arg, Constant) else arg for arg in expr.args])
            # By repr, which tells 0.0 from -0.0 and finds NaN equal to itself.
            attrs = repr(expr.attrs) if expr.attrs else ""
            computation = (expr.op, frozenset(operands) if expr.op.name in _COMMUTATIVE else operands, attrs)
        else:
            return None
        # Functions are closed, so none may use another's value, even one made from constants.
        key = (rewriter.function, computation)
        first = self._first.get(key)
        if first is not None and rewriter.uses(first):
            return first
        self._first[key] = expr
        return None

    def _twin(self, constant: Constant) -> Constant:
        """The first constant with the same value. Only one that begins alike is read in full."""
        if constant not in self._twins:
            data = constant.data
            head = data.flat[:LARGEST_KNOWN]
            sample = (constant.type, tuple(head) if data.dtype == STRING else head.tobytes())
            first = self._by_sample.setdefault(sample, constant)
            same = data.size <= LARGEST_KNOWN or arrays_identical(first.data, data)
            self._twins[constant] = first if same else constant
        return self._twins[constant]


def _symbolic_value(call: Call) -> tuple[Dim, ...]:
    """The elements, if each is a formula in the inputs' sizes. It does not matter how they were computed."""
    sizes = tuple(call.known.flat) if call.known is not None and call.known.dtype == object else ()
    return () if any(size is UNKNOWN for size in sizes) else sizes
