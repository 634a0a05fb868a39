import numpy as np
import pytest

import span
from importers import from_tensorflow
from tests.support.importing import op_names
from tests.support.matching import assert_matches, sample
from tests.support.tensorflow_graphs import (
    check,
    graph_def_of,
    tf,
    trace,
    v1,
    v1_graph,
)

X = sample(2, 3)


def pipeline():
    """Text is parsed into `features`, which a dense layer turns into `y`."""
    with v1_graph() as graph:
        text = v1.placeholder(tf.string, [None], "text")
        features = tf.reshape(tf.strings.to_number(text, name="numbers"), [-1, 3], "features")
        y = tf.tanh(features @ sample(3, 4), "y")
        v1.summary.histogram("activations", y)
    return graph.as_graph_def()


def test_unsupported_nodes_before_the_model_come_with_a_hint_to_cut():
    with pytest.raises(span.UnsupportedOpError, match="name a later tensor as an input") as error:
        from_tensorflow(pipeline(), outputs=["y"])
    assert [origin.node for origin in error.value.nodes] == ["numbers"]


@pytest.mark.parametrize("name", ["numbers", "numbers:0"])
def test_a_tensor_named_in_shape_is_an_input_of_its_ops_dtype(name):
    mod, _ = from_tensorflow(pipeline(), shape={name: ["n"]}, outputs=["y:0"])
    assert str(mod.inputs) == "{'numbers': Tensor[(n,), float32]}" and list(mod.outputs) == ["y"]
    assert_matches(span.run(mod, {"numbers:0": X.ravel()}), [np.tanh(X @ sample(3, 4))])


def test_outputs_are_inferred_past_summaries_savers_and_loose_ends():
    with v1_graph() as graph, v1.Session() as session:
        second, first = v1.placeholder(tf.float32, [2, 3], "second"), v1.placeholder(tf.float32, [], "first")
        y = tf.multiply(first * second, v1.Variable(X), "y")
        looped = tf.while_loop(lambda i, _: i < 2, lambda i, z: (i + 1, z * 2), [0, second])[1]
        tf.identity(tf.cond(first > 0, lambda: looped, lambda: second), "z")
        v1.summary.scalar("mean", tf.reduce_mean(y))
        v1.assert_positive(first)
        v1.train.Saver()
        session.run(v1.global_variables_initializer())
        mod, _ = from_tensorflow(graph)
    assert (list(mod.inputs), list(mod.outputs)) == (["second", "first"], ["y", "z"])


def training_graph():
    with v1_graph() as graph:
        x, labels = v1.placeholder(tf.float32, [None, 3], "x"), v1.placeholder(tf.float32, [None, 3], "labels")
        logits = tf.multiply(x, v1.Variable(X[0]), "logits")
        tf.sigmoid(logits, "probabilities")
        v1.train.AdamOptimizer().minimize(tf.reduce_mean((logits - labels) ** 2, name="loss"))
    return graph


def test_a_training_graph_lists_its_candidates():
    with pytest.raises(span.UsageError, match=r"ambiguous.*'probabilities', 'loss'"):
        from_tensorflow(training_graph())


def test_naming_the_input_of_a_training_graph_settles_its_output():
    with v1.Session(graph=training_graph()) as session:
        session.run(v1.global_variables_initializer())
        mod, _ = from_tensorflow(session, shape={"x": [2, 3]})
    assert (list(mod.inputs), list(mod.outputs), dict(mod.state)) == (["x"], ["probabilities"], {})


def test_a_placeholder_with_no_rank_shows_the_option_to_pass():
    with v1_graph() as graph:
        tf.tanh(v1.placeholder(tf.float32, name="image"))
    with pytest.raises(span.InputError, match="--shape image="):
        from_tensorflow(graph)


def test_an_old_placeholder_that_looks_like_a_scalar_takes_any_shape():
    graph_def = graph_def_of(("x", "Placeholder", []), ("y", "Neg", ["x"]))
    graph_def.node[0].attr["shape"].shape.ClearField("dim")
    assert from_tensorflow(graph_def, shape={"x": [2, 3]})[0].outputs["y"].shape == (2, 3)


def test_a_placeholder_with_a_default_is_an_input_only_if_it_is_named():
    with v1_graph() as graph:
        tf.multiply(v1.placeholder(tf.float32, [2, 3], "x"), v1.placeholder_with_default(2.0, [], "gain"), "y")
    assert_matches(span.run(from_tensorflow(graph)[0], [X]), [X * 2])
    assert_matches(span.run(from_tensorflow(graph, constants={"gain": 5})[0], [X]), [X * 5])
    assert_matches(span.run(from_tensorflow(graph, shape={"gain": []})[0], [X, np.float32(3)]), [X * 3])


def test_a_wrong_name_gets_a_suggestion():
    with pytest.raises(span.InputError, match="did you mean 'features'"):
        from_tensorflow(pipeline(), shape={"feature": [2, 3]})
    with pytest.raises(span.InputError, match="that node has 1 result"):
        from_tensorflow(pipeline(), shape={"features:1": [2, 3]})
    with pytest.raises(span.InputError, match="that node has 1 result"):
        from_tensorflow(pipeline(), outputs=["y:1"])


def test_tensors_inside_a_called_function_can_be_named():
    inner = tf.function(lambda x: tf.exp(tf.tanh(tf.sin(x, "first"), "second")), autograph=False)
    mod, _ = from_tensorflow(trace(lambda x: inner(x), X), shape={"first": X.shape}, outputs=["second"])
    assert (list(mod.inputs), op_names(mod)) == (["first"], ["tanh"])


def test_a_function_keeps_its_unused_inputs_and_its_keys():
    mod = check(lambda b, a: {"z": b * 2, "y": -b}, X, X[0])
    assert (list(mod.inputs), list(mod.outputs)) == (["b", "a"], ["y", "z"])
