import json
import sys
import zipfile

import numpy as np
import pytest

import span
from importers import from_tensorflow
from tests.support.importing import check_calls, check_import, op_names
from tests.support.matching import sample
from tests.support.tensorflow_graphs import (
    as_arrays,
    tf,
)

keras = pytest.importorskip("keras")
layers = keras.layers

X = sample(2, 5, 3)


def check_model(model, *inputs, source=None, **options):
    expected = as_arrays(model(inputs[0] if len(inputs) == 1 else list(inputs), training=False))
    return check_import(lambda **more: from_tensorflow(source or model, **options, **more), list(inputs), expected)


@pytest.fixture(scope="module")
def small():
    dense = layers.Dense(4, "relu", bias_initializer="normal", name="hidden")
    return keras.Sequential(
        [keras.Input((5, 3), name="features"), dense, layers.Dropout(0.5, name="drop"), layers.Flatten(name="flat")]
    )


def test_a_model_has_its_layers_names_a_dynamic_batch_and_no_lines(small):
    mod = check_model(small, X, shape={"features": ["batch", 5, 3]})
    assert (list(mod.inputs), str(mod.outputs)) == (["features"], "{'flat': Tensor[(batch, 20), float32]}")
    assert {"matmul", "add", "relu"} <= set(op_names(mod.find("hidden")))
    assert op_names(mod.find("drop")) == ["relu"] and "call" not in vars(small.get_layer("drop"))
    assert "matmul" not in op_names(mod.find("flat"))
    assert {expr.span.location for expr in mod.exprs()} == {None}


def test_a_shared_layer_is_not_taken_for_one_with_a_similar_name():
    shared, other = layers.Activation("tanh", name="step"), layers.Activation("sigmoid", name="step_1")
    x = keras.Input((5, 3))
    mod = check_model(keras.Model(x, other(shared(shared(x)))), X)
    assert (op_names(mod.find("step")), op_names(mod.find("step_1"))) == (["tanh", "tanh"], ["sigmoid"])


def test_inputs_and_outputs_in_dicts():
    inputs = {"b": keras.Input((3,), name="b"), "a": keras.Input((1,), dtype="int32", name="a")}
    embedded = layers.Embedding(4, 3)(inputs["a"])[:, 0]
    model = keras.Model(inputs, {"sum": embedded + inputs["b"], "embedded": embedded})
    values = {"a": np.int32([[3], [0]]), "b": X[:, 0]}
    mod = check_import(lambda **options: from_tensorflow(model, **options), values, as_arrays(model(values)))
    assert list(mod.outputs) == ["embedded", "sum"]


