import numpy as np
import pytest

import span
from importers import from_tensorflow
from tests.support.matching import sample
from tests.support.tensorflow_graphs import (
    check,
    check_both,
    tf,
    trace,
)

raw = tf.raw_ops
X = sample(2, 3, 5)


def test_products():
    check_both(lambda a, b: [a @ b, tf.matmul(b, a, True, True), tf.matmul(a, b, a_is_sparse=True)], X[0], sample(5, 7))
    check_both(lambda a, b: [a @ b, tf.matmul(b, a, adjoint_a=True, adjoint_b=True)], X, sample(4, 1, 5, 7))
    check(lambda z: tf.matmul(z, z, adjoint_b=True), (X + 1j * X[::-1]).astype("complex64"))
    check(lambda a: tf.matmul(a, a, transpose_b=True, output_type=tf.int32), (X * 120).astype("int8"))


def test_einsum_and_cross():
    check_both(lambda a, b: [tf.einsum("bij,jkl->bikl", a, b), tf.einsum("...ij->...j", a)], X, sample(5, 2, 3))
    check(tf.linalg.cross, sample(5, 3), sample(5, 3, seed=1))


def test_bands():
    check_both(lambda x: [tf.linalg.band_part(x, *band) for band in ((-1, 0), (1, 2), (0, -1), (-1, -1))], X)
    check(lambda x: [tf.linalg.band_part(x, -1, 0), raw.MatrixDiag(diagonal=x)], X > 0)
    check(tf.linalg.band_part, X, np.int32(-1), np.int32(1))


@pytest.mark.parametrize("k", [0, 1, -2])
def test_diagonals(k):
    def function(x):
        part = tf.linalg.diag_part(x, k=k)
        wide = tf.linalg.diag(part, k=k, num_cols=7, padding_value=9)
        return part, tf.linalg.diag(part, k=k), wide, tf.linalg.set_diag(x, -part, k=k)

    check_both(function, X)


def test_diagonals_of_whole_tensors():
    check_both(lambda x: tf.linalg.tensor_diag_part(tf.linalg.tensor_diag(x) + 1), X[0])
    check(lambda x: [raw.MatrixDiag(diagonal=x), raw.MatrixDiagPart(input=x), tf.eye(tf.shape(x)[1], 4)], X)


def test_solving_and_factoring():
    def function(x, right):
        symmetric = tf.matmul(x, x, transpose_b=True)
        solved = [
            tf.linalg.solve(x, right, True),
            tf.linalg.triangular_solve(x, right),
            tf.linalg.triangular_solve(x, right, False, True),
        ]
        factored = [
            tf.linalg.cholesky(symmetric),
            tf.linalg.svd(right, compute_uv=False),
            tf.linalg.eigvalsh(symmetric),
        ]
        return [tf.linalg.det(x), tf.linalg.inv(x), *solved, *factored]

    check(function, sample(2, 3, 3) + 2 * np.eye(3, dtype="f"), X)


def test_singular_vectors_are_refused():
    with pytest.raises(span.UnsupportedOpError, match="result 1 is not supported"):
        from_tensorflow(trace(lambda x: -tf.linalg.svd(x)[1], X))
