"""`from_tensorflow`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from importers.common.options import CustomConverter, DTypes, ImportOptions, Shapes, SharedKeywords
from importers.tensorflow.conversion import convert_model
from importers.tensorflow.readers.files import read_file
from importers.tensorflow.readers.live import read_object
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
    return convert_model(model, options, outputs, defer_origins=is_path)
