import functools

import numpy as np
import pytest

import span
from importers import from_tensorflow
from tests.support.importing import check_import, op_names
from tests.support.matching import sample
from tests.support.tensorflow_graphs import (
    as_arrays,
    check,
    check_v1,
    graph_def_of,
    tf,
    trace,
    v1,
    v1_graph,
)

X = sample(3, 5)
TRUE, FALSE = [np.abs(X)], [-np.abs(X)]


def count(mod, kind):
    return sum(isinstance(expr, kind) for expr in mod.exprs())


def in_version_2(function, *calls, **options):
    return [check(function, *inputs, **options) for inputs in calls][-1]


@pytest.fixture(params=[check_v1, in_version_2], ids=["dataflow", "functional"])
def checked(request):
    """The same Python builds Switch and Merge in a TensorFlow 1 graph, and If and While in a function."""
    return request.param


def positive(x):
    return tf.reduce_sum(x) > 0


def test_a_branch_with_several_results_is_one_if(checked):
    def function(x):
        def then():
            shared = tf.tanh(x)
            return shared + 1, shared[0], tf.constant(2)

        return tf.cond(positive(x), then, lambda: (x, x[1] * 3, tf.constant(5)))

    mod = checked(function, TRUE, FALSE)
    assert count(mod, span.If) == 1 and op_names(mod).count("tanh") == 1


def test_only_the_arm_that_is_taken_runs(checked):
    checked(lambda x, i: tf.cond(i < 3, lambda: tf.gather(x, i), lambda: x[0]), [X, np.int32(2)], [X, np.int32(99)])


def test_nested_and_consecutive_branches_on_one_predicate(checked):
    def function(x):
        p = positive(x)
        first = tf.cond(
            p, lambda: tf.cond(p, lambda: x + 1, lambda: x + 2), lambda: tf.cond(x[0, 0] < -9, lambda: x, lambda: -x)
        )
        return tf.cond(p, lambda: first * 2, lambda: first * 3)

    checked(function, TRUE, FALSE, [X * 0 - 10])


def test_arms_of_different_sizes(checked):
    mod = checked(lambda x: tf.cond(positive(x), lambda: x[:1], lambda: x), TRUE, FALSE)
    assert [str(type_) for type_ in mod.outputs.values()] == ["Tensor[(?, 5), float32]"]


def test_a_case(checked):
    def function(x, index):
        return tf.switch_case(index, [lambda k=k: x * k for k in (2.0, 3.0, 5.0, 7.0, 11.0)])

    checked(function, *([X, np.int32(index)] for index in range(-1, 6)))


def test_a_loop(checked):
    def function(x, n):
        return tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, tf.tanh(y) + x), [0, x])

    assert count(checked(function, [X, np.int32(0)], [X, np.int32(4)]), span.While) == 1


def test_a_loop_whose_value_grows(checked):
    def function(x):
        invariants = [tf.TensorShape([None, 5])]
        return tf.while_loop(lambda y: tf.shape(y)[0] < 10, lambda y: [tf.concat([y, y * 2], 0)], [x], invariants)

    checked(function, [X])


def test_loops_and_branches_nest(checked):
    def function(x):
        def inner(i, y):
            step = tf.while_loop(lambda j, z: j < i, lambda j, z: (j + 1, z * 0.5 + x), [0, y])[1]
            return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: step, lambda: -step)

        return tf.cond(positive(x), lambda: tf.while_loop(lambda i, _: i < 4, inner, [0, x])[1], lambda: x)

    mod = checked(function, TRUE, FALSE)
    assert (count(mod, span.While), count(mod, span.If)) == (2, 2)


def test_one_loop_feeds_the_next(checked):
    def function(x):
        for limit in (2, 3):
            x = tf.while_loop(lambda i, _, limit=limit: i < limit, lambda i, y: (i + 1, tf.sin(y)), [0, x])[1]
        return x

    checked(function, [X])


def test_a_value_that_the_body_passes_on_stays_known(checked):
    def function(x):
        def body(i, y, axis):
            return i + 1, y + tf.reduce_sum(y, axis, keepdims=True), axis

        return tf.while_loop(lambda i, *_: i < 2, body, [0, x, tf.constant(1)])[1:]

    loop = next(expr for expr in checked(function, [X]).exprs() if isinstance(expr, span.While))
    assert loop.carried_count == 2


