import mmap
import shutil
import subprocess
import sys

import numpy as np
import pytest

import span
from importers import from_tensorflow
from tests.support.importing import check_import
from tests.support.matching import assert_matches, sample
from tests.support.tensorflow_graphs import (
    tf,
    v1,
    v1_graph,
)

X, W = sample(2, 30), sample(30, 20)
Y = np.tanh(X @ W)


def build(weight):
    x = v1.placeholder(tf.float32, [None, 30], "x")
    return x, tf.tanh(x @ weight(), "y")


def check_file(path, expected=Y, **options):
    return check_import(lambda **more: span.load(path, **options, **more), [X], [expected])


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", array), mmap.mmap)


class Dense(tf.Module):
    def __init__(self):
        # Two variables of one name, which only the saver's own graph tells apart.
        self.weights = [tf.Variable(W * 2, name="w"), tf.Variable(W, name="w")]

    @tf.function(input_signature=[tf.TensorSpec([None, 30])], autograph=False)
    def serve(self, x):
        return {"y": tf.tanh(x @ (self.weights[0] - self.weights[1]))}

    @tf.function(input_signature=[tf.TensorSpec([None, 30])] * 2, autograph=False)
    def pair(self, second, first):
        return {"b": first - second, "a": first}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with v1_graph() as graph:
        build(lambda: tf.constant(W, name="w"))
    tf.io.write_graph(graph, str(folder), "frozen.pb", as_text=False)
    tf.io.write_graph(graph, str(folder), "frozen.pbtxt")
    with v1_graph(), v1.Session() as session:
        x, y = build(lambda: v1.Variable(W, name="w", use_resource=False))
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(y))
        session.run(v1.global_variables_initializer())
        v1.train.Saver({"renamed": v1.trainable_variables()[0]}).save(session, str(folder / "run" / "model.ckpt"), 7)
        v1.saved_model.simple_save(session, str(folder / "first"), {"features": x}, {"scores": y})
    model = Dense()
    tf.saved_model.save(model, folder / "second", {"serving_default": model.serve, "pair": model.pair})
    return folder


@pytest.fixture
def models(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "mes modèles")


FILES = ["frozen.pb", "frozen.pbtxt", "first", "second", "second/saved_model.pb"]
CHECKPOINT = ["run", "run/checkpoint", *(f"run/model.ckpt-7.{end}" for end in ("meta", "index", "data-00000-of-00001"))]


@pytest.mark.parametrize("name", FILES + CHECKPOINT)
def test_each_container_opens(models, name):
    mod = check_file(models / name, outputs=["y"] if name in CHECKPOINT else None)
    assert not mod.state


@pytest.mark.parametrize("name", ["frozen.pb", "frozen.pbtxt"])
def test_the_extension_does_not_matter(models, name):
    check_file((models / name).rename(models / "model.onnx"))


@pytest.mark.parametrize("name", ["frozen.pb", "first", "second"])
def test_weights_are_views_of_the_file_unless_they_are_to_be_copied(models, name):
    assert set(map(is_mapped, from_tensorflow(models / name)[1].values())) == {True}
    assert set(map(is_mapped, from_tensorflow(models / name, mmap=False)[1].values())) == {False}


def test_signatures_give_their_keys_sorted(models):
    mod = span.load(models / "second", signature="pair")
    assert (list(mod.inputs), list(mod.outputs)) == (["first", "second"], ["a", "b"])
    assert_matches(span.run(mod, [X, X * 3]), [X, X * -2])
    mod = span.load(models / "first", shape={"features": ["batch", 30]})
    assert_matches(span.run(mod, {"x:0": X}), [Y])
    assert str(mod.outputs) == "{'scores': Tensor[(batch, 20), float32]}"


def test_one_output_of_a_signature_needs_only_its_inputs(models):
    assert list(span.load(models / "second", signature="pair", outputs=["a"]).inputs) == ["first"]


def test_a_wrong_signature_lists_the_right_ones(models):
    with pytest.raises(span.UsageError, match="'pair', 'serving_default'"):
        span.load(models / "second", signature="predict")
    with pytest.raises(span.UsageError, match="no signatures"):
        span.load(models / "frozen.pb", signature="predict")


def test_a_loaded_model(models):
    loaded = tf.saved_model.load(str(models / "second"))
    check_import(lambda **options: from_tensorflow(loaded, **options), [X], [Y])


@pytest.mark.parametrize("version", [v1.train.SaverDef.V1, v1.train.SaverDef.V2])
def test_partitioned_variables_in_both_checkpoint_formats(tmp_path, version):
    with v1_graph(), v1.Session() as session:
        build(
            lambda: v1.get_variable(
                "w",
                shape=W.shape,
                initializer=lambda shape, dtype, partition_info: W[partition_info.var_offset[0] :][: shape[0]],
                partitioner=v1.fixed_size_partitioner(3),
            )
        )
        session.run(v1.global_variables_initializer())
        v1.train.Saver(write_version=version).save(session, str(tmp_path / "model"))
    check_file(tmp_path / "model.meta")


