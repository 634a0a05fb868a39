"""Each thing that a converter does to a graph, and the lines that must come back. A node that is absent has none."""

import numpy as np
import pytest

import span
from span import const, ops
from tests.support.source_maps import at, lines, module, named, placeholder, weight

W1, W2, W3, BIAS, GAIN = weight(1, 8, 8), weight(2, 8, 8), weight(3, 8, 8), weight(4, 8), 1 + weight(5, 8)


def mlp(activation=ops.relu):
    hidden = at(2, activation(at(1, placeholder(4, 8) @ const(W1))))
    return module(at(5, at(4, ops.tanh(at(3, hidden @ const(W2)))) @ const(W3)))


def converted_mlp(first=W1, second=W2, third=W3, activation=ops.relu):
    hidden = named("act", activation(named("a", placeholder(4, 8) @ const(first))))
    return module(named("c", named("tanh", ops.tanh(named("b", hidden @ const(second)))) @ const(third)))


MLP = {"a": [1], "act": [2], "b": [3], "tanh": [4], "c": [5]}


def test_each_node_gets_its_own_line():
    assert lines(converted_mlp(), mlp()) == MLP


def test_work_that_two_norms_share_goes_first_to_the_one_that_is_written_first():
    x = placeholder(4, 8)
    first, second = (
        at(line, ops.layer_norm(x, const(gain), axes=[1], epsilon=1e-5)) for line, gain in ((1, GAIN), (2, BIAS))
    )
    original = module(at(5, at(4, second @ const(W2)) + at(3, first @ const(W1))))
    shared = named("norm", ops.layer_norm(placeholder(4, 8), axes=[1], epsilon=1e-5))
    a, b = named("a", shared @ const(GAIN[:, None] * W1)), named("b", shared @ const(BIAS[:, None] * W2))
    assert lines(module(named("sum", a + b)), original)["norm"] == [1, 2]


def test_a_fused_node_has_all_of_its_sources_and_the_layer_first():
    scaled = at(1, placeholder(4, 8) * 3.0)
    original = module(at(5, ops.relu(at(4, at(3, at(2, scaled @ const(W1)) * const(GAIN)) + const(BIAS)))))
    fused = named("fused", ops.relu(placeholder(4, 8) @ const(3 * W1 * GAIN) + const(BIAS)))
    [found] = lines(module(fused), original).values()
    assert (found[0], sorted(found)) == (2, [1, 2, 3, 4, 5])


@pytest.mark.parametrize("epsilon", [0.0, 1e-5, 1e-3])
@pytest.mark.parametrize("activation", [ops.relu, None])
def test_a_fused_node_has_a_batch_norm_that_was_never_trained(epsilon, activation):
    ones, zeros = const(np.ones(8, "f4")), const(np.zeros(8, "f4"))
    x = at(
        2,
        ops.batch_norm(
            at(1, placeholder(4, 8) @ const(W1) + const(BIAS)), ones, zeros, zeros, ones, axis=1, epsilon=epsilon
        ),
    )
    original = module(at(4, (at(3, activation(x)) if activation else x) @ const(W2)))
    gain = np.float32((1 + epsilon) ** -0.5)
    x = placeholder(4, 8) @ const(W1 * gain) + const(BIAS * gain)
    found = lines(module(named("b", named("a", activation(x) if activation else x) @ const(W2))), original)
    assert (found["a"][0], sorted(found["a"]), found["b"]) == (1, [1, 2, 3] if activation else [1, 2], [4])


