import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import span
from span import ops
from tests.support.matching import sample
from tests.support.op_checks import check_op


def ints(*values):
    return np.array(values, "int32")


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (ops.divide, [3, -3, -3, 3, 0]),
        (ops.floor_divide, [3, -4, -4, 3, 0]),
        (ops.fmod, [1, -1, 1, -1, 0]),
        (ops.mod, [1, 1, -1, -1, 0]),
    ],
)
def test_integer_division_is_defined_for_every_sign_and_for_zero(op, expected):
    check_op(op, [ints(7, -7, 7, -7, 7), ints(2, 2, -2, -2, 0)], ints(*expected))


def test_negative_integer_powers_truncate():
    check_op(ops.power, [ints(2, 1, -1, -1, 3), ints(-1, -5, -3, -2, 3)], ints(0, 1, -1, 1, 27))


def test_a_shift_by_the_width_or_more_shifts_everything_out():
    check_op(ops.shift_left, [ints(1, -1), ints(32, 40)], ints(0, 0))
    check_op(ops.shift_right, [ints(5, -5), ints(32, 40)], ints(0, -1))


@pytest.mark.parametrize(
    ("build", "reference"),
    [
        (ops.relu, F.relu),
        (ops.sigmoid, torch.sigmoid),
        (ops.silu, F.silu),
        (ops.softplus, F.softplus),
        (ops.hard_swish, F.hardswish),
        (ops.gelu, F.gelu),
        (ops.erf, torch.erf),
        (lambda x: ops.gelu(x, approximate=True), lambda x: F.gelu(x, approximate="tanh")),
        (lambda x: ops.elu(x, alpha=0.7), lambda x: F.elu(x, 0.7)),
        (lambda x: ops.leaky_relu(x, alpha=0.2), lambda x: F.leaky_relu(x, 0.2)),
        (lambda x: ops.hard_sigmoid(x, alpha=1 / 6, beta=0.5), F.hardsigmoid),
        (lambda x: ops.clip(x, -1.0, 2.5), lambda x: x.clamp(-1, 2.5)),
        (lambda x: ops.softmax(x, axis=0), lambda x: x.softmax(0)),
        (lambda x: ops.log_softmax(x, axis=-1), lambda x: x.log_softmax(-1)),
    ],
)
@pytest.mark.parametrize("largest", [4, 200])
def test_activations(build, reference, largest):
    x = sample(3, 7, low=-largest, high=largest)
    check_op(build, [x], reference(torch.from_numpy(x)).numpy())


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_summed_in_float32(dtype):
    mod = span.Module.from_expr(ops.reduce_sum(span.var("x", [4096, 2], dtype), axes=[0]))
    [total] = span.run(mod, [np.ones((4096, 2), dtype)])
    assert total.dtype == dtype and total.astype("float32").tolist() == [4096, 4096]
