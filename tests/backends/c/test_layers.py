"""Products, convolution, pooling and reductions, at sizes that leave partial tiles."""

import contextlib
import itertools

import numpy as np
import pytest

import span
from span import ops
from span.ops import quantized
from tests.support.c_target import SANITIZERS, run_exported
from tests.support.like_numpy import check_like_numpy, whole_numbers
from tests.support.matching import assert_matches, sample

PADDINGS = [0, "same", "same_lower", [(0, 2), (3, 1)], [(-1, 1), (0, -1)]]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_matrix_products(on_c_tiles, dtype):
    def build(a, b, v, batch):
        fixed = span.const(sample(37, 5, dtype=dtype))
        products = [a @ b, v @ b, a @ v, v @ v, a @ a.mT, a @ batch, v @ batch, ops.tanh(a @ (b * 2))]
        return [*products, ops.linear(a, b.mT), ops.linear(v, b.mT, v @ b), ops.linear(a, fixed), fixed @ a.mT]

    shapes = [(2, 11, 5), (5, 71), (5,), (3, 1, 5, 18)]
    check_like_numpy(on_c_tiles, build, *(sample(*shape, dtype=dtype) for shape in shapes))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
def test_integer_products_wrap(on_c_tiles, dtype):
    def build(x, w, bias):
        rows, fixed = ops.reshape(w, [4, -1]), span.const(whole_numbers(24, 19, dtype=dtype))
        return [ops.conv(x, w, bias, padding=1), ops.conv_transpose(x, w, bias), rows @ rows.mT, rows @ fixed]

    check_like_numpy(on_c_tiles, build, *(whole_numbers(*s, dtype=dtype) for s in [(2, 4, 5, 7), (4, 4, 3, 2), (4,)]))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("groups", [1, 2, 6])
