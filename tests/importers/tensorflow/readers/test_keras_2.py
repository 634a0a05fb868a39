"""Models of Keras 2, live and in both kinds of file, against Keras 2 itself."""

import importlib
import json
import os
import subprocess
import sys
import zipfile
from unittest import mock

import numpy as np
import pytest

import span
from importers import from_tensorflow
from tests.support.importing import check_calls, check_import, op_names
from tests.support.matching import assert_matches, sample
from tests.support.tensorflow_graphs import as_arrays, tf

pytestmark = [pytest.mark.conformance, pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")]

X = sample(2, 8, 8, 3)


@pytest.fixture
def keras():
    keras = importlib.import_module("tf_keras")
    keras.utils.set_random_seed(0)
    return keras


@pytest.fixture
def toolkit():
    dir(tf.keras)
    with mock.patch.dict(os.environ):
        return importlib.import_module("tensorflow_model_optimization")


def source_of(model, form, folder):
    if form == "live":
        return model
    model.save(str(path := folder / f"model{form}"))
    return path


def check_model(model, source, x=X, **options):
    expected = as_arrays(model(x, training=False))
    return check_import(lambda **more: from_tensorflow(source, **options, **more), [x], expected)


def functions(keras):
    x = keras.Input(X.shape[1:])
    y = keras.layers.Conv2D(4, 3, activation=tf.nn.relu6)(x / 2 - 1)
    y = tf.concat([y[:, ::2, 1:4], tf.image.resize(tf.nn.gelu(y), (3, 3))], -1)
    y = tf.reshape(tf.transpose(y, [0, 3, 1, 2]), [tf.shape(y)[0], 8, 9])
    return keras.Model(x, [tf.math.l2_normalize(y @ tf.constant(sample(9, 2)), -1), tf.reduce_max(abs(y) ** 2, 1)])


def teachable_machine(keras):
    layers = keras.layers
    x = keras.Input(X.shape[1:])
    y = layers.ReLU(6.0)(layers.BatchNormalization(moving_mean_initializer="normal")(layers.Conv2D(4, 3)(x)))
    base = keras.Model(x, y + layers.DepthwiseConv2D(3, padding="same")(y))
    base.layers[1].trainable = False
    head = keras.Sequential([layers.Dense(5, "relu", input_shape=(4,)), layers.Dense(3, "softmax", use_bias=False)])
    return keras.Sequential([keras.Sequential([base, layers.GlobalAveragePooling2D()]), head])


def recurrent(keras):
    layers = keras.layers
    old_lstm = layers.LSTM(4, recurrent_activation="hard_sigmoid", return_sequences=True)
    stack = [layers.Reshape((8, 24)), layers.Masking(), old_lstm, layers.Bidirectional(layers.GRU(3))]
    return keras.Sequential([keras.Input(X.shape[1:]), *stack])


def dropped_from_keras_3(keras):
    layers = keras.layers
    x = keras.Input(X.shape[1:])
    y = layers.Reshape((-1, 4))(layers.ThresholdedReLU(0.1)(layers.LocallyConnected2D(4, 7)(x)))
    return keras.Model(x, layers.LayerNormalization()(layers.MultiHeadAttention(2, 3)(y, y)))


@pytest.mark.parametrize("form", ["live", ".h5", ".keras"])
@pytest.mark.parametrize("build", [functions, teachable_machine, recurrent, dropped_from_keras_3])
def test_a_model_matches(keras, tmp_path, build, form):
    model = build(keras)
    check_model(model, source_of(model, form, tmp_path))


def test_the_op_layers_of_early_tensorflow_2(keras, tmp_path):
    node = tf.compat.v1.NodeDef(name="scaled", op="Mul", input=["x", "factor"])
    node.attr["T"].type = tf.float32.as_datatype_enum
    op_layer = importlib.import_module("tf_keras.src.engine.base_layer").TensorFlowOpLayer
    x = keras.Input(X.shape[1:])
    model = keras.Model(x, op_layer(node.SerializeToString(), "scaled", {1: np.float32(3)})([x]))
    path = source_of(model, ".h5", tmp_path)
    check_import(lambda **options: span.load(path, **options), [X], [X * 3])


def small_cnn(keras):
    layers = keras.layers
    stack = [
        layers.Conv2D(4, 3),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Flatten(),
        layers.Dense(5, bias_initializer="normal"),
    ]
    return keras.Sequential([keras.Input(X.shape[1:]), *stack])


@pytest.mark.parametrize("form", ["live", ".h5", ".keras"])
def test_quantisation_aware_training(keras, toolkit, tmp_path, form):
    model = toolkit.quantization.keras.quantize_model(small_cnn(keras))
    model(X, training=True)
    mod = check_model(model, source_of(model, form, tmp_path))
    assert not mod.state and any("FakeQuant" in expr.span.origins[0].op_type for expr in mod.exprs())


@pytest.mark.parametrize("method", ["pruning", "clustering"])
def test_pruning_and_clustering(keras, toolkit, tmp_path, method):
    clustering = toolkit.clustering.keras
    if method == "pruning":
        model = toolkit.sparsity.keras.prune_low_magnitude(small_cnn(keras))
    else:
        model = clustering.cluster_weights(small_cnn(keras), 4, clustering.CentroidInitialization.LINEAR)
    check_model(model, source_of(model, ".h5", tmp_path))


def test_opening_a_quantised_file_leaves_tf_keras_as_it_was(keras, toolkit, tmp_path):
    path = source_of(toolkit.quantization.keras.quantize_model(small_cnn(keras)), ".h5", tmp_path)
    script = (
        "import os, sys, span, tensorflow as tf; span.load(sys.argv[1]);"
        "print(tf.keras.Model.__module__.partition('.')[0], 'TF_USE_LEGACY_KERAS' in os.environ)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split()[-2:] == ["keras", "False"]


def test_a_file_is_compared_with_tensorflows_own_run(keras, tmp_path):
    assert span.compare(source_of(teachable_machine(keras), ".h5", tmp_path)).ok


def test_layers_are_found_by_name(keras):
    layers = keras.layers
    shared, other = layers.Activation("tanh", name="step"), layers.Activation("sigmoid", name="step_1")
    x = keras.Input(X.shape[1:], name="image")
    y = layers.Activation("linear", name="idle")(layers.Dense(2, name="block/dense")(other(shared(shared(x)))))
    model = keras.Model(x, layers.Dropout(0.5, name="drop")(y), name="net")
    mod = check_model(model, model)
    assert (list(mod.inputs), list(mod.outputs)) == (["image"], ["drop"])
    assert (op_names(mod.find("step")), op_names(mod.find("step_1"))) == (["tanh", "tanh"], ["sigmoid"])
    assert mod.find("idle") and mod.find("drop")
    (product,) = (expr for expr in mod.exprs() if op_names([expr]) == ["matmul"])
    assert product.span.origins[0].scope == "net/block/dense"


def test_inputs_and_outputs_in_dicts(keras):
    inputs = {"b": keras.Input((3,), name="b"), "a": keras.Input((1,), dtype="int32", name="a")}
    embedded = keras.layers.Embedding(4, 3)(inputs["a"])[:, 0]
    model = keras.Model(inputs, {"sum": embedded + inputs["b"], "embedded": embedded})
    values = {"a": np.int32([[3], [0]]), "b": sample(2, 3)}
    check_import(lambda **options: from_tensorflow(model, **options), values, as_arrays(model(values)))


def test_a_subclassed_model_has_its_lines_and_may_branch(keras):
    class Gated(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(3, name="gate")

        def call(self, x):
            y = self.dense(x)
            if tf.reduce_sum(x) > 0:
                y = -y
            return y

    model = Gated()
    for x in (abs(X), -abs(X)):
        mod = check_model(model, model, x)
    lines = {expr.span.location.line for expr in mod.find("gate") if op_names([expr])}
    assert lines == {Gated.call.__code__.co_firstlineno + 1}


def test_a_stateful_rnn_carries_its_state(keras):
    x = sample(2, 5, 3)
    model = keras.Sequential([keras.layers.SimpleRNN(4, stateful=True, batch_input_shape=x.shape)])
    modules = {spans: from_tensorflow(model, spans=spans) for spans in (True, False)}
    check_calls(lambda spans: modules[spans], [([step], as_arrays(model(step))) for step in (x, -x, x)])


@pytest.mark.parametrize("form", [".h5", ".keras"])
def test_a_lambda_runs_only_with_trust(keras, tmp_path, form, capsys):
    model = keras.Sequential([keras.Input(X.shape[1:]), keras.layers.Lambda(lambda x: print("it ran") or x * 2)])
    path = source_of(model, form, tmp_path)
    capsys.readouterr()
    with pytest.raises(span.UsageError, match="trust=True"):
        span.load(path)
    assert "it ran" not in capsys.readouterr().out
    assert_matches(span.run(span.load(path, trust=True), [X]), [X * 2])


def edited(path, edit):
    """A copy of a .keras file, with `edit` applied to its last layer."""
    other = path.with_name("edited.keras")
    with zipfile.ZipFile(path) as saved, zipfile.ZipFile(other, "w") as copy:
        config = json.loads(saved.read("config.json"))
        edit(config["config"]["layers"][-1])
        for name in saved.namelist():
            copy.writestr(name, json.dumps(config) if name == "config.json" else saved.read(name))
    return other


@pytest.mark.parametrize("function", ["io.write_file", "io.gfile.makedirs", "numpy_function", "saved_model.load"])
def test_a_function_layer_may_only_compute(keras, tmp_path, function):
    x = keras.Input((3,))
    path = source_of(keras.Model(x, tf.exp(x)), ".keras", tmp_path)
    with pytest.raises(span.UsageError, match=f"calls tf.{function}.*trust=True"):
        span.load(edited(path, lambda layer: layer["config"].update(function=function)))


@pytest.mark.parametrize(
    "activation",
    [
        {"module": "builtins", "class_name": "function", "config": "print"},
        {"module": "tf_keras.src.utils.io_utils", "class_name": "function", "config": "os.getenv"},
        {"module": "tf_keras.src.utils.io_utils", "class_name": "Dense", "registered_name": "print_msg", "config": {}},
        {"module": "keras.layers", "class_name": "Dense", "config": {"units": {"class_name": "__lambda__"}}},
        {"module": "their_layers", "class_name": "function", "config": "theirs"},
    ],
)
def test_a_name_may_only_lead_to_a_part_of_a_model(keras, tmp_path, activation):
    path = source_of(keras.Sequential([keras.layers.Dense(2, input_shape=(3,))]), ".keras", tmp_path)
    with pytest.raises(span.UsageError, match="trust=True"):
        span.load(edited(path, lambda layer: layer["config"].update(activation={"registered_name": None} | activation)))


def test_a_layer_that_the_user_registered_needs_no_trust(keras, tmp_path):
    class Doubling(keras.layers.Layer):
        def call(self, x):
            return x * 2

    with keras.saving.custom_object_scope({"Doubling": Doubling}):
        model = keras.Sequential([keras.Input(X.shape[1:]), Doubling()])
        check_model(model, source_of(model, ".keras", tmp_path))
    with pytest.raises(span.InvalidModelError, match="layers of its own"):
        span.load(source_of(model, ".h5", tmp_path))
