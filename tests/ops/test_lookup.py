import numpy as np
import pytest

from span.ops.lookup import position_in
from tests.support.op_checks import check_op


@pytest.mark.parametrize(
    ("x", "keys", "expected"),
    [
        (np.array([[7, -1, 3], [99, 5, -9]]), np.array([5, 7, -1, 7]), [[3, 2, -1], [-1, 0, -1]]),
        (np.array([np.nan, 0.5, 9], "float32"), np.array([np.nan, 0.5], "float32"), [0, 1, -1]),
        (np.array(["b", "z"], object), np.array(["b", "a", "b"], object), [2, -1]),
        (np.array([1, 2]), np.array([], "int64"), [-1, -1]),
    ],
)
def test_the_last_equal_key_wins(x, keys, expected):
    check_op(position_in, [x, keys], np.array(expected))
