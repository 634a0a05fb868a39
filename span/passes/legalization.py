"""Expanding composites until a back end can emit everything."""

from collections.abc import Callable, Collection

from span.errors import SpanError, TargetError, UsageError
from span.ir.expr import Call, Expr, Function, Tuple, TupleGetItem
from span.ir.op import all_ops
from span.ir.visit import ExprMutator
from span.module import Module
from span.quoting import printable

# Decompositions nest only a few levels deep; more rounds than this mean that some form a cycle.
_MOST_ROUNDS = 32


class _Expander(ExprMutator):
    def __init__(self, supported: Callable[[Call], bool], consumer: str) -> None:
        self._supported = supported
        self._consumer = consumer

    def visit_call(self, call: Call) -> Expr:
        if self._supported(call):
            return call
        try:
            expanded = call.op.decomposition(*call.args, **call.attrs) if call.op.decomposition else None
        except SpanError as error:
            raise error.at(call.span) from None
        if expanded is not None:
            return expanded
        if call.op.name == "opaque":
            raise TargetError(
                f"{printable(call.attrs['op_type'])} has no converter, so it can only be shown", call.span
            )
        operands = ", ".join(str(arg.type) for arg in call.args)
        raise TargetError(f"{self._consumer} cannot handle {call.op.name}({operands})", call.span)

    def visit_tuple_get_item(self, item: TupleGetItem) -> Expr:
        return item.tuple_value.fields[item.index] if isinstance(item.tuple_value, Tuple) else item


def legalize(
    mod: Module, supported: Collection[str] | Callable[[Call], bool], *, consumer: str = "the target"
) -> Module:
    """Expand composites until only the named ops are left, or the calls that a predicate accepts.

    Raises `TargetError`, naming `consumer` and the span, for an op that cannot be expanded.
    """
    if not callable(supported):
        names = {supported} if isinstance(supported, str) else set(supported)
        if unknown := names - all_ops().keys():
            raise UsageError(f"there is no op named {min(unknown)!r}")
        return legalize(mod, lambda call: call.op.name in names, consumer=consumer)
    for _ in range(_MOST_ROUNDS):
        expanded = mod.transform(_Expander(supported, consumer))
        if expanded is mod:
            return mod
        mod = expanded
    stuck = next(expr for expr in mod.exprs() if isinstance(expr, Call) and not supported(expr))
    raise TargetError(f"expanding {stuck.op.name} for {consumer} never ends", stuck.span)


def legalize_function(function: Function, supported: Callable[[Call], bool], consumer: str) -> Function:
    return legalize(Module(function), supported, consumer=consumer).main
