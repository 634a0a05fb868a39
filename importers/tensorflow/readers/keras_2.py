"""What loading a file of Keras 2 needs besides Keras."""

import inspect
import os
import re
from typing import Any
from unittest import mock

from importers.tensorflow.readers.keras_archives import KerasFile
from span.errors import InvalidModelError
from span.support.extras import require

_ONCE_WIDER = re.compile(r"(Depthwise|Separable)Conv[12]D|Conv[123]DTranspose|SpatialDropout[123]D|LSTM|GRU|SimpleRNN")
_OPTIMIZATION_LAYERS = frozenset(
    {"QuantizeAnnotate", "QuantizeLayer", "QuantizeWrapper", "QuantizeWrapperV2", "PruneLowMagnitude", "ClusterWeights"}
)


def refuse_flipped_kernels(file: KerasFile) -> None:
    """Theano convolves where TensorFlow correlates, and today's Keras loads such weights without flipping them."""
    if file.backend == "theano" and any("Conv" in name for name in file.class_names()):
        raise InvalidModelError(
            f"{file.path} was saved on Theano, whose convolutions flip their kernels. "
            "Load it with Keras 2.3 on TensorFlow, which converts them, and save it again"
        )


def optimization_objects(file: KerasFile) -> dict[str, Any]:
    """The classes of quantisation-aware training, pruning and clustering, if the file has any such layer."""
    if not file.class_names() & _OPTIMIZATION_LAYERS:
        return {}
    import tensorflow as tf

    # Importing the toolkit sets TF_USE_LEGACY_KERAS, which would turn the user's own tf.keras into Keras 2.
    # So tf.keras is made to choose first, and the environment is put back.
    dir(tf.keras)
    with mock.patch.dict(os.environ):
        toolkit = require("tensorflow_model_optimization", f"Opening {file.path}, which has its layers,")
    scopes = (
        toolkit.quantization.keras.quantize_scope(),
        toolkit.sparsity.keras.prune_scope(),
        toolkit.clustering.keras.cluster_scope(),
    )
    classes = {name: value for scope in scopes for objects in scope.custom_objects for name, value in objects.items()}
    return classes | {name: _loadable(classes[name]) for name in ("QuantizeLayer", "QuantizeWrapperV2")}


def _loadable(layer: Any) -> type:
    """The toolkit cannot load its own .keras files, for two reasons that this subclass removes."""

    def build(self: Any, shape: Any) -> None:
        # Unless it is marked as built, it is built again when called, and has its ranges twice.
        layer.build(self, shape)
        self.built = True

    def load_own_variables(self: Any, store: Any) -> None:
        # A wrapper around a trained layer first repeats that layer's weights, which the layer loads for itself.
        repeated = max(len(store.keys()) - len(self._trainable_weights + self._non_trainable_weights), 0)
        own = range(repeated, len(store.keys()))
        layer.load_own_variables(self, {str(index - repeated): store[str(index)] for index in own})

    return type(layer.__name__, (layer,), {"build": build, "load_own_variables": load_own_variables})


def keras_2_objects(file: KerasFile, keras: Any) -> dict[str, Any]:
    """For Keras 3: layers that accept the idle options which Keras 2 wrote, and Keras 2's steeper hard sigmoid."""

    def hard_sigmoid(x: Any) -> Any:
        return keras.ops.clip(x * 0.2 + 0.5, 0.0, 1.0)

    def tolerant(layer: Any) -> type:
        taken = inspect.signature(layer).parameters

        def from_config(_: type, options: dict[str, Any]) -> Any:
            return layer.from_config(
                {name: value for name, value in options.items() if name in taken or not _is_idle(name, value)}
            )

        return type(layer.__name__, (layer,), {"from_config": classmethod(from_config)})

    layers = {name: tolerant(getattr(keras.layers, name)) for name in file.class_names() if _ONCE_WIDER.fullmatch(name)}
    return {"hard_sigmoid": hard_sigmoid, **layers}


def _is_idle(option: str, value: Any) -> bool:
    for_training = option in ("kernel_initializer", "kernel_regularizer", "kernel_constraint", "noise_shape")
    return for_training or (option, value) in (("groups", 1), ("time_major", False))
