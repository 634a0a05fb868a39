import ml_dtypes
import numpy as np
import pytest

import span
from span import ops
from tests.support.matching import Ulps, sample

pytest.importorskip("onnxruntime")
from tests.support.exporting import check_export, check_module, module_of

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64"]
UNARY = """abs negative sign exp expm1 log log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
erf floor ceil trunc round is_nan is_inf relu sigmoid silu softplus hard_swish gelu elu""".split()  # noqa: SIM905
BINARY = """add subtract multiply divide fmod floor_divide mod power maximum minimum equal not_equal less less_equal
greater greater_equal""".split()  # noqa: SIM905
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor", "shift_left", "shift_right"]


def applying(names):
    return lambda *operands: [getattr(ops, name)(*operands) for name in names]


def tolerance_of(dtype):
    return Ulps(2) if np.dtype(dtype).itemsize < 4 else 1e-5


def all_pairs(values, dtype):
    column = np.array(values, dtype)
    return column[:, None], column


@pytest.mark.parametrize("dtype", FLOATS)
def test_unary_floats(dtype):
    check_export(applying(UNARY), sample(5, 7, low=-2.5, high=2.5, dtype=dtype), tolerance=tolerance_of(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_binary_floats(dtype):
    operands = all_pairs([-3.5, -1, -0.25, 0.5, 2, 7], dtype)
    check_export(applying([*BINARY, "atan2", "prelu"]), *operands, tolerance=tolerance_of(dtype))


def test_zeros_infinities_and_nan():
    operands = all_pairs([-np.inf, -2, -0.0, 0.0, 0.1, 1, np.inf, np.nan], "float32")
    check_export(applying(["atan2", "floor_divide", "mod", "fmod", "maximum", "minimum"]), *operands, symbolic=False)
    check_export(applying(["expm1", "log1p", "trunc", "is_nan", "is_inf"]), operands[1], symbolic=False)


def test_expm1_and_log1p_keep_their_precision_near_zero():
    x = np.array([1e-12, -3e-8, 2e-5], "float32")
    for result in span.run(module_of(applying(["expm1", "log1p"]), [x]), [x], target="onnxruntime"):
        np.testing.assert_allclose(result, x, rtol=1e-4)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_at_their_limits(dtype):
    limits = np.iinfo(dtype)
    values = [v for v in (limits.min, -7, -2, -1, 0, 1, 2, 3, 7, 64, limits.max) if v >= limits.min]
    a, b = all_pairs(values, dtype)
    check_export(applying(BINARY + BITWISE), a, b, symbolic=False)
    check_export(
        lambda x: [*applying(["abs", "negative", "sign", "relu", "bitwise_not"])(x), x // 3, x % 3, ops.power(x, 3)],
        b,
        symbolic=False,
    )


def test_division_by_a_positive_constant_needs_no_guard():
    assert check_export(lambda x: x / 3, np.array([-7, 7])) == ["Div"]


def test_bools():
    a, b = all_pairs([False, True], bool)
    check_export(applying(["logical_and", "logical_or", "equal", "not_equal"]), a, b)
    check_export(lambda a, b: [ops.where(a, b, ops.logical_not(b)), ops.where(b, a, False)], a, b)


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS, "bool", "int4", "uint4", "float8_e4m3fn", "float8_e5m2"])
def test_casts_and_selection(dtype):
    x = np.array([0, 0.6, 1.5, 2.9, 6.5], "float32")

    def build(x):
        narrow = ops.cast(x, dtype)
        return [narrow, ops.cast(narrow, "float64"), ops.where(ops.less(x, 2), narrow, ops.flip(narrow, [0]))]

    check_export(build, x, tolerance=0)


def test_float8_overflows_as_the_op_does():
    check_export(lambda x: ops.cast(x, "float8_e5m2"), np.array([1e9, -1e9, 3], "float32"), tolerance=0)


def test_clip():
    x = sample(3, 5)
    assert check_export(lambda x: ops.clip(x, -0.5, 0.25), x) == ["Clip"]
    check_export(lambda x, low: [ops.clip(x, 0.5, -0.5), ops.clip(x, low, 0.25)], x, sample(5))


def test_bitcast_between_integers():
    check_export(lambda x: ops.bitcast(x, dtype="uint16"), np.array([-1, 5], "int16"))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_numbers(dtype):
    z, w = ((sample(3, 6, seed=seed) + 1j * sample(3, 6, seed=seed + 1)).astype(dtype) for seed in (0, 2))
    check_export(applying(["abs", "negative", "exp", "log", "sqrt", "real", "imag", "is_nan"]), z)
    check_export(applying(["add", "subtract", "multiply", "divide", "power", "equal"]), z, w[0])
    check_export(
        lambda z, w: [
            z @ w.mT,
            ops.concat([z, w], 1),
            *ops.split(z, 2, 1),
            ops.pad(z, [0, 1], [2, 0]),
            ops.reduce_mean(z, axes=[0]),
            z * 2j,
            ops.cast(ops.real(z), "complex128"),
            ops.make_complex(ops.real(ops.select(z, 0, 1)), ops.imag(w)),
        ],
        z,
        w,
    )


@pytest.mark.parametrize("length", [8, 7, 12])
def test_fourier_transforms(length):
    def build(x):
        spectrum = ops.rfft(x)
        return [ops.abs(spectrum), ops.irfft(spectrum, length), ops.fft(spectrum, axis=0, inverse=True)]

    assert "DFT" in check_export(build, sample(3, length))


def test_a_complex_value_is_carried_through_a_loop():
    z = np.array([1 + 2j, 0.5j], "complex64")

    def build(z, count):
        return ops.while_loop(lambda n, _: ops.greater(n, 0), lambda n, v: [n - 1, v * z], [count, z])[1]

    check_module(module_of(build, [z, np.array(3)]), [z, np.array(3)])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_random_numbers(dtype):
    shape = span.const([4000])
    body = span.Tuple([ops.random_uniform(shape, dtype=dtype), ops.random_normal(shape, dtype=dtype)])
    function = span.create_executor("graph", target="onnxruntime").evaluate(span.Function([], body))
    uniform, normal = function()
    assert uniform.dtype == normal.dtype == dtype
    assert 0 <= uniform.min() < 0.05 < 0.95 < uniform.max() < 1
    assert abs(normal.std(dtype=float) - 1) < 0.2
    assert not np.array_equal(uniform, function()[0])


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
def test_floats_out_of_the_range_of_a_narrow_integer(dtype):
    x = np.array([-9, -8.5, -0.5, 2.7, 7.5, 8, 15.5, 16, 1e10], "float32")
    check_export(lambda x: ops.cast(x, dtype), x)
