"""The ranges of integers, and the narrower arithmetic that they allow."""

import numpy as np
import pytest

import span
from span import ops
from span.backends.c.ranges import Ranges
from tests.support.c_target import run_exported
from tests.support.like_numpy import edge_values, module_of, whole_numbers
from tests.support.matching import assert_matches

UNARY = [ops.abs, ops.negative, ops.sign, lambda x: ops.cast(ops.cast(x, "int16"), x.dtype)]
BINARY = [
    *(ops.add, ops.subtract, ops.multiply, ops.maximum, ops.minimum, ops.bitwise_and, ops.bitwise_xor),
    lambda a, b: ops.shift_left(a, ops.bitwise_and(b, 15)),
    lambda a, b: ops.shift_right(a, ops.bitwise_and(b, 63)),
    lambda a, b: ops.divide(a, ops.clip(b, 1, 300)),
    lambda a, b: ops.floor_divide(a, ops.clip(b, 1, 300)),
    lambda a, b: ops.where(ops.less(a, b), a + 7, b * 3),
    lambda a, b: ops.clip(a, b, 2**20),
    lambda a, b: a + ops.reduce_sum(b),
    lambda a, b: ops.reduce_max(a) - ops.matmul(*(ops.broadcast_to(x, [GRID[0].size]) for x in (a, b))),
    lambda a, b: a * ops.gather(span.const(whole_numbers(9, dtype="int16"), a.dtype), ops.clip(b, -9, 8), axis=0),
]
GRID = np.meshgrid(*map(edge_values, ["int8", "uint8", "int16"]))


def random_arithmetic(seed, dtype):
    generator = np.random.default_rng(seed)

    def build(*inputs):
        values = [ops.cast(x, dtype) for x in inputs]
        for _ in range(60):
            a, b = (values[at] for at in generator.integers(len(values), size=2))
            number = span.const(int(generator.choice([-1, 1]) * 2 ** generator.uniform(0, 31)), dtype)
            operands = [[a], [a, b], [a, b * 0 + number]][generator.choice(3, p=[0.15, 0.6, 0.25])]
            values.append(generator.choice(UNARY if len(operands) == 1 else BINARY)(*operands))
        return values

    inputs = [axis.reshape(-1) for axis in GRID]
    return module_of(build, inputs), inputs


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("seed", range(10))
def test_every_value_is_within_its_range(seed, dtype):
    mod, inputs = random_arithmetic(seed, dtype)
    ranges = Ranges(mod.exprs())
    for expr, value in zip(mod.main.body.fields, span.run(mod, inputs), strict=True):
        assert ranges[expr].low <= value.min() and value.max() <= ranges[expr].high


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.conformance) for seed in range(2, 16))])
def test_narrowed_arithmetic_is_exact_and_defined(on_c, seed, tmp_path):
    mod, inputs = random_arithmetic(seed, ["int64", "int32"][seed % 2])
    assert_matches(run_exported(mod, tmp_path, [inputs]), [span.run(mod, inputs)])


def test_requantising_takes_one_wide_product(tmp_path):
    x = span.var("x", (9,), "int16")
    mod = span.Module.from_expr(ops.quantized.requantize(x, input=(0.01, 3), output=(0.37, -5), dtype="int8"))
    span.to_c(mod, tmp_path)
    assert (tmp_path / "model.c").read_text().count("const int64_t") == 2  # The product, and that plus a half.


def test_only_an_index_that_may_be_out_of_range_is_checked(tmp_path):
    def source(length):
        x = span.var("x", (9,), "uint8")
        span.to_c(span.Module.from_expr(ops.gather(span.const(whole_numbers(length, 2)), x, axis=0)), tmp_path)
        return (tmp_path / "model.c").read_text()

    assert "got an index" in source(255) and "got an index" not in source(256)
