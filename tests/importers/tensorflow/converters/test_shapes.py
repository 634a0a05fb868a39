import numpy as np
import pytest

import span
from importers import from_tensorflow
from tests.support.importing import check_import, op_names
from tests.support.matching import assert_matches, sample
from tests.support.tensorflow_graphs import (
    as_arrays,
    check,
    check_both,
    tf,
    v1,
)

raw = tf.raw_ops
X = sample(2, 3, 5)


def test_shape_size_and_rank():
    check_both(lambda x: [tf.shape(x), raw.Shape(input=x, out_type=tf.int64), raw.Size(input=x), raw.Rank(input=x)], X)
    check_both(lambda x, y: raw.ShapeN(input=[x, y]), X, X[0])


def test_a_reshape_to_a_shape_computed_at_run_time():
    mod = check(lambda x, shape: tf.reshape(x, shape * 1), X, np.int32([5, -1]))
    assert str(mod.outputs["Identity"]) == "Tensor[(?, ?), float32]"
    assert_matches(span.run(mod, [X, np.int32([3, 10])]), [X.reshape(3, 10)])


def test_symbols_survive_shape_arithmetic():
    def function(x, w):
        return tf.reshape(x, [tf.shape(x)[0], -1]), tf.tensordot(x, w[0], 1)

    mod = check(function, X, sample(2, 5, 4), dynamic=[0], shape={"x": ("batch", 3, 5)})
    assert [type_.shape for type_ in mod.outputs.values()] == [("batch", 15), ("batch", 3, 4)]


def test_axes_come_and_go():
    check_both(
        lambda x: [tf.expand_dims(x, -1), tf.squeeze(x[:1], [0]), tf.transpose(x, [2, 0, 1]), tf.transpose(x)], X
    )
    check(tf.squeeze, sample(1, 3, 1, 5))


def test_squeezing_all_axes_keeps_a_dynamic_one_and_checks_it():
    mod = check(tf.squeeze, sample(3, 1, 5), dynamic=[0])
    with pytest.raises(span.ExecutionError, match="import with this input's shape"):
        span.run(mod, [sample(1, 1, 5)])


def test_ensure_shape_checks_and_then_knows():
    mod = check(lambda x: tf.ensure_shape(x, [None, 3, 5]), X, dynamic=True)
    assert mod.outputs["Identity"].shape[1:] == (3, 5)
    with pytest.raises(span.ExecutionError):
        span.run(mod, [sample(2, 5, 3)])


def test_joining_and_repeating():
    check_both(lambda x: [tf.concat([x, -x], -2), raw.Concat(concat_dim=0, values=[x, x]), tf.stack([x, -x], -1)], X)
    check_both(lambda x: [tf.tile(x, [2, 1, 3]), tf.repeat(x, 2, 1), tf.broadcast_to(x[:, :1], tf.shape(x))], X)


def test_tensors_from_numbers():
    check_both(lambda x: [raw.ZerosLike(x=x), raw.OnesLike(x=x), tf.fill(tf.shape(x), 2.5)], X)
    check(lambda n: [tf.range(n), tf.range(n, -3, -2), raw.Empty(shape=[n], dtype=tf.int32, init=True)], np.int32(5))
    check(
        lambda a: [tf.range(a, 2.0, 0.3), raw.LinSpace(start=a, stop=3.0, num=5), tf.linspace(a, 3.0, 4)],
        np.float32(-1),
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8", "uint16", "uint64", "bool", "complex64"])
def test_constants_in_each_encoding(dtype):
    def function():
        numpy_dtype = tf.as_dtype(dtype).as_numpy_dtype
        values = [np.full([1, 1], 3), np.arange(6).reshape(2, 3), np.zeros([0, 2])]
        return [tf.constant(value.astype(numpy_dtype)) for value in values] + [tf.ones([2, 3], dtype)]

    check(function)


def test_a_short_list_of_values_repeats_its_last():
    with tf.Graph().as_default() as graph:
        v1.constant([1.0, 2.0], shape=[2, 3], name="y")
    assert_matches(span.run(from_tensorflow(graph, outputs=["y"])[0], []), [np.float32([[1, 2, 2], [2, 2, 2]])])


def test_ops_that_pass_a_value_on():
    def function(x):
        x = raw.Snapshot(input=tf.stop_gradient(tf.debugging.check_numerics(x, "x")))
        x = raw.PreventGradient(input=raw.DeepCopy(x=tf.guarantee_const(x)))
        return tf.identity_n([raw.Print(input=x, data=[tf.strings.as_string(x)], first_n=0), x[0]])

    assert op_names(check(function, X)) == ["gather"]


def test_space_and_batch():
    x = sample(2, 5, 7, 3)
    check_both(lambda x: tf.space_to_batch(x, [2, 3], [[1, 0], [0, 2]]), x)
    check_both(lambda x: tf.space_to_batch(x, [3], [[0, 1]]), x)
    check_both(lambda x: tf.batch_to_space(x, [2, 3], [[1, 0], [0, 2]]), sample(12, 3, 5, 2))
    check(lambda x: raw.SpaceToBatch(input=x, paddings=[[1, 0], [0, 1]], block_size=2), x)
    check(lambda x: raw.BatchToSpace(input=x, crops=[[1, 0], [0, 1]], block_size=2), sample(8, 3, 5, 2))


@pytest.mark.parametrize("move", [tf.nn.space_to_depth, tf.nn.depth_to_space])
def test_space_and_depth_in_both_layouts(move):
    x = sample(2, 6, 10, 12)
    check_both(lambda x: move(x, 2), x)
    check(lambda x: move(x, 2, "NCHW"), x.transpose(0, 3, 1, 2), expected=tf.transpose(move(x, 2), [0, 3, 1, 2]))


def test_the_device_is_the_cpu():
    check(lambda: [raw.DeviceIndex(device_names=names) for names in (["GPU", "CPU"], ["GPU", "TPU"])])


@pytest.mark.parametrize("shape", [X.shape, ("batch", "time", 5)])
def test_what_the_library_writes_for_a_tensor_of_unknown_rank(shape):
    def function(x):
        dense = tf.nn.softmax(tf.tensordot(x, sample(5, 4), 1))
        return tf.nn.l2_normalize(dense, -1), tf.transpose(x), tf.gather(x, [1, 0], axis=-1), tf.signal.frame(x, 2, 1)

    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(None))
    check_import(lambda **options: from_tensorflow(traced, shape={"x": shape}, **options), [X], as_arrays(function(X)))
