import itertools

import numpy as np
import pytest

import span
from span import ops
from span.ir.expr import unpack
from span.ops.slicing import BEFORE_START, END
from span.ops.strings import string_concat
from tests.support.matching import assert_matches, sample

pytest.importorskip("onnxruntime")
from tests.support.exporting import check_export, module_of

DTYPES = ["float32", "float16", "bfloat16", "int16", "uint64", "bool", "int4"]


def data(*shape, dtype="float32"):
    return sample(*shape, low=-7 if "u" not in dtype else 0, high=7).round().astype(span.TensorType((), dtype).dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_rearranging(dtype):
    def build(x):
        return [
            ops.reshape(x, [ops.size(x, 1), -1]),
            ops.transpose(x, perm=[2, 0, 1]),
            ops.squeeze(ops.expand_dims(x, axes=[0, 2]), axes=[2]),
            ops.broadcast_to(x, [2, *ops.sizes(x)]),
            ops.tile(x, [2, 1, 3]),
            ops.stack([x, x], 1),
            *ops.split(x, [1, ops.size(x, 2) - 1], 2),
            ops.pad(x, [0, 1, -1], [2, 0, 1]),
            ops.shape_of(x),
            ops.iota(ops.size(x, 1) - 4),
            ops.gather(x, span.const([[-1, 0]], "int8"), axis=1),
        ]

    check_export(build, data(2, 3, 5, dtype=dtype), tolerance=0)


def test_a_zero_in_a_shape_means_zero():
    check_export(lambda x, shape: ops.reshape(x, shape), data(3, 0), np.array([0, 5]))


BOUNDS = [BEFORE_START, -9, -5, -1, 0, 2, 5, 9, 2**31 - 1, END]


@pytest.mark.parametrize("step", [-2, -1, 1, 3])
def test_slices_are_pythons(step):
    pairs = list(itertools.product(BOUNDS, BOUNDS))
    check_export(lambda x: [ops.slice_axis(x, 1, start, stop, step) for start, stop in pairs], data(2, 5))
    bounds = [np.array([0])] * 3
    mod = module_of(lambda x, *bounds: ops.slice(x, *bounds, axes=[1]), [data(2, 5), *bounds], symbolic=True)
    function = span.create_executor("vm", mod, target="onnxruntime").evaluate()
    for (start, stop), x in itertools.product(pairs, [data(2, 5), data(2, 0)]):
        assert_matches(function(x, [start], [stop], [step]), x[:, start:stop:step], 0)


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "wrap"])
def test_padding_modes(mode):
    x = data(3, 5)
    check_export(lambda x: [ops.pad(x, [2, 0], [1, 3], mode=mode), ops.pad(x, [-1, 4], [2, -2], mode=mode)], x)
    check_export(lambda x: ops.pad(x, [7, 0], [0, 11], mode=mode), x, symbolic=False)
    check_export(lambda x, low, high: ops.pad(x, low, high, mode=mode), x, np.array([7, -1]), np.array([0, 11]))


@pytest.mark.parametrize("combine", ["replace", "add", "multiply", "max", "min"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_scatters(combine, dtype):
    x, updates = data(3, 5, dtype=dtype), data(2, 5, dtype=dtype)
    positions = np.array([[0, -1, 2, 1, 1], [0, 1, -1, 0, 1]], "int32")

    def build(x, positions, rows, updates):
        return [
            ops.scatter_elements(x, positions, updates, axis=0, combine=combine),
            ops.scatter_nd(x, rows, updates, combine=combine),
            ops.scatter_nd(x, span.const(np.zeros((0,), "int64")), x * 2, combine=combine),
        ]

    check_export(build, x, positions, np.array([[-1], [2]]), updates, symbolic=False)


def test_gathers():
    def build(x, positions):
        return [
            ops.gather_elements(x, ops.expand_dims(positions, axes=[2]), axis=2),
            ops.gather_nd(x, positions),
            ops.gather_nd(x, positions, batch_dims=1),
            ops.gather_nd(x, span.const(np.zeros((3, 2, 0), "int64")), batch_dims=1),
        ]

    check_export(build, data(3, 4, 5), np.array([[0, -1], [2, 1], [-3, 3]], "int32"), symbolic=False)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int32", "uint32", "bool"])
def test_selecting_by_value(dtype):
    def build(x):
        row = ops.select(x, 0, 0)
        return [
            ops.nonzero(x),
            ops.nonzero(ops.select(row, 0, 0)),
            *ops.top_k(x, 3),
            *ops.top_k(x, 0),
            *ops.top_k(x, 2, axis=0, largest=False),
            *unpack(ops.unique(row, sorted=False)),
            *unpack(ops.unique(ops.concat([x, x]))),
            ops.argmax(x, axis=1),
            ops.argmin(x, axis=0, keepdims=True),
        ]

    check_export(build, data(3, 19, dtype=dtype))


def test_non_max_suppression():
    def build(boxes, scores):
        return ops.non_max_suppression(boxes, scores, span.const(6), span.const(0.2), span.const(-0.5))

    check_export(build, sample(21, 4), sample(21))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int16", "int32", "uint32", "int64"])
@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 0, 5)])
def test_reductions(dtype, shape):
    def build(x):
        reductions = [ops.reduce_sum, ops.reduce_prod, ops.reduce_max, ops.reduce_min, ops.reduce_mean]
        flags = ops.greater(x, 0)
        return [
            *(reduce(x, axes=axes, keepdims=not axes) for reduce in reductions for axes in ([1], [0, 1], [])),
            ops.reduce_any(flags, axes=[1]),
            ops.reduce_all(flags),
            ops.cumsum(x, axis=1),
            ops.cumprod(x, axis=2),
        ]

    check_export(build, data(*shape, dtype=dtype))


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
def test_integer_totals_keep_every_bit_and_wrap(dtype):
    x = np.array([[np.iinfo(dtype).max, 3], [np.iinfo(dtype).max // 7, 5]], dtype)
    check_export(lambda x: [ops.reduce_sum(x, axes=[1], keepdims=True), ops.reduce_prod(x), ops.reduce_sum(x)], x)


def test_strings():
    words = np.array(["a", "é", ""], object)
    check_export(lambda x: [ops.equal(x, span.const("é")), ops.concat([x, span.const(["z"])])], words)
    check_export(lambda x: string_concat(x, x), words)
