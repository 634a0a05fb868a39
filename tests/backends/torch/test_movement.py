"""Shapes, slices, padding, indexing and sequences."""

import itertools

import numpy as np
import pytest

import span
from span import ops
from span.ops.slicing import BEFORE_START, END
from tests.support.like_numpy import check_like_numpy, edge_values, whole_numbers
from tests.support.matching import sample


def rearranged(x):
    return [
        ops.reshape(x, [-1, ops.size(x, 0)]),
        ops.squeeze(x, axes=[1]),
        ops.squeeze(x, axes=[]),
        ops.expand_dims(x, axes=[0, -1]),
        ops.reshape(ops.transpose(x, perm=[2, 0, 1]), [-1]),
        ops.broadcast_to(x, [2, ops.size(x, 0), 4, ops.size(x, 2)]),
        ops.tile(x, [2, 3, 0]),
        ops.concat([x, x], 2),
        ops.stack([x, x], 1),
        *ops.split(x, [2, 0, ops.size(x, 2) - 2], 2),
        ops.flip(x, [0, 2]),
        ops.pad(x, [1, 0, -1], [0, 2, 1]),
        ops.shape_of(x),
        ops.iota(ops.size(x, 2) * 20),
    ]


@pytest.mark.parametrize("symbolic", [False, True])
def test_shapes(on_torch, symbolic):
    check_like_numpy(on_torch, rearranged, sample(3, 1, 5), symbolic=symbolic, tolerance=0)


@pytest.mark.parametrize("dtype", ["bool", "int4", "uint16", "uint64", "bfloat16", "float8_e5m2", "complex64"])
def test_any_dtype_moves(on_torch, dtype):
    check_like_numpy(on_torch, rearranged, np.resize(edge_values(dtype), (3, 1, 5)), tolerance=0)


def test_reshape_of_nothing_with_an_open_size(on_torch):
    check_like_numpy(on_torch, lambda x: ops.reshape(x, [0, -1]), sample(0, 3, 5))


def test_slices(on_torch):
    bounds = [BEFORE_START, -9, -2, 0, 3, 7, END]
    cases = list(itertools.product(bounds, bounds, [1, 2, -1, -3, END, BEFORE_START]))
    check_like_numpy(on_torch, lambda x: [ops.slice_axis(x, 1, *case) for case in cases], sample(2, 7), tolerance=0)


def test_sizes_that_are_inputs(on_torch):
    def build(x, starts, count):
        return [ops.slice(x, starts, [END, -1]), ops.pad(x, starts, starts), *ops.top_k(x, count)]

    check_like_numpy(on_torch, build, sample(5, 7), np.array([1, 2]), np.array(3))


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "edge", "wrap"])
def test_pad(on_torch, mode):
    widths = [([0, 1, 2], [3, 0, 1]), ([2, 8, 0], [0, 13, 11]), ([0, -1, 4], [0, 2, -6])]
    check_like_numpy(
        on_torch, lambda x: [ops.pad(x, *pair, mode=mode) for pair in widths], sample(1, 3, 5), tolerance=0
    )


def test_pad_values(on_torch):
    x, value = whole_numbers(2, 3), np.array(2**62 + 1)
    check_like_numpy(on_torch, lambda x, v: [ops.pad(x, [1, 0], [0, 2], fill) for fill in (v, 2**62 + 3)], x, value)
    for dtype in ("float32", "bfloat16", "float8_e5m2", "complex64"):
        x, value = sample(2, 3, dtype=dtype), sample(dtype=dtype)
        check_like_numpy(on_torch, lambda x, v: [ops.pad(x, [1, 0], [0, 2], fill) for fill in (v, 1.5)], x, value)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
@pytest.mark.parametrize("shape", [(), (0,), (4,), (2, 3)])
def test_gather(on_torch, shape, dtype):
    indices = whole_numbers(*shape, dtype=dtype, low=0 if dtype == "uint8" else -3, high=2)

    def build(x, given):
        return [ops.gather(x, at, axis=axis) for axis in range(3) for at in (given, span.const(indices))]

    check_like_numpy(on_torch, build, sample(3, 5, 7), indices, tolerance=0)


@pytest.mark.parametrize(("shape", "batch_dims"), [((2,), 0), ((4, 3), 0), ((4, 0), 0), ((3, 2, 1), 1), ((3, 5, 1), 2)])
def test_gather_nd(on_torch, shape, batch_dims):
    indices = whole_numbers(*shape, dtype="int32", low=-3, high=2)
    check_like_numpy(on_torch, lambda x, i: ops.gather_nd(x, i, batch_dims=batch_dims), sample(3, 5, 7), indices)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("combine", ["replace", "add", "multiply", "max", "min"])
def test_scatters_with_repeated_positions(on_torch, combine, dtype):
    def values(*shape):
        return sample(*shape, low=-3, high=3, dtype=dtype)

    def by_element(x, indices, updates):
        return [
            ops.scatter_elements(x, indices, updates, axis=1, combine=combine),
            ops.gather_elements(x, indices, axis=1),
        ]

    check_like_numpy(on_torch, by_element, values(3, 5, 7), whole_numbers(2, 9, 6, low=-5, high=4), values(2, 9, 6))
    for shape in [(2,), (30, 2), (2, 4, 1), (9, 3), (2, 0), (0, 1)]:
        indices, updates = whole_numbers(*shape, low=-3, high=2), values(*shape[:-1], *(3, 5, 7)[shape[-1] :])
        check_like_numpy(
            on_torch, lambda *args: ops.scatter_nd(*args, combine=combine), values(3, 5, 7), indices, updates
        )


def test_results_whose_size_depends_on_the_data(on_torch):
    def build(x, boxes, scores):
        kept = ops.non_max_suppression(boxes, scores, span.const(5), span.const(0.2), span.const(-0.5))
        groups = ops.unique(x, sorted=False)
        return [ops.nonzero(x), ops.gather(x, span.TupleGetItem(groups, 0), axis=0), ops.gather(boxes, kept, axis=0)]

    check_like_numpy(on_torch, build, whole_numbers(9, 2, low=0, high=2), sample(11, 4), sample(11), tolerance=0)


def test_sequences_and_optionals(on_torch):
    def build(x, position):
        rows = ops.sequence_split(x, axis=0)
        changed = ops.sequence_insert(ops.sequence_erase(rows, position), -ops.sequence_at(rows, position))
        sparse = ops.sequence_set(ops.sequence_reserve(span.const(3), dtype="float32"), x, position)
        return [
            changed,
            ops.sequence_length(changed),
            ops.sequence_split(x, span.const([1, 4]), axis=1),
            ops.sequence_concat(ops.sequence(x, span.const(sample(1, 5))), axis=0),
            ops.sequence_concat(sparse, axis=-1, new_axis=True),
            ops.sequence_at(sparse, span.const(0)),
            ops.optional_value(ops.optional_some(x)),
            ops.optional_has_value(ops.optional_some(rows)),
            ops.optional_none(type=x.type),
        ]

    check_like_numpy(on_torch, build, sample(3, 5), np.array(-2), tolerance=0)
