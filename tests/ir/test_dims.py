import operator
import random

import pytest

import span
from span.ir import dims
from span.ir.dims import UNKNOWN, broadcast_dim, provably_different, provably_equal, substitute, symbol

n, m = symbol("n"), symbol("m")
OPERATIONS = [operator.add, operator.sub, operator.mul, *dims.FUNCTIONS.values()]


def random_formula(rng, sizes, depth):
    """A dimension, with the value that plain integer arithmetic gives it; None once it divides by zero."""
    if depth == 0 or rng.random() < 0.15:
        name = rng.choice([*sizes, None, None])
        return (symbol(name), sizes[name]) if name else (rng.randint(-3, 9),) * 2
    operation = rng.choice(OPERATIONS)
    (a, a_value), (b, b_value) = (random_formula(rng, sizes, depth - 1) for _ in range(2))
    divides = operation in (dims.FUNCTIONS["floordiv"], dims.FUNCTIONS["mod"])
    undefined = a_value is None or b_value is None or (divides and b_value == 0)
    return operation(a, b), None if undefined else operation(a_value, b_value)


@pytest.mark.parametrize("seed", range(4))
def test_simplified_formulas_keep_their_value_and_every_proof_holds(seed):
    rng = random.Random(seed)
    for _ in range(1000):
        sizes = {"n": rng.randint(0, 12), "m": rng.randint(0, 12)}
        (a, a_value), (b, b_value) = (random_formula(rng, sizes, 3) for _ in range(2))
        if None in (a_value, b_value) or UNKNOWN in (a, b):
            continue
        assert substitute(a, sizes) == a_value, (a, sizes)
        assert dims.bounds(a)[0] <= a_value <= dims.bounds(a)[1], (a, sizes)
        assert not provably_equal(a, b) or a_value == b_value
        assert not provably_different(a, b) or a_value != b_value
        assert not dims.provably_at_most(a, b) or a_value <= b_value


def test_equal_formulas_have_one_spelling():
    assert (n + 1) * (m + 2) == m * n + 2 * n + m + 2
    assert n + 3 - n == 3
    assert (4 * n + 6) // 2 == 2 * n + 3
    assert (n // 2) // 4 == n // 8
    assert (n + 1) * (m + 2) // (m + 2) == n + 1
    assert (6 * n + 4) % 3 == 1
    assert str(2 * n * m - n + 1) == "2*m*n - n + 1"


def test_not_provably_equal_is_not_different():
    for other in (m, 3, UNKNOWN):
        assert not provably_equal(n, other) and not provably_different(n, other)
    assert provably_different(n, n + 1)
    assert not provably_equal(UNKNOWN, UNKNOWN)


def test_a_symbol_equals_its_name():
    assert span.var("x", ["batch", 8]).shape == ("batch", 8)
    assert str(symbol("batch size")) == "batch size"
    assert symbol("n + 1") != n + 1


def test_broadcasting_claims_only_what_holds_for_empty_tensors_too():
    assert [broadcast_dim(n, other) for other in (1, n, 5, m)] == [n, n, 5, UNKNOWN]
    assert broadcast_dim(dims.minimum(n, 512), n) == n
    assert broadcast_dim(2, 3) is None


def test_a_formula_that_keeps_growing_becomes_unknown():
    dim = n
    for _ in range(200):
        dim = dims.maximum(dim * m, dim + 7)
    assert dim is UNKNOWN


def test_a_size_broadcasts_with_itself_clamped_at_zero():
    assert broadcast_dim(n - 2, dims.maximum(n - 2, 0)) == broadcast_dim(dims.maximum(0, n - 2), n - 2) == n - 2
    assert broadcast_dim(n - 2, dims.maximum(m - 2, 0)) is UNKNOWN
