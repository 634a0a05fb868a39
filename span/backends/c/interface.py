"""What a caller of the exported C sees: the header, and the functions that it declares."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from span.backends.c.arena import plan_arena
from span.backends.c.element_types import literal, storage_type
from span.backends.c.footprint import Footprint
from span.backends.c.text import INDENT, Line, comment, identifier, string_literal
from span.backends.c.translation import translate
from span.backends.c.views import Buffer, Value, View, views_in
from span.backends.c.weights import Weights
from span.ir.dtypes import FLOAT32, Array
from span.ir.types import OptionalType, TensorType, TupleType, Type
from span.module import Module, unique_names


class _Tensor(NamedTuple):
    """One in the caller's memory. `role` is "in", "out" or "state", and `source` its name in the model."""

    role: str
    source: str
    name: str
    view: View

    @property
    def description(self) -> str:
        return comment(f"{self.source}: {TensorType(self.view.shape, self.view.dtype)}")


class Interface:
    """Every global name starts with `name`."""

    def __init__(self, mod: Module, name: str) -> None:
        self._mod = mod
        self._name = name
        self._program, arguments, results = translate(mod)
        self._arena = plan_arena(self._program.buffers("arena"))
        given = {param.name: value for param, value in zip(mod.main.params, arguments, strict=True)}
        tensors = _callers_tensors(mod, given, results)
        self._parameters = [tensor for tensor in tensors if tensor.role != "state"]
        self._state = [tensor for tensor in tensors if tensor.role == "state"]
        self._initial = _initial_weights(mod, given)
        firsts = [first for first in self._initial.values() if isinstance(first, Buffer)]
        self.weights = Weights([*self._program.buffers("weights"), *firsts], f"{name}_weight")
        self._addresses = {
            **{tensor.view.buffer: tensor.name for tensor in self._parameters},
            **{tensor.view.buffer: f"state->{tensor.name}" for tensor in self._state},
            **{b: f"arena->{_member(b)} + {offset // b.dtype.itemsize}" for b, offset in self._arena.offsets.items()},
        }

    @property
    def footprint(self) -> Footprint:
        tensors = sum(tensor.view.buffer.nbytes for tensor in self._parameters)
        return Footprint(self.weights.nbytes, self._arena.size, _struct_size([t.view for t in self._state]), tensors)

    def header(self) -> Iterator[str]:
        name, macro = self._name, self._name.upper()
        yield f"#ifndef {macro}_H\n#define {macro}_H\n\n#include <stdint.h>\n"
        yield '#ifdef __cplusplus\nextern "C" {\n#endif\n'
        for tensor in self._parameters:
            yield tensor.description
            yield from (f"#define {macro}_{tensor.name}_{key} {value}" for key, value in self._facts(tensor))
        yield f"\n#define {macro}_ARENA_BYTES {self._arena.size}\n"
        yield "/* Working memory. It needs no initial value, and keeps nothing from one call to the next. */"
        yield "typedef union {"
        members = {"bytes": ("unsigned char", 1)}
        members |= {
            _member(buffer): (storage_type(buffer.dtype), buffer.dtype.itemsize) for buffer in self._arena.offsets
        }
        for member, (type_, width) in members.items():
            yield f"{INDENT}{type_} {member}[{macro}_ARENA_BYTES{f' / {width}' * (width > 1)}];"
        yield f"}} {name}_arena;\n"
        if self._state:
            yield "/* What the model carries from one call to the next. */\ntypedef struct {"
            for tensor in self._state:
                field = f"{storage_type(tensor.view.dtype)} {tensor.name}[{max(tensor.view.size, 1)}];"
                yield f"{INDENT}{field} {tensor.description}"
            yield f"}} {name}_state;\n"
            yield f"/* Gives the state its initial value. Call it before the first run. */\n{self._reset_signature};\n"
        yield "/* Tensors are row-major, and must not overlap. Returns 0, or the status of a failure. */"
        yield f"{self._run_signature};\n"
        yield f"/* What a status means, and where in the model it arose. */\n{self._error_signature};\n"
        yield "#ifdef __cplusplus\n}\n#endif\n\n#endif"

    def source(self) -> Iterator[Line | str]:
        yield f'#include "{self._name}.h"\n'
        yield from ["#include <string.h>"] if self._state else []
        yield from self._program.definitions()
        yield from [*self.weights.declarations(), ""]
        yield f"{self._run_signature}\n{{"
        used = self._program.buffers("caller")
        unused = [tensor.name for tensor in self._parameters if tensor.view.buffer not in used]
        unused += ["arena"] * (not self._arena.offsets)
        unused += ["state"] * (bool(self._state) and not any(tensor.view.buffer in used for tensor in self._state))
        yield from (f"{INDENT}(void){name};" for name in unused)
        yield from self._program.body(lambda buffer: self._addresses.get(buffer) or self.weights.address(buffer))
        yield "}\n"
        yield from self._reset() if self._state else []
        yield f"{self._error_signature}\n{{\n{INDENT}switch (status) {{"
        for status, message in enumerate(["no error", *(failure.summary for failure in self._program.failures)]):
            yield f"{INDENT}case {status}: return {string_literal(message)};"
        yield f'{INDENT}default: return "unknown status";\n{INDENT}}}\n}}'

    def _reset(self) -> Iterator[str]:
        yield f"{self._reset_signature}\n{{\n{INDENT}memset(state, 0, sizeof *state);"
        for buffer, first in self._initial.items():
            field = self._addresses[buffer]
            function, source = ("memset", first) if isinstance(first, int) else ("memcpy", self.weights.address(first))
            yield f"{INDENT}{function}({field}, {source}, sizeof {field});"
        yield "}\n"

    @property
    def _run_signature(self) -> str:
        parameters = [f"{self._name}_arena *arena", *[f"{self._name}_state *state"] * bool(self._state)]
        parameters += [f"{'const ' * (t.role == 'in')}{storage_type(t.view.dtype)} *{t.name}" for t in self._parameters]
        return f"int {self._name}_run({', '.join(parameters)})"

    @property
    def _reset_signature(self) -> str:
        return f"void {self._name}_reset({self._name}_state *state)"

    @property
    def _error_signature(self) -> str:
        return f"const char *{self._name}_error(int status)"

    def _facts(self, tensor: _Tensor) -> Iterator[tuple[str, object]]:
        yield "COUNT", tensor.view.size
        quantization = self._mod.quantization.get(tensor.source)
        if quantization and isinstance(quantization.scale, float):
            yield "SCALE", literal(quantization.scale, FLOAT32)
            yield "ZERO_POINT", f"({quantization.zero_point})"


