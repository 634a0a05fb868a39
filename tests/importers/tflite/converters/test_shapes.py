import numpy as np
import pytest

import span
from importers import from_tflite
from tests.support.importing import check_import
from tests.support.matching import sample
from tests.support.tflite_building import apply, build, check, feed
from tests.support.tflite_reference import Reference

X = sample(2, 3, 4, 5)
WIDTHS = [[0, 1], [2, 0], [1, 3], [0, 0]]

CASES = {
    "shape": lambda x: apply("SHAPE", x, out="int64", out_type=4),
    "rank": lambda x: apply("RANK", x, out="int32"),
    "zeros_like": lambda x: apply("ZEROS_LIKE", x),
    "fill": lambda x: apply("FILL", apply("SHAPE", x, out="int32", out_type=2), -1.5, out="float32"),
    "reshape": lambda x: apply("RESHAPE", x, [-1, 10, 3]),
    "reshape by option": lambda x: apply("RESHAPE", x, new_shape=[-1, 15]),
    "expand and squeeze": lambda x: apply("SQUEEZE", apply("EXPAND_DIMS", x, -2), squeeze_dims=[-2]),
    "transpose": lambda x: apply("TRANSPOSE", x, [2, 0, -1, 1]),
    "broadcast_to": lambda x: apply("BROADCAST_TO", x, [3, 2, 3, 4, 5]),
    "tile": lambda x: apply("TILE", x, [2, 1, 3, 1]),
    "concatenation": lambda x: apply("CONCATENATION", x, X[:, :, :1], x, axis=-2),
    "pack": lambda x: apply("PACK", x, -X, values_count=2, axis=-2),
    "unpack": lambda x: apply("UNPACK", x, out=["float32"] * 3, num=3, axis=-3),
    "split": lambda x: apply("SPLIT", -2, x, out=["float32"] * 2, num_splits=2),
    "split_v": lambda x: apply("SPLIT_V", x, [1, -1, 2], 3, out=["float32"] * 3, num_splits=3),
    "reverse": lambda x: apply("REVERSE_V2", x, [1, 2]),
    "pad": lambda x: apply("PAD", x, WIDTHS),
    "padv2": lambda x: apply("PADV2", x, WIDTHS, [-2.5]),
    "reflect": lambda x: apply("MIRROR_PAD", x, WIDTHS, mode="REFLECT"),
    "symmetric": lambda x: apply("MIRROR_PAD", x, WIDTHS, mode="SYMMETRIC"),
    "space_to_batch": lambda x: apply("SPACE_TO_BATCH_ND", x, [2, 3], [[1, 0], [0, 2]]),
    "batch_to_space": lambda x: apply("BATCH_TO_SPACE_ND", x, [1, 2], [[1, 0], [1, 2]]),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("signature", [None, [-1, 3, -1, 5]], ids=["static", "symbolic"])
def test_rearranging(case, signature):
    check(CASES[case](feed(X, signature=signature)))


def test_depth_and_space():
    check(apply("SPACE_TO_DEPTH", feed(sample(2, 4, 6, 3)), block_size=2))
    check(apply("DEPTH_TO_SPACE", feed(sample(2, 3, 5, 18)), block_size=3))


def test_operands_known_only_at_run_time():
    check(apply("PAD", feed(X), feed(np.int32(WIDTHS))))
    check(apply("RESHAPE", feed(X), feed(np.int32([6, -1]))))
    check(apply("SPLIT_V", feed(X), feed(np.int32([-1, 2])), 3, out=["float32"] * 2, num_splits=2))
    check(apply("BROADCAST_ARGS", feed(np.int32([3, 1, 0])), feed(np.int32([2, 1, 5, 1]))))


@pytest.mark.parametrize("bounds", [np.int32([7, -4, -3]), np.float32([0.5, 3, 0.7])])
def test_range(bounds):
    check(apply("RANGE", *map(feed, bounds)))


def test_legacy_reshape_to_a_scalar():
    check(apply("RESHAPE", feed(sample(1, 1)), new_shape=[0]))


def test_squeeze_of_every_axis_needs_their_sizes():
    check(apply("SQUEEZE", feed(sample(1, 3, 1))))
    with pytest.raises(span.UnsupportedOpError, match="give the input's shape"):
        from_tflite(build(apply("SQUEEZE", feed(sample(1, 1), signature=[-1, 1]))))


def test_a_computed_shape_keeps_the_batch_symbol():
    x = feed(X, name="x", signature=[-1, 3, 4, 5])
    batch = apply("STRIDED_SLICE", apply("SHAPE", x, out="int32", out_type=2), [0], [1], [1], shrink_axis_mask=1)
    content = build(apply("RESHAPE", x, apply("PACK", batch, 60, values_count=2)))
    inputs = [sample(7, 3, 4, 5)]
    mod = check_import(lambda **k: from_tflite(content, {"x": ["n", 3, 4, 5]}, **k), inputs, Reference(content)(inputs))
    assert list(map(str, mod.outputs.values())) == ["Tensor[(n, 60), float32]"]
