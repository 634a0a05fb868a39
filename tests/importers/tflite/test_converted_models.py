"""Models that TensorFlow's converter writes."""

import inspect

import numpy as np
import pytest

import span
from importers import from_tflite
from tests.support.importing import check_import, op_names
from tests.support.matching import MODEL, Steps, sample
from tests.support.tflite_reference import Reference, assert_inner_tensors_equal

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")

IMAGE = sample(1, 9, 7, 3)


class Block(keras.layers.Layer):
    def __init__(self):
        super().__init__(name="block")
        self.conv = keras.layers.Conv2D(4, 3, activation="relu", bias_initializer="ones", name="conv")

    def call(self, x):
        return tf.sin(self.conv(x))


class Net(keras.Model):
    def __init__(self):
        super().__init__(name="net")
        self.block = Block()
        self.head = keras.layers.Dense(3, name="head")

    def call(self, x):
        x = self.block(x)
        x = tf.reduce_mean(x, [1, 2])
        return self.head(x)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_converted_models.py:{first + next(at for at, line in enumerate(lines) if text in line)}"


def converter_for(model, example):
    model(example)
    function = tf.function(model, autograph=False).get_concrete_function(tf.TensorSpec(example.shape))
    return tf.lite.TFLiteConverter.from_concrete_functions([function])


def quantized(converter, samples, kind="int8"):
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    elif kind != "hybrid":
        sets = tf.lite.OpsSet
        wide = sets.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [sets.TFLITE_BUILTINS_INT8 if kind == "int8" else wide]
        converter.representative_dataset = lambda: ([x[None]] for x in samples)
    return converter


def checked(converter, example, debug=False, tolerance=MODEL):
    converter.serialize_debug_metadata = debug
    content = converter.convert()
    return check_import(lambda **k: from_tflite(content, **k), [example], Reference(content)([example]), tolerance)


def test_lines_of_a_subclassed_model():
    mod = checked(converter_for(Net(), IMAGE), IMAGE, debug=True)
    assert op_names(mod.find(line_of(Net.call, "self.block"))) == ["transpose", "conv", "relu", "sin"]
    assert op_names(mod.find(line_of(Net.call, "reduce_mean"))) == ["reduce_mean"]
    assert op_names(mod.find(line_of(Net.call, "self.head"))) == op_names(mod.find("head")) == ["linear"]
    (sine,) = [expr for expr in mod.find("block") if expr.label == "sin"]
    assert str(sine.span.location) == line_of(Block.call, "tf.sin")
    assert [(origin.node, origin.op_type) for origin in sine.span.origins[1:]] == [("net/block/Sin", "Sin")]


class Plain(tf.Module):
    def wave(self, x):
        return tf.sin(x)

    @tf.function(input_signature=[tf.TensorSpec(IMAGE.shape)], autograph=False)
    def __call__(self, x):
        return tf.exp(self.wave(x))


@pytest.mark.parametrize("traced_earlier", [False, True])
def test_lines_from_a_saved_model_leave_out_the_calls_that_saved_it(tmp_path, traced_earlier):
    module = Plain()
    if traced_earlier:
        module(IMAGE)
    tf.saved_model.save(module, tmp_path, options=tf.saved_model.SaveOptions(save_debug_info=True))
    mod = checked(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)), IMAGE, debug=True)
    frames = [str(frame) for frame in mod.main.body.args[0].span.origins[0].frames if frame.file == __file__]
    assert frames == [line_of(Plain.__call__.python_function, "tf.exp"), line_of(Plain.wave, "tf.sin")]


@pytest.mark.parametrize("route", ["keras model", "concrete function"])
def test_layers_of_a_functional_model(route):
    layers = {
        keras.layers.Conv2D(4, 3, name="stem"): ["transpose", "conv", "relu"],
        keras.layers.ReLU(name="stem_1"): ["transpose", "conv", "relu"],
        keras.layers.MaxPool2D(): ["max_pool"],
        keras.layers.Flatten(): ["reshape"],
        keras.layers.Dense(5): ["linear"],
    }
    x = image = keras.Input(IMAGE.shape[1:], batch_size=1)
    for layer in layers:
        x = layer(x)
    model, traced = keras.Model(image, x), route == "concrete function"
    converter = converter_for(model, IMAGE) if traced else tf.lite.TFLiteConverter.from_keras_model(model)
    mod = checked(converter, IMAGE, debug=traced)
    # The last layer is known only by its weights, and TensorFlow 2.19 gives those no name.
    if layer.name.encode() not in converter.convert():
        layers[layer] = []
    assert {layer: op_names(mod.find(layer.name)) for layer in layers} == layers
    assert not any(expr.span.location for expr in mod.exprs())


def application(name, **options):
    """Random weights, with each batch norm fitted to some images so that the result depends on the input."""
    keras.utils.set_random_seed(0)
    side = 75 if name in ("InceptionV3", "Xception") else 64
    make = getattr(keras.applications, name)
    model = make(weights=None, include_top=False, pooling="avg", input_shape=(side, side, 3), **options)
    images = sample(8, side, side, 3, low=0, high=255) * sample(8, 1, 1, 3, low=0.2)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images, training=True)
    return model, images


FAMILIES = {
    "DenseNet121": {},
    "EfficientNetB0": {},
    "InceptionV3": {},
    "MobileNet": {"alpha": 0.25},
    "MobileNetV2": {"alpha": 0.35},
    "MobileNetV3Small": {},
    "ResNet50": {},
    "VGG16": {},
    "Xception": {},
    "ConvNeXtTiny": {},
}
IN_INT8 = ["EfficientNetB0", "MobileNet", "MobileNetV2", "MobileNetV3Small"]


@pytest.mark.conformance
@pytest.mark.parametrize("name", FAMILIES)
def test_keras_applications(name):
    model, images = application(name, **FAMILIES[name])
    converter = converter_for(model, images[:1])
    mod = checked(converter, images[:1])
    first, second = (span.run(mod, [image[None]])[0] for image in images[:2])
    assert np.abs(first - second).max() > 0.01 * np.abs(first).max()
    if name in IN_INT8:
        assert_inner_tensors_equal(quantized(converter_for(model, images[:1]), images).convert(), [[images[:1]]])


def speech_model(normalized):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    x = signal = keras.Input((12, 32), batch_size=1)
    x = layers.Conv1D(64, 3, padding="causal", dilation_rate=2, activation="gelu")(x)
    x = layers.LayerNormalization()(x) if normalized else x
    x = x + layers.MultiHeadAttention(2, 16)(x, x)
    x = layers.Conv1DTranspose(32, 3, strides=2, activation="tanh")(layers.LeakyReLU()(x))
    return keras.Model(signal, layers.Dense(40, activation="softmax")(x))


@pytest.mark.conformance
@pytest.mark.parametrize("kind", ["int8", "int16", "hybrid", "float16"])
def test_each_kind_of_quantisation(kind):
    signals = sample(4, 12, 32)
    # The converter has no 16-bit layer norm.
    converter = quantized(converter_for(speech_model(kind != "int16"), signals[:1]), signals, kind)
    if kind.startswith("int"):
        assert_inner_tensors_equal(converter.convert(), [[signals[:1]]])
    else:
        checked(converter, signals[:1], tolerance=Steps(3) if kind == "hybrid" else MODEL)


@pytest.mark.conformance
def test_recurrent_layers():
    layers, signal = keras.layers, sample(2, 6, 5)
    stack = [layers.Bidirectional(layers.LSTM(4, return_sequences=True)), layers.GRU(3)]
    checked(converter_for(keras.Sequential(stack), signal), signal)
