"""Flax models in each form that they are shipped in, against JAX."""

import functools

import jax
import numpy as np
import onnx
import pytest

import span
from importers import from_jax, from_tensorflow
from tests.support.importing import check_calls, check_import, op_names
from tests.support.jax_checks import exported, leaves, line_of
from tests.support.matching import MODEL, assert_matches, sample

pytestmark = pytest.mark.conformance
nnx = pytest.importorskip("flax.nnx")
models = pytest.importorskip("tests.support.flax_models")

# For each model: a module, the line that calls it, and an op that it must have become.
PLACES = {
    "resnet": ("block1.shortcut", line_of(models.Residual.__call__.__wrapped__, 6), "conv"),
    "transformer": ("block1.attention.query", line_of(models.Block.__call__.__wrapped__, 2), "matmul"),
    "rnn": ("gru", line_of(models.Tagger.__call__.__wrapped__, 3), "sigmoid"),
}


@functools.cache
def prepared(name):
    function, arguments = getattr(models, name)()
    return function, arguments(2), arguments(3), leaves(jax.jit(function)(*arguments(3)))


@functools.cache
def as_tf_function(name):
    """It takes the leaves, each with an unknown batch."""
    import tensorflow as tf
    from jax.experimental import jax2tf

    function, args, _, _ = prepared(name)
    flat, structure = jax.tree.flatten(args)
    shapes = ["batch, ..." if x.ndim else None for x in flat]

    def of_leaves(*given):
        return jax.tree.leaves(function(*jax.tree.unflatten(structure, given)))

    specs = [tf.TensorSpec((None, *x.shape[1:]) if x.ndim else (), x.dtype, f"x{at}") for at, x in enumerate(flat)]
    converted = jax2tf.convert(of_leaves, polymorphic_shapes=shapes, with_gradient=False)
    return tf.function(converted, autograph=False, input_signature=specs)


def importer_of(name, form, folder):
    function, args, other_args, _ = prepared(name)
    if form == "function":
        return functools.partial(from_jax, function, example_inputs=other_args)
    if form == "export":
        (folder / "model.jax").write_bytes(exported(function, *args, batched=range(len(args))).serialize())
        return functools.partial(span.load, folder / "model.jax")
    tf = pytest.importorskip("tensorflow")
    holder = tf.Module()
    holder.serve = as_tf_function(name)
    tf.saved_model.save(holder, str(folder), signatures=holder.serve)
    return functools.partial(span.load, folder)


def run_in_onnxruntime(path, inputs):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return session.run(None, {given.name: x for given, x in zip(session.get_inputs(), inputs, strict=True)})


@pytest.mark.parametrize("form", ["function", "export", "saved_model"])
@pytest.mark.parametrize("name", PLACES)
def test_it_matches_jax_and_so_does_its_onnx(name, form, tmp_path):
    _, _, args, expected = prepared(name)
    mod = check_import(importer_of(name, form, tmp_path), leaves(args), expected, MODEL)
    scope, line, op = PLACES[name]
    found = [expr for expr in mod.find(scope) if expr.label == op]
    assert found and all(str(expr.span.location) == line for expr in found) and set(found) <= set(mod.find(line))
    if form == "export":
        assert next(iter(mod.outputs.values())).shape[0] == "batch"
    assert name != "resnet" or "gather" not in op_names(mod.find("ResNet"))
    assert (name == "rnn") == any(isinstance(expr, span.While) for expr in mod.exprs())
    onnx.save(span.to_onnx(mod), tmp_path / "model.onnx")
    assert_matches(run_in_onnxruntime(tmp_path / "model.onnx", leaves(args)), expected, MODEL)


def test_a_saved_model_matches_tensorflow(tmp_path):
    importer_of("resnet", "saved_model", tmp_path)
    assert span.compare(tmp_path).ok


def test_the_custom_calls_of_a_tensorflow_graph_are_reported_together():
    tf = pytest.importorskip("tensorflow")
    from jax.experimental import jax2tf

    def factors(x):
        return jax.numpy.linalg.cholesky(x), jax.numpy.linalg.eigh(x)[0]

    function = tf.function(jax2tf.convert(factors), autograph=False).get_concrete_function(tf.TensorSpec((3, 3)))
    with pytest.raises(span.UnsupportedOpError, match=r"(?s)potrf.*test_flax.py.*syevd"):
        from_tensorflow(function)


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_a_conversion_is_paired_with_the_function_and_a_wrong_weight_is_found(suffix, tmp_path):
    images, path = sample(2, 21, 19, 3), tmp_path / f"model.{suffix}"
    variables = models.variables_of(models.ResNet(), images)
    function = functools.partial(models.ResNet().apply, variables)
    if suffix == "onnx":
        onnx.save(span.to_onnx(span.optimize(from_jax(function, example_inputs=images)[0])), path)
    else:
        tf = pytest.importorskip("tensorflow")
        from jax.experimental import jax2tf

        traced = tf.function(jax2tf.convert(function, with_gradient=False), autograph=False)
        concrete = traced.get_concrete_function(tf.TensorSpec(images.shape))
        path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert())
    assert span.compare(function, path, inputs=[images]).ok
    variables["params"]["block1"]["second"]["kernel"] *= 1.1
    assert span.compare(function, path, inputs=[images]).first_divergence.span.scope.startswith("ResNet/block1/")


class Counting(nnx.Module):
    def __init__(self):
        self.layers = nnx.List([nnx.Linear(3, 3, rngs=nnx.Rngs(seed)) for seed in range(2)])
        self.norm = nnx.BatchNorm(3, rngs=nnx.Rngs(0))
        self.drop = nnx.Dropout(0.4, rngs=nnx.Rngs(1))

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.drop(self.norm(x)) + self.norm.mean[...]


def test_an_nnx_module_keeps_its_names_and_carries_its_state():
    module, twin, x = Counting(), Counting(), sample(5, 3)
    calls = [([x], [np.asarray(twin(x))]) for _ in range(3)]
    mod = check_calls(lambda **options: from_jax(module, example_inputs=x, **options), calls)
    assert sorted(mod.state) == ["drop.rngs.count", "norm.mean", "norm.var"] and "layers.1.kernel" in mod.params
    assert op_names(mod.find("layers.1")) == ["matmul", "reshape", "add"]
    assert not module.norm.mean[...].any()
    assert span.compare(module, inputs=[x]).ok
