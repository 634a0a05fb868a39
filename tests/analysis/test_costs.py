import numpy as np
import pytest

import span
from span import ops, var
from span.analysis.costs import Cost, estimated_cost, observed_cost


def zeros(*shape):
    return span.const(np.zeros(shape, np.float32))


@pytest.mark.parametrize(
    ("expr", "flops"),
    [
        (ops.matmul(var("a", (7, 2, 3)), var("b", (3, 5))), 2 * 7 * 2 * 3 * 5),
        (ops.linear(var("x", (2, 3)), zeros(5, 3), zeros(5)), 2 * 2 * 3 * 5 + 10),
        (ops.conv(var("x", (1, 4, 7, 9)), zeros(6, 2, 3, 3), groups=2), 2 * (6 * 5 * 7) * (2 * 3 * 3)),
        (ops.conv(var("x", (1, 7, 9, 4)), zeros(6, 4, 3, 3), channels_last=True), 2 * (6 * 5 * 7) * (4 * 3 * 3)),
        (ops.conv_transpose(var("x", (1, 4, 5)), zeros(4, 3, 2), strides=2), 2 * 4 * 5 * 3 * 2),
        (ops.attention(var("q", (2, 3, 4)), var("k", (2, 5, 4)), var("v", (2, 5, 7))), 30 * (8 + 5 + 14)),
        (ops.einsum(var("a", (2, 3)), var("b", (5, 3)), equation="ij,kj->ki"), 2 * 2 * 3 * 5),
        (ops.max_pool(var("x", (1, 2, 6, 6)), window=2, strides=2), 18 * 4),
        (ops.reduce_sum(var("x", (3, 5)), axes=[1]), 15),
        (var("a", (3, 1)) + var("b", (5,)), 15),
        (ops.transpose(var("x", (3, 5)), perm=[1, 0]), 0),
        (ops.cast(var("x", (3, 5)), "int32"), 0),
        (span.Tuple([var("x", (3, 5))]), 0),
    ],
    ids=lambda value: getattr(value, "label", ""),
)
def test_flops(expr, flops):
    assert estimated_cost(expr).flops == flops


def test_bytes_count_operands_and_results():
    assert estimated_cost(var("a", (3, 1), "float16") + var("b", (5,), "float16")).bytes == 2 * (3 + 5 + 15)


def test_a_lookup_reads_only_its_rows():
    rows = ops.gather(var("table", (1000, 8)), var("ids", (3,), "int64"), axis=0)
    assert estimated_cost(rows).bytes == 2 * 3 * 8 * 4 + 3 * 8


def test_symbols_take_the_given_sizes_or_one():
    expr = ops.relu(var("x", ("batch", "length", 3)))
    assert estimated_cost(expr, {"length": 5}) == Cost(15, 120)


def test_an_observer_gets_the_cost_at_the_real_shapes():
    x = var("x", ("batch", 3))
    mod = span.Module.from_expr(ops.sequence(ops.matmul(x, zeros(3, 5))))
    costs = []
    function = span.create_executor("vm", mod, observer=lambda *told: costs.append(observed_cost(*told[:3])))
    function.evaluate()(np.zeros((7, 3), np.float32))
    assert costs == [Cost(2 * 7 * 3 * 5, 4 * (21 + 15 + 35)), Cost(0, 4 * 35)]
