import numpy as np
import pytest

import span
from span import ops
from span.data.generation import complete_inputs

TABLE = span.const(np.arange(1, 51, dtype=np.float32))
FILTERS = span.const(np.eye(40, dtype=np.float32))


def made_up(function, dtype="float32"):
    """The input and the output, for a function of one tensor."""
    mod = span.Module.from_expr(function(span.var("x", [40, 40], dtype)))
    inputs = complete_inputs(mod)
    return inputs["x"], span.run(mod, inputs)[0]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "function",
    [
        ops.log,
        ops.sqrt,
        ops.rsqrt,
        ops.acosh,
        lambda x: ops.atanh(x * 3.0),
        lambda x: ops.acos(x - 5.0),
        lambda x: ops.log(-x),
        lambda x: ops.log(0.25 - x),
        lambda x: ops.log(x / (1.0 - x)),
        lambda x: ops.log(x) + ops.log1p(-x),
        lambda x: ops.sqrt(ops.transpose(x, perm=[1, 0]) / -2.0 - 7.0),
        lambda x: ops.log(ops.relu(x)),
        lambda x: ops.log(ops.reduce_sum(x, axes=[0])),
        lambda x: ops.log(ops.cast(x, "float32") @ FILTERS),
        lambda x: ops.power(x, 0.5),
        lambda x: ops.cond(ops.reduce_any(ops.less(x, 9.0)), lambda: [ops.log(x)], lambda: [x])[0],
    ],
)
def test_the_first_ops_are_defined(function, dtype):
    x, result = made_up(function, dtype)
    assert np.isfinite(result).all() and len(np.unique(x)) > 50


def test_a_divisor_keeps_away_from_zero_on_both_sides():
    x, _ = made_up(lambda x: 1.0 / x)
    assert x.min() < -0.9 and x.max() > 0.9 and abs(x).min() >= 0.25
    assert made_up(lambda x: 100 // x, "int64")[0].min() == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.where(ops.greater(x, 0.0), ops.log(x) * 2.0, x),
        lambda x: ops.log(ops.maximum(x, 1e-5)),
        lambda x: ops.log(ops.clip(x, 1e-5, 1.0)),
        lambda x: x * ops.rsqrt(ops.reduce_mean(x * x) + 1e-5),
        lambda x: ops.sqrt(ops.abs(x)),
        lambda x: ops.log(ops.exp(x)),
        lambda x: ops.power(x, 3.0),
    ],
)
def test_a_model_that_guards_itself_sees_both_signs(function):
    x, _ = made_up(function)
    assert x.min() < -0.99 and x.max() > 0.99


@pytest.mark.parametrize(
    ("index", "dtype", "expected"),
    [
        (lambda x: x, "int64", range(50)),
        (lambda x: x + 2, "int32", range(48)),
        (lambda x: x - 1, "int64", range(1, 51)),
        (lambda x: x * 2, "int64", range(25)),
        (lambda x: ops.where(ops.less(x, 0), x + 50, x), "int64", range(50)),
        (lambda x: ops.cast(x, "int32"), "float32", range(49)),
        (lambda x: ops.cast(x, "int32"), "uint8", range(50)),
    ],
)
def test_indices_cover_their_table_and_stay_inside(index, dtype, expected):
    assert set(made_up(lambda x: ops.gather(TABLE, index(x), axis=0), dtype)[0].flat) == set(expected)


def test_a_mask_hides_nothing_whichever_way_it_is_meant():
    scores, mask = span.var("scores", [4]), span.var("padding_mask", [4], "bool")
    for masked in (ops.where(mask, -np.inf, scores), ops.where(ops.logical_not(mask), -np.inf, scores)):
        mod = span.Module.from_expr(masked)
        assert np.isfinite(span.run(mod, complete_inputs(mod))[0]).all()
