"""Runs a function by exporting it to ONNX."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from span.backends.onnx_export.interface import with_flat_interface
from span.backends.onnx_export.model import ExportedModel
from span.backends.onnx_export.naming import encodable
from span.backends.onnxruntime.session import Session
from span.backends.onnxruntime.timing import timed_run
from span.backends.targets import ExecutorKind, Program, Target
from span.backends.timing import arguments_of
from span.boundary.recording import Recording
from span.errors import UsageError
from span.ir.dtypes import DType, compute_dtype, convert
from span.ir.expr import Function
from span.ir.types import OptionalType, SequenceType, TensorType, TupleType, Type
from span.ir.values import Value
from span.module import Module
from span.support.collector import collector_paused
from span.support.extras import require


@collector_paused()
def export_function(function: Function) -> ExportedModel:
    """The model that the target runs. `feeds_for` gives its inputs."""
    return ExportedModel(with_flat_interface(Module(function), _crosses_as))


def feeds_for(model: ExportedModel, function: Function, arguments: Sequence[Value]) -> dict[str, Value]:
    values = _flattened(tuple(arguments), TupleType(tuple(param.type for param in function.params)))
    return {encodable(wire.name): value for wire, value in zip(model.graph.inputs, values, strict=True)}


def compile_function(
    function: Function, *, kind: ExecutorKind = "vm", device: str = "cpu", threads: int = 0
) -> Program:
    """With `threads` 0, onnxruntime uses every core."""
    if type(threads) is not int or threads < 0:
        raise UsageError(f"threads is a count, or 0 for every core, not {threads!r}")
    require("onnxruntime", "the onnxruntime target")
    model = export_function(function)
    if not model.graph.outputs:
        return lambda _: _assembled(iter(()), function.body.type)
    session = Session(model, threads)

    def program(arguments: Sequence[Value]) -> Value:
        return _assembled(iter(session.run(feeds_for(model, function, arguments))), function.body.type)

    return program


def _crosses_as(dtype: DType) -> DType:
    """onnxruntime's Python interface knows only NumPy's own dtypes."""
    return dtype if dtype == np.float16 else compute_dtype(dtype)


def _flattened(value: Value, type_: Type) -> Iterator[Value]:
    if isinstance(type_, TupleType):
        for field, field_type in zip(value, type_.fields, strict=True):
            yield from _flattened(field, field_type)
    elif not isinstance(type_, TensorType):
        yield value
    elif type_.dtype.kind == "c":
        yield np.stack([value.real, value.imag], -1)
    else:
        yield np.require(convert(value, _crosses_as(type_.dtype)), requirements=["C", "A"])


def _assembled(results: Iterator[Value], type_: Type) -> Value:
    if isinstance(type_, TupleType):
        return tuple([_assembled(results, field) for field in type_.fields])
    value = next(results)
    if isinstance(type_, OptionalType):
        return None if value is None else _assembled(iter([value]), type_.element)
    if isinstance(type_, SequenceType):
        return [np.array(item) for item in value]
    assert isinstance(type_, TensorType)
    if type_.dtype.kind == "c":
        return np.array(value).view(type_.dtype)[..., 0]
    return convert(value, type_.dtype)


def _timer(mod: Module, device: str) -> Callable[[Mapping[str, Value]], Recording]:
    require("onnxruntime", "Profiling on onnxruntime")
    model = export_function(mod.main)
    return lambda inputs: timed_run(model, feeds_for(model, mod.main, arguments_of(mod, inputs)))


TARGET = Target(compile_function, timer=_timer)
