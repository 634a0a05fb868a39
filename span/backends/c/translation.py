"""From a module to a program, and the memory that its caller provides."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from span.backends.c.emitters.control import copy_all, destinations_for, emit_control, make_value
from span.backends.c.emitters.table import all_emitters
from span.backends.c.lowering import Lowering
from span.backends.c.preparation.pipeline import prepare
from span.backends.c.program import Program
from span.backends.c.ranges import Ranges
from span.backends.c.scalars import is_scalar_op
from span.backends.c.tiling.accumulations import Accumulation
from span.backends.c.views import Buffer, Sizes, Value, View, views_in
from span.ir.dtypes import DType
from span.ir.expr import Call, Control, Expr, Tuple
from span.ir.types import TensorType, TupleType, Type
from span.module import Module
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
    mod = prepare(mod, _is_emitted)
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


def _is_emitted(call: Call) -> bool:
    return call.op.name in all_emitters() or is_scalar_op(call)


def _emit(lowering: Lowering, expr: Expr) -> "Value | Accumulation":
    if isinstance(expr, Control):
        return emit_control(lowering, expr)
    assert isinstance(expr, Call)
    return all_emitters()[expr.op.name](lowering, expr, *expr.args, **expr.attrs)
