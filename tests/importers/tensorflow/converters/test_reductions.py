import numpy as np
import pytest

import span
from importers import from_tensorflow
from tests.support.importing import check_import
from tests.support.matching import sample
from tests.support.tensorflow_graphs import (
    check,
    check_both,
    tf,
    trace,
)

raw = tf.raw_ops
X = sample(3, 5, 7)


@pytest.mark.parametrize(("axes", "keep"), [(None, False), ([-1, 0], True), (1, False), ([], False)])
def test_reductions(axes, keep):
    numeric = [
        tf.reduce_sum,
        tf.reduce_mean,
        tf.reduce_max,
        tf.reduce_min,
        tf.reduce_prod,
        tf.math.reduce_euclidean_norm,
    ]
    check_both(
        lambda x: (
            [op(x * 3, axes, keep) for op in numeric]
            + [op(x > 0.7, axes, keep) for op in (tf.reduce_any, tf.reduce_all)]
        ),
        X,
    )


def test_an_integer_mean_truncates():
    check(lambda x: tf.reduce_mean(x, 1), np.int32([[1, 2], [-1, -2]]))


def test_axes_that_are_fed_are_refused_until_they_are_fixed():
    function = trace(lambda x, axis: tf.reduce_sum(x, axis), X, np.int32(1))
    with pytest.raises(span.UnsupportedOpError, match="constants="):
        from_tensorflow(function)
    check_import(lambda **options: from_tensorflow(function, constants={"axis": 1}, **options), [X], [X.sum(1)])


def test_positions_and_norms():
    check_both(lambda x: [tf.argmax(x, -1), tf.argmin(x, 1, tf.int32), tf.nn.l2_loss(x)], (X * 2).round())


def test_running_totals():
    flags = [(False, False), (True, False), (False, True), (True, True)]
    check_both(lambda x: [op(x, 1, *flag) for op in (tf.cumsum, tf.math.cumprod) for flag in flags], X)


def test_sorted_segments_fill_gaps():
    names = ["sum", "mean", "max", "min", "prod"]
    check_both(
        lambda x, i: [getattr(tf.math, f"segment_{name}")(x, i) for name in names], X[0], np.int32([0, 0, 2, 4, 4])
    )


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_unsorted_segments_drop_negative_ids(dtype):
    ids = sample(3, 5, low=-2, high=3, dtype="int32")
    reductions = [getattr(tf.math, f"unsorted_segment_{name}") for name in ("sum", "max", "min", "prod")]
    for reduction in reductions:
        check(
            lambda x, i, reduction=reduction: reduction(x, i, 4),
            (X * 4).astype(dtype),
            ids,
            dynamic=True,
            tolerance=1e-6,
        )


def test_sparse_segments():
    reductions = [tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n]
    check_both(lambda x: [op(x, [2, 0, 2, 1], [0, 0, 2, 2], count) for op in reductions for count in (None, 4)], X)


SPARSE = np.int64([[0, 1], [0, 3], [2, 0], [4, 2]]), np.int64([2, 0, 1, 2])


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_sparse_embedding_with_empty_rows(combiner):
    def function(table, indices, ids):
        return tf.nn.safe_embedding_lookup_sparse(table, tf.SparseTensor(indices, ids, [6, 4]), combiner=combiner)

    check(function, X[:, 0], *SPARSE)


def test_sparse_tensors():
    def function(indices, values, dense):
        sparse = tf.SparseTensor(indices, values, [5, 4])
        turned = tf.sparse.reshape(tf.sparse.transpose(sparse), [-1, 10])
        product = tf.sparse.sparse_dense_matmul(sparse, dense, adjoint_a=True)
        return tf.sparse.to_dense(turned, -1.0), product, tf.sparse.add(sparse, dense[:, :4])

    check(function, SPARSE[0], sample(4), X[0])
    check(lambda i, v: raw.SparseFillEmptyRows(indices=i[::-1], values=v, dense_shape=[6, 4], default_value=9), *SPARSE)
