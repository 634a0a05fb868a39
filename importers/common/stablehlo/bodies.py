"""The function of scalars that a reduction, a scatter or a sort holds.

It is first converted on placeholders, to see what it is. A single familiar op then becomes that op's own
reduction. Any other body of elementwise ops is converted again on whole tensors, which applies it everywhere at once.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from importers.common.nodes import Unsupported
from span import ops
from span.ir.expr import Call, Constant, Expr, Var
from span.ir.op import Op
from span.ir.types import TensorType
from span.ir.visit import walk

# Converts the region, for these arguments.
Body: TypeAlias = Callable[[Sequence[Expr]], Sequence[Expr]]


class Traced:
    """A body's `results` for scalar `arguments`, which have the dtypes of `like`."""

    def __init__(self, body: Body, like: Sequence[Expr]) -> None:
        self._body = body
        self.arguments = [Var(f"argument_{at}", TensorType((), x.dtype)) for at, x in enumerate(like)]
        self.results = body(self.arguments)
        self._varying: set[Expr] = set(self.arguments)
        for expr in walk(self.results):
            if not self._varying.isdisjoint(expr.operands):
                self._varying.add(expr)

    @property
    def only_op(self) -> Op[...] | None:
        """The op, if the body is one op of its two arguments, in either order."""
        result = self.results[0]
        if isinstance(result, Call) and list(result.args) in (self.arguments, self.arguments[::-1]):
            return result.op if len(self.arguments) == 2 else None
        return None

    def everywhere(self, tensors: Sequence[Expr]) -> list[Expr]:
        """The results at every position of tensors of one shape."""
        for expr in self._varying.difference(self.arguments):
            if not (isinstance(expr, Call) and expr.op.elementwise and expr.rank == 0):
                raise Unsupported("its body must consist of elementwise operators")
        shape = ops.sizes(tensors[0])
        return [x if x.shape == tensors[0].shape else ops.broadcast_to(x, shape) for x in self._body(tensors)]

    def computes(self, results: Sequence[Expr]) -> bool:
        """Whether its results are these, which are built on its own `arguments`, step for step."""
        ours, theirs = ([formula(x, self.arguments) for x in side] for side in (self.results, results))
        return ours == theirs


def formula(result: Expr, arguments: Sequence[Expr]) -> list[tuple[object, ...]]:
    """Steps that are equal for two expressions only if those compute the same from their own arguments."""
    numbers: dict[Expr, tuple[object, ...]] = {x: ("argument", at) for at, x in enumerate(arguments)}
    steps: list[tuple[object, ...]] = []
    for expr in walk([result], lambda expr: expr not in numbers):
        if isinstance(expr, Constant):
            numbers[expr] = "constant", expr.type, expr.data.tobytes()
        elif isinstance(expr, Call):
            numbers[expr] = "step", len(steps)
            steps.append((expr.op, dict(expr.attrs), [numbers[operand] for operand in expr.args]))
        else:
            numbers[expr] = "other", expr
    return [*steps, numbers[result]]


def map_(inputs: Sequence[Expr], *, computation: Body) -> Expr:
    return Traced(computation, inputs).everywhere(inputs)[0]
