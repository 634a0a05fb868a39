import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.matching import sample
from tests.support.tensorflow_graphs import (
    check,
    check_both,
    tf,
)

raw = tf.raw_ops
X = sample(3, 5, 7)
PROPERTY = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def test_slice_with_sentinel_sizes():
    check_both(lambda x: tf.slice(x, [0, 1], [-1, -1]), sample(2, 4))
    check(tf.slice, X, np.int32([1, 0, 2]), np.int32([-1, 3, 4]))


def test_a_slice_of_constant_size_from_a_computed_start_keeps_its_shape():
    mod = check(lambda x, at: tf.slice(x, [at, 0, 2], [1, -1, 3]), X, np.int32(2))
    assert mod.outputs["Identity"].shape == (1, 5, 3)


def test_masks_with_a_negative_stride():
    check_both(lambda x: x[..., ::-1], sample(1, 13, 13, 3, 2))


@st.composite
def subscripts(draw):
    shape = draw(st.lists(st.integers(1, 4), max_size=4))
    items = draw(st.lists(st.sampled_from(["slice", "slice", "index", "new"]), max_size=5))
    items = [item for at, item in enumerate(items) if item == "new" or at + 1 - items[:at].count("new") <= len(shape)]
    if not items or draw(st.booleans()):
        items.insert(draw(st.integers(0, len(items))), "ellipsis")
    bounds, bits = st.integers(-6, 6), st.integers(0, 2 ** len(items) - 1)
    begin = [draw(st.sampled_from([0, -1]) if item == "index" else bounds) for item in items]
    strides = [1 if item == "index" else draw(st.sampled_from([1, 1, 2, 3, -1, -2])) for item in items]

    def mask(kind):
        return sum(1 << at for at, item in enumerate(items) if item == kind)

    masks = {"begin_mask": draw(bits), "end_mask": draw(bits), "ellipsis_mask": mask("ellipsis")}
    # A new axis or an ellipsis wins over a shrink at the same place.
    masks |= {"new_axis_mask": mask("new"), "shrink_axis_mask": mask("index") | (draw(bits) & ~mask("slice"))}
    return shape, np.int32([begin, [draw(bounds) for _ in items], strides]), masks


@PROPERTY
@given(subscripts(), st.booleans(), st.booleans())
def test_strided_slice(subscript, dynamic, computed):
    shape, vectors, masks = subscript

    def function(x, fed):
        begin, end, strides = tf.unstack(tf.reshape(fed, vectors.shape)) if computed else vectors
        return raw.StridedSlice(input=x, begin=begin, end=end, strides=strides, **masks)

    check(function, sample(*shape), vectors, dynamic=dynamic)


@settings(PROPERTY, max_examples=30)
@given(
    st.data(),
    st.lists(st.integers(1, 4), min_size=1, max_size=3),
    st.sampled_from(["CONSTANT", "REFLECT", "SYMMETRIC"]),
)
def test_padding(data, shape, mode):
    limits = [{"CONSTANT": 5, "REFLECT": size - 1, "SYMMETRIC": size}[mode] for size in shape]
    widths = [[data.draw(st.integers(0, limit)) for _ in range(2)] for limit in limits]
    value = data.draw(st.sampled_from([0, -2.5]))
    check(lambda x: tf.pad(x, widths, mode, value), sample(*shape), dynamic=data.draw(st.booleans()))


def test_padding_by_computed_widths():
    check(tf.pad, X, np.int32([[0, 1], [2, 0], [1, 3]]))


def test_updating_a_strided_slice():
    def function(x, y):
        return raw.TensorStridedSliceUpdate(
            input=x, begin=[1, -1], end=[0, 0], strides=[1, -2], value=y, shrink_axis_mask=1
        )

    check_both(function, X, sample(2, 7))


def test_splitting():
    check_both(lambda x: [tf.split(x, 5, 1), tf.split(x, [2, -1, 1], -1), tf.split(x, [1, 2]), tf.unstack(x, 3)], X)
    check(lambda x, lengths: tf.split(x, lengths, 2, 3), X, np.int32([2, -1, 1]))


def test_reversing_and_rolling():
    check_both(lambda x: [tf.reverse(x, [0, -1]), raw.Reverse(tensor=x, dims=[False, True, True])], X)
    check_both(lambda x: [tf.roll(x, 2, 1), tf.roll(x, [-9, 1, 3], [2, 0, 2])], X)
    check_both(lambda x, n: tf.reverse_sequence(x, n, seq_axis=0, batch_axis=1), X, np.int32([3, 0, 1, 2, 3]))