def test_convolutions(on_c_tiles, groups, channels_last):
    def build(x, w, bias):
        layout, fixed = {"groups": groups, "channels_last": channels_last}, span.const(sample(6, 6 // groups, 3, 2))
        steps = [{}, {"strides": (2, 3)}, {"dilations": (2, 1), "strides": (1, 2)}]
        results = [ops.conv(x, w, bias, padding=p, **s, **layout) for p, s in itertools.product(PADDINGS, steps)]
        results += [ops.conv_transpose(x, fixed, padding=p, **s, **layout) for p in PADDINGS[3:] for s in steps]
        return [*results, ops.tanh(ops.conv(ops.relu(ops.conv(x, fixed, **layout)), w, padding=1, **layout))]

    x = sample(2, 7, 11, 6) if channels_last else sample(2, 6, 7, 11)
    check_like_numpy(on_c_tiles, build, x, sample(18, 6 // groups, 3, 2), sample(18))


def test_convolutions_of_other_ranks(on_c_tiles):
    def build(line, volume):
        return [
            ops.conv(line, span.const(sample(1, 3, 4)), dilations=3),
            ops.conv_transpose(line, span.const(sample(3, 2, 4)), span.const(sample(2)), strides=5, padding=2),
            ops.conv(volume, span.const(sample(5, 2, 1, 2, 3)), padding="same"),
        ]

    check_like_numpy(on_c_tiles, build, sample(2, 3, 41), sample(1, 2, 3, 4, 5))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("channels", [3, 8])
def test_quantised_layers_are_exact(on_c_tiles, dtype, channels):
    zero = 0 if dtype == "int8" else 121
    encodings = {"input": (0.02, zero + 5), "output": (0.11, zero - 9), "weight_zero_point": zero}

    def layer(op, x, *shape, scales, **attrs):
        weight, bias = whole_numbers(*shape, dtype=dtype), whole_numbers(scales, dtype="int32", low=-999, high=999)
        scale = span.const(sample(scales, low=0.001, high=0.004))
        return op(x, span.const(weight), scale, span.const(bias), **encodings, **attrs)

    def build(x):
        first = layer(quantized.quantized_conv, x, 20, channels, 3, 3, scales=20, padding="same")
        second = layer(quantized.quantized_conv, first, 20, 1, 3, 3, scales=20, padding="same", groups=20)
        total = quantized.quantized_add(first, second, left=(0.1, zero), right=(0.2, zero), output=(0.3, zero))
        return [total, layer(quantized.quantized_linear, total, 35, 20, scales=35)]

    check_like_numpy(on_c_tiles, build, whole_numbers(1, 5, 9, channels, dtype=dtype))


@pytest.mark.parametrize("channels_last", [False, True])
def test_pooling(on_c, channels_last):
    def build(x):
        results = []
        for padding, ceil_mode in itertools.product([0, "same", [(1, 2), (1, 0)]], [False, True]):
            attrs = {"window": (3, 2), "strides": (2, 3), "dilations": (1, 2), "padding": padding}
            attrs |= {"ceil_mode": ceil_mode, "channels_last": channels_last}
            results += [ops.max_pool(x, **attrs), ops.argmax_pool(x, **attrs), ops.avg_pool(x, **attrs)]
            results += [ops.avg_pool(x, count_padding=True, **attrs), ops.max_pool(ops.cast(x * 99, "int8"), **attrs)]
        return [*results, ops.avg_pool(x, window=2, divisor=3.0, channels_last=channels_last)]

    check_like_numpy(on_c, build, sample(2, 8, 9, 11))


@pytest.mark.parametrize("dtype", ["float16", "float32", "int16"])
def test_reductions(on_c, dtype):
    def build(x, long):
        reductions = (ops.reduce_sum, ops.reduce_max, ops.reduce_min, ops.reduce_prod)
        turned = ops.transpose(x, perm=[2, 0, 1])
        cases = itertools.product([x, turned + 1], [[], [0], [1], [0, 2], None], [False, True])
        results = [reductions[n % 3](y, axes=axes, keepdims=keep) for n, (y, axes, keep) in enumerate(cases)]
        results += [reduce(ops.abs(long), axes=axes) - 1 for reduce in reductions for axes in ([1], None)]
        return [*results, ops.cumsum(turned, axis=1), ops.cumprod(x, axis=0), ops.reduce_any(ops.less(x, 0), axes=[1])]

    inputs = [sample(*shape, low=-2, high=2).astype(dtype) for shape in [(3, 5, 19), (2, 160)]]
    check_like_numpy(on_c, build, *inputs)


def test_a_long_sum_stays_accurate(on_c):
    check_like_numpy(on_c, ops.reduce_sum, np.full(3_000_001, 0.1, "float32"), tolerance=1e-7)


def test_ranking_with_ties_and_nan(on_c):
    def build(x):
        ranked = [ops.top_k(x, k, axis=axis, largest=top) for k, axis in [(7, 1), (2, 0), (0, 1)] for top in (0, 1)]
        extremes = [op(x, axis=axis) for op in (ops.argmax, ops.argmin) for axis in (0, 1)]
        return [*itertools.chain(*ranked), *extremes, ops.reduce_max(x, axes=[1]), ops.reduce_min(x, axes=[1])]

    rows = [[1, 3, 3, -1, -1, 0, 3], [2, np.nan, 5, np.nan, -np.inf, 5, 0], [np.nan, 1, 1, 1, 9, 1, 1]]
    check_like_numpy(on_c, build, np.float32(rows))


def test_empty_operands(on_c):
    def build(x, w):
        return [x @ w, x.mT @ x, ops.reduce_sum(x, axes=[1]), ops.reduce_max(x, axes=[1]), ops.pad(x, [0, 1], [0, 1])]

    check_like_numpy(on_c, build, sample(3, 0), sample(0, 5))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_fourier_transforms_of_any_length(on_c, dtype):
    def build(x):
        transforms = [ops.fft(x, axis=axis, inverse=inverse) for axis in range(4) for inverse in (False, True)]
        return [*transforms, ops.reduce_sum(x, axes=[1]), ops.cumprod(x, axis=1), ops.pad(x, [1, 0, 0, 0], [0] * 4)]

    check_like_numpy(on_c, build, (sample(1, 7, 16, 90) + 1j * sample(1, 7, 16, 90, seed=1)).astype(dtype))


def test_composites(on_c):
    def build(x, gain):
        normal = ops.layer_norm(x, gain, gain, axes=[-1], epsilon=1e-5)
        sequence, state = ops.reshape(x, [6, 5, 8]), ops.full([5, 3], 0.1, "float32")
        weights = (span.const(sample(*shape)) for shape in [(12, 8), (12, 3), (12,)])
        recurrent = span.TupleGetItem(ops.lstm(sequence, *weights, state, state, reverse=True), 0)
        return [ops.attention(normal, x, x), ops.resize(x, [7, 3], axes=[2, 3], mode="linear"), ops.gelu(x), recurrent]

    check_like_numpy(on_c, build, sample(2, 3, 5, 8), sample(8))


def random_layer(generator, dtype, inputs):
    """One with a random geometry, on a new input. Its numbers are small and whole, so that floats are exact too."""

    def pick(*options):
        return options[generator.integers(len(options))]

    def numbers(*shape, limit):
        return generator.integers(-limit, limit, shape, endpoint=True).astype("int8")

    def widened(x):
        return ops.cast(x, dtype) - pick(0, 0, -128, 7, 300)

    rank, channels_last, groups = pick(1, 2, 2), pick(False, True, True), pick(1, 1, 2, 5, 17)
    channels, features = pick(1, 1, 3, 4, 8), pick(1, 1, 2, 7, 16, 36)
    sizes, taps = generator.integers(1, 12, rank).tolist(), generator.integers(1, 5, rank).tolist()
    strides, dilations = generator.integers(1, 4, (2, rank)).tolist()
    padding = pick("same", "same_lower", 0, *[generator.integers(-1, 6, (rank, 2)).tolist()] * 2)
    attrs = {"strides": strides, "dilations": dilations, "padding": padding, "channels_last": channels_last}
    shape = (pick(1, 2), *sizes, groups * channels) if channels_last else (pick(1, 2), groups * channels, *sizes)
    x = span.var(f"x{len(inputs)}", shape, "int8")
    op = pick(ops.conv, ops.conv, ops.conv, ops.conv_transpose, ops.max_pool, ops.argmax_pool, ops.linear)
    if op in (ops.max_pool, ops.argmax_pool):
        result = op(widened(x), window=taps, ceil_mode=pick(False, True), **attrs)
    else:
        filters = (groups * features, channels) if op is ops.conv else (groups * channels, features)
        weight = numbers(*((5 * features, shape[-1]) if op is ops.linear else (*filters, *taps)), limit=pick(1, 7, 127))
        result = op(
            widened(x), widened(span.const(weight)), **({} if op is ops.linear else {**attrs, "groups": groups})
        )
    inputs[x] = numbers(*shape, limit=127)
    return result


@pytest.mark.conformance
@pytest.mark.parametrize("seed", range(8))
def test_random_layers_stay_within_their_tensors(on_c, seed, tmp_path):
    generator, inputs, results = np.random.default_rng(seed), {}, []
    while len(results) < 20:
        with contextlib.suppress(span.TypeCheckError):  # The window does not fit.
            results.append(random_layer(generator, ["int32", "int32", "int64", "float64"][seed % 4], inputs))
    mod, values = span.Module(span.Function(list(inputs), span.Tuple(results))), list(inputs.values())
    for vectors in (0, 1):
        [outputs] = run_exported(mod, tmp_path, [values], [f"-DMODELSPAN_VECTORS={vectors}", *SANITIZERS])
        assert_matches(outputs, span.run(mod, values), 0)
