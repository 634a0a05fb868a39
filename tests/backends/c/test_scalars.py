"""Every elementwise op, on every pair of edge values of every dtype, under the sanitizers."""

import numpy as np
import pytest

import span
from span import ops
from span.ir.dtypes import as_dtype, integer_range, is_float
from span.ir.op import all_ops
from tests.support.c_target import run_exported
from tests.support.like_numpy import edge_values, module_of
from tests.support.matching import assert_matches

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = {"float16": 1e-4, "bfloat16": 1e-3, "float32": 1e-7, "float64": 1e-15}
DTYPES = ["bool", *INTEGERS, *FLOATS]
EXACT = ("mod", "fmod", "floor_divide", "divide", "round", "sign", "negative", "abs")


def primitives_on(a, b):
    calls = []
    for op in all_ops().values():
        if op.elementwise and not op.decomposition and op.type_rule.__module__.endswith(".elementwise"):
            for operands in ([a], [a, b], [ops.equal(a, b), b, a]):
                try:
                    calls.append(op(*operands))
                except span.TypeCheckError:
                    continue
    return [call for call in calls if call.dtype.kind != "c" or a.dtype.kind == "c"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_primitives_equal_numpy(on_c, dtype, tmp_path):
    values = edge_values(dtype)
    if dtype in FLOATS:
        values = np.append(values, np.array([-0.0, 0.1, -0.3], values.dtype))
    inputs = [values[:, None], values]
    mod = module_of(primitives_on, inputs)
    [outputs] = run_exported(mod, tmp_path, [inputs])
    assert len(outputs) > 5
    for call, actual, expected in zip(mod.main.body.fields, outputs, span.run(mod, inputs), strict=True):
        if call.op.name in EXACT or not is_float(call.dtype):
            actual, expected = (x.astype(float) if is_float(x.dtype) else x for x in (actual, expected))
            np.testing.assert_array_equal(actual, expected, call.op.name)
            np.testing.assert_array_equal(*(np.signbit(x[x == 0]) for x in (actual, expected)), call.op.name)
        else:
            np.testing.assert_allclose(
                actual.astype(float), expected.astype(float), 10 * FLOATS[dtype], 0, True, call.op.name
            )


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_numbers(on_c, dtype, tmp_path):
    def build(a, b):
        casts = [ops.cast(a * 9, target) for target in ("bool", "int16", "float16", "float32", "complex128")]
        return [*primitives_on(a, b), *casts, ops.make_complex(ops.real(a), 2.0) * (1 - 2j)]

    inputs = [edge_values(dtype)[:, None], edge_values(dtype)]
    mod = module_of(build, inputs)
    assert_matches(run_exported(mod, tmp_path, [inputs])[0], span.run(mod, inputs), 1e-6)


def test_casts_between_all_dtypes(on_c, tmp_path):
    def defined(source, target):
        """NumPy leaves it to the processor what a float outside the integer's range gives."""
        values = edge_values(source)
        if source in FLOATS and target in INTEGERS:
            low, high = integer_range(as_dtype(target))
            values = values[(values.astype(float) > low - 1) & (values.astype(float) < high)]
        return values

    pairs = [(source, target) for source in DTYPES for target in DTYPES if source != target]
    inputs = [defined(*pair) for pair in pairs]
    mod = module_of(lambda *xs: [ops.cast(x, target) for x, (_, target) in zip(xs, pairs, strict=True)], inputs)
    assert_matches(run_exported(mod, tmp_path, [inputs])[0], span.run(mod, inputs), 0)


def test_a_float_out_of_range_becomes_a_defined_integer(on_c, tmp_path):
    x = np.array([np.nan, np.inf, -np.inf, 3e30, -3e30], "float32")
    mod = module_of(lambda x: [ops.cast(x, dtype) for dtype in INTEGERS], [x])
    outputs = dict(zip(INTEGERS, run_exported(mod, tmp_path, [[x]])[0], strict=True))
    assert set(outputs["int32"]) == {-(2**31)} and set(outputs["int64"]) == {-(2**63)} and set(outputs["int8"]) == {0}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_widens_and_rounds_exactly(on_c, dtype):
    halves = np.arange(2**16, dtype="uint16").view(as_dtype(dtype))
    wide = halves.astype("float32")
    with np.errstate(all="ignore"):
        between = np.concatenate([wide[:-1] / 2 + wide[1:] / 2, wide * np.float32(1.0003), np.float32([65520, 65519])])
    mod = module_of(lambda a, b: [ops.cast(a, "float32"), ops.cast(b, dtype)], [halves, between])
    for actual, expected in zip(on_c.run(mod, [halves, between]), span.run(mod, [halves, between]), strict=True):
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(actual.astype("float32"), expected.astype("float32"))


def test_bitcasts_and_literals(on_c):
    def build(x, n):
        constants = [span.const(value, dtype) for dtype in DTYPES for value in edge_values(dtype)[[0, -2, -1]]]
        return [
            ops.bitcast(x, dtype="int32"),
            ops.bitcast(n, dtype="float32"),
            ops.bitcast(ops.cast(x, "float16"), dtype="int16"),
            ops.bitcast(ops.cast(n, "int16"), dtype="bfloat16"),
            x - -1e-45,
            *(ops.where(ops.less(n, 0), constant, span.const(1, constant.dtype)) for constant in constants),
        ]

    inputs = [np.float32([0, -2.75]), np.int32([-1070000000, 1070000000])]
    mod = module_of(build, inputs)
    assert_matches(on_c.run(mod, inputs), span.run(mod, inputs), 0)
