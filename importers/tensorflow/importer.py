"""`from_tensorflow`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from importers.common.builder import Builder
from importers.common.driver import Outputs, import_model
from importers.common.options import CustomConverter, DTypes, ImportOptions, Shapes, SharedKeywords
from importers.tensorflow.converters import converter
from importers.tensorflow.endpoints import Endpoints
from importers.tensorflow.graph import Graph
from importers.tensorflow.nodes import PLACEHOLDERS, VARIABLES, Node
from importers.tensorflow.readers.files import read_file
from importers.tensorflow.readers.live import read_object
from importers.tensorflow.translation import Translation
from span.errors import InvalidModelError
from span.ir.dtypes import Array
from span.module import Module
from span.support.collector import collector_paused
from span.support.extras import require


@collector_paused()
def from_tensorflow(
    graph: Any,
    *,
    shape: Shapes | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    dtype: DTypes | None = None,
    custom_convert_map: Mapping[str, CustomConverter] | None = None,
    **keywords: Unpack[SharedKeywords],
) -> tuple[Module, dict[str, Array]]:
    """Import a TensorFlow or Keras model, and return the module with its weights.

    `graph` is a GraphDef, a `tf.Graph`, a session, a `tf.function`, a ConcreteFunction or a Keras
    model, or the path of a .pb, .pbtxt, .meta, .keras or .h5 file or of a SavedModel.

    Only what `outputs` need is converted; without them they come from the `signature`, or are
    inferred. A tensor named in `shape` or `constants` is fed there, and what led to it is left out.
    """
    options = ImportOptions.of(shape=shape, dtype=dtype, custom_convert_map=custom_convert_map, **keywords)
    require("tensorflow", "Importing a TensorFlow or Keras model")
    is_path = isinstance(graph, str | os.PathLike)
    model = read_file(Path(graph), signature, options) if is_path else read_object(graph, signature, options)
    try:
        endpoints = Endpoints(Graph(model, options.custom_convert_map), options, outputs)
    except RecursionError:
        raise InvalidModelError(f"{model.title} nests its control flow too deeply") from None
    written: set[str] = set()

    def convert(builder: Builder) -> Outputs:
        inputs = {fed.node: builder.input(fed.name, fed.shape, fed.dtype, fed.aliases) for fed in endpoints.inputs}
        values = Translation(builder, model, inputs, written).outputs(endpoints.block)
        return Outputs(list(zip(endpoints.outputs, values, strict=True)), endpoints.output_aliases)

    def converted_nodes() -> Iterator[Node]:
        fed = {input_.node for input_ in endpoints.inputs}
        for node in endpoints.block.all_nodes():
            structural = node.forwards or node.blocks or node.op_type in PLACEHOLDERS | VARIABLES
            if node.wanted and node not in fed and (node.refusal or not structural):
                node.attrs = node.schema.attributes(node.proto, model.contents)
                yield node

    return import_model(
        "tensorflow", converter, options, convert, nodes=converted_nodes, title=model.title, defer_origins=is_path
    )