def test_a_quantised_lstm_that_was_unrolled_is_one_line():
    """The original's weights are stacked, so their rounding cannot be undone, and its noise builds up."""
    x, inner, recurrent = placeholder(12, 1, 8), weight(6, 8, 32), weight(7, 8, 32)
    state = const(np.zeros((1, 8), "f4"))
    results = ops.lstm(x, const(inner.T), const(recurrent.T), const(np.zeros(32, "f4")), state, state)
    original = module(at(2, at(1, span.TupleGetItem(results, 0)) @ const(W1)))

    def rounded(matrix):
        return ops.dequantize(const(np.rint(matrix / 0.01), "int8"), const(0.01), const(0, "int8"))

    hidden, cell, frames = state, state, []
    for time in range(12):
        frame = named(f"t{time}.frame", ops.reshape(ops.slice_axis(x, 0, time, time + 1), (1, 8)))
        i, f, g, o = (
            named(f"t{time}.gate{k}", frame @ rounded(inner[:, k : k + 8]) + hidden @ rounded(recurrent[:, k : k + 8]))
            for k in range(0, 32, 8)
        )
        cell = named(f"t{time}.cell", ops.sigmoid(f) * cell + ops.sigmoid(i) * ops.tanh(g))
        frames.append(hidden := named(f"t{time}.hidden", ops.sigmoid(o) * ops.tanh(cell)))
    found = lines(module(named("head", named("stack", ops.stack(frames)) @ rounded(W1))), original)
    assert found.pop("head") == [2]
    assert list(found.values()) == [[1]] * (12 * 7 + 1)


def test_a_scaling_that_moved_past_a_product_keeps_its_line():
    x = placeholder(4, 8)
    original = module(at(3, at(2, at(1, ops.tanh(x)) * 0.25) @ const(W1)))
    moved = named("scale", named("product", named("tanh", ops.tanh(x)) @ const(W1)) * 0.25)
    assert lines(module(moved), original) == {"tanh": [1], "product": [3], "scale": [2]}


def test_a_scaling_is_not_taken_for_one_beyond_an_activation():
    x = placeholder(4, 8)
    original = module(at(4, ops.softplus(at(3, at(2, ops.relu(at(1, x * 4.0))) @ const(W1)))))
    # With the first scaling folded, nothing agrees before the end.
    product = named("b", named("relu", ops.relu(x)) @ const(W1 * 8))
    found = lines(module(named("softplus", ops.softplus(named("half", product * 0.5)))), original)
    assert 1 not in found.get("half", ())
    assert (found["relu"], found["b"][0], found["softplus"]) == ([2], 3, [4])


def test_projections_whose_scales_were_folded_are_told_apart():
    x = placeholder(4, 8)
    query, key = at(2, at(1, x @ const(W1)) * 0.5), at(4, at(3, x @ const(W2)) * 0.5)
    original = module(at(5, query @ key.mT))
    key, query = named("key", x @ const(W2 * 2)), named("query", x @ const(W1 / 8))
    found = lines(module(named("scores", query @ key.mT)), original)
    assert {name: some[0] for name, some in found.items()} == {"query": 1, "key": 3, "scores": 5}


def test_merged_layers_have_the_lines_of_both():
    x = placeholder(4, 8)
    original = module(at(3, at(1, x @ const(W1)) * at(2, x @ const(W2))))
    both = named("both", x @ const(np.concatenate([W1, W2], 1)))
    left, right = (named(f"slice{start}", ops.slice_axis(both, 1, start, start + 8)) for start in (0, 8))
    found = lines(module(named("gate", left * right)), original)
    assert (sorted(found.pop("both")), found) == ([1, 2], {"slice0": [1], "slice8": [2], "gate": [3]})


def test_an_op_that_was_spelled_out_gives_its_line_to_each_part():
    x = placeholder(4, 8)
    original = module(at(2, ops.softplus(at(1, x @ const(W1)))))
    parts = named("log", ops.log(named("add", named("exp", ops.exp(named("a", x @ const(W1)))) + 1.0)))
    assert lines(module(parts), original) == {"a": [1], "exp": [2], "add": [2], "log": [2]}


def test_parts_that_could_be_of_either_of_two_lines_get_none():
    x = placeholder(4, 8)
    original = module(at(3, ops.exp(at(2, ops.log(at(1, ops.sigmoid(x @ const(W1))) + 1.0) * 3.0))))
    shifted = named("a", ops.sigmoid(x @ const(W1)) + 1.0)
    found = span.map_sources(module(named("cube", named("square", shifted * shifted) * shifted)), original)
    assert "square" in [node.node for node in found.unmapped]
    assert found.coverage < 1
    assert all(expr.span.location is None for expr in found.mod.find("square"))


