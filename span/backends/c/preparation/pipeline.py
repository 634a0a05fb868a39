"""Legalising a module, and refusing what C cannot do."""

from collections.abc import Callable

from span.backends.c.element_types import storage_type
from span.backends.c.preparation.quantized import dequantize_late, keep_packed, unshare_conversions
from span.backends.c.preparation.static_shapes import make_static
from span.errors import TargetError
from span.ir.expr import Call, Expr
from span.ir.types import OptionalType, TensorType, TupleType, Type
from span.module import Module
from span.passes.common_subexpressions import merge_common_subexpressions
from span.passes.constant_folding import fold_constants
from span.passes.dead_code import remove_dead_code
from span.passes.layer_folding import fold_padding
from span.passes.legalization import legalize
from span.passes.rewriting import rewrite
from span.passes.transposes import cancel_transposes


def prepare(mod: Module, is_emitted: Callable[[Call], bool]) -> Module:
    """`mod` with static shapes, and with only the calls that are emitted."""
    mod = make_static(remove_dead_code(mod))
    # Cancelling transposes puts quantised weights straight before their layer.
    for apply in (remove_dead_code, merge_common_subexpressions, fold_constants, cancel_transposes, dequantize_late):
        mod = apply(mod)
    mod = legalize(rewrite(mod, fold_padding), lambda call: is_emitted(call) or call.op.decomposition is None)
    mod = remove_dead_code(keep_packed(merge_common_subexpressions(mod)))
    inputs = {param for param in mod.main.params if param.name not in mod.state}
    for expr in mod.exprs():
        try:
            _check_type(expr.type, expr, expr in inputs)
        except TargetError as error:
            raise error.at(expr.span) from None
    return unshare_conversions(legalize(mod, is_emitted, consumer="C"))


def _check_type(type_: Type, expr: Expr, is_input: bool) -> None:
    match type_:
        case TupleType():
            for field in type_.fields:
                _check_type(field, expr, is_input)
        case OptionalType():
            _check_type(type_.element, expr, is_input)
        case TensorType() if type_.static_shape is not None:
            storage_type(type_.dtype)
        case _:
            advice = "; fix it when importing, with shape= or --shape" * (is_input and isinstance(type_, TensorType))
            raise TargetError(f"C needs static shapes, but {expr.label} has the type {type_}{advice}")
