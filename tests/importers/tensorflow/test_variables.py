import numpy as np
import pytest

import span
from importers import from_tensorflow
from tests.support.importing import check_calls
from tests.support.matching import sample
from tests.support.tensorflow_graphs import (
    as_arrays,
    check,
    tf,
    trace,
    v1,
    v1_graph,
)

X = sample(3)


def check_stateful(function, calls):
    """Imports first, since running the function changes its variables."""
    traced = trace(function, *calls[0])
    modules = {spans: from_tensorflow(traced, spans=spans) for spans in (True, False)}
    expected = [as_arrays(function(*map(tf.constant, inputs))) for inputs in calls]
    return check_calls(lambda spans: modules[spans], list(zip(calls, expected, strict=True)))


def test_a_variable_that_is_only_read_is_a_weight_and_is_copied():
    weight = tf.Variable(sample(3, 4), name="table")
    mod = check(
        lambda i: [tf.gather(weight, i), weight.gather_nd([[1, 2]]), tf.raw_ops.VariableShape(input=weight.handle)],
        [2, 0],
    )
    weight.assign_add(tf.ones([3, 4]))
    assert not mod.state and np.array_equal(mod.params["table"], sample(3, 4))


def test_a_captured_tensor_is_a_weight():
    captured = tf.constant(sample(50, 3))
    assert list(check(lambda x: captured * x, X).inputs) == ["x"]


def test_reads_and_writes_keep_their_order():
    total, weight = tf.Variable(X * 2, name="total"), tf.Variable(X + 1, name="weight")

    def function(x):
        before = total.read_value()
        total.assign_add(x * weight)
        between = total.read_value()
        total.assign_sub(before * 0.25)
        return between, before

    mod = check_stateful(function, [[X], [X * 3], [-X]])
    assert (list(mod.state), list(mod.params), list(mod.inputs)) == (["total"], ["weight"], ["x"])


def test_a_branch_on_state_is_not_decided_by_its_first_value():
    calls, other = tf.Variable(0), tf.Variable(X)

    def function(x):
        y = tf.cond(calls > 0, lambda: other.assign_add(x), lambda: x)
        calls.assign_add(1)
        return y

    check_stateful(function, [[X]] * 3)


def test_writes_in_loops_and_calls_whose_results_are_not_read():
    total = tf.Variable(X)
    add = tf.function(lambda x: total.assign_add(x), autograph=False)

    def function(x, count):
        def body(i):
            add(x)
            return [i + 1]

        tf.while_loop(lambda i: i < count, body, [0])
        return total * 2

    check_stateful(function, [[X, np.int32(count)] for count in (2, 0, 3)])


def test_partial_writes():
    cache = tf.Variable(sample(5, 3))

    def function(x, at):
        cache[at, ::-1].assign(x)
        for scatter in (
            cache.scatter_update,
            cache.scatter_add,
            cache.scatter_sub,
            cache.scatter_mul,
            cache.scatter_max,
        ):
            at = (at + 2) % 5
            scatter(tf.IndexedSlices(x[None], [at]))
        cache.scatter_nd_add([[at, 1]], x[:1])
        return cache.read_value()

    check_stateful(function, [[X * k, np.int32(k)] for k in (1, 4, 2)])


def test_state_that_changes_its_shape():
    history = tf.Variable(X, shape=[None])
    check_stateful(lambda x: history.assign(tf.concat([history, x], 0)), [[X], [-X]])


@pytest.mark.parametrize("resource", [False, True])
def test_the_variables_of_a_session(resource):
    with v1_graph(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [3], "x")
        total, weight = (
            v1.Variable(X * k, name=name, use_resource=resource) for k, name in enumerate(["total", "w"], 1)
        )
        update = tf.cond(x[0] > 0, lambda: tf.identity(v1.assign_add(total, x * weight)), lambda: x)
        with tf.control_dependencies([update]):
            y = tf.identity(total.read_value(), "y")
        session.run(v1.global_variables_initializer())
        modules = {spans: from_tensorflow(session, outputs=["y"], spans=spans) for spans in (True, False)}
        calls = [([value], [session.run(y, {x: value})]) for value in (np.abs(X), -np.abs(X), np.abs(X))]
    assert list(check_calls(lambda spans: modules[spans], calls).state) == ["total"]


def test_a_graph_alone_has_no_values_for_its_variables():
    with v1_graph() as graph:
        tf.multiply(v1.placeholder(tf.float32, [3]), v1.Variable(X, name="w"), "y")
    with pytest.raises(span.InvalidModelError, match="no value for the variable 'w'"):
        from_tensorflow(graph.as_graph_def())
