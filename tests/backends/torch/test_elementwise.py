"""Every elementwise op on every dtype that it takes, at the values where kernels differ."""

import contextlib
import functools
import typing

import numpy as np
import pytest

import span
from span import ops
from span.ir.dtypes import as_dtype, is_float, is_integer, kind
from span.ir.op import all_ops
from span.ops.special import OfTwo, special_function, special_function_of_two
from tests.support.like_numpy import check_like_numpy, edge_values
from tests.support.matching import sample

INTEGERS = ["int4", "uint4", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
DTYPES = ["bool", *INTEGERS, "float16", "bfloat16", "float32", "float64", "complex64"]
NARROW_FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
ELEMENTWISE = [op for op in all_ops().values() if op.elementwise and op.type_rule.__module__.count(".") == 2]


def accepting(dtype, arity):
    """The elementwise ops without attributes that take this many operands of this dtype."""
    found = []
    for op in ELEMENTWISE:
        with contextlib.suppress(span.TypeCheckError):
            found.append(op(*[span.var("x", (), dtype)] * arity).op)
    return found


@pytest.mark.parametrize("dtype", DTYPES)
def test_unary(on_torch, dtype):
    values = edge_values(dtype)
    for op in accepting(dtype, 1):
        # Whether an infinity times a vanishing gate is NaN depends on how the formula is arranged.
        x = values[np.isfinite(values)] if op.name == "gelu" else values
        check_like_numpy(on_torch, op, x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_binary(on_torch, dtype):
    values = edge_values(dtype)
    for op in accepting(dtype, 2):
        check_like_numpy(on_torch, op, values[:, None], values)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "float32"])
@pytest.mark.parametrize("op", [ops.divide, ops.floor_divide, ops.fmod, ops.mod, ops.power], ids=lambda op: op.name)
def test_constant_right_sides(on_torch, op, dtype):
    sides = [0, 2, 3, 7] + [-1] * (dtype != "uint8")
    check_like_numpy(on_torch, lambda x: [op(x, side) for side in sides], edge_values(dtype))


def test_what_ieee_754_defines_is_exact(on_torch):
    def build(a, b):
        return [ops.sqrt(a), a / b, a / 3.0, a * b, ops.round(a)]

    check_like_numpy(on_torch, build, sample(5000, low=0, high=99), sample(5000), tolerance=0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32"])
def test_clip_and_where(on_torch, dtype):
    x = edge_values(dtype)
    check_like_numpy(on_torch, ops.clip, x[:, None, None], x[:, None], x)
    check_like_numpy(on_torch, lambda x: [ops.clip(x, 0, 6), ops.where(ops.less(x, 1), x, 5)], x)


@pytest.mark.parametrize(
    "activation",
    [
        functools.partial(ops.leaky_relu, alpha=0.3),
        functools.partial(ops.elu, alpha=1.7),
        functools.partial(ops.hard_sigmoid, alpha=0.2, beta=0.4),
        functools.partial(ops.gelu, approximate=True),
        ops.softplus,
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_activations(on_torch, activation, dtype):
    check_like_numpy(on_torch, activation, sample(7, 13, low=-30, high=30, dtype=dtype))


def test_special_functions(on_torch):
    x = np.concatenate([sample(20, low=-3, high=3), sample(9, low=0), np.array([0, 1, -1, np.nan], np.float32)])
    for name in [
        "digamma",
        "erfc",
        "erfcx",
        "erfinv",
        "gammaln",
        "log_ndtr",
        "ndtri",
        "i0",
        "i0e",
        "i1",
        "i1e",
    ]:
        check_like_numpy(on_torch, functools.partial(special_function, function=name), x)
    for name in typing.get_args(OfTwo):
        function = functools.partial(special_function_of_two, function=name)
        check_like_numpy(on_torch, function, sample(7, 1, low=1.1, high=5), sample(5, low=0.1, high=4))


@pytest.mark.parametrize("source", [*DTYPES, "uint64"])
def test_cast(on_torch, source):
    x = edge_values(source)
    inexact = [name for name in DTYPES if kind(as_dtype(name)) in ("float", "complex")]
    targets = ["bool", *INTEGERS, "uint64"]
    if source in inexact:
        check_like_numpy(on_torch, lambda x: [ops.cast(x, dtype) for dtype in ["bool", *inexact]], x, tolerance=0)
        if source != "complex64":
            check_like_numpy(on_torch, lambda x: [ops.cast(x, "int4"), ops.cast(x, "uint2")], x, tolerance=0)
        # A float outside a wider integer type's range has no defined result.
        x = x[(x.real >= 0) & (x.real <= 7)]
        targets.remove("uint64")
    elif source != "uint64":
        targets += ["float32", "float64"]
    check_like_numpy(on_torch, lambda x: [ops.cast(x, dtype) for dtype in targets], x, tolerance=0)


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_narrow_floats_round_as_their_format_says(on_torch, dtype):
    every_half = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = np.concatenate([every_half[~np.isnan(every_half)], [np.nan, 1e30, -1e-30]]).astype(np.float32)
    check_like_numpy(on_torch, lambda x: [y := ops.cast(x, dtype), y * y, ops.cast(y, "float16")], x, tolerance=0)


@pytest.mark.parametrize(
    "dtypes", [["int8", "uint8"], ["int16", "uint16", "float16"], ["int32", "uint32", "float32"], ["int64", "uint64"]]
)
def test_bitcast(on_torch, dtypes):
    for source in dtypes:
        targets = [name for name in dtypes if is_integer(as_dtype(name)) or not is_float(as_dtype(source))]
        check_like_numpy(
            on_torch,
            lambda x, to=targets: [ops.bitcast(x, dtype=name) for name in to],
            edge_values(source),
            tolerance=0,
        )


def test_uint64_runs_where_the_sign_does_not_matter_and_is_refused_elsewhere(on_torch):
    x = edge_values("uint64")
    signless = [ops.add, ops.subtract, ops.multiply, ops.equal, ops.bitwise_xor, ops.shift_left]
    check_like_numpy(on_torch, lambda a, b: [op(a, b) for op in signless], x[:, None], x)
    for build in (lambda x: ops.less(x, x), lambda x: x // x, lambda x: ops.cast(x, "float32")):
        with pytest.raises(span.TargetError, match="uint64"):
            check_like_numpy(on_torch, build, x)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_random_numbers_are_drawn_afresh(on_torch, dtype):
    shape = span.const([50, 80])
    both = span.Tuple([ops.random_uniform(shape, dtype=dtype), ops.random_normal(shape, dtype=dtype)])
    function = on_torch.evaluate(span.Module.from_expr(both), "graph")
    uniform, normal = function()
    assert uniform.dtype == normal.dtype == dtype and uniform.shape == normal.shape == (50, 80)
    assert uniform.min() >= 0 and uniform.max() < 1 and abs(uniform.mean() - 0.5) < 0.05
    assert abs(normal.astype(np.float64).std() - 1) < 0.1
    assert not np.array_equal(function()[0], uniform)
