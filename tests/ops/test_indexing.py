import numpy as np
import pytest
import torch

import span
from span import ops
from tests.support.matching import sample
from tests.support.op_checks import check_op

X = sample(3, 5, 4)


@pytest.mark.parametrize("indices", [-1, [4, 0, -2], [[1, 2], [3, -5]]])
def test_gather(indices):
    check_op(lambda x, at: ops.gather(x, at, axis=1), [X, np.array(indices)], X.take(indices, 1))


def test_gather_elements_does_not_broadcast():
    indices = np.array([[[4, 0], [1, 1]]])
    expected = torch.from_numpy(X).gather(1, torch.from_numpy(indices)).numpy()
    check_op(lambda x, at: ops.gather_elements(x, at, axis=1), [X, indices], expected)


def test_gather_nd():
    check_op(ops.gather_nd, [X, np.array([[2, 4], [0, -1]])], X[[2, 0], [4, -1]])
    check_op(lambda x, at: ops.gather_nd(x, at, batch_dims=1), [X, np.array([[4], [0], [2]])], X[[0, 1, 2], [4, 0, 2]])


@pytest.mark.parametrize(
    ("combine", "expected"), [("replace", [1, 7, 1]), ("add", [1, 13, 1]), ("multiply", [1, 35, 1])]
)
def test_scatter_at_a_repeated_position(combine, expected):
    x, updates, expected = np.ones(3, "int32"), np.array([5, 7], "int32"), np.array(expected, "int32")
    check_op(lambda *a: ops.scatter_nd(*a, combine=combine), [x, np.array([[1], [-2]]), updates], expected)
    check_op(lambda *a: ops.scatter_elements(*a, axis=0, combine=combine), [x, np.array([1, -2]), updates], expected)


def test_top_k_keeps_ties_in_order_and_handles_the_least_integer():
    x = np.array([3, -128, 7, 3, 7], "int8")
    check_op(lambda x: ops.top_k(x, 4), [x], [np.array([7, 7, 3, 3], "int8"), np.array([2, 4, 0, 3])])


def test_unique_in_order_of_appearance():
    mod = span.Module.from_expr(ops.unique(span.var("x", [5], "int64"), sorted=False))
    first, group, counts = span.run(mod, [[9, 2, 9, 4, 2]])
    assert (first.tolist(), group.tolist(), counts.tolist()) == ([0, 1, 3], [0, 1, 0, 2, 1], [2, 2, 1])


def test_sequences_cross_as_lists():
    items = span.Var("items", span.SequenceType((2,), np.dtype("float32")))
    longer = ops.sequence_insert(items, ops.sequence_at(items, span.const(-1)) * 2.0, span.const(0))
    mod = span.Module.from_expr(span.Tuple([longer, ops.sequence_concat(longer, axis=0, new_axis=True)]))
    as_list, stacked = span.run(mod, [[[1.0, 2.0], [3.0, 4.0]]])
    assert isinstance(as_list, list)
    assert [item.tolist() for item in as_list] == stacked.tolist() == [[6, 8], [1, 2], [3, 4]]
