import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.tflite_building import apply, check, feed

X = sample(5, 3, 4, low=-3, high=4)


@pytest.mark.parametrize("op_type", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"])
@pytest.mark.parametrize(("axes", "keep_dims"), [([0, -1, 2], False), (1, True), (np.int32([]), False)])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_reductions(op_type, axes, keep_dims, dtype):
    check(apply(op_type, feed(X.astype(dtype)), axes, keep_dims=keep_dims))


def test_any_and_all():
    check([apply(op_type, feed(X > 0), [1]) for op_type in ("REDUCE_ANY", "REDUCE_ALL")])


@pytest.mark.parametrize("op_type", ["ARG_MAX", "ARG_MIN"])
@pytest.mark.parametrize(("dtype", "code"), [("int32", 2), ("int64", 4)])
def test_the_first_extreme_wins(op_type, dtype, code):
    check(apply(op_type, feed(np.round(X)), [-2], out=dtype, output_type=code))


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_cumsum(exclusive, reverse):
    check(apply("CUMSUM", feed(X), -2, exclusive=exclusive, reverse=reverse))


def test_segments():
    check(apply("SEGMENT_SUM", feed(X), feed(np.int32([0, 0, 1, 2, 2]))), kernels="optimized")
    ids = feed(np.int32([3, 0, -1, 3, 1]))
    check([apply(f"UNSORTED_SEGMENT_{name}", feed(X), ids, 5) for name in ("SUM", "PROD")])
    check([apply(f"UNSORTED_SEGMENT_{name}", feed(X.astype("int32")), ids, 5) for name in ("MAX", "MIN")])


def test_top_k_with_ties():
    check(apply("TOPK_V2", feed(np.round(X)), 3, out=["float32", "int32"]))


def test_unique():
    check(apply("UNIQUE", feed(np.round(X).reshape(-1) + 9), out=["float32", "int64"], idx_out_type=4))
