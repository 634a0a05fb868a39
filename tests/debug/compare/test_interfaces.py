import numpy as np
import pytest

import span
from span import ops
from tests.support.debugging import conv_net, given, module, node
from tests.support.matching import sample


def difference(first, second, order=1):
    """`exp(first) - second`, with the inputs declared in either order."""
    a, b = given(first, (3, 5)), given(second, (3, 5))
    return span.Module(span.Function([a, b][::order], node("sub", node("exp", ops.exp(a)) - b)))


def test_inputs_pair_by_name_whatever_their_order():
    assert span.compare(difference("a", "b"), difference("serving_default_a:0", "serving_default_b:0", -1)).ok
    assert not span.compare(difference("a", "b"), difference("b", "a")).ok


def test_unnamed_inputs_pair_by_what_makes_the_outputs_match():
    report = span.compare(difference("a", "b"), difference("t0", "t1", -1))
    assert report.ok and report.notes == ["inputs were paired as a = t0, b = t1"]


def test_pairs_by_hand_come_first():
    assert span.compare(difference("a", "b"), difference("b", "a"), pairs={"a": "b", "b": "a"}).ok
    with pytest.raises(span.UsageError, match="'a' and 'c' are not two inputs or two outputs"):
        span.compare(difference("a", "b"), difference("a", "b"), pairs={"a": "c"})


@pytest.mark.parametrize("name", ["image", "n_image"])
def test_an_input_may_be_given_for_either_model(name):
    value = sample(1, 3, 9, 7) if name == "image" else sample(1, 9, 7, 3)
    assert span.compare(conv_net(), conv_net(channels_last=True, prefix="n_"), {name: value}).ok


def test_a_dynamic_model_takes_the_static_one_s_sizes():
    dynamic, static = (module(node("f", ops.exp(given("x", shape)))) for shape in (("n", 5), (3, 5)))
    assert span.compare(dynamic, static).rows[0].shape == span.compare(static, dynamic).rows[0].shape == (3, 5)


@pytest.mark.parametrize("other", [given("y", (4, 5)), given("y", (3, 5), "int64")])
def test_different_inputs_are_refused(other):
    with pytest.raises(span.InputError, match=r"different inputs(.|\n)*x: Tensor\[\(3, 5\), float32\]"):
        span.compare(module(node("f", -given("x", (3, 5)))), module(node("f", -other)))


def test_outputs_pair_by_value_unless_their_names_tell():
    x = given("x", (3, 5))
    first, second = node("exp", ops.exp(x)), node("cos", ops.cos(x))
    report = span.compare(module(first, second), module(second, first))
    assert report.ok and [row.other_name for row in report.outputs] == ["output_1", "output_0"]
    keys = ["boxes", "scores"]
    assert not span.compare(module(first, second, names=keys), module(second, first, names=keys)).ok


def test_an_output_in_another_layout_matches_but_a_scrambled_one_does_not():
    def turned(shape):
        x = node("f", ops.exp(given("x", shape)))
        return module(x), module(node("turn", x.mT))

    assert span.compare(*turned((3, 5))).ok
    assert span.compare(*turned((4, 4))).first_divergence.other_span.source_name == "turn"


def test_a_wrong_input_is_explained():
    with pytest.raises(span.InputError, match=r"expected shape \(1, 3, 9, 7\)"):
        span.compare(conv_net(), conv_net(), [np.zeros((1, 3, 9, 8))])
    with pytest.raises(span.InputError, match="nope"):
        span.compare(conv_net(), conv_net(), {"nope": 1.0})


def test_empty_outputs_prove_nothing_but_those_with_no_inner_tensors_do():
    empty, texts = module(node("f", ops.exp(given("x", (0, 5))))), module(given("x", (2,), "string"))
    assert not span.compare(empty, empty).ok
    assert span.compare(texts, texts).ok


def test_a_model_matches_its_export_although_its_state_became_inputs():
    x, total = given("x", (3, 5)), given("total", (3, 5))
    updated = node("sum", x + total)
    body = span.Tuple([node("out", ops.exp(updated)), updated])
    mod = span.Module(span.Function([x, total], body), state={"total": span.State(total.type, sample(3, 5))})
    assert span.compare(mod, span.to_onnx(mod)).ok and span.compare(span.to_onnx(mod), mod).ok


def test_encodings_are_read_from_the_graph_where_none_are_declared():
    real = ops.dequantize(given("q", (6, 8), "int8"), span.const(0.01), span.const(3, "int8"))
    stored = node("f", ops.quantize(ops.tanh(real), span.const(1 / 127), span.const(-1, "int8")))
    report = span.compare(module(node("f", ops.tanh(given("x", (6, 8))))), module(stored))
    assert report.ok and 0 < report.outputs[0].max_abs_error < 1 / 127
