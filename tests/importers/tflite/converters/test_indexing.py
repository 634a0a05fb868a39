import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.tflite_building import apply, check, constant, feed, packed

X = sample(3, 4, 5)
IDS = np.int32([2, 0, 2, 1])


def test_slice():
    check(apply("SLICE", feed(X), [1, 0, 2], [-1, 3, 2]))
    check(apply("SLICE", feed(X), feed(np.int32([1, 0, 2])), [-1, 3, 2]))


@pytest.mark.parametrize(
    ("bounds", "options"),
    [
        (([0, 0], [0, 0], [1, -1]), {"ellipsis_mask": 1, "begin_mask": 2, "end_mask": 2}),
        (([1, -1, 0], [2, 0, 9], [1, -2, 2]), {"shrink_axis_mask": 1}),
        (([0, 0, 1], [2, 0, 3], [1, 1, 1]), {"new_axis_mask": 2}),
        (([1, 1, 2], [2, 2, 1], [1, 1, 1]), {"offset": True}),
        (([-1], [0], [1]), {"shrink_axis_mask": 1}),
    ],
)
def test_strided_slice(bounds, options):
    check(apply("STRIDED_SLICE", feed(X), *bounds, **options))


@pytest.mark.parametrize("starts", [[1, 0, 2], [5, 1, -3]])
def test_dynamic_update_slice_clamps_and_stays_static(starts):
    mod = check(apply("DYNAMIC_UPDATE_SLICE", feed(X), feed(sample(1, 4, 2)), feed(np.int32(starts))))
    assert mod.main.body.shape == X.shape


@pytest.mark.parametrize(("axis", "batch_dims"), [(0, 0), (-1, 0), (2, 1), (1, -1)])
def test_gather(axis, batch_dims):
    check(apply("GATHER", feed(X), feed(np.int64([[0, 2], [1, 1], [2, 0]])), axis=axis, batch_dims=batch_dims))


def test_gather_and_scatter_nd():
    coordinates = feed(np.int32([[2, 3], [0, 1], [2, 3]]))
    check(apply("GATHER_ND", feed(X), coordinates))
    check(apply("SCATTER_ND", coordinates, feed(sample(3, 5)), [3, 4, 5], out="float32"))


def test_strings():
    check(apply("GATHER", np.array(["a", "", "word"]), feed(IDS)))


@pytest.mark.parametrize("scales", [0.1, [0.1, 0.02, 0.3]])
def test_embedding_lookup(scales):
    values = sample(3, 6, dtype="int8", low=-8, high=8)
    for table in (sample(3, 6), constant(values, (scales, 0)), packed(values, 4, (scales, 0))):
        check(apply("EMBEDDING_LOOKUP", feed(IDS), table, out="float32"))


def test_hashtable_lookup():
    check(apply("HASHTABLE_LOOKUP", feed(np.int32([7, -1, 3, 9])), [-1, 7, 9], X[:, 0], out=["float32", "uint8"]))


@pytest.mark.parametrize(
    ("indices", "shape", "values"), [([[0, 2], [1, 0]], [2, 3], [1.5, 2.5]), ([1, 3], [5], 4.0), (2, [3], 4.0)]
)
def test_sparse_to_dense(indices, shape, values):
    check(apply("SPARSE_TO_DENSE", feed(np.int32(indices)), shape, values, -1.0, out="float32"))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot(axis):
    check(apply("ONE_HOT", feed(np.int32([[0, -1, 2], [5, 3, 1]])), 4, 2.5, -1.0, out="float32", axis=axis))


def test_where():
    check(apply("WHERE", feed(X > 0), out="int64"))


def test_reverse_sequence():
    check(apply("REVERSE_SEQUENCE", feed(X), feed(np.int32([5, 0, 2])), seq_dim=2, batch_dim=0))


def test_diagonals():
    check(apply("MATRIX_DIAG", feed(X)))
    check(apply("MATRIX_SET_DIAG", feed(X), feed(sample(3, 4))))


@pytest.mark.parametrize("scales", [0.1, [0.1, 0.02, 0.3]])
def test_a_quantised_embedding_may_give_float16(scales):
    values = sample(3, 6, dtype="int8", low=-8, high=8)
    for table in (constant(values, (scales, 0)), packed(values, 4, (scales, 0))):
        check(apply("EMBEDDING_LOOKUP", feed(IDS), table, out="float16"), tolerance=0)
