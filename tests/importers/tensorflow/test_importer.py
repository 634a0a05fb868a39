import sys

import numpy as np
import pytest

import span
from importers import from_tensorflow
from tests.support.importing import check_import, op_names, source_names
from tests.support.matching import assert_matches, sample
from tests.support.tensorflow_graphs import (
    as_arrays,
    check,
    graph_def_of,
    tf,
    trace,
)

X = sample(3)
WARP = [("x", "Placeholder", []), ("warp", "Warp", ["x", "x"]), ("y", "Neg", ["warp:1"])]


def test_attributes_that_a_file_leaves_out_take_their_defaults():
    graph_def = graph_def_of(("x", "Placeholder", []), ("y", "LeakyRelu", ["x"]))
    check_import(lambda **options: from_tensorflow(graph_def, **options), [X], as_arrays(tf.nn.leaky_relu(X)))


def test_an_unknown_attribute_is_refused():
    graph_def = graph_def_of(("x", "Placeholder", []), ("y", "Relu", ["x"]))
    graph_def.node[1].attr["slope"].f = 0.5
    with pytest.raises(span.UnsupportedOpError, match="slope"):
        from_tensorflow(graph_def)


def test_every_unsupported_node_is_listed_those_in_bodies_too():
    def function(x):
        return tf.cond(x[0] > 0, lambda: tf.math.nextafter(x, x, "inner"), lambda: x) + tf.math.betainc(
            x, x, x, "outer"
        )

    with pytest.raises(span.UnsupportedOpError) as error:
        from_tensorflow(trace(function, X))
    assert sorted(origin.node for origin in error.value.nodes) == ["cond/inner", "outer"]
    assert {origin.location.file for origin in error.value.nodes} == {__file__}


def test_a_custom_converter_for_an_op_that_tensorflow_lacks():
    def warp(inputs, attrs):
        assert attrs == {"T": np.float32}
        return inputs[0], span.ops.exp(inputs[0]) * inputs[1]

    options = {"custom_convert_map": {"Warp": warp}}
    mod = check_import(lambda **more: from_tensorflow(graph_def_of(*WARP), **options, **more), [X], [-np.exp(X) * X])
    assert source_names(mod) == ["warp_PART_0", "warp", "y"]


def test_a_custom_converter_overrides_and_gets_lists_and_defaults():
    def pack(inputs, attrs):
        assert (len(inputs), attrs["axis"], attrs["N"]) == (1, 0, 2)
        return span.ops.add(*inputs[0])

    check(lambda x: tf.stack([x, x]), X, expected=X + X, custom_convert_map={"Pack": pack})


def test_an_unknown_op_with_declared_types_may_stay_opaque():
    mod, _ = from_tensorflow(trace(lambda x: -tf.math.nextafter(x, x), X), unsupported="opaque")
    assert op_names(mod) == ["opaque", "negative"]
    with pytest.raises(span.SpanError, match="NextAfter"):
        span.run(mod, [X])


def test_weights_may_be_parameters():
    weight = tf.Variable(sample(3, 4), name="w")

    def function(x):
        return tf.reshape(x, [1, 3]) @ weight + sample(4)

    mod, params = from_tensorflow(trace(function, X), freeze_params=False)
    assert list(mod.inputs) == ["x", *params] and len(params) == 2
    assert_matches(span.run(span.bind_params_by_name(mod, params), [X]), as_arrays(function(X)))


def test_a_function_is_traced_with_its_signature_or_with_the_shapes_given():
    signed = tf.function(lambda x: -x, [tf.TensorSpec([None], tf.int32)], autograph=False)
    assert str(from_tensorflow(signed)[0].inputs) == "{'x': Tensor[(x_dim0,), int32]}"
    plain = tf.function(lambda x: -x, autograph=False)
    assert str(from_tensorflow(plain, shape={"x": ["n", 3]})[0].outputs) == "{'Identity': Tensor[(n, 3), float32]}"
    with pytest.raises(span.InputError, match="shape="):
        from_tensorflow(plain)


