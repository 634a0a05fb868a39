"""Products, convolution, pooling, normalisation, attention, recurrent layers and reductions."""

import functools
import itertools

import numpy as np
import pytest

import span
from span import ops
from span.ops.determinant import determinant
from tests.support.importing import op_names
from tests.support.like_numpy import check_like_numpy, edge_values, module_of, whole_numbers
from tests.support.matching import sample

PADDINGS = [0, 1, "same", "same_lower", [(0, 2), (3, 1)], [(-1, 1), (0, -1)]]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_matrix_products(on_torch, dtype):
    def build(a, b, v):
        return [a @ b, v @ b, a @ v, v @ v, ops.linear(a, b.mT), ops.linear(v, b.mT, v @ b)]

    check_like_numpy(on_torch, build, sample(2, 3, 5, dtype=dtype), sample(5, 7, dtype=dtype), sample(5, dtype=dtype))


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_determinant(on_torch, dtype):
    check_like_numpy(on_torch, determinant, sample(2, 3, 3, dtype=dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integer_products_are_exact_and_wrap(on_torch, dtype):
    def build(x, w, bias):
        rows = ops.reshape(w, [4, -1])
        return [
            ops.conv(x, w, bias, padding=1),
            ops.conv_transpose(x, w, bias, strides=2),
            ops.conv(ops.transpose(x, perm=[0, 2, 3, 1]), w, bias, channels_last=True),
            ops.linear(rows, rows, bias),
        ]

    shapes = [(2, 4, 5, 7), (4, 4, 3, 2), (4,)]
    check_like_numpy(on_torch, build, *(whole_numbers(*shape, dtype=dtype) for shape in shapes))


def test_quantised_data_takes_one_product(on_torch):
    from span.backends.torch.dispatch import lower

    def build(x):
        return (ops.cast(x, "int32") - 128) @ span.const(whole_numbers(900, 5, dtype="int32", low=-127, high=127))

    x = whole_numbers(3, 900, dtype="uint8")
    check_like_numpy(on_torch, build, x)
    assert op_names(span.Module(lower(module_of(build, [x]).main))).count("matmul") == 1


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_convolutions(on_torch, groups, channels_last):
    def build(x, w, bias, transposed):
        layers = []
        for padding, strides, dilations in itertools.product(PADDINGS, [1, (2, 3)], [1, (2, 1)]):
            geometry = {"padding": padding, "strides": strides, "dilations": dilations, "groups": groups}
            layers.append(ops.conv(x, w, bias, channels_last=channels_last, **geometry))
            if not isinstance(padding, str):
                layers.append(ops.conv_transpose(x, transposed, bias, channels_last=channels_last, **geometry))
        return layers

    x = sample(2, 7, 9, 4) if channels_last else sample(2, 4, 7, 9)
    check_like_numpy(on_torch, build, x, sample(8, 4 // groups, 3, 2), sample(8), sample(4, 8 // groups, 3, 2))


@pytest.mark.parametrize("shape", [(2, 3, 9), (2, 3, 5, 4, 7), (0, 3, 5, 7), (2, 0, 5, 7), (2, 3, 0, 7)])
def test_other_ranks_and_empty_data(on_torch, shape):
    def build(x, w, bias):
        pools = [pool(x, window=2, padding="same") for pool in (ops.max_pool, ops.avg_pool, ops.argmax_pool)]
        return [ops.conv(x, w, bias, padding="same"), *pools]

    check_like_numpy(on_torch, build, sample(*shape), sample(5, shape[1], *[2] * (len(shape) - 2)), sample(5))


@pytest.mark.parametrize(
    ("pool", "dtype"),
    [
        (ops.max_pool, "float32"),
        (ops.max_pool, "int8"),
        (ops.argmax_pool, "float32"),
        (ops.argmax_pool, "uint8"),
        (ops.avg_pool, "float16"),
        (ops.avg_pool, "float32"),
        (functools.partial(ops.avg_pool, count_padding=True), "float32"),
        (functools.partial(ops.avg_pool, divisor=1.5), "float64"),
    ],
)
def test_pooling(on_torch, pool, dtype):
    options = itertools.product(PADDINGS, [(3, 2), (2, 5)], [1, (2, 3)], [1, (2, 1)], [False, True])
    geometries = [
        dict(zip(["padding", "window", "strides", "dilations", "ceil_mode"], o, strict=True)) for o in options
    ]

    def build(x):
        return [pool(x, window=2, channels_last=True), *(pool(x, **geometry) for geometry in geometries)]

    check_like_numpy(on_torch, build, sample(2, 3, 8, 9, low=0 if dtype == "uint8" else -4, high=4, dtype=dtype))


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_normalisations(on_torch, dtype, symbolic):
    def build(x, six, seven, grid):
        return [
            ops.batch_norm(x, six, -six, six * 2, ops.abs(six) + 1, axis=1, epsilon=1e-3),
            ops.batch_norm(x, seven, -seven, seven * 2, ops.abs(seven) + 1, axis=-1, epsilon=0.0),
            ops.layer_norm(x, seven, -seven, axes=[-1], epsilon=1e-3),
            ops.layer_norm(x, grid, axes=[3, 2], epsilon=1e-3),
            ops.layer_norm(x, seven, grid, axes=[2, 3], epsilon=1e-3),
            ops.layer_norm(x, axes=[1], epsilon=1e-3),
            ops.rms_norm(x, seven, axes=[3], epsilon=1e-3),
            ops.rms_norm(x, grid, axes=[1, 2], epsilon=1e-3),
            ops.group_norm(x, six, -six, groups=2, epsilon=1e-3),
            ops.softmax(x, axis=1),
            ops.log_softmax(x, axis=-1),
        ]

    inputs = [sample(*shape, dtype=dtype) for shape in [(2, 6, 5, 7), (6,), (7,), (5, 7)]]
    check_like_numpy(on_torch, build, *inputs, symbolic=symbolic)


@pytest.mark.parametrize(
    ("query", "key", "mask"),
    [
        ((), (), (5, 7)),
        ((3,), (3,), (7,)),
        ((3,), (1,), (3, 1, 7)),
        ((2, 3), (2, 3), (2, 1, 1, 7)),
        ((2, 3), (3,), (5, 1)),
        ((), (), (2, 3, 5, 7)),
        ((2, 3, 4), (2, 3, 1), (2, 1, 1, 5, 7)),
    ],
)
def test_attention(on_torch, query, key, mask):
    def build(q, k, v, bias):
        allowed = ops.greater(bias, 0.3)
        masks = [None, bias, allowed, ops.where(allowed, bias, -np.inf)]
        options = [{}, {"scale": 0.7}, {"causal": True}, {"causal": True, "scale": -0.7}]
        return [ops.attention(q, k, v, given, **chosen) for given in masks for chosen in options]

    for features in (4, 6):
        inputs = [sample(*query, 5, 4), sample(*key, 7, 4), sample(*key, 7, features, seed=1), sample(*mask)]
        check_like_numpy(on_torch, build, *inputs)


@pytest.mark.parametrize("time", [0, 1, 6])
@pytest.mark.parametrize("reverse", [False, True])
def test_recurrent_layers(on_torch, time, reverse):
    def build(x, h, c, lengths):
        def weights(gates):
            return [span.const(sample(gates * 5, *rest)) for rest in [(7,), (5,), ()]]

        layers = []
        for given in (None, lengths):
            layers.append(ops.lstm(x, *weights(4), h, c, given, reverse=reverse))
            layers.append(ops.gru(x, *weights(3), span.const(sample(15, seed=1)), h, given, reverse=reverse))
        return layers

    lengths = np.array([time, 0, time // 2], np.int32)
    check_like_numpy(on_torch, build, sample(time, 3, 7), sample(3, 5), sample(3, 5, seed=1), lengths)


@pytest.mark.parametrize("shape", [(3, 5, 4), (3, 0, 4)])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "float32"])
def test_reductions(on_torch, dtype, shape):
    numeric = [ops.reduce_sum, ops.reduce_prod, ops.reduce_max, ops.reduce_min, ops.reduce_mean]
    reductions = [ops.reduce_any, ops.reduce_all] if dtype == "bool" else numeric + [ops.variance] * ("float" in dtype)
    cases = list(itertools.product(reductions, [None, [], [1], [0, 2]], [False, True]))

    def build(x):
        running = [] if dtype == "bool" else [ops.cumsum(x, axis=1), ops.cumprod(x, axis=0)]
        return running + [reduce(x, axes=axes, keepdims=keepdims) for reduce, axes, keepdims in cases]

    x = sample(*shape, dtype=dtype) if "float" in dtype else np.resize(edge_values(dtype), shape)
    check_like_numpy(on_torch, build, x)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32"])
def test_ties_and_nan_keep_their_order(on_torch, dtype):
    def build(x):
        tops = [part for largest in (True, False) for part in ops.top_k(x, 30, axis=0, largest=largest)]
        return [*tops, ops.argmax(x, axis=0), ops.argmin(x, axis=1, keepdims=True)]

    check_like_numpy(on_torch, build, np.random.default_rng(0).choice(edge_values(dtype), (41, 5)), tolerance=0)


@pytest.mark.parametrize("symbolic", [False, True])
def test_composites_without_a_kernel(on_torch, symbolic):
    def build(x):
        scale, zero = span.const(0.01), span.const(3, "uint8")
        sizes = [ops.size(x, 1) * 2, 4]
        return [
            *(ops.resize(x, sizes, axes=[1, 2], mode=mode) for mode in ("nearest", "linear", "cubic")),
            ops.resize(x, sizes, axes=[1, 2], mode="linear", antialias=True),
            ops.einsum(x, x, equation="bij,bkj->bki"),
            ops.dequantize(ops.quantize(x, scale, zero), scale, zero),
            ops.irfft(ops.rfft(x) * 2, ops.size(x, 2)),
        ]

    check_like_numpy(on_torch, build, sample(3, 5, 7), symbolic=symbolic)
