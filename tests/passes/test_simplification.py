import numpy as np
import pytest

import span
from span import ops
from span.passes import simplify
from tests.support.rewrites import check_pass, module, op_names, tensor

CASES = {
    "neutral elements": (lambda x: ops.power((0.0 + x - 0.0) * span.const(np.ones(4, "float32")) / 1.0, 1.0), []),
    "a neutral element that broadcasts": (lambda x: x + span.const(np.zeros((2, 1, 1, 1), "float32")), ["add"]),
    "zero minus": (lambda x: 0.0 - x, ["subtract"]),
    "times zero, which keeps NaN": (lambda x: x * 0.0, ["multiply"]),
    "rounding by a large number": (lambda x: x + 2.0**23 - 2.0**23, ["add", "subtract"]),
    "inverses": (lambda x: ops.relu(ops.relu(ops.negative(-x))), ["relu"]),
    "known choice": (lambda x: ops.where(span.const(False), ops.exp(x), x), []),
    "widening and back": (lambda x: ops.cast(ops.cast(x, "float64"), "float32"), []),
    "narrowing and back": (lambda x: ops.cast(ops.cast(x, "float16"), "float32"), ["cast", "cast"]),
    "truncating and back": (lambda x: ops.cast(ops.cast(x, "int64"), "float32"), ["cast", "cast"]),
    "reshapes that cancel": (lambda x: ops.squeeze(ops.expand_dims(x, axes=[1]), axes=[1]), []),
    "reshapes that join": (lambda x: ops.expand_dims(ops.reshape(x, [-1, 12]), axes=[0]), ["reshape"]),
    "computed shape": (lambda x: ops.reshape(x, [ops.size(x, 0), 12]), ["reshape"]),
    "whole slice": (lambda x: ops.slice_axis(x, 0), []),
    "reversal": (lambda x: ops.flip(x, [1]), ["slice"]),
    "shift by padding": (lambda x: ops.pad(x, [0, 1, 0], [0, -1, 0]), ["pad"]),
    "no padding": (lambda x: ops.tile(ops.pad(x, [0] * 3, [0] * 3), [1, 1, 1]), []),
    "empty part": (lambda x: ops.concat([x, ops.slice_axis(x, 1, 0, 0)], 1), []),
    "one part": (lambda x: ops.split(x, [3], 1)[0], []),
    "one size of a reordered shape": (
        lambda x: ops.select(ops.gather(ops.shape_of(x), span.const([2, 0]), axis=0), 0, -1),
        ["dim"],
    ),
    "element of a stack": (lambda x: ops.select(ops.stack([x, ops.exp(x)], 1), 1, -1), ["exp"]),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("batch", [0, 2])
def test_identities(case, batch):
    build, expected = CASES[case]
    inputs = [np.linspace(-3, 3, batch * 12, dtype="float32").reshape(batch, 3, 4)]
    assert op_names(check_pass(simplify, module(build(tensor("x", "batch", 3, 4))), inputs)) == expected


def test_two_unknown_sizes_are_not_taken_for_equal():
    mod = module(ops.slice_axis(ops.nonzero(tensor("x", 5)), 0, 1))
    assert simplify(mod) is mod
