import numpy as np

from tests.support.matching import sample
from tests.support.tensorflow_graphs import (
    check,
    check_both,
    check_v1,
    tf,
)

raw = tf.raw_ops
X = sample(5, 2, 3)
LIST = {"element_dtype": tf.float32, "element_shape": -1}


def in_both_versions(function, *inputs):
    """`tf.TensorArray` is a TensorList in a function, and a TensorArray in a TensorFlow 1 graph."""
    check_v1(function, inputs, dynamic=True)
    check_v1(function, inputs)
    return check_both(function, *inputs)


def test_writing_reading_and_stacking():
    def function(x):
        array = tf.TensorArray(tf.float32, 3, clear_after_read=False).write(2, x[0]).write(0, x[1] * 2).write(1, -x[2])
        return array.stack(), array.read(2), array.size(), array.gather([2, 0]), array.concat()

    in_both_versions(function, X)


def test_unwritten_slots_are_zeros():
    in_both_versions(lambda x: tf.TensorArray(tf.float32, 3, element_shape=[2, 3]).write(1, x[0]).stack(), X)


def test_scattering_out_of_order():
    in_both_versions(lambda x: tf.TensorArray(tf.float32, 5).scatter([3, 0, 4, 1, 2], x).stack(), X)


def test_splitting_into_unequal_parts():
    in_both_versions(lambda x: tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [1, 4]).read(1), X)


def test_a_list_that_grows_in_a_loop():
    def function(x, count):
        def step(i, array):
            return i + 1, array.write(i, x[: i + 1])

        empty = tf.TensorArray(tf.float32, 1, dynamic_size=True, infer_shape=False)
        array = tf.while_loop(lambda i, _: i < count, step, [0, empty])[1]
        return array.concat(), array.size()

    in_both_versions(function, X, np.int32(3))


def test_a_stack_that_grows_in_a_loop_has_its_real_length():
    def function(x, count):
        empty = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        return tf.while_loop(lambda i, _: i < count, lambda i, a: (i + 1, a.write(i, x[i])), [0, empty])[1].stack()

    in_both_versions(function, X, np.int32(3))


def test_map_and_scan_keep_the_length():
    mod = in_both_versions(
        lambda x: [tf.map_fn(tf.sin, x), tf.scan(tf.add, x, reverse=True), tf.foldl(tf.multiply, x)], X
    )
    assert [type_.shape for type_ in mod.outputs.values()] == [(5, 2, 3), (5, 2, 3), (2, 3)]


def test_mapping_over_nothing():
    check_v1(lambda x: tf.map_fn(tf.sin, x), [X[:0]])


def test_pushing_popping_and_resizing():
    def function(x):
        pushed = raw.EmptyTensorList(max_num_elements=-1, **LIST)
        for row in tf.unstack(x):
            pushed = raw.TensorListPushBack(input_handle=pushed, tensor=row)
        popped, last = raw.TensorListPopBack(input_handle=pushed, **LIST)
        lists = [popped, *(raw.TensorListResize(input_handle=pushed, size=size) for size in (2, 7))]
        lists.append(raw.TensorListScatterV2(tensor=x[:2], indices=[3, 0], element_shape=[2, 3], num_elements=-1))
        shape = raw.TensorListElementShape(input_handle=lists[-1], shape_type=tf.int32)
        return [last, shape, *(raw.TensorListStack(input_handle=each, **LIST) for each in lists)]

    check(function, X)
