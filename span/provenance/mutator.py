"""The face of the rewrite driver that calls a hook for each kind of expression."""

from typing import overload

from span.errors import UsageError
from span.ir.expr import Apply, Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, While
from span.ir.spans import Absorption
from span.ir.visit import require_expr, walk
from span.provenance.sweep import Sweep


class ExprMutator:
    """Rebuilds a graph from the operands up, keeping what is shared shared.

    A hook gets an expression whose operands are already done, and returns its replacement, which
    may wrap it and is not visited in turn. Spans are carried as in any pass. After `visit`,
    `absorbed` leads from each span that was removed or fused to the one that took its place.
    """

    absorbed: tuple[Absorption, ...] = ()

    @overload
    def visit(self, expr: Function) -> Function: ...
    @overload
    def visit(self, expr: Expr) -> Expr: ...
    def visit(self, expr: Expr) -> Expr:
        require_expr(expr)
        sweep = Sweep(expr)
        for original in walk([expr]):
            current = sweep.rebuilt(original)
            result = getattr(self, original.hook)(current)
            if not isinstance(result, Expr):
                raise UsageError(f"{type(self).__name__}.{original.hook} must return an expression, not {result!r}")
            if result is not current:
                sweep.replace(original, current, result)
        exprs = sweep.finish()
        self.absorbed = tuple(sweep.lineage.absorbed)
        return exprs[-1] if exprs else expr

    def visit_expr(self, expr: Expr) -> Expr:
        """What every hook does unless it is overridden."""
        return expr

    def visit_var(self, var: Var) -> Expr:
        return self.visit_expr(var)

    def visit_constant(self, constant: Constant) -> Expr:
        return self.visit_expr(constant)

    def visit_call(self, call: Call) -> Expr:
        return self.visit_expr(call)

    def visit_tuple(self, tuple_: Tuple) -> Expr:
        return self.visit_expr(tuple_)

    def visit_tuple_get_item(self, item: TupleGetItem) -> Expr:
        return self.visit_expr(item)

    def visit_function(self, function: Function) -> Expr:
        return self.visit_expr(function)

    def visit_if(self, if_: If) -> Expr:
        return self.visit_expr(if_)

    def visit_while(self, while_: While) -> Expr:
        return self.visit_expr(while_)

    def visit_apply(self, apply: Apply) -> Expr:
        return self.visit_expr(apply)
