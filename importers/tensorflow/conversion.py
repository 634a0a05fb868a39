"""From a Model to a Module."""

from collections.abc import Iterator, Sequence

from importers.common.builder import Builder
from importers.common.driver import Outputs, import_model
from importers.common.nodes import SourceNode
from importers.common.options import ImportOptions
from importers.tensorflow.converters import converter
from importers.tensorflow.converters.xla import program_of
from importers.tensorflow.endpoints import Endpoints
from importers.tensorflow.graph import Graph
from importers.tensorflow.model import Model
from importers.tensorflow.nodes import PLACEHOLDERS, VARIABLES
from importers.tensorflow.translation import Translation
from span.errors import InvalidModelError
from span.ir.dtypes import Array
from span.module import Module


def convert_model(
    model: Model, options: ImportOptions, outputs: Sequence[str] | None, *, defer_origins: bool = False
) -> tuple[Module, dict[str, Array]]:
    try:
        endpoints = Endpoints(Graph(model, options.custom_convert_map), options, outputs)
    except RecursionError:
        raise InvalidModelError(f"{model.title} nests its control flow too deeply") from None
    written: set[str] = set()

    def convert(builder: Builder) -> Outputs:
        inputs = {fed.node: builder.input(fed.name, fed.shape, fed.dtype, fed.aliases) for fed in endpoints.inputs}
        values = Translation(builder, model, inputs, written).outputs(endpoints.block)
        return Outputs(list(zip(endpoints.outputs, values, strict=True)), endpoints.output_aliases)

    def converted_nodes() -> Iterator[SourceNode]:
        fed = {input_.node for input_ in endpoints.inputs}
        for node in endpoints.block.all_nodes():
            structural = node.forwards or node.blocks or node.op_type in PLACEHOLDERS | VARIABLES
            if node.wanted and node not in fed and (node.refusal or not structural):
                node.attrs = node.schema.attributes(node.proto, model.contents)
                yield node
                if node.op_type == "XlaCallModule" and node.op_type not in options.custom_convert_map:
                    yield from program_of(node, options).operations()

    return import_model(
        "tensorflow", converter, options, convert, nodes=converted_nodes, title=model.title, defer_origins=defer_origins
    )