def _callers_tensors(mod: Module, given: Mapping[str, Value], results: Sequence[Value]) -> list[_Tensor]:
    parts = [
        *(_tensors("in", key, type_, given[key]) for key, type_ in mod.inputs.items()),
        *(_tensors("out", *output, result) for output, result in zip(mod.outputs.items(), results, strict=False)),
        *(_tensors("state", key, state.type, given[key]) for key, state in mod.state.items()),
    ]
    tensors = list(itertools.chain(*parts))
    names = unique_names(tensor.name for tensor in tensors)
    return [tensor._replace(name=unique) for tensor, unique in zip(tensors, names, strict=True)]


def _initial_weights(mod: Module, given: Mapping[str, Value]) -> dict[Buffer, Buffer | int]:
    """For each tensor of the state that does not start as zeros, a weight, or the one byte that it is filled with."""
    initial: dict[Buffer, Buffer | int] = {}
    for key, state in mod.state.items():
        for view, array in zip(views_in(given[key]), _initial_arrays(state.type, state.initial), strict=False):
            if (values := set(array.tobytes())) - {0}:
                initial[view.buffer] = values.pop() if len(values) == 1 else View.of(array, key).buffer
    return initial


def _struct_size(fields: Sequence[View]) -> int:
    """Each is aligned to the size of its real numbers, and the whole to the largest of those."""
    alignments = [np.empty((), field.dtype).real.itemsize for field in fields]
    size = 0
    for field, alignment in zip(fields, alignments, strict=True):
        size += -size % alignment + max(field.size, 1) * field.dtype.itemsize
    return size + -size % max(alignments, default=1)


def _member(buffer: Buffer) -> str:
    return f"as_{buffer.dtype.name}"


def _tensors(role: str, source: str, type_: Type, value: Value) -> list[_Tensor]:
    """An optional is a flag and a value, and a tuple its fields."""
    if isinstance(value, View):
        return [_Tensor(role, source, identifier(role, source), value)]
    if isinstance(type_, OptionalType):
        flag = next(views_in(value))
        return [*_tensors(role, f"{source} is present", type_, flag), *_tensors(role, source, type_.element, value[1])]
    assert isinstance(type_, TupleType)
    fields = enumerate(zip(type_.fields, value, strict=True))
    return [tensor for number, field in fields for tensor in _tensors(role, f"{source}.{number}", *field)]


def _initial_arrays(type_: Type, initial: Array | None) -> Sequence[Array]:
    if initial is None:
        return []
    return [np.array(True), initial] if isinstance(type_, OptionalType) else [initial]
