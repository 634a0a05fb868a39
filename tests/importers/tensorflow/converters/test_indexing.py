import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.tensorflow_graphs import (
    check,
    check_both,
    tf,
)

raw = tf.raw_ops
X = sample(3, 5, 7)


def indices(*shape, below):
    return sample(*shape, low=0, high=below, dtype="int32")


def test_gather():
    check_both(lambda x, i: [tf.gather(x, i, axis=-1), raw.Gather(params=x, indices=i)], X, indices(2, 4, below=3))
    check_both(tf.gather_nd, X, indices(4, 2, below=3), dynamic=[0])


@pytest.mark.parametrize(
    ("axis", "batch_dims", "shape"), [(1, 1, (3, 2)), (2, 1, (3, 2, 4)), (2, 2, (3, 5)), (2, -1, (3, 5, 2))]
)
def test_gather_with_batch_axes(axis, batch_dims, shape):
    check_both(
        lambda x, i: raw.GatherV2(params=x, indices=i, axis=axis, batch_dims=batch_dims), X, indices(*shape, below=5)
    )


def test_scatter():
    at, updates = np.int32([[0, 1], [2, 4], [0, 1], [1, 0]]), sample(4, 7)
    combining = [raw.TensorScatterAdd, raw.TensorScatterSub, raw.TensorScatterMax, raw.TensorScatterMin]
    check_both(lambda x, u: [op(tensor=x, indices=at, updates=u) for op in combining], X, updates)
    check(lambda x, u: tf.tensor_scatter_nd_update(x, at[1:], u[1:]), X, updates)
    check(
        lambda x, u: [tf.scatter_nd(at, u, X.shape), raw.ScatterNdNonAliasingAdd(input=x, indices=at, updates=u)],
        X,
        updates,
    )
    in_place = [raw.InplaceUpdate, raw.InplaceAdd, raw.InplaceSub]
    check(lambda x: [op(x=x * 1, i=[2, 0], v=X[:2] * 3) for op in in_place], X)


def test_where_and_masks():
    check_both(lambda x: [tf.where(x > 0), tf.boolean_mask(x, x[:, :, 0] > 0)], X)


def test_one_hot_leaves_out_what_is_out_of_range():
    check_both(lambda i: [tf.one_hot(i, 4), tf.one_hot(i, 3, 5, -1, axis=0)], np.int32([[0, -1, 3], [2, 7, 1]]))


def test_permutations_and_coordinates():
    check(lambda p: [tf.math.invert_permutation(p), tf.unravel_index(p * 5, [3, 7])], np.int32([2, 0, 3, 1]))


def test_partition_and_stitch():
    check_both(lambda x, p: tf.dynamic_partition(x, p, 4), X, indices(3, 5, below=3))
    check_both(lambda x, y: tf.dynamic_stitch([[4, 0, 2], 1, [[3], [0], [5]]], [x, y, x[:, None] * 2]), X, X[0] * 3)


def test_top_k_keeps_the_earlier_of_equals():
    check_both(lambda x: [tf.math.top_k(x, 3), tf.argsort(x), raw.NthElement(input=x, n=2)], (X * 3).round())
    check(lambda x, k: tf.math.top_k(x, k, index_type=tf.int64), X, np.int32(2))
    check(lambda x, t: tf.math.in_top_k(t, x, 2), (sample(6, 4) * 2).round(), np.int32([0, 1, 2, 3, 9, 0]))


def test_unique_and_difference():
    values = np.int32([4, -1, 4, 2, -1, 4])
    check(lambda x: [tf.unique(x), tf.unique_with_counts(x), raw.ListDiff(x=x, y=[2, 7])], values)
    check(lambda x: raw.UniqueV2(x=x, axis=[1]), np.stack([values, values * 2]))


def test_searching():
    ordered, values = np.float32([[0, 1, 1, 3], [-2, -1, 0, 5]]), np.float32([[1, -4, 9], [0, 0.5, 5]])
    check_both(lambda s, v: [tf.searchsorted(s, v), tf.searchsorted(s, v, "right")], ordered, values)
    check(lambda v: raw.Bucketize(input=v, boundaries=[0, 1, 5]), values)


def test_counting():
    values, weights = indices(3, 7, below=6), sample(3, 7)
    check(lambda v, w: [tf.math.bincount(v), tf.math.bincount(v, w, maxlength=4)], values, weights)
    check(
        lambda v, w: [tf.math.bincount(v, w, axis=-1), tf.math.bincount(v, axis=-1, binary_output=True)],
        values,
        weights,
    )
