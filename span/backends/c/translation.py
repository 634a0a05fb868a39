"""From a module to a program: legalising it, refusing what C cannot do, and lowering the rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from span.backends.c.accumulations import Accumulation
from span.backends.c.element_types import storage_type
from span.backends.c.emitters.control import copy_all, destinations_for, emit_control, make_value
from span.backends.c.emitters.table import all_emitters
from span.backends.c.lowering import Lowering
from span.backends.c.program import Program
from span.backends.c.ranges import Ranges
from span.backends.c.scalars import is_scalar_op
from span.backends.c.sequences import stack_sequences
from span.backends.c.views import Buffer, Sizes, Value, View, views_in
from span.errors import TargetError
from span.ir.dtypes import DType
from span.ir.expr import Call, Control, Expr, Tuple
from span.ir.types import OptionalType, TensorType, TupleType, Type
from span.module import Module
from span.passes.common_subexpressions import merge_common_subexpressions
from span.passes.constant_folding import fold_constants
from span.passes.dead_code import remove_dead_code
from span.passes.legalization import legalize
from span.passes.transposes import cancel_transposes
from span.support.collector import collector_paused


class Translation(NamedTuple):
    """The caller's memory: a value for each parameter of `main`, and one for each result.

    A result that is the next value of some state is the parameter's own memory.
    """

    program: Program
    arguments: Sequence[Value]
    results: Sequence[Value]


@collector_paused()
def translate(mod: Module) -> Translation:
    mod = _legalized(mod)
    main, program = mod.main, Program(Ranges(mod.exprs()))
    arguments = [make_value(param.type, _callers) for param in main.params]
    by_name = {param.name: value for param, value in zip(main.params, arguments, strict=True)}
    outputs = [make_value(type_, _callers) for type_ in _result_types(main.body)[: len(mod.output_names)]]
    results = (*outputs, *(by_name[name] for name in mod.state))
    fields = main.body.fields if isinstance(main.body, Tuple) else [main.body] * len(results)
    # A state is not written directly: the old one may still be read, and a failure must leave it as it was.
    direct = zip(fields, outputs, strict=False) if isinstance(main.body, Tuple) or len(results) == 1 else ()
    destinations = {expr: view for field, output in direct for expr, view in _direct(field, output).items()}
    lowering = Lowering(program, _emit, main, destinations)
    users = [field for field, result in zip(fields, results, strict=True) for _ in views_in(result)]
    values = lowering.run(arguments)
    # The sooner a state takes its next value, the sooner that leaves the arena.
    with program.early():
        copy_all(lowering, views_in(values), views_in(results), users)
    program.finish()
    return Translation(program, arguments, results)


def _direct(field: Expr, output: Value) -> dict[Expr, View]:
    return destinations_for(field, output) if isinstance(field.type, TensorType) else {}


def _result_types(body: Expr) -> Sequence[Type]:
    return body.type.fields if isinstance(body.type, TupleType) else [body.type]


def _callers(shape: Sizes, dtype: DType) -> View:
    return View.whole(Buffer(dtype, math.prod(shape), "caller"), shape)


def _legalized(mod: Module) -> Module:
    mod = stack_sequences(remove_dead_code(mod))
    # Cancelling transposes puts quantised weights straight before their layer.
    for apply in (remove_dead_code, merge_common_subexpressions, fold_constants, cancel_transposes):
        mod = apply(mod)
    mod = legalize(mod, lambda call: _is_emitted(call) or call.op.decomposition is None)
    mod = remove_dead_code(fold_constants(merge_common_subexpressions(mod)))
    inputs = {param for param in mod.main.params if param.name not in mod.state}
    for expr in mod.exprs():
        try:
            _check_type(expr.type, expr, expr in inputs)
        except TargetError as error:
            raise error.at(expr.span) from None
    return legalize(mod, _is_emitted, consumer="C")


def _is_emitted(call: Call) -> bool:
    return call.op.name in all_emitters() or is_scalar_op(call)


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


def _emit(lowering: Lowering, expr: Expr) -> "Value | Accumulation":
    if isinstance(expr, Control):
        return emit_control(lowering, expr)
    assert isinstance(expr, Call)
    return all_emitters()[expr.op.name](lowering, expr, *expr.args, **expr.attrs)
