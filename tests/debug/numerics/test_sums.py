import numpy as np
import pytest

import span
from span import ops
from span.debug.calls import whole_kernel
from span.debug.numerics.sums import inner_sum

ROW = np.float32([[300, -300] * 256])
IMAGE = np.full((1, 2, 16, 16), 300, "float32")


@pytest.mark.parametrize(
    ("build", "operands", "peak"),
    [
        (lambda x: ops.reduce_mean(x, axes=[1]), [ROW], 300 * 256),
        (lambda x: ops.layer_norm(x, axes=[1], epsilon=1e-5), [ROW], 300**2 * 512),
        (lambda x: ops.avg_pool(x, window=16), [IMAGE], 300 * 256),
        (ops.matmul, [ROW, np.ones((512, 1), "float32")], 300 * 256),
        (ops.attention, [ROW, ROW / 300, ROW], 300 * 512),
    ],
    ids=["mean", "norm", "pool", "product", "attention"],
)
def test_a_sum_is_found_that_no_result_shows(build, operands, peak):
    call = build(*(span.var(f"x{at}", x.shape) for at, x in enumerate(operands)))
    result, peaks = whole_kernel(call)(*operands), [float(np.abs(x).max()) for x in operands]
    assert np.abs(result).max() <= 300
    assert inner_sum(call, operands, peaks, result, 65504).peak == pytest.approx(peak)
    assert inner_sum(call, operands, peaks, result, 1.01 * peak) is None
