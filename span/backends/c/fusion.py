"""Which values of a function need no memory of their own."""

import math
from collections import Counter, defaultdict

from span.backends.c.views import static_shape
from span.ir.expr import Call, Expr, Function
from span.ir.types import TensorType
from span.ir.visit import local_exprs

# A C compiler's time grows faster than the body of a loop.
_MOST_STEPS = 256


def is_elementwise(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op.elementwise


class Fusion:
    """`inner` values are used within one elementwise loop alone, which computes each of their elements once."""

    def __init__(self, function: Function) -> None:
        self.exprs = local_exprs(function)
        self.users: dict[Expr, list[Expr]] = defaultdict(list, {function.body: [function]})
        self.inner: set[Expr] = set()
        loop_of: dict[Expr, Expr] = {}
        steps: Counter[Expr] = Counter()
        for expr in reversed(self.exprs):
            loop = expr
            loops = {loop_of.get(user) for user in self.users[expr]}
            if len(loops) == 1 and (last := loops.pop()) and steps[last] < _MOST_STEPS and _same_size(expr, last):
                self.inner.add(expr)
                loop = last
            if is_elementwise(expr):
                loop_of[expr] = loop
                steps[loop] += 1
            for operand in expr.operands:
                self.users[operand].append(expr)

    def is_last_step(self, expr: Expr) -> bool:
        """Whether the only user is not elementwise, and so may have it written wherever suits it."""
        return len(self.users[expr]) == 1 and not is_elementwise(self.users[expr][0])


def _same_size(expr: Expr, other: Expr) -> bool:
    return isinstance(expr.type, TensorType) and math.prod(static_shape(expr)) == math.prod(static_shape(other))