def test_inserted_transposes_serve_the_layer_between_them():
    kernel = weight(6, 5, 3, 3, 3)
    image = placeholder(1, 3, 6, 7)
    original = module(at(3, ops.tanh(at(2, ops.conv(at(1, ops.tanh(image)), const(kernel))))))
    last = named("before", ops.transpose(named("first", ops.tanh(image)), perm=(0, 2, 3, 1)))
    conv = named("conv", ops.conv(last, const(kernel), channels_last=True))
    converted = module(named("second", ops.tanh(named("after", ops.transpose(conv, perm=(0, 3, 1, 2))))))
    assert lines(converted, original) == {"first": [1], "before": [2], "conv": [2], "after": [2], "second": [3]}


def test_a_quantiser_serves_its_producer_and_a_dequantiser_its_user():
    def rounded(number, x, scale, zero=0):
        code = named(f"q{number}", ops.quantize(x, const(scale), const(zero, "int8")))
        return named(f"dq{number}", ops.dequantize(code, const(scale), const(zero, "int8")))

    def stored(number, matrix):
        codes = const(np.rint(matrix / 0.01), "int8")
        return named(f"w{number}", ops.dequantize(codes, const(0.01), const(0, "int8")))

    x = rounded(1, named("a", rounded(0, placeholder(4, 8), 0.01) @ stored(1, W1)), 0.01, -128)
    x = rounded(3, named("tanh", ops.tanh(rounded(2, named("b", x @ stored(2, W2)), 0.02))), 0.01)
    layers = {"a": [1], "b": [3], "tanh": [4], "c": [5], "w1": [1], "w2": [3], "w3": [5]}
    # The range of q1 does the work of the ReLU.
    roundings = {"q0": [1], "dq0": [1], "q1": [2], "dq1": [3], "q2": [3], "dq2": [4], "q3": [4], "dq3": [5]}
    assert lines(module(named("c", x @ stored(3, W3))), mlp()) == layers | roundings


def test_ops_that_change_nothing_on_the_input_keep_their_own_lines():
    def network(tag):
        x = tag(1, ops.sigmoid(placeholder(4, 8) @ const(W1)))
        x = tag(4, tag(3, tag(2, ops.relu(x)) * const(np.ones(8, "f4"))) + const(np.zeros(8, "f4")))
        return module(tag(6, ops.clip(tag(5, ops.relu(x)), 0.0, 6.0)))

    converted = network(lambda line, expr: named(f"n{line}", expr))
    assert lines(converted, network(at)) == {f"n{line}": [line] for line in range(1, 7)}


def test_a_guard_that_the_original_lacks_is_not_given_the_next_line():
    x = placeholder(4, 8)
    original = module(at(2, at(1, ops.softmax(x, axis=-1)) @ const(W1)))
    soft = named("softmax", ops.softmax(x, axis=-1))
    guarded = named("where", ops.where(named("is_nan", ops.is_nan(soft)), 0.0, soft))
    assert lines(module(named("a", guarded @ const(W1))), original) == {"softmax": [1], "a": [2]}


def test_a_condition_on_an_earlier_value_is_not_given_the_next_line():
    x = placeholder(4, 8)
    original = module(at(3, at(2, ops.sigmoid(at(1, x @ const(W1)))) @ const(W2)))
    hidden = named("a", x @ const(W1))
    gate = named("where", ops.where(named("less", ops.less(hidden, 99.0)), named("act", ops.sigmoid(hidden)), 1.0))
    assert lines(module(named("b", gate @ const(W2))), original) == {"a": [1], "act": [2], "b": [3]}


