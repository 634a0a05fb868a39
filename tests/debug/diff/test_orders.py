import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from span.debug.diff.orders import chained, inverse, transposition, walked

SHAPES = [(24,), (2, 12), (4, 6), (6, 4), (2, 3, 4), (3, 2, 4), (4, 1, 6), (2, 2, 2, 3)]
moves = st.sampled_from(SHAPES).flatmap(lambda shape: st.tuples(st.just(shape), st.permutations(range(len(shape)))))


@settings(max_examples=150, deadline=None)
@given(st.lists(moves, min_size=1, max_size=4))
def test_an_order_says_what_numpy_does(steps):
    source = moved = np.arange(math.prod(SHAPES[0]))
    order = ()
    for shape, perm in steps:
        moved, order = moved.reshape(shape).transpose(perm), chained(transposition(shape, perm), order)
    if order is not None:
        assert walked(source, order).ravel().tolist() == moved.ravel().tolist()
        assert walked(moved, inverse(order)).ravel().tolist() == source.tolist()
        assert (order == ()) == (moved.ravel().tolist() == source.tolist())


def test_chains_with_one_effect_have_one_order():
    in_two = chained(transposition((2, 4, 3), (1, 0, 2)), transposition((2, 3, 4), (0, 2, 1)))
    assert in_two == transposition((6, 4), (1, 0)) == transposition((2, 1, 3, 4), (3, 1, 0, 2))


def test_sizes_that_do_not_divide_have_no_order():
    assert chained(transposition((2, 3), (1, 0)), transposition((2, 3), (1, 0))) is None
