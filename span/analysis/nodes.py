"""Expressions grouped by the source node that emitted them, which is the unit of every report."""

from collections.abc import Hashable, Iterable

from span.ir.expr import Call, Constant, Expr, Tuple, TupleGetItem
from span.ir.spans import Origin
from span.ir.types import TensorType, TupleType
from span.ir.visit import local_exprs
from span.module import Module
from span.provenance.ropes import origins_held_by, walk_spans


def node_of(expr: Expr) -> Hashable:
    """Equal for the expressions of one source node. Without spans, each expression is a node."""
    return expr.span.origins[0] if expr.span is not None and expr.span.origins else expr


def op_type_of(expr: Expr) -> str:
    """The source's name for the op, or else ours."""
    return (expr.span.origins[0].op_type if expr.span and expr.span.origins else "") or expr.label


def is_result(expr: Expr) -> bool:
    """Whether `expr` yields a result of its source node, rather than a part on the way to one."""
    return expr.span is None or expr.span.is_result


def results_by_node(mod: Module) -> dict[Hashable, Expr]:
    """For each source node, the expression that carries its name."""
    exprs = [expr for expr in mod.exprs() if not isinstance(expr, Constant)]
    ranked = sorted(exprs, key=lambda expr: (is_result(expr), isinstance(expr.type, TupleType)))
    return {node_of(expr): expr for expr in ranked}


def fixed_exprs(exprs: Iterable[Expr]) -> set[Expr]:
    """Those among `exprs`, given operands first, that constants alone decide. A runtime computes them once."""
    fixed: set[Expr] = set()
    for expr in exprs:
        derived = expr.op.pure if isinstance(expr, Call) else isinstance(expr, Tuple | TupleGetItem)
        if isinstance(expr, Constant) or (
            derived and all(isinstance(x, Constant) or x in fixed for x in expr.operands)
        ):
            fixed.add(expr)
    return fixed


def exposable_nodes(mod: Module) -> set[str]:
    """The names of the nodes outside branches and loops whose results are all arrays of NumPy's own dtypes."""
    results: dict[str, bool] = {}
    for expr in local_exprs(mod.main):
        if expr.span is not None and expr.operands and is_result(expr) and not isinstance(expr.type, TupleType):
            plain = isinstance(expr.type, TensorType) and expr.dtype.isbuiltin == 1
            results[expr.span.source_name] = results.get(expr.span.source_name, True) and plain
    return {name for name, plain in results.items() if plain}


def all_origins(mod: Module) -> list[Origin]:
    """Every source node that the module knows of, those with no expression of their own included."""
    spans = [*(expr.span for expr in mod.exprs() if expr.span), *(entry.absorbed for entry in mod.absorbed)]
    return origins_held_by(walk_spans(spans))