def test_a_term_that_vanishes_within_one_op_has_that_ops_line():
    """onnx2tf takes the square of the mean from a variance, though it has centred the values already."""
    x = placeholder(4, 8)
    original = module(at(2, ops.layer_norm(at(1, x @ const(W1)), axes=[1], epsilon=1e-3)))

    def mean(name, values):
        return named(name, ops.reduce_mean(values, axes=[1], keepdims=True))

    hidden = named("a", x @ const(W1))
    centred = named("centred", hidden - mean("mean", hidden))
    nothing = mean("nothing", centred)
    variance = named("variance", mean("squares", centred * centred) - named("square", nothing * nothing))
    found = lines(module(named("norm", centred / ops.sqrt(variance + 1e-3))), original)
    assert found == {"a": [1]} | {
        x: [2] for x in ("mean", "centred", "nothing", "squares", "square", "variance", "norm")
    }


def test_a_guard_that_only_the_original_has_hides_no_line():
    x = placeholder(1, 4, 8)
    key, value, mask = at(1, x @ const(W1)), at(2, x @ const(W2)), const(np.tril(np.ones((4, 4), bool)))
    original = module(at(3, ops.attention(x, key, value, mask, scale=1.0)))
    scores = named("masked", ops.where(mask, named("scores", x @ named("key", x @ const(W1)).mT), -np.inf))
    converted = module(named("mixed", named("softmax", ops.softmax(scores, axis=-1)) @ named("value", x @ const(W2))))
    assert lines(converted, original) == {"key": [1], "value": [2]} | {
        name: [3] for name in ("scores", "masked", "softmax", "mixed")
    }


@pytest.mark.parametrize("second", [ops.relu, lambda x: ops.maximum(x, 0.0)])
def test_a_value_that_is_computed_twice_is_told_by_its_users(second):
    x = placeholder(4, 8)
    original = module(at(5, at(2, at(1, ops.relu(x)) @ const(W1)) + at(4, at(3, second(x)) @ const(W2))))
    right, left = named("right", ops.relu(x)), named("left", ops.relu(x))
    twice = module(named("sum", named("b", right @ const(W2)) + named("a", left @ const(W1))))
    assert lines(twice, original) == {"left": [1], "a": [2], "right": [3], "b": [4], "sum": [5]}
    once = module(named("sum", named("a", left @ const(W1)) + named("b", left @ const(W2))))
    assert lines(once, original)["left"] == [1, 3]


def test_blocks_with_the_same_weights_are_told_apart():
    def network(tag):
        x = placeholder(4, 8)
        for line in range(1, 13, 3):
            x = tag(line + 2, x + tag(line + 1, ops.tanh(tag(line, x @ const(W1)))))
        return module(x)

    converted = network(lambda line, expr: named(f"n{line}", expr))
    assert lines(converted, network(at)) == {f"n{line}": [line] for line in range(1, 13)}


@pytest.mark.parametrize("gain", [0, 1e-7, 1e-6, 1e-5])
def test_branches_that_add_next_to_nothing_are_told_apart(gain):
    def network(tag):
        x = tag(1, placeholder(4, 8) @ const(W3))
        for line in range(2, 14, 3):
            x = tag(line + 2, x + tag(line + 1, tag(line, x @ const(weight(line, 8, 8))) * float(gain)))
        return module(tag(14, ops.tanh(x)))

    converted = network(lambda line, expr: named(f"n{line}", expr))
    assert lines(converted, network(at)) == {f"n{line}": [line] for line in range(1, 15)}


def test_a_mask_that_hides_nothing_is_matched_by_its_structure():
    def network(tag):
        mask = placeholder(1, 8, name="attention_mask")
        bias = tag(2, tag(1, 1.0 - mask) * -20.0)
        return module(tag(5, ops.softmax(tag(4, tag(3, placeholder(4, 8) @ const(W1)) + bias), axis=-1)))

    converted = network(lambda line, expr: named(f"n{line}", expr))
    assert lines(converted, network(at)) == {f"n{line}": [line] for line in range(1, 6)}


