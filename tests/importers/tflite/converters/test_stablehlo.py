"""LiteRT runs few of these, so the rest are held to NumPy restatements of their meaning."""

import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.tflite_building import Graph, Tensor, apply, check, check_against, feed, schema

X, Y = sample(2, 3, 5, low=-3, high=3), sample(2, 3, 5, low=0.5, high=2, seed=1)
WHOLE, DIVISORS = np.int32([7, -7, 7, -7]), np.int32([2, 2, -2, -2])


def stablehlo(name, *operands, **options):
    return apply(f"STABLEHLO_{name}", *map(feed, operands), out=Tensor(), **options)


@pytest.mark.parametrize("name", ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM", "AND", "SHIFT_LEFT"])
def test_those_that_litert_runs(name):
    check(apply(f"STABLEHLO_{name}", feed(np.int32(X * 99)), feed(np.int32(Y * 9))), kernels="optimized")


@pytest.mark.parametrize(
    ("name", "operands", "expected"),
    [
        ("ABS", [X], np.abs(X)),
        ("CBRT", [X], np.cbrt(X)),
        ("CLAMP", [-Y, X, Y], np.clip(X, -Y, Y)),
        ("CONVERT", [X], np.int16(X)),
        ("COSINE", [X], np.cos(X)),
        ("DIVIDE", [WHOLE, DIVISORS], np.int32([3, -3, -3, 3])),
        ("EXPONENTIAL", [X], np.exp(X)),
        ("FLOOR", [X], np.floor(X)),
        ("LOG", [Y], np.log(Y)),
        ("LOGISTIC", [X], 1 / (1 + np.exp(-X))),
        ("NEGATE", [X], -X),
        ("OR", [WHOLE, DIVISORS], WHOLE | DIVISORS),
        ("OR", [X > 0, Y > 1], (X > 0) | (Y > 1)),
        ("POWER", [Y, X], Y**X),
        ("REMAINDER", [WHOLE, DIVISORS], np.int32([1, -1, 1, -1])),
        ("RESHAPE", [X], X.reshape(10, 3)),
        ("RSQRT", [Y], Y**-0.5),
        ("SELECT", [X > 0, X, Y], np.where(X > 0, X, Y)),
        ("SUBTRACT", [X, Y], X - Y),
        ("TANH", [X], np.tanh(X)),
    ],
)
def test_without_options(name, operands, expected):
    check_against(stablehlo(name, *operands), expected)


@pytest.mark.parametrize("direction", ["EQ", "NE", "GE", "GT", "LE", "LT"])
def test_compare(direction):
    code = getattr(schema.StablehloComparisonDirection, f"STABLEHLO_COMPARISON_DIRECTION_{direction}")
    a, b = np.round(X), np.round(Y)
    check_against(stablehlo("COMPARE", a, b, comparison_direction=code), getattr(a, f"__{direction.lower()}__")(b))


def test_shapes():
    check_against(stablehlo("IOTA", iota_dimension=1), np.indices((2, 3, 4), np.float32)[1])
    check_against(stablehlo("TRANSPOSE", X, permutation=[2, 0, 1]), X.transpose(2, 0, 1))
    check_against(stablehlo("CONCATENATE", X, Y, dimension=1), np.hstack([X, Y]))
    spread = np.broadcast_to(X[0].T[:, None], (5, 4, 3))
    check_against(stablehlo("BROADCAST_IN_DIM", X[0], broadcast_dimensions=[2, 0]), spread)


def test_slices():
    bounds = {"start_indices": [1, 0, 1], "limit_indices": [2, 3, 5], "strides": [1, 2, 3]}
    check_against(stablehlo("SLICE", X, **bounds), X[1:, ::2, 1::3])
    starts, updated = np.int32([-1, 1, 9]), X.copy()
    updated[:1, 1:, 2:] = Y[:1, :2, :3]
    check_against(stablehlo("DYNAMIC_SLICE", X, *starts, slice_sizes=[1, 2, 3]), X[:1, 1:, 2:])
    check_against(stablehlo("DYNAMIC_UPDATE_SLICE", X, Y[:1, :2, :3], *starts), updated)


def test_dot_general():
    other = sample(5, 4, 3)
    axes = {"lhs_batching_dimensions": [1], "rhs_batching_dimensions": [2]}
    axes |= {"lhs_contracting_dimensions": [2], "rhs_contracting_dimensions": [0]}
    check_against(stablehlo("DOT_GENERAL", X, other, **axes), np.einsum("ibk,kjb->bij", X, other))


def test_while():
    tested, stepped = Tensor(), Tensor()
    condition = Graph([apply("LESS", tested, 20.0, out="bool")], [tested])
    body = Graph([apply("STABLEHLO_MULTIPLY", stepped, 3.0)], [stepped])
    loop = stablehlo("WHILE", np.float32(1), cond_subgraph_index=condition, body_subgraph_index=body)
    check_against(loop, np.float32(27))
