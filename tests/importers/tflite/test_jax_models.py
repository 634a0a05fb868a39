"""Files that TensorFlow's converter makes from JAX functions, against JAX."""

import numpy as np
import pytest

from importers import from_tflite
from tests.support.importing import check_import, op_names
from tests.support.matching import sample

pytestmark = pytest.mark.conformance
jax = pytest.importorskip("jax")
tf = pytest.importorskip("tensorflow")
jnp, lax = jax.numpy, jax.lax

X, ROWS, WEIGHTS = sample(3, 5, 4), np.int32([2, 0, 1]), sample(3, 2, 4, 6)
LAYOUT = "NHWC", "HWIO", "NCHW"
# With the forms that the converter can write each in.
FUNCTIONS = {
    "top_k": (lambda x, _: lax.top_k(x, 2), "builtin stablehlo"),
    "argmax": (lambda x, _: (jnp.argmax(x, 1), jnp.argmin(x)), "builtin stablehlo"),
    "booleans": (lambda x, _: (jnp.any(x > 0.8, 1), jnp.all(x > -1), jnp.max(x > 0, 0)), "builtin stablehlo"),
    "running": (lambda x, _: (jnp.cumsum(x, 1), lax.cummax(x, 1), jnp.cumprod(x, 2)), "builtin"),
    "indexing": (lambda x, i: (x[i], jnp.take_along_axis(x, i[:, None, None], 1), x[i, :, i]), "builtin"),
    "updates": (lambda x, i: (x.at[i, 1].set(2.0), x.at[i].add(x), x.at[:, i].max(0.3)), "builtin stablehlo"),
    "batched update": (jax.vmap(lambda x, i: x.at[i].add(1.0)), "builtin"),
    "slices": (
        lambda x, i: lax.dynamic_update_slice(x, 2 * lax.dynamic_slice(x, i, (1, 2, 3)), -i),
        "builtin stablehlo",
    ),
    "transposed": (lambda x, _: lax.conv_transpose(x[None], WEIGHTS, (2, 2), "SAME"), "builtin stablehlo"),
    "dilated": (
        lambda x, _: lax.conv_general_dilated(x[None], WEIGHTS, (1, 2), ((1, -1), (0, 2)), (2, 1), (1, 2), LAYOUT),
        "stablehlo",
    ),
    "pooling": (lambda x, _: lax.reduce_window(x, 0.0, lax.add, (2, 2, 1), (1, 2, 1), "SAME"), "builtin stablehlo"),
    "attention": (lambda x, _: jax.nn.dot_product_attention(x, x, x, is_causal=True), "builtin stablehlo"),
    "scan": (lambda x, _: lax.scan(lambda c, a: (jnp.tanh(c + a), c * 2), x[0], x), "builtin"),
    "switch": (lambda x, i: lax.switch(i[0], [jnp.sin, jnp.cos, jnp.tanh], x), "builtin"),
}


def converted(function, inputs, form):
    from jax.experimental import jax2tf

    traced = tf.function(jax2tf.convert(function, with_gradient=False), autograph=False)
    concrete = traced.get_concrete_function(*(tf.TensorSpec(x.shape, x.dtype) for x in inputs))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete])
    converter.serialize_debug_metadata = True
    if form == "stablehlo":
        converter.target_spec.supported_ops = [tf.lite.OpsSet.EXPERIMENTAL_STABLEHLO_OPS]
    return converter.convert()


@pytest.mark.parametrize(("name", "form"), [(name, f) for name, (_, forms) in FUNCTIONS.items() for f in forms.split()])
def test_it_matches_jax(name, form):
    function = FUNCTIONS[name][0]
    content = converted(function, [X, ROWS], form)
    expected = [np.asarray(value) for value in jax.tree.leaves(jax.jit(function)(X, ROWS))]
    check_import(lambda **options: from_tflite(content, **options), [X, ROWS], expected)


def block(x):
    y = jnp.tanh(x)
    return jax.nn.relu(y * y - 0.1)


def model(x):
    with jax.named_scope("block0"):
        h = block(x)
    return jax.nn.sigmoid(jax.jit(head)(h))


def head(x):
    return jnp.exp(x)


def line(function, offset):
    return f"test_jax_models.py:{function.__code__.co_firstlineno + offset}"


@pytest.mark.parametrize("form", ["builtin", "stablehlo"])
def test_ops_keep_their_lines_and_scopes(form):
    mod, _ = from_tflite(converted(model, [X], form))
    (tanh,) = mod.find(line(block, 1))
    assert [frame.function for frame in tanh.span.origins[0].frames] == ["model", "block"]
    assert tanh.op.name == "tanh" and tanh.span.scope == "block0"
    assert {"relu", "maximum"} & set(op_names(mod.find(line(block, 2))))
    assert {"relu", "maximum"} & set(op_names(mod.find("block0")))
    assert op_names(mod.find(line(head, 1))) == ["exp"]
    assert str(mod.main.body.span.location).endswith(line(model, 3))


def test_lines_survive_a_saved_model(tmp_path):
    from jax.experimental import jax2tf

    holder = tf.Module()
    holder.f = tf.function(jax2tf.convert(model), autograph=False, input_signature=[tf.TensorSpec(X.shape)])
    tf.saved_model.save(holder, str(tmp_path), options=tf.saved_model.SaveOptions(save_debug_info=True))
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path))
    converter.serialize_debug_metadata = True
    mod, _ = from_tflite(converter.convert())
    assert op_names(mod.find(line(block, 1))) == ["tanh"] and op_names(mod.find(line(head, 1))) == ["exp"]
