"""Keras models, traced for inference."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from importers.common.options import ImportOptions
from importers.tensorflow.model import Model, Signature
from importers.tensorflow.readers.functions import read_concrete_function, tensor_specs, traced
from span.errors import InputError, UsageError
from span.module import unique_names

_marking = threading.RLock()


def is_keras_model(source: Any) -> bool:
    return _package_of(source) is not None


def _package_of(source: Any) -> str | None:
    """The Keras that a layer or a model belongs to: `keras` is Keras 3, and `tf_keras` is Keras 2."""
    packages = (base.__module__.partition(".")[0] for base in type(source).__mro__ if base.__name__ == "Layer")
    return next((package for package in packages if package in ("keras", "tf_keras")), None)


def read_keras_model(model: Any, options: ImportOptions) -> Model:
    import tensorflow as tf

    if not isinstance(model, tf.__internal__.tracking.Trackable):
        raise UsageError("Keras is running on another back end; set KERAS_BACKEND=tensorflow before it is imported")
    if not model.built:
        raise UsageError(f"the Keras model {model.name!r} has no weights yet; call it once, or build it, first")
    structure, shapes, dtypes = _declared_inputs(model, options)
    specs = tensor_specs({name: options.shape.get(name, shape) for name, shape in shapes.items()}, options, dtypes)

    def call(*inputs: Any) -> Any:
        return model(tf.nest.pack_sequence_as(structure, list(inputs)), training=False)

    keras_2 = _package_of(model) == "tf_keras"
    with _marking_idle_layers(model), _observing_layers(_path_in_keras_2 if keras_2 else _path_in_keras_3) as layers:
        function = traced(partial(_trace, call, list(specs.values()), keras_2), f"the Keras model {model.name!r}")
    read = read_concrete_function(function, options)
    assert read.signature is not None
    outputs = read.signature.outputs
    if not isinstance(function.structured_outputs, Mapping):
        outputs = dict(zip(_output_names(model, len(outputs)), outputs.values(), strict=True))
    inputs = dict(zip(specs, read.signature.inputs.values(), strict=True))
    signature = Signature(inputs, outputs, effects=read.signature.effects)
    return replace(read, title=f"the Keras model {model.name!r}", signature=signature, layers=layers)


def _trace(call: Callable[..., Any], specs: list[Any], keras_2: bool) -> Any:
    """Keras 2 lets a layer's Python branch or loop on a tensor. That takes AutoGraph, which is slow."""
    import tensorflow as tf

    try:
        return tf.function(call, input_signature=specs, autograph=False).get_concrete_function()
    except tf.errors.OperatorNotAllowedInGraphError:
        if not keras_2:
            raise
        return tf.function(call, input_signature=specs).get_concrete_function()


def _declared_inputs(model: Any, options: ImportOptions) -> tuple[Any, Mapping[str, Any], dict[str, str]]:
    """How the inputs nest, and each one's shape and dtype. A subclassed model declares only what it was built for."""
    import tensorflow as tf

    if tensors := getattr(model, "inputs", None):
        names = unique_names(tensor._keras_history[0].name for tensor in tensors)
        nested = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
        structure = _flat(tensors) if nested is None else tf.nest.map_structure(lambda _: 0, nested)
        shapes = {name: tensor.shape for name, tensor in zip(names, tensors, strict=True)}
        return (
            structure,
            shapes,
            {name: tf.as_dtype(tensor.dtype).name for name, tensor in zip(names, tensors, strict=True)},
        )
    if options.shape:
        return _flat(options.shape), options.shape, {}
    built_for = (model.get_build_config() or {}).get("input_shape")
    if not built_for or not all(isinstance(dim, int | None) for dim in built_for):
        raise InputError(
            f"the Keras model {model.name!r} does not declare its inputs; name each, with its shape, in shape="
        )
    return 0, {"input": [None, *built_for[1:]]}, {}


def _flat(inputs: Any) -> Any:
    return 0 if len(inputs) == 1 else [0] * len(inputs)


def _output_names(model: Any, count: int) -> list[str]:
    names = [tensor._keras_history[0].name for tensor in getattr(model, "outputs", None) or ()]
    return unique_names(names) if len(names) == count else [f"output_{index}" for index in range(count)]


@contextlib.contextmanager
def _observing_layers(running: Callable[[str], str | None]) -> Iterator[dict[str, str]]:
    """The path of the layer that is running as each node is made."""
    from tensorflow.python.framework import op_callbacks

    layers: dict[str, str] = {}

    def observe(
        op_type: str, inputs: Any, attrs: Any, outputs: Any, op_name: str | None = None, graph: Any = None
    ) -> None:
        if graph is not None and op_name and (path := running(op_name)):
            layers[op_name] = path

    op_callbacks.add_op_callback(observe)
    try:
        yield layers
    finally:
        op_callbacks.remove_op_callback(observe)


def _path_in_keras_3(node: str) -> str | None:
    """A node's name does not tell: the second call of "dense" is put under "dense_1", which may be another layer.

    A nested tf.function names its nodes afresh, and takes its scope from its call. They get no path.
    """
    from keras.src.backend.common import global_state

    scopes = global_state.get_global_attribute("name_scope_stack") or ()
    return "/".join(scope.name for scope in scopes) if scopes and node.startswith(scopes[0].name) else None


def _path_in_keras_2(node: str) -> str | None:
    """Here a node's name does start with the path, but may go on with scopes that are no layers."""
    from tf_keras.src.engine.base_layer_utils import call_context

    layer = call_context().layer
    outer, own, _ = f"/{node}".partition(f"/{layer.name}/") if layer is not None else ("", "", "")
    return (outer + own).strip("/") if own else None


@contextlib.contextmanager
def _marking_idle_layers(model: Any) -> Iterator[None]:
    """Makes a layer that returns its input, as Dropout does, leave an Identity, so that it can be found."""
    import tensorflow as tf

    def call(original: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
        result = original(*inputs, **options)
        return tf.identity(result) if inputs and result is inputs[0] and tf.is_symbolic_tensor(result) else result

    with _marking, contextlib.ExitStack() as restore:
        for layer in model._flatten_layers():
            # The copy loses the input's mask, which only these layers put back.
            if layer.supports_masking and not layer.weights and "call" not in vars(layer):
                vars(layer)["call"] = partial(call, layer.call)
                restore.callback(vars(layer).pop, "call")
        yield
