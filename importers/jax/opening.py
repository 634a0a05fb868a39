"""From whatever the caller gave to a program, and the arguments that it is called with."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from importers.common.mlir.program import Parameter, Program
from importers.common.options import ImportOptions
from importers.jax.exports import read_exported, read_serialized
from importers.jax.file_kinds import file_kind
from importers.jax.model import Argument, Model, dotted, output_name
from span.boundary.format import comes_from
from span.errors import InvalidModelError, UsageError
from span.ir.types import TensorType, Type
from span.module import unique_names
from span.support.extras import require
from span.support.file_kinds import what_it_is
from span.support.files import read_bytes


class Opened(NamedTuple):
    """Every argument has its name. `types` are the module's own, in which a symbolic size is unknown."""

    program: Program
    arguments: Sequence[Argument]
    types: Sequence[Type]
    output_names: Sequence[str]
    state: Sequence[str]

    def named_outputs(self, count: int) -> list[str]:
        if len(self.output_names) == count:
            return unique_names(self.output_names)
        return ["output"] if count == 1 else [f"output_{at}" for at in range(count)]


def open_model(given: Any, example_inputs: Any, signature: str | None, options: ImportOptions) -> Opened:
    model = _read(given, example_inputs, options)
    custom = options.custom_convert_map
    program = Program(model.content, model.title, custom=custom, platforms=model.platforms, entry=signature)
    arguments = [Argument()] * len(program.parameters) if model.arguments is None else model.arguments
    if sum(argument.unused is None for argument in arguments) != len(program.parameters):
        raise InvalidModelError(f"{model.title} is damaged: its module does not take the arguments that it lists")
    remaining = iter(program.parameters)
    parameters = [next(remaining) if x.unused is None else Parameter("", TensorType(*x.unused)) for x in arguments]
    pairs = enumerate(zip(arguments, parameters, strict=True))
    names = unique_names(argument.name or dotted(parameter.name) or f"arg{at}" for at, (argument, parameter) in pairs)
    return Opened(
        program,
        [argument._replace(name=name) for argument, name in zip(arguments, names, strict=True)],
        [parameter.type for parameter in parameters],
        model.output_names or [output_name(name.removeprefix("result")) for name in program.result_names],
        model.state,
    )


def with_leaf_constants(options: ImportOptions) -> ImportOptions:
    """A constant may be a whole pytree, such as a Flax model's variables. It then stands for each of its leaves."""
    if not any(isinstance(value, Mapping) or comes_from(value, "flax") for value in options.constants.values()):
        return options
    require("jax", "Fixing an input to a pytree")
    from importers.jax.weights import leaves_by_name

    leaves: dict[str, Any] = {}
    for name, value in options.constants.items():
        leaves |= {name: value} if isinstance(value, list | tuple) else leaves_by_name(value, name)
    return replace(options, constants=leaves)


def _read(given: Any, example_inputs: Any, options: ImportOptions) -> Model:
    if callable(given):
        require("jax", "Importing a JAX function")
        from importers.jax.tracing import trace

        return trace(given, example_inputs, options)
    if comes_from(given, "jax") and hasattr(given, "mlir_module_serialized"):
        return read_exported(given)
    if comes_from(given, "jax") and hasattr(given, "compiler_ir"):
        from importers.jax.tracing import module_bytes

        return Model(module_bytes(given), "the lowered function")
    content, title = _content(given)
    kind = file_kind(content[: 1 << 16])
    if kind is None:
        raise InvalidModelError(f"{title} {what_it_is(Path(title), content[: 1 << 16], 'a JAX or StableHLO')}")
    return read_serialized(content, title) if kind == "export" else Model(content.removeprefix(b"\xef\xbb\xbf"), title)


def _content(given: Any) -> tuple[bytes, str]:
    """A string is the text of a module if it has a body, and otherwise a path."""
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given), "the model"
    if isinstance(given, str) and "{" in given and not os.path.exists(given):
        return given.encode(errors="replace"), "the text"
    if isinstance(given, str | os.PathLike):
        return bytes(read_bytes(given, mapped=False)), Path(given).name
    raise UsageError(
        f"expected a function, a jax.export.Exported, a path, or StableHLO as text or bytes, got {type(given).__name__}"
    )
