"""No Python package runs these operators, so the reference is the TensorFlow function that they were converted from."""

import subprocess
import sys

import numpy as np
import pytest

import span
from importers import from_tflite
from tests.support.importing import check_import, op_names
from tests.support.matching import sample
from tests.support.tflite_building import Tensor, apply, build, feed

tf = pytest.importorskip("tensorflow")

X = sample(3, 5, 4)
forms = pytest.mark.parametrize("own_lists", [False, True], ids=["flex lists", "own lists"])


def converted(function, own_lists=False, shape=(None, 5, 4)):
    concrete = tf.function(function).get_concrete_function(tf.TensorSpec(shape))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    converter._experimental_lower_tensor_list_ops = False
    converter.legalize_custom_tensor_list_ops = converter.allow_custom_ops = own_lists
    converter.serialize_debug_metadata = True
    return converter.convert()


def check(function, **conversion):
    content = converted(function, **conversion)
    expected = [np.asarray(value) for value in tf.nest.flatten(tf.function(function)(tf.constant(X)))]
    return check_import(lambda **options: from_tflite(content, **options), [X], expected)


def op_types(mod):
    return {expr.span.origins[0].op_type for expr in mod.exprs()}


def special(x):
    return tf.math.erf(x)


def test_an_operator_keeps_its_name_and_its_line():
    mod = check(special)
    assert op_names(mod.find(f"test_flex.py:{special.__code__.co_firstlineno + 1}")) == ["erf"]
    assert "FlexErf" in op_types(mod)


def test_attributes_lists_of_inputs_and_several_results():
    def function(x):
        pooled = tf.nn.max_pool3d(x[None, ..., None], 2, 1, "SAME")
        stitched = tf.dynamic_stitch([tf.argsort(x[:, 0, 0])], [x])
        largest, position = tf.nn.max_pool_with_argmax(x[None], 2, 2, "VALID")
        return pooled, stitched, largest, position, tf.math.cumprod(x, 1, exclusive=True, reverse=True)

    assert {"FlexMaxPool3D", "FlexMaxPoolWithArgmax", "FlexDynamicStitch", "FlexCumprod"} <= op_types(
        check(function, shape=X.shape)
    )


def running_total(x):
    rows, total = tf.TensorArray(tf.float32, size=tf.shape(x)[0]), tf.zeros_like(x[0])
    for at in tf.range(tf.shape(x)[0]):
        total = tf.tanh(total + x[at])
        rows = rows.write(at, total)
    return rows.stack()


@forms
def test_a_list_in_a_loop(own_lists):
    assert ("TensorListStack" if own_lists else "FlexTensorListStack") in op_types(
        check(running_total, own_lists=own_lists)
    )


def test_a_list_of_a_known_length_stacks_to_a_known_shape():
    def function(x):
        return tf.map_fn(tf.math.erf, tf.transpose(x, [1, 0, 2]))

    assert check(function).main.body.shape[0] == 5


@pytest.mark.conformance
def test_a_list_that_grows_in_a_branch():
    def function(x):
        rows = tf.TensorArray(tf.float32, size=0, dynamic_size=True)
        for at in tf.range(tf.shape(x)[0]):
            if at != 1:
                rows = rows.write(rows.size(), x[at] * 2)
        return rows.concat(), rows.size(), rows.gather([1, 0])

    check(function)


@pytest.mark.conformance
@forms
def test_pushing_and_popping(own_lists):
    def function(x):
        rows = tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=[5, 4])
        for at in tf.range(tf.shape(x)[0]):
            rows = tf.raw_ops.TensorListPushBack(input_handle=rows, tensor=x[at] * 2)
        rows, last = tf.raw_ops.TensorListPopBack(input_handle=rows, element_shape=[5, 4], element_dtype=tf.float32)
        shape = tf.raw_ops.TensorListElementShape(input_handle=rows, shape_type=tf.int32)
        return last, tf.raw_ops.TensorListLength(input_handle=rows), shape

    check(function, own_lists=own_lists)


@pytest.mark.conformance
@forms
def test_a_recurrent_layer_with_any_batch(own_lists):
    keras = pytest.importorskip("keras")
    layer = keras.layers.Bidirectional(keras.layers.LSTM(3, return_sequences=True))
    layer(X)
    check(lambda x: layer(x), own_lists=own_lists)


def test_an_operator_without_a_converter_is_named():
    with pytest.raises(span.UnsupportedOpError, match="TensorFlow's own AsString"):
        from_tflite(converted(lambda x: tf.strings.as_string(x)))


@pytest.mark.parametrize("options", [b"", b"\1\2\3", b"\x03Erf\x00\x02\xff\xff\x00\x02\x09\x05\x14\x14\x04(\x01"])
def test_damaged_options(options):
    with pytest.raises(span.InvalidModelError, match="damaged"):
        from_tflite(build(apply("FlexErf", feed(X), custom=options)))


def test_comparing_with_litert_says_what_to_do_instead(tmp_path):
    (tmp_path / "m.tflite").write_bytes(converted(special))
    with pytest.raises(span.SpanError, match="no kernel for FlexErf"):
        span.compare(tmp_path / "m.tflite")


def test_only_flex_operators_need_tensorflow(tmp_path):
    rows = apply("TensorListFromTensor", feed(X), [5, 4], out="variant", custom=b"")
    (tmp_path / "lists").write_bytes(build(apply("TensorListLength", rows, out="int32", custom=b"")))
    (tmp_path / "flex").write_bytes(converted(special))
    script = """
import sys; sys.modules["tensorflow"] = None
import span
span.load("lists"), span.load("flex", unsupported="opaque")
try:
    span.load("flex")
except span.MissingDependencyError as error:
    print(error)
"""
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True, text=True)
    assert 'pip install ".[tensorflow]"' in ran.stdout


def test_a_write_past_the_end_of_tflites_own_list_makes_it_longer():
    rows = apply("TensorListReserve", [4], 1, out="variant", custom=b"\0")
    rows = apply("TensorListSetItem", rows, 2, feed(X[0, 0]), custom=b"")
    content = build(apply("TensorListStack", rows, [4], out=Tensor(), custom=b""))
    expected = np.stack([np.zeros(4, np.float32)] * 2 + [X[0, 0]])
    check_import(lambda **options: from_tflite(content, **options), [X[0, 0]], [expected])
