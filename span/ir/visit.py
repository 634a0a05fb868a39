"""Walking and rewriting expressions. Nothing here recurses, so a graph may be any depth."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from span.errors import UsageError
from span.ir.expr import Apply, Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, While
from span.ir.spans import Span


def walk(roots: Iterable[Expr], enter: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Everything under `roots` once, operands left to right before their users.

    An expression that `enter` rejects is left out, with whatever is reached only through it.
    """
    order: list[Expr] = []
    seen: set[Expr] = set()
    users: list[Expr] = []
    pending = [iter(roots)]
    while pending:
        for expr in pending[-1]:
            if expr not in seen:
                seen.add(expr)
                if enter is None or enter(expr):
                    users.append(expr)
                    pending.append(iter(expr.operands))
                    break
        else:
            pending.pop()
            if users:
                order.append(users.pop())
    return order


def local_exprs(function: Function) -> list[Expr]:
    """A function's parameters and expressions, without those of its branches and loop bodies."""
    return walk(function.operands, lambda expr: not isinstance(expr, Function))


def free_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` uses and no function in it binds, in order of first use."""
    require_expr(expr)
    everything = walk([expr])
    bound = {param for inner in everything if isinstance(inner, Function) for param in inner.params}
    return [inner for inner in everything if isinstance(inner, Var) and inner not in bound]


def inherit_span(result: Expr, span: Span | None, since: int) -> None:
    """Give `span` to an untagged `result`, and make steps of what was made for it."""
    if span is not None:
        for made in walk([result], lambda expr: expr.span is None and expr.serial > since):
            made.span = span if made is result else span.step()


def inline(function: Function, args: Iterable[Expr]) -> Expr:
    """A copy of a function's body on `args`, with the same spans."""
    return substitute(function.body, dict(zip(function.params, args, strict=True)))


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """`root` with some expressions replaced, and their users rebuilt with the same spans."""
    done = dict(replacements)
    for expr in walk([root], lambda expr: expr not in replacements):
        done[expr] = _rebuilt(expr, done)
    return done[root]


def _rebuilt(expr: Expr, done: Mapping[Expr, Expr]) -> Expr:
    operands = tuple([done[operand] for operand in expr.operands])
    return expr if operands == expr.operands else expr.with_operands(operands, expr.span)


def require_expr(expr: object) -> None:
    if not isinstance(expr, Expr):
        raise UsageError(f'expected an expression, such as mod["main"], got {type(expr).__name__}')


class ExprVisitor:
    """Calls a hook once for each expression, after the hooks of its operands."""

    def visit(self, expr: Expr) -> None:
        require_expr(expr)
        for inner in walk([expr]):
            getattr(self, inner.hook)(inner)

    def visit_expr(self, expr: Expr) -> None:
        """What every hook does unless it is overridden."""

    def visit_var(self, var: Var) -> None:
        self.visit_expr(var)

    def visit_constant(self, constant: Constant) -> None:
        self.visit_expr(constant)

    def visit_call(self, call: Call) -> None:
        self.visit_expr(call)

    def visit_tuple(self, tuple_: Tuple) -> None:
        self.visit_expr(tuple_)

    def visit_tuple_get_item(self, item: TupleGetItem) -> None:
        self.visit_expr(item)

    def visit_function(self, function: Function) -> None:
        self.visit_expr(function)

    def visit_if(self, if_: If) -> None:
        self.visit_expr(if_)

    def visit_while(self, while_: While) -> None:
        self.visit_expr(while_)

    def visit_apply(self, apply: Apply) -> None:
        self.visit_expr(apply)