def test_work_on_constants_has_its_own_line_and_not_its_users():
    x = placeholder(4, 8)
    original = module(at(2, (x @ const(W1)) * at(1, ops.cos(const(BIAS)))))
    kept = named("product", (x @ const(W1)) * named("cos", ops.cos(const(BIAS))))
    assert lines(module(kept), original) == {"cos": [1], "product": [2]}
    other = named("product", (x @ const(W1)) * named("sin", ops.sin(const(np.float32(np.pi / 2) - BIAS))))
    assert lines(module(other), original) == {"product": [2]}


@pytest.mark.parametrize(
    "fault",
    [{"first": W1.T}, {"second": W2 * 1.1}, {"third": -W3}, {"activation": ops.sigmoid}],
    ids=lambda fault: next(iter(fault)),
)
def test_it_maps_past_a_fault_and_says_so(fault):
    assert lines(converted_mlp(**fault), mlp()) == MLP
    assert "their values differ" in span.map_sources(converted_mlp(**fault), mlp()).summary


def test_a_missing_op_is_given_to_no_neighbour():
    without = {name: found for name, found in MLP.items() if name != "act"}
    assert lines(converted_mlp(activation=lambda x: x), mlp()) == without


def test_an_extra_op_gets_no_line():
    assert lines(converted_mlp(activation=lambda x: ops.relu(named("extra", ops.tanh(x)))), mlp()) == MLP
    assert lines(module(named("extra", ops.softmax(converted_mlp().main.body, axis=-1))), mlp()) == MLP


def test_it_maps_past_more_faults_than_a_comparison_looks_for():
    def network(tag, activation):
        x = placeholder(4, 8)
        for line in range(1, 26, 2):
            x = tag(line + 1, activation(tag(line, x @ const(2 * weight(line, 8, 8)))))
        return module(x)

    converted = network(lambda line, expr: named(f"n{line}", expr), ops.sin)
    assert lines(converted, network(at, ops.tanh)) == {f"n{line}": [line] for line in range(1, 27)}


def test_it_maps_a_node_with_no_converter_and_those_after_it():
    def custom(x):
        return span.Call("opaque", [x], {"op_type": "Custom", "type": x.type})

    assert lines(converted_mlp(activation=custom), mlp()) == MLP
    assert lines(converted_mlp(), mlp(custom)) == MLP


def test_a_part_of_a_model_is_mapped():
    [hidden] = converted_mlp().find("b")[-1:]
    assert lines(module(hidden), mlp()) == {"a": [1], "act": [2], "b": [3]}


def test_both_arms_of_a_branch_are_mapped():
    def network(tag):
        x = tag(1, placeholder(4, 8) @ const(W1))
        positive = tag(2, ops.greater(ops.reduce_sum(x), 0.0))
        [chosen] = ops.cond(positive, lambda: [tag(3, x @ const(W2))], lambda: [tag(4, x @ const(W3))])
        return module(tag(5, chosen))

    found = lines(network(lambda line, expr: named(f"n{line}", expr)), network(at))
    assert found == {f"n{line}": [line] for line in range(1, 6)}


def test_other_weights_are_another_network():
    retrained = converted_mlp(weight(7, 8, 8), weight(8, 8, 8), weight(9, 8, 8))
    with pytest.raises(span.UsageError, match=r"not the same network.*0 of the 3 layers"):
        span.map_sources(retrained, mlp())


def test_other_inputs_are_another_network():
    with pytest.raises(span.UsageError, match=r"not the same network.*different inputs"):
        span.map_sources(module(named("a", placeholder(3, 8) @ const(W1))), mlp())


def test_models_without_weights_are_held_to_their_arithmetic():
    x = placeholder(4, 8)
    original = module(at(2, ops.exp(at(1, ops.sin(x)))))
    assert lines(module(named("b", ops.exp(named("a", ops.sin(x))))), original) == {"a": [1], "b": [2]}
    with pytest.raises(span.UsageError, match="not the same network"):
        span.map_sources(module(named("b", ops.abs(named("a", ops.tanh(x))))), original)