class Gated(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(3, name="gate")

    def call(self, x):
        return x * tf.sigmoid(self.dense(x))


def test_a_subclassed_model_has_its_lines():
    model = Gated()
    with pytest.raises(span.UsageError, match="no weights yet"):
        from_tensorflow(model)
    mod = check_model(model, X)
    assert {expr.span.location.function for expr in mod.find("gate") if op_names([expr])} == {"call"}
    assert list(check_model(model, X, shape={"x": X.shape}).inputs) == ["x"]


def test_a_stateful_rnn_carries_its_state():
    model = keras.Sequential([keras.Input(batch_shape=X.shape), layers.SimpleRNN(4, stateful=True)])
    modules = {spans: from_tensorflow(model, spans=spans) for spans in (True, False)}
    mod = check_calls(lambda spans: modules[spans], [([x], as_arrays(model(x))) for x in (X, -X, X)])
    assert len(mod.state) == 1


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_files_open_whatever_their_name(small, tmp_path, suffix):
    small.save(path := tmp_path / f"model{suffix}")
    check_model(small, X, source=path)
    renamed = path.rename(tmp_path / "model.bin")
    assert list(span.load(renamed).inputs) == ["features"]
    renamed.write_bytes(renamed.read_bytes()[:2000])
    with pytest.raises(span.InvalidModelError, match="cut off"):
        span.load(renamed)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_lambda_runs_only_with_trust(tmp_path, suffix, capsys):
    model = keras.Sequential([keras.Input((5, 3)), layers.Lambda(lambda x: print("it ran") or x * 2)])
    model.save(path := tmp_path / f"model{suffix}")
    capsys.readouterr()
    with pytest.raises(span.UsageError, match="trust=True"):
        span.load(path)
    assert "it ran" not in capsys.readouterr().out
    check_model(model, X, source=path, trust=True)


def test_a_file_does_not_choose_modules_to_import(small, tmp_path):
    small.save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as saved, zipfile.ZipFile(tmp_path / "other.keras", "w") as other:
        config = json.loads(saved.read("config.json"))
        config["config"]["layers"][1] |= {"module": "their_layers", "registered_name": "Theirs"}
        for name in saved.namelist():
            other.writestr(name, json.dumps(config) if name == "config.json" else saved.read(name))
    with pytest.raises(span.UsageError, match="their_layers"):
        span.load(tmp_path / "other.keras")


def test_weights_without_a_graph(small, tmp_path):
    small.save_weights(path := tmp_path / "model.weights.h5")
    with pytest.raises(span.InvalidModelError, match="weights without a graph"):
        span.load(path)


def save_as_keras_2_did(model, path, edit):
    import h5py

    model.save(path)
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        edit(*(layer["config"] for layer in config["config"]["layers"][1:]))
        file.attrs.update(model_config=json.dumps(config), keras_version="2.4.0")
    return path


@pytest.fixture
def without_keras_2(monkeypatch):
    monkeypatch.setitem(sys.modules, "tf_keras", None)


def test_options_that_only_keras_2_wrote(tmp_path, without_keras_2):
    def edit(depthwise, transposed, both_ways):
        depthwise |= {"groups": 1, "kernel_initializer": "zeros"}
        transposed["groups"] = 1
        for direction in ("layer", "backward_layer"):
            both_ways[direction] = {
                "class_name": "GRU",
                "config": both_ways[direction]["config"] | {"time_major": False},
            }

    stack = [layers.DepthwiseConv1D(2), layers.Conv1DTranspose(2, 2), layers.Bidirectional(layers.GRU(2))]
    model = keras.Sequential([keras.Input((5, 3)), *stack])
    check_model(model, X, source=save_as_keras_2_did(model, tmp_path / "model.h5", edit))


def test_the_hard_sigmoid_of_keras_2_is_steeper(tmp_path, without_keras_2):
    model = keras.Sequential([keras.Input((5, 3)), layers.Activation("hard_sigmoid")])
    path = save_as_keras_2_did(model, tmp_path / "model.h5", lambda layer: None)
    check_import(lambda **options: span.load(path, **options), [X * 4], [np.clip(X * 4 * 0.2 + 0.5, 0, 1)])


def test_a_file_that_needs_keras_2_says_how_to_get_it(tmp_path, without_keras_2):
    model = keras.Sequential([keras.Input((5, 3)), layers.SimpleRNN(2)])
    path = save_as_keras_2_did(model, tmp_path / "model.h5", lambda layer: layer.update(time_major=True))
    with pytest.raises(span.MissingDependencyError, match=r'Keras 2\.4\.0, needs tf_keras.*\n.*"\.\[keras2\]"'):
        span.load(path)


def test_convolutions_saved_on_theano_are_refused(tmp_path):
    import h5py

    keras.Sequential([keras.Input((5, 3)), layers.Conv1D(2, 2)]).save(path := tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["backend"] = "theano"
    with pytest.raises(span.InvalidModelError, match="flip their kernels"):
        span.load(path)


def test_a_zip_around_a_model_is_not_called_damaged(small, tmp_path):
    small.save(tmp_path / "keras_model.h5")
    with zipfile.ZipFile(path := tmp_path / "converted_keras.zip", "w") as archive:
        archive.write(tmp_path / "keras_model.h5", "keras_model.h5")
    with pytest.raises(span.InvalidModelError, match=r"zip archive of other files.*Unpack"):
        span.load(path)


def test_two_imports_of_one_model_have_the_same_origins():
    model = keras.Sequential([keras.Input((5, 3)), *(layers.Dense(3) for _ in range(4))])
    first, second = (from_tensorflow(model)[0].astext(detail="full") for _ in range(2))
    assert first == second
