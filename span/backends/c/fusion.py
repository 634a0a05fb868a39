"""Which values of a function need no memory of their own."""

import math
from collections import Counter, defaultdict
from typing import TypeGuard

from span.backends.c.ranges import Ranges
from span.backends.c.views import static_shape
from span.ir.expr import Call, Constant, Expr, Function
from span.ir.types import TensorType
from span.ir.visit import local_exprs
from span.passes.patterns import is_call

# A C compiler's time grows faster than the body of a loop.
_MOST_STEPS = 256


class Fusion:
    """`inner` values are used within one elementwise loop alone, which computes their elements as it needs them."""

    def __init__(self, function: Function, ranges: Ranges) -> None:
        self.exprs = local_exprs(function)
        self.users: dict[Expr, list[Expr]] = defaultdict(list, {function.body: [function]})
        self.inner: set[Expr] = set()
        self._ranges = ranges
        loop_of: dict[Expr, Expr] = {}
        steps: Counter[Expr] = Counter()
        for expr in reversed(self.exprs):
            loop = expr
            loops = {loop_of.get(user) for user in self.users[expr]}
            if len(loops) == 1 and (last := loops.pop()) and steps[last] < _MOST_STEPS and _may_join(expr, last):
                self.inner.add(expr)
                loop = last
            if self.is_step(expr):
                loop_of[expr] = loop
                steps[loop] += 1
            for operand in expr.operands:
                self.users[operand].append(expr)

    def is_step(self, expr: Expr) -> TypeGuard[Call]:
        """Whether it is elementwise. So is a look-up in a constant vector, if no index can be out of range."""
        if is_call(expr, "gather") and isinstance(table := expr.args[0], Constant) and table.rank == 1:
            return self._ranges[expr.args[1]].within(-table.data.size, table.data.size - 1)
        return isinstance(expr, Call) and expr.op.elementwise

    def is_last_step(self, expr: Expr) -> bool:
        """Whether the only user is not elementwise, and so may have it written wherever suits it."""
        return len(self.users[expr]) == 1 and not self.is_step(self.users[expr][0])


def _may_join(expr: Expr, last: Expr) -> bool:
    """A value that is broadcast would be computed many times over. That is cheap only for the cast of a constant."""
    source = expr
    while is_call(source, "cast"):
        source = source.args[0]
    if isinstance(source, Constant):
        return True
    return isinstance(expr.type, TensorType) and math.prod(static_shape(expr)) == math.prod(static_shape(last))
