"""Expanding composites until a back end can emit everything."""

from collections.abc import Callable, Collection, Iterable

from span.errors import TargetError, UsageError
from span.ir.expr import Call, Expr, Function
from span.ir.op import all_ops
from span.module import Module
from span.passes.dead_code import project
from span.passes.rewriting import Rewriter, rewrite
from span.support.quoting import printable


def legalize(
    mod: Module, supported: Collection[str] | Callable[[Call], bool], *, consumer: str = "the target"
) -> Module:
    """Expand composites until only the named ops are left, or the calls that a predicate accepts.

    Raises `TargetError`, naming `consumer` and the span, for an op that cannot be expanded.
    """
    if not callable(supported):
        if not isinstance(supported, Iterable):
            raise UsageError(f"supported is a list of op names or a predicate on calls, not {supported!r}")
        names = {supported} if isinstance(supported, str) else set(supported)
        if unknown := names - all_ops().keys():
            raise UsageError(f"there is no op named {min(unknown, key=str)!r}")
        return legalize(mod, lambda call: call.op.name in names, consumer=consumer)

    def expand(expr: Expr, rewriter: Rewriter) -> Expr | None:
        if not isinstance(expr, Call):
            return project(expr, rewriter)
        return None if supported(expr) else _expanded(expr, consumer)

    return rewrite(mod, expand, keep_types=False)


def legalize_function(function: Function, supported: Callable[[Call], bool], consumer: str) -> Function:
    return legalize(Module(function), supported, consumer=consumer).main


def _expanded(call: Call, consumer: str) -> Expr:
    expanded = call.op.decomposition(*call.args, **call.attrs) if call.op.decomposition else None
    if expanded is not None:
        return expanded
    if call.op.name == "opaque":
        raise TargetError(f"{printable(call.attrs['op_type'])} has no converter, so it can only be shown", call.span)
    operands = ", ".join(str(arg.type) for arg in call.args)
    raise TargetError(f"{consumer} cannot handle {call.op.name}({operands})", call.span)
