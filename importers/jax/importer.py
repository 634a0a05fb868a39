"""`from_jax`."""

from collections.abc import Mapping
from typing import Any, Unpack

from importers.common.builder import Builder
from importers.common.driver import Outputs, import_model
from importers.common.mlir.converters import converter
from importers.common.mlir.nodes import Operation
from importers.common.options import CustomConverter, DTypes, ImportOptions, Shapes, SharedKeywords
from importers.jax.model import Argument
from importers.jax.opening import Opened, open_model, with_leaf_constants
from span.errors import InputError
from span.ir.dims import UNKNOWN
from span.ir.dtypes import Array
from span.ir.expr import Constant, Expr
from span.ir.types import TensorType, Type
from span.module import Module
from span.support.collector import collector_paused


@collector_paused()
def from_jax(
    model: Any,
    *,
    example_inputs: Any = None,
    shape: Shapes | None = None,
    dtype: DTypes | None = None,
    signature: str | None = None,
    custom_convert_map: Mapping[str, CustomConverter] | None = None,
    **keywords: Unpack[SharedKeywords],
) -> tuple[Module, dict[str, Array]]:
    """Import a JAX model, and return the module with its weights.

    `model` is a function or a Flax module, a `jax.export.Exported`, or the path or the content of a serialised export
    or of StableHLO, as text or bytecode. A function is traced with `example_inputs`: a tuple of its arguments, or a
    dict of its keywords. Each leaf of those is an input, and `shape` may give it symbolic sizes.

    `signature` names the function to import, of a StableHLO module that has several.
    """
    options = ImportOptions.of(shape=shape, dtype=dtype, custom_convert_map=custom_convert_map, **keywords)
    options = with_leaf_constants(options)
    opened = open_model(model, example_inputs, signature, options)
    program = opened.program
    return import_model(
        Operation.framework,
        converter,
        options,
        lambda builder: _main(builder, opened),
        nodes=program.operations,
        title=program.title,
    )


def _main(builder: Builder, opened: Opened) -> Outputs:
    used = []
    for argument, type_ in zip(opened.arguments, opened.types, strict=True):
        value = _argument(builder, argument, type_, is_state=argument.name in opened.state)
        used += [value] if argument.unused is None else []
    results = [builder.tag(result, "outputs", "Output") for result in opened.program.convert(builder, used)]
    count = len(results) - len(opened.state)
    for name, value in zip(opened.state, results[count:], strict=True):
        builder.write_state(name, value)
    return Outputs(list(zip(opened.named_outputs(count), results[:count], strict=True)))


def _argument(builder: Builder, argument: Argument, declared: Type, *, is_state: bool) -> Expr:
    if is_state:
        builder.declare_state(argument.name, argument.data)
        return builder.read_state(argument.name)
    if argument.data is not None:
        return builder.weight(argument.name, argument.data)
    if not isinstance(declared, TensorType):
        return builder.typed_input(argument.name, declared)
    symbols = dict(enumerate(argument.symbols))
    shape = [symbols.get(axis) if dim is UNKNOWN else dim for axis, dim in enumerate(declared.shape)]
    value = builder.input(argument.name, shape, declared.dtype)
    if isinstance(value, Constant):
        value.name = argument.name
    fixed = (isinstance(dim, int) and dim != given for dim, given in zip(declared.shape, value.shape, strict=True))
    if value.dtype != declared.dtype or any(fixed):
        raise InputError(
            f"input {argument.name!r} was traced as {TensorType(shape, declared.dtype)}, so it cannot be {value.type}. "
            "Export the model again for that, or give the function itself"
        )
    return value
