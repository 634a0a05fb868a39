"""Models in memory. Their weights are copied."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from importers.common.options import ImportOptions
from importers.tensorflow.model import Model, StoredVariable
from importers.tensorflow.readers.functions import read_concrete_function, tensor_specs, traced
from importers.tensorflow.readers.keras_models import is_keras_model, read_keras_model
from importers.tensorflow.readers.signatures import choose_signature, from_meta_graph, refuse_signature
from importers.tensorflow.readers.stacks import live_stacks
from importers.tensorflow.tensors import copied
from span.errors import InvalidModelError, UsageError
from span.ir.dtypes import Array


def read_object(source: Any, signature: str | None, options: ImportOptions) -> Model:
    import tensorflow as tf

    if isinstance(source, tf.compat.v1.MetaGraphDef):
        return from_meta_graph(source, "the MetaGraphDef", signature)
    if isinstance(getattr(source, "signatures", None), Mapping) and source.signatures:
        chosen = choose_signature(source.signatures, signature, "the loaded model")
        return read_concrete_function(source.signatures[chosen], options)
    refuse_signature(signature, f"a {type(source).__name__}")
    if isinstance(source, tf.compat.v1.GraphDef):
        return Model(graph=source, title="the GraphDef")
    if isinstance(source, tf.Graph):
        return _read_graph(source, tf.compat.v1.get_default_session(), options)
    if isinstance(source, tf.compat.v1.Session | tf.compat.v1.InteractiveSession):
        return _read_graph(source.graph, source, options)
    if isinstance(source, tf.types.experimental.ConcreteFunction):
        return read_concrete_function(source, options)
    if is_keras_model(source):
        return read_keras_model(source, options)
    if hasattr(source, "get_concrete_function"):
        specs = {} if source.input_signature is not None else tensor_specs(options.shape, options)
        return read_concrete_function(
            traced(partial(source.get_concrete_function, **specs), "the tf.function"), options
        )
    raise UsageError(
        "from_tensorflow takes a GraphDef, a tf.Graph, a session, a tf.function, a ConcreteFunction, a Keras model "
        f"or a path, not a {type(source).__name__}"
    )


def _read_graph(graph: Any, session: Any, options: ImportOptions) -> Model:
    """A graph holds no values for its variables; a session on it does."""
    variables = {}
    if session is not None and session.graph is graph:
        for variable in [*graph.get_collection("variables"), *graph.get_collection("local_variables")]:
            node = variable.op
            key = node.get_attr("shared_name").decode() or node.name
            variables[key] = StoredVariable(node.name, partial(_value_in, session, variable))
    return Model(
        graph=graph.as_graph_def(add_shapes=options.unsupported == "opaque"),
        title="the graph",
        variables=variables,
        stacks=live_stacks(graph, traced=graph.building_function),
    )


def _value_in(session: Any, variable: Any) -> Array:
    import tensorflow as tf

    try:
        return copied(session.run(variable))
    except tf.errors.OpError as error:
        raise InvalidModelError(
            f"the session holds no value for {variable.op.name!r}; initialise or restore it"
        ) from error