@pytest.mark.parametrize("version", [v1.train.SaverDef.V1, v1.train.SaverDef.V2])
def test_a_sharded_checkpoint_opens_by_any_of_its_files(tmp_path, version):
    def half(device):
        with tf.device(f"/cpu:{device}"):
            return v1.Variable(W * (0.25, 0.75)[device], use_resource=False)

    with v1_graph(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        build(lambda: half(0) + half(1))
        session.run(v1.global_variables_initializer())
        v1.train.Saver(write_version=version, sharded=True).save(session, str(tmp_path / "model.ckpt"), 3)
    files = list(tmp_path.iterdir())
    assert sum(path.name.endswith("-of-00002") for path in files) == 2
    for path in (tmp_path, *files):
        check_file(path)


@pytest.mark.parametrize("without_saver", [False, True])
def test_a_saved_model_without_a_saver_or_in_small_shards(tmp_path, without_saver):
    model = tf.Module()
    model.unused, model.inner = tf.Variable(W * 3, name="w"), Dense()
    options = tf.saved_model.SaveOptions(
        experimental_skip_saver=without_saver,
        experimental_sharding_callback=tf.train.experimental.MaxShardSizePolicy(1000),
    )
    tf.saved_model.save(model, tmp_path, {"serving_default": model.inner.serve, "pair": model.inner.pair}, options)
    check_file(tmp_path)


def test_a_saved_model_without_signatures_says_what_to_do(tmp_path):
    model = tf.Module()
    model.w = tf.Variable(W)
    tf.saved_model.save(model, tmp_path)
    with pytest.raises(span.UsageError, match="saved without signatures"):
        span.load(tmp_path)


def test_another_tools_text_graph_is_not_called_damaged(tmp_path):
    (path := tmp_path / "hands.pbtxt").write_text('node { calculator: "FlowLimiterCalculator" }')
    with pytest.raises(span.InvalidModelError, match="no graph that this TensorFlow knows") as raised:
        span.load(path)
    assert "damaged" not in str(raised.value).replace(str(path), "")


def test_strings_that_are_packed_into_one_field(tmp_path):
    with v1_graph() as graph:
        tf.constant([["", ""]], name="labels")
    graph_def = graph.as_graph_def()
    tensor = graph_def.node[0].attr["value"].tensor
    tensor.ClearField("string_val")
    tensor.tensor_content = b"\x03\x05catzebra"
    assert tf.io.parse_tensor(tensor.SerializeToString(), tf.string).numpy().tolist() == [[b"cat", b"zebra"]]
    (path := tmp_path / "labels.pb").write_bytes(graph_def.SerializeToString())
    assert span.run(span.load(path, outputs=["labels"]), [])[0].tolist() == [["cat", "zebra"]]


def test_a_damaged_debug_file_costs_only_the_lines(models):
    (models / "second" / "debug").mkdir()
    (models / "second" / "debug" / "saved_model_debug_info.pb").write_bytes(b"\x0a\xff")
    with pytest.warns(UserWarning, match="no Python lines"):
        check_file(models / "second")


def test_a_checkpoint_with_many_variables(tmp_path):
    with v1_graph(), v1.Session() as session:
        build(
            lambda: tf.add_n([v1.Variable(W * (k == 17), name=f"layer_{k}/w", use_resource=False) for k in range(40)])
        )
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
    check_file(tmp_path / "model.meta")


DATA, INDEX = "second/variables/variables.data-00000-of-00001", "second/variables/variables.index"


@pytest.mark.parametrize(
    "name", ["frozen.pb", "frozen.pbtxt", "second/saved_model.pb", "run/model.ckpt-7.meta", DATA, INDEX]
)
def test_a_file_that_is_cut_off(models, name):
    path = models / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(span.InvalidModelError, match="cut off"):
        span.load(models / "second" if name.startswith("second") else path)


@pytest.mark.parametrize("name", [DATA, INDEX])
def test_missing_variables(models, name):
    (models / name).unlink()
    with pytest.raises(span.InvalidModelError, match="variables are missing"):
        span.load(models / "second")


def test_the_variables_of_another_model(models):
    shutil.copytree(models / "first" / "variables", models / "second" / "variables", dirs_exist_ok=True)
    with pytest.raises(span.InvalidModelError, match="holds no value for the variable"):
        span.load(models / "second")


@pytest.mark.parametrize("name", ["second/saved_model.pb", DATA, INDEX])
def test_a_git_lfs_pointer_in_a_saved_model(models, name):
    (models / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    with pytest.raises(span.InvalidModelError, match="git lfs pull"):
        span.load(models / "second")


def test_a_checkpoint_without_its_graph(models):
    with pytest.raises(span.InvalidModelError, match="weights without a graph"):
        span.load(models / INDEX)


@pytest.mark.parametrize("name", ["frozen.pb", "run/model.ckpt-7.meta", "second/saved_model.pb", INDEX])
def test_damaged_bytes_give_a_module_or_a_span_error(models, name):
    path, generator = models / name, np.random.default_rng(0)
    original, refused = path.read_bytes(), 0
    for _ in range(60):
        data = np.frombuffer(original, np.uint8).copy()
        data[generator.integers(len(data), size=3)] = generator.integers(256, size=3)
        path.unlink()
        path.write_bytes(data.tobytes())
        try:
            span.verify_span(span.load(models / "second" if name == INDEX else path, outputs=["y"]))
        except span.SpanError:
            refused += 1
    assert refused


def test_telling_the_format_loads_no_framework(originals):
    script = "import sys, span.formats as f; print(f.detect_format(sys.argv[1]).name, 'tensorflow' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", script, originals / "frozen.pb"], capture_output=True, text=True)
    assert result.stdout.split() == ["tensorflow", "False"]
