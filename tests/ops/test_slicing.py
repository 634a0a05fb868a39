import itertools

import numpy as np
import pytest

import span
from span import ops
from span.ir.dims import UNKNOWN, substitute
from span.ops.slicing import BEFORE_START, END
from tests.support.matching import sample
from tests.support.op_checks import check_op


def test_a_slices_symbolic_length_is_pythons_for_every_size():
    x = span.var("x", ["n"])
    bounds = [BEFORE_START, -5, -2, -1, 0, 1, 3, END]
    for start, stop, step in itertools.product(bounds, bounds, [-3, -1, 1, 2]):
        [length] = ops.slice_axis(x, 0, start, stop, step).shape
        assert length is not UNKNOWN
        for n in range(8):
            assert substitute(length, {"n": n}) == len(range(n)[start:stop:step]), (start, stop, step, n)


def test_a_whole_or_reversed_axis_keeps_its_symbol():
    x = span.var("x", ["n", 3])
    assert ops.flip(x, [0]).shape == ops.slice_axis(x, 0, 0, 2**31 - 1).shape == ("n", 3)


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "edge", "wrap"])
def test_pad_and_crop(mode):
    x = sample(3, 5)
    check_op(lambda x: ops.pad(x, [2, 1], [0, -2], mode=mode), [x], np.pad(x, [(2, 0), (1, 0)], mode)[:, :-2])


def test_rearranging_ops():
    x = sample(4, 3, 5)
    check_op(lambda x: ops.split(x, 2), [x], np.split(x, 2))
    check_op(lambda x: ops.tile(x, [2, 1, 3]), [x], np.tile(x, [2, 1, 3]))
    check_op(lambda x: ops.stack([x, -x], -1), [x], np.stack([x, -x], -1))
    check_op(lambda x: ops.squeeze(ops.expand_dims(x, axes=[-1, 1]), axes=[1]), [x], x[..., None])
    check_op(
        lambda x: ops.reshape(ops.move_axis(x, 0, -1), [ops.size(x, 1), -1]), [x], np.moveaxis(x, 0, -1).reshape(3, -1)
    )


def test_an_empty_tensor_reshapes_with_a_free_size():
    check_op(lambda x: ops.reshape(x, [0, -1]), [sample(0, 3, 2)], sample(0, 6))


@pytest.mark.parametrize("bounds", [(0, 5, 1), (7, -2, -3), (3, 3, 1), (4, 1, 2), (0.5, 2.0, 0.4)])
def test_arange(bounds):
    dtype = "float32" if isinstance(bounds[0], float) else "int32"
    check_op(ops.arange, [np.array(bound, dtype) for bound in bounds], np.arange(*bounds, dtype=dtype))