def test_the_graph_is_left_as_it_was():
    graph_def = graph_def_of(("x", "Placeholder", []), ("y", "LeakyRelu", ["x"]))
    before = graph_def.SerializeToString(deterministic=True)
    from_tensorflow(graph_def)
    assert graph_def.SerializeToString(deterministic=True) == before


def test_what_is_no_model_is_refused():
    with pytest.raises(span.UsageError, match="not a dict"):
        from_tensorflow({})


def test_without_tensorflow_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(span.MissingDependencyError, match=r"pip install"):
        from_tensorflow("model.pb")


@pytest.mark.conformance
def test_a_very_deep_chain():
    test_a_deep_chain(100_000)


def test_a_deep_chain(depth=3_000):
    links = [(f"n{at + 1}", ("Neg", "Identity")[at % 2], [f"n{at}"]) for at in range(depth)]
    mod, _ = from_tensorflow(graph_def_of(("n0", "Placeholder", []), *links))
    assert_matches(span.run(mod, [X]), [X])
    assert f"n{depth - 1}" in str(mod)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([("a", "Add", ["x", "b"]), ("b", "Neg", ["a"]), ("y", "Neg", ["b"])], "cycle"),
        ([("a", "Add", ["x", "b"]), ("b", "Neg", ["a"])], "cycle"),
        ([("y", "Add", ["x", "gone"])], "'y' reads 'gone', which no node gives"),
        ([("y", "Neg", ["x", "^gone"])], "'gone', which no node gives"),
        ([("y", "Neg", ["x:3"])], "no such result"),
        ([("y", "Neg", ["x"]), ("y", "Abs", ["x"])], "two nodes named 'y'"),
        ([("y", "PartitionedCall", ["x"]), ("z", "Neg", ["y"])], "no attribute 'f'"),
    ],
)
def test_a_damaged_graph(nodes, cause):
    with pytest.raises(span.InvalidModelError, match=cause):
        from_tensorflow(graph_def_of(("x", "Placeholder", []), *nodes))


def test_an_attribute_of_the_wrong_kind():
    graph_def = graph_def_of(("x", "Placeholder", []), ("y", "Neg", ["x"]))
    graph_def.node[0].attr["shape"].i = 3
    with pytest.raises(span.InvalidModelError, match="'shape' is not a shape"):
        from_tensorflow(graph_def)


def test_a_constant_whose_bytes_disagree_with_its_shape():
    graph_def = trace(lambda x: x + X, X).graph.as_graph_def()
    graph_def.node[1].attr["value"].tensor.tensor_content = b"12345"
    with pytest.raises(span.InvalidModelError, match="5 bytes"):
        from_tensorflow(graph_def)


def calling(callees):
    """A graph that calls "f0"; `callees` gives the functions that each function calls."""
    graph_def = graph_def_of(("x", "Placeholder", []), ("y", "f0", ["x"]))
    for name, called in callees.items():
        function = graph_def.library.function.add(ret={"out": "arg"})
        function.signature.name = name
        function.signature.input_arg.add(name="arg", type=tf.float32.as_datatype_enum)
        function.signature.output_arg.add(name="out", type=tf.float32.as_datatype_enum)
        for index, callee in enumerate(called):
            function.node_def.add(name=f"call{index}", op=callee, input=["arg"])
    return graph_def


def test_recursion_and_runaway_inlining_are_refused():
    with pytest.raises(span.InvalidModelError, match="calls itself"):
        from_tensorflow(calling({"f0": ["f1"], "f1": ["f0"]}))
    with pytest.raises(span.InvalidModelError, match="once its calls are inlined"):
        from_tensorflow(calling({f"f{at}": [f"f{at + 1}"] * 2 for at in range(40)} | {"f40": []}))


def test_the_order_of_control_inputs_does_not_change_the_origins():
    def full_text(*controls):
        nodes = [
            ("x", "Placeholder", []),
            ("a", "Neg", ["x"]),
            ("b", "Exp", ["x"]),
            ("y", "Add", ["a", "b", *controls]),
        ]
        return from_tensorflow(graph_def_of(*nodes))[0].astext(detail="full")

    assert full_text("^a", "^b") == full_text("^b", "^a")
