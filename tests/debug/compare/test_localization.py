"""The node that is named, where a later one is the first to look wrong."""

import numpy as np
import pytest

import span
from tests.support.verdicts import ROWS, first_fault, graph, normal


def attention(probabilities="Where(bad, zero, s)"):
    body = f"""once = Mul(x, x)  s = Softmax(x)  bad = IsNaN(s)  p = {probabilities}  o = MatMul(p, w)  r = Add(x, o)
        q = Mul(r, r)  u = Mul(q, gain)  t = Tanh(u)  y = Add(once, t)"""
    return graph(ROWS, body, w=normal(6, 6), zero=0.0, gain=normal(6))


@pytest.mark.parametrize("order", [1, -1])
def test_an_op_that_gives_only_zeros_is_named_though_later_values_repeat_earlier_ones(order):
    assert first_fault(span.compare(*[attention(), attention("Where(bad, s, zero)")][::order])) == ("p", "p")


@pytest.mark.parametrize("order", [1, -1])
def test_a_wrong_transpose_is_named_though_the_next_layers_work_in_its_layout(order):
    def block(perm):
        body = f"""a = Sin(x)  last = Transpose<perm={perm}>(a)  h = MatMul(last, w)  t = Tanh(h)
            first = Transpose<perm=[0,3,1,2]>(t)  y = Add(first, x)"""
        return graph("(float[1,6,4,4] x) => (float[1,6,4,4] y)", body, w=normal(6, 6))

    assert first_fault(span.compare(*[block([0, 2, 3, 1]), block([0, 3, 2, 1])][::order])) == ("last", "last")


@pytest.mark.parametrize("order", [1, -1])
def test_a_wrong_second_copy_of_a_value_is_named(order):
    def norm(copy):
        body = f"""m = ReduceMean(x, axis)  d = Sub(x, m)  c = {copy}  q = Mul(d, d)  v = ReduceMean(q, axis)
            n = Mul(c, v)  t = Add(n, x)  y = Tanh(t)"""
        return graph(ROWS, body, axis=[1])

    assert first_fault(span.compare(*[norm("Sub(x, m)"), norm("Sub(m, x)")][::order])) == ("c", "c")


def test_a_logarithm_of_values_that_nearly_cancel_is_no_fault():
    w = normal(6, 6)
    x = np.random.default_rng(0).normal(size=(24, 6)).astype("float32")
    x[0] = np.linalg.solve(w.T, [1e-5, 1, 1, 1, 1, 1])
    tail = "a = Abs(h)  y = Log(a)"
    whole = graph(ROWS, f"h = MatMul(x, w)  {tail}", w=w)
    halves = graph(ROWS, f"p = MatMul(x, u)  q = MatMul(x, v)  h = Add(p, q)  {tail}", u=w - w / 3, v=w / 3)
    assert span.compare(whole, halves, [x]).ok


@pytest.mark.parametrize("order", [1, -1])
def test_an_op_that_changes_nothing_is_named_rather_than_its_user(order):
    def norm(op):
        body = f"q = Mul(x, x)  v = ReduceMean(q, axis)  r = {op}(v)  n = Mul(x, r)  t = Add(n, x)  y = Tanh(t)"
        return graph(ROWS, body, axis=[1])

    assert first_fault(span.compare(*[norm("Reciprocal"), norm("Abs")][::order])) == ("r", "r")