def test_a_loop_variable_that_nothing_needs_is_not_converted(checked):
    def function(x):
        def body(i, y, text):
            return i + 1, y * 2, tf.strings.join([text, "a"])

        return tf.while_loop(lambda i, *_: i < 2, body, [0, x, tf.constant("")])[1]

    checked(function, [X])


def test_asserts_are_left_out(checked):
    def function(x):
        with tf.control_dependencies([tf.debugging.assert_less(x, 9.0, "too large")]):
            return x * 2

    assert op_names(checked(function, [X])) == ["multiply"]


@pytest.mark.parametrize("build", [lambda: tf.Graph().as_default(), v1_graph], ids=["If", "Switch"])
def test_a_fixed_flag_drops_the_other_arm(build):
    with build():
        x, training = v1.placeholder(tf.float32, X.shape, "x"), v1.placeholder(tf.bool, None, "training")
        y = tf.cond(training, lambda: tf.random.shuffle(x), lambda: -x)
    options = {"outputs": [y.name], "constants": {"training": False}}
    mod = check_import(lambda **more: from_tensorflow(y.graph, **options, **more), [X], [-X])
    assert op_names(mod) == ["negative"]


def test_switches_and_merges_that_were_written_by_hand():
    def function(x):
        p = positive(x)
        for factor in (2.0, 3.0):
            low, high = tf.raw_ops.Switch(data=x, pred=p)
            x = tf.raw_ops.Merge(inputs=[high * factor, low - factor]).output
        return x

    check_v1(function, TRUE, FALSE)


def test_a_tensor_inside_an_arm_is_no_output():
    with v1_graph() as graph:
        x = v1.placeholder(tf.float32, [3], "x")
        tf.cond(positive(x), lambda: tf.tanh(x, "inner"), lambda: x)
    with pytest.raises(span.UnsupportedOpError, match="inside a branch or a loop"):
        from_tensorflow(graph, outputs=["cond/inner"])


def test_a_merge_of_unrelated_tensors_is_refused():
    graph_def = graph_def_of(("x", "Placeholder", []), ("a", "Neg", ["x"]), ("y", "Merge", ["x", "a"]))
    with pytest.raises(span.UnsupportedOpError, match="arms of one Switch"):
        from_tensorflow(graph_def)


def test_functions_that_were_lowered_to_switch_and_merge():
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    scale = tf.Variable(0.5)

    def function(x):
        rows = tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row * scale, lambda: -row), x)
        rows = tf.switch_case(tf.argmax(x[0], output_type=tf.int32) % 3, [lambda k=k: rows * k for k in (1, -2, 3)])
        return tf.while_loop(lambda y: tf.reduce_max(tf.abs(y)) < 9, lambda y: [y * 2], [rows])[0]

    frozen = convert_variables_to_constants_v2(trace(function, X))
    assert {"Switch", "_SwitchN", "Enter"} <= {op.type for op in frozen.graph.get_operations()}
    for x in (np.roll(X, shift, 1) for shift in range(3)):
        expected = as_arrays(function(tf.constant(x)))
        check_import(lambda **options: from_tensorflow(frozen.graph.as_graph_def(), **options), [x], expected)


def test_a_call_converts_only_the_results_that_are_read():
    inner = tf.function(lambda x: (x * 2, tf.strings.as_string(x)), autograph=False)
    assert op_names(check(lambda x: inner(x)[0], X)) == ["multiply"]


def test_a_function_of_tensorflow_1():
    from tensorflow.python.framework.function import Defun

    check_v1(Defun(tf.float32, func_name="swish")(lambda x: x * tf.sigmoid(x)), [X])


def test_functions_that_were_rewritten_for_their_gradients():
    def function(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.while_loop(
                lambda i, _: i < 3, lambda i, y: (i + 1, tf.cond(positive(y), lambda: y * y, lambda: -y)), [0, x]
            )[1]
        tape.gradient(y, x)
        return y

    check(function, X)


def test_batch_normalisation_that_a_flag_switches():
    def function(x, training):
        scale, offset, mean, variance = sample(4, 5) + 1.5
        normalise = functools.partial(v1.nn.fused_batch_norm, x[None, None], scale, offset)
        return tf.cond(training, normalise, lambda: normalise(mean, variance, is_training=False))[0]

    check_v1(function, [X, True], [X, False])
