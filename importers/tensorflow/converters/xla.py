"""A module of StableHLO as one node, which is what `jax2tf` makes of a JAX function."""

from collections.abc import Sequence

from importers.common.builder import Builder
from importers.common.mlir.nodes import as_argument
from importers.common.mlir.program import Program
from importers.common.nodes import Unsupported
from importers.common.options import ImportOptions
from importers.tensorflow.converters.table import converter
from importers.tensorflow.nodes import Node
from span.ir.expr import Expr

# The module itself says all that these do, or they only matter to XLA's compiler.
_IGNORED = (
    *("module", "version", "Sout", "Tout", "platforms", "function_list"),
    *("disabled_checks", "has_token_input_output", "use_shardy_partitioner"),
)


def program_of(node: Node, options: ImportOptions) -> Program:
    content, platforms = node.proto.attr["module"].s, node.attribute("platforms") or ()
    return Program(content, f"the module of {node.name!r}", custom=options.custom_convert_map, platforms=platforms)


@converter("XlaCallModule", ignored=_IGNORED)
def xla_call_module(args: Sequence[Expr], *, dim_args_spec: Sequence[str], node: Node, builder: Builder) -> list[Expr]:
    """Its operations keep their own names, modules and lines."""
    if dim_args_spec:
        raise Unsupported("it takes its symbolic sizes as arguments, which TensorFlow no longer runs; convert it again")
    program = program_of(node, builder.options)
    if len(args) != len(program.parameters):
        raise ValueError(f"it has {len(args)} inputs, and its module {len(program.parameters)}")
    arguments = [as_argument(builder, x, parameter.type) for x, parameter in zip(args, program.parameters, strict=True)]
    return program.convert(builder, arguments)
