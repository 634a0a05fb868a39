"""A module's inputs and outputs as an ONNX graph can have them.

State trails the inputs and the outputs, a tuple becomes its fields, and a complex tensor gets a
last axis of size 2 for its parts.
"""

from collections.abc import Callable, Iterator

from span import ops
from span.backends.onnx_export.emitters.complex_numbers import is_complex, part_type, parts
from span.ir.dtypes import DType
from span.ir.expr import Expr, Function, Tuple, Var, next_serial, unpack
from span.ir.types import TensorType, TupleType, Type
from span.ir.visit import inherit_span, substitute
from span.module import Module, unique_names


def with_flat_interface(mod: Module, crosses_as: Callable[[DType], DType] = lambda dtype: dtype) -> Module:
    """A module without state, whose result is a tuple of its outputs. Tensors cross in the dtype `crosses_as` gives."""
    params: list[Var] = []
    replacements: dict[Expr, Expr] = {}
    by_name = {param.name: param for param in mod.main.params}
    for param in (by_name[name] for name in (*mod.inputs, *mod.state)):
        since = next_serial()
        value = _from_inputs(param.name or "input", param.type, params, crosses_as)
        inherit_span(value, param.span, since)
        replacements[param] = value
    for variable, name in zip(params, unique_names(variable.name for variable in params), strict=True):
        variable.name = name
    body = substitute(mod.main.body, replacements)
    since = next_serial()
    names = [*mod.output_names, *(f"{name}_next" for name in mod.state)]
    outputs: list[tuple[str, Expr]] = []
    for name, value in zip(names, unpack(body), strict=True):
        for output in _to_outputs(name or "output", value, crosses_as):
            inherit_span(output[1], value.span or body.span, since)
            outputs.append(output)
    result = Tuple((value for _, value in outputs), body.span if isinstance(body, Tuple) else None)
    return Module(Function(params, result), output_names=_output_names(params, outputs), absorbed=mod.absorbed)


def _output_names(params: list[Var], outputs: list[tuple[str, Expr]]) -> list[str]:
    """Inputs and outputs share their names with every other value, and the inputs come first."""
    inputs = {variable.name: variable for variable in params}
    renamed = unique_names([*inputs, *(name for name, _ in outputs)])[len(inputs) :]
    return [name if inputs.get(name) is value else new for (name, value), new in zip(outputs, renamed, strict=True)]


def _from_inputs(name: str, type_: Type, params: list[Var], crosses_as: Callable[[DType], DType]) -> Expr:
    if isinstance(type_, TupleType):
        return Tuple(_from_inputs(f"{name}.{at}", field, params, crosses_as) for at, field in enumerate(type_.fields))
    if not isinstance(type_, TensorType):
        params.append(Var(name, type_))
        return params[-1]
    if is_complex(type_):
        params.append(Var(name, TensorType((*type_.shape, 2), part_type(type_).dtype)))
        return ops.make_complex(ops.select(params[-1], -1, 0), ops.select(params[-1], -1, 1))
    params.append(Var(name, TensorType(type_.shape, crosses_as(type_.dtype))))
    return ops.cast(params[-1], type_.dtype)


def _to_outputs(name: str, value: Expr, crosses_as: Callable[[DType], DType]) -> Iterator[tuple[str, Expr]]:
    if isinstance(value.type, TupleType):
        for at, field in enumerate(unpack(value)):
            yield from _to_outputs(f"{name}.{at}", field, crosses_as)
    elif is_complex(value.type):
        yield name, ops.stack(parts(value), -1)
    else:
        yield name, ops.cast(value, crosses_as(value.dtype)) if isinstance(value.type, TensorType) else value
