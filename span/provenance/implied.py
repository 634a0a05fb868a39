"""What the shape of a graph says about `Span.is_result`.

The text form leaves the field out wherever it is implied, and a `.span` file of version 1 does not
have it. Only their readers and the printer use this, and its rules are part of those formats.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence

from span.ir.expr import Call, Constant, Expr, Function, TupleGetItem, Var
from span.ir.spans import Absorption, Span
from span.ir.visit import walk


def inner_values(exprs: Sequence[Expr], node_of: Callable[[Expr], Hashable]) -> set[Expr]:
    """Those of `exprs`, given operands first, that only their own node uses.

    A tuple is not among them if its node takes a field of it that is not.
    """
    inner: set[Expr] = set()
    outer: set[Expr] = set()
    for user in reversed(exprs):
        node = node_of(user)
        passes_on = isinstance(user, TupleGetItem) and (user in outer or user not in inner)
        for operand in [user.body] if isinstance(user, Function) else user.operands:
            (inner if node is not None and node_of(operand) == node and not passes_on else outer).add(operand)
    return inner - outer


def implied_results(
    main: Function, spans: Iterable[Span], absorbed: Sequence[Absorption], intermediates: Collection[int] = ()
) -> set[int]:
    """The ids of those of `spans` that would be taken for results.

    A result bears its node's name. So do the node's constants, functions and their parameters, and the steps
    that a pass made, which are told by their place. `intermediates` are the spans that an old file marks.
    """
    named = {span.id for span in spans if span.node is None or span.source_name == span.node.node}
    return (named - _parts_by_place(main, intermediates)) | _heirs_of_results(absorbed, named)


def _parts_by_place(main: Function, intermediates: Collection[int]) -> set[int]:
    exprs = walk([main])
    tagged = [(expr, expr.span) for expr in exprs if expr.span is not None]
    parts = _marked(tagged, intermediates)
    whole = {span.id for _, span in tagged} - parts
    inner = inner_values(exprs, lambda expr: expr.span and expr.span.node)
    inputs = set(main.params)
    for expr, span in tagged:
        if expr not in inputs and (isinstance(expr, Function | Var) or _is_step(expr, span, inner, whole)):
            parts.add(span.id)
    return parts


def _can_move(expr: Expr) -> bool:
    """Old files also mark the inputs, checks and control flow that a pass only rebuilt."""
    return isinstance(expr, Call) and expr.op.name != "after"


def _marked(tagged: Sequence[tuple[Expr, Span]], intermediates: Collection[int]) -> set[int]:
    """The ids of the marked calls' spans, and of their fields', which moved with them."""
    marked = {expr for expr, span in tagged if span.id in intermediates and _can_move(expr)}
    return {span.id for e, span in tagged if (e.tuple_value if isinstance(e, TupleGetItem) else e) in marked}


def _is_step(expr: Expr, span: Span, inner: Collection[Expr], whole: Collection[int]) -> bool:
    source = span.parts[0] if span.parts else None
    if not isinstance(source, Span):
        return isinstance(expr, Constant) and expr in inner
    return expr in inner or (len(span.parts) == 1 and source.id in whole)


def _heirs_of_results(absorbed: Sequence[Absorption], named: Collection[int]) -> set[int]:
    """The numbered parts that have the value of their own node's result."""
    return {
        heir.id
        for span, heir, relation in absorbed
        if relation == "equal" and span.id in named and heir.id not in named and heir.node == span.node
    }
