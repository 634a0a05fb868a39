"""Runs a function as compiled C. The weights are passed in, so the compiler never sees them."""

import ctypes
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from span.backends.c.arena import plan_arena
from span.backends.c.compiler import load_library
from span.backends.c.element_types import storage_type
from span.backends.c.scalars import support_file
from span.backends.c.text import join_lines
from span.backends.c.translation import translate
from span.backends.c.views import Buffer, views_in
from span.backends.c.weights import originals
from span.backends.targets import ExecutorKind, Target
from span.errors import ExecutionError
from span.ir.dtypes import Array
from span.ir.expr import Function
from span.ir.types import OptionalType, TensorType, TupleType, Type
from span.ir.values import Value
from span.module import Module

_CACHE_LINE = 64
_INTERRUPTED = -1
_OPENING = """\
static int run_model(char *arena, void **weights, void **tensors)
{
    (void)arena, (void)weights, (void)tensors;"""


class _CompiledFunction:
    def __init__(self, function: Function, *, kind: ExecutorKind = "vm", device: str = "cpu") -> None:
        program, arguments, results = translate(Module(function))
        arena, same = plan_arena(program.buffers("arena")), originals(program.buffers("weights"))
        weights = {buffer: number for number, buffer in enumerate(dict.fromkeys(same.values()))}
        self._function = function
        self._failures = program.failures
        self._arena_size = arena.size
        self._results = list(views_in(tuple(results)))
        self._weights = [_aligned_copy(buffer.units()) for buffer in weights]
        self._weight_table = _table(self._weights)
        # An arena for each call that runs at the same time as others.
        self._idle_arenas: list[Array] = []
        passed = [view.buffer for view in views_in((*arguments, *results))]
        places = {
            **{buffer: f"(arena + {offset})" for buffer, offset in arena.offsets.items()},
            **{buffer: f"weights[{weights[original]}]" for buffer, original in same.items()},
            **{buffer: f"tensors[{number}]" for number, buffer in enumerate(passed)},
        }

        def address(buffer: Buffer) -> str:
            return f"({storage_type(buffer.unit)} *){places[buffer]}"

        source = join_lines(
            [support_file("interrupts.h"), *program.definitions(), _OPENING, *program.body(address), "}"]
        )
        self._run = load_library(source).run

    def __call__(self, arguments: Sequence[Value]) -> Value:
        given = zip(arguments, self._function.params, strict=True)
        inputs = [array for value, param in given for array in _flattened(value, param.type)]
        try:
            outputs = [np.empty(view.shape, view.dtype) for view in self._results]
            arena = self._arena()
        except (MemoryError, ValueError) as error:
            raise ExecutionError(f"there is not enough memory to run this model: {error}") from error
        memory = ctypes.c_void_p(arena.ctypes.data), self._weight_table, _table(inputs + outputs)
        status = _INTERRUPTED
        # Python's own handler raises KeyboardInterrupt here. If the program's does not, the run starts again.
        while status == _INTERRUPTED:
            status = self._run(*memory, threading.current_thread() is threading.main_thread())
        self._idle_arenas.append(arena)
        if status:
            failure = self._failures[status - 1]
            raise ExecutionError(failure.message, failure.span)
        return _rebuilt(iter(outputs), self._function.body.type)

    def _arena(self) -> Array:
        try:
            return self._idle_arenas.pop()
        except IndexError:
            return _aligned_bytes(self._arena_size)


def _aligned_bytes(count: int) -> Array:
    memory = np.empty(count + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:count]


def _aligned_copy(data: Array) -> Array:
    copy = _aligned_bytes(data.nbytes).view(data.dtype).reshape(data.shape)
    copy[...] = data
    return copy


def _table(arrays: Sequence[Array]) -> "ctypes.Array[ctypes.c_void_p]":
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def _flattened(value: Value, type_: Type) -> list[Array]:
    match type_:
        case TupleType():
            fields = [None] * len(type_.fields) if value is None else value
            return [array for pair in zip(fields, type_.fields, strict=True) for array in _flattened(*pair)]
        case OptionalType():
            return [np.array(value is not None), *_flattened(value, type_.element)]
    assert isinstance(type_, TensorType)
    return [np.zeros(type_.static_shape or (), type_.dtype) if value is None else np.require(value, None, ["C", "A"])]


def _rebuilt(arrays: Iterator[Array], type_: Type) -> Value:
    match type_:
        case TupleType():
            return tuple([_rebuilt(arrays, field) for field in type_.fields])
        case OptionalType():
            present, value = next(arrays), _rebuilt(arrays, type_.element)
            return value if present else None
    return next(arrays)


TARGET = Target(_CompiledFunction)
