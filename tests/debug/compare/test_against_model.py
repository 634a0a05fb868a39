import numpy as np
import pytest

import span
from span import ops
from span.ops.quantized import quantized_linear
from tests.support.debugging import IMAGE, conv_net, given, module, names, node, weight
from tests.support.matching import sample
from tests.support.random_graphs import random_inputs, random_module


def converted(**changes):
    """The network as a converter leaves it: channels last, its norm folded, and nothing named as before."""
    return conv_net(channels_last=True, folded=True, prefix="n_", **changes)


def nudged(x, w, b):
    data = w.data.copy()
    data[1, 2, 0, 1] += 0.01
    return ops.conv(x, span.Constant(data, name="w2"), b, padding=1, channels_last=True)


def test_equal_models_pair_every_node():
    report = span.compare(conv_net(), conv_net())
    assert report.ok and report.first_divergence is None and not report.ranking
    assert report.coverage == report.other_coverage == (9, 9)
    assert all(row.verdict == "equal" and len(set(names(row))) == 1 for row in report.rows)


def test_layout_folding_and_names_are_no_fault():
    report = span.compare(conv_net(), converted())
    assert report.ok
    assert (report.coverage, report.other_coverage) == ((8, 9), (8, 8))
    assert names(report.rows[0]) == ("norm", "n_conv1")
    assert (report.rows[0].shape, report.rows[0].other_shape) == ((1, 5, 9, 7), (1, 9, 7, 5))


FAULTS = {
    "act1": (ops.abs, "op relu against abs"),
    "conv2": (nudged, "weight w2: 1 of 225 values differ, by up to 0.01"),
    "skip": (ops.subtract, "op add against subtract"),
    "act2": (lambda x: ops.gelu(x, approximate=True), "approximate=false against approximate=true"),
    "pool": (lambda x: ops.max_pool(x, window=3, strides=2, channels_last=True), "op avg_pool against max_pool"),
    "flatten": (lambda x: ops.reshape(x, [1, -1]), "the same elements in another order"),
    "dense": (lambda x, w, b: ops.linear(x, w), "op"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_in_both_models(name):
    change, cause = FAULTS[name]
    sound, faulty = conv_net(), converted(**{name: change})
    report = span.compare(sound, faulty)
    assert not report.ok
    assert [names(row) for row in report.faults] == [(name, f"n_{name}")]
    assert report.first_divergence.max_abs_error > 0
    assert name == "dense" or cause in report.first_divergence.note
    assert names(span.compare(faulty, sound).first_divergence) == (f"n_{name}", name)


def test_a_fault_in_a_folded_layer_is_put_down_to_the_likelier_node():
    def suspects(**changes):
        row = span.compare(conv_net(**changes), converted()).first_divergence
        return [origin.node for origin in row.span.origins]

    def norm(*operands):
        return ops.batch_norm(*operands, axis=1, epsilon=0.1)

    assert suspects(conv1=lambda x, w: ops.conv(x, w + 0.01, padding=1)) == ["conv1", "norm"]
    assert suspects(norm=norm) == ["norm", "conv1"]


def test_pairing_goes_on_after_a_fault_and_finds_the_next():
    report = span.compare(conv_net(), converted(act1=ops.tanh, pool=FAULTS["pool"][0]))
    assert [row.span.source_name for row in report.faults] == ["act1", "pool"]
    last = report.rows[-1]
    assert last.relative_error > 0.1 and last.added_error < 1e-5 and last.verdict == "affected"


def test_a_missing_op_is_named_in_the_model_that_has_it():
    assert span.compare(conv_net(), converted(act1=lambda x: x)).first_divergence.span.source_name == "act1"
    assert span.compare(converted(act1=lambda x: x), conv_net()).first_divergence.other_span.source_name == "act1"


def test_a_fault_that_changes_a_size_is_found_before_the_pool_that_hides_it():
    def net(strides):
        x = node("conv", ops.conv(given("x", IMAGE), weight("w", sample(4, 3, 3, 3)), strides=strides))
        x = node("mean", ops.reduce_mean(node("act", ops.relu(x)), axes=[2, 3]))
        return module(node("out", ops.tanh(x)))

    row = span.compare(net(1), net(2)).first_divergence
    assert names(row) == ("conv", "conv") and row.max_abs_error == np.inf
    assert "shape (1, 4, 7, 5) against (1, 4, 4, 3)" in row.note


def test_a_wrong_transpose_is_blamed_rather_than_its_user():
    def net(perm):
        x = node("turn", ops.transpose(node("first", ops.exp(given("x", (4, 4, 4)))), perm=perm))
        x = node("mix", node("act", ops.sqrt(x)) @ weight("w", sample(4, 3)))
        return module(node("out", ops.tanh(x)))

    for wrong in ((0, 1, 2), (2, 1, 0)):
        assert names(span.compare(net((0, 2, 1)), net(wrong)).first_divergence) == ("turn", "turn")


def test_a_fault_is_reported_even_where_the_output_hides_it():
    def net(act):
        x = node("mix", node("act", act(given("x", (6, 8)))) @ weight("w", sample(8, 5)))
        return module(node("out", ops.relu(node("shift", x - 100.0))))

    report = span.compare(net(ops.tanh), net(ops.sigmoid))
    assert report.outputs[0].matches and not report.ok
    assert names(report.first_divergence) == ("act", "act")


def test_a_scale_that_moved_across_a_layer_is_no_fault():
    x, w = given("x", (6, 8)), sample(8, 5)
    late = node("scale", node("act", ops.relu(node("mix", x @ weight("w", w)))) * 3.0)
    early = node("act", ops.relu(node("mix", x @ weight("w", 3 * w))))
    assert span.compare(module(node("out", ops.tanh(late))), module(node("out", ops.tanh(early)))).ok


def test_rounding_that_builds_up_is_not_a_fault():
    def chaotic(step):
        x = node("start", given("x", (64,)) * 0.4 + 0.5)
        for number in range(60):
            x = node(f"step{number}", step(x))
        return module(x)

    report = span.compare(chaotic(lambda x: 3.9 * x * (1.0 - x)), chaotic(lambda x: 3.9 * (x - x * x)))
    assert not report.ok and not report.outputs[0].matches
    assert report.first_divergence is None
    assert report.rows[-1].relative_error > 0.1 > 1e-5 > max(row.added_error for row in report.rows)


def test_cancellation_is_not_a_fault():
    def net(variance):
        spread = node("variance", variance(node("shift", given("x", (5, 64)) + 30.0)))
        return module(node("out", node("root", ops.sqrt(spread)) * 2.0))

    def mean(x):
        return ops.reduce_mean(x, axes=[1])

    report = span.compare(net(lambda x: ops.variance(x, axes=[1])), net(lambda x: mean(x * x) - mean(x) * mean(x)))
    assert report.ok and max(row.added_error for row in report.rows) > 2e-5


def test_an_attention_mask_does_not_hide_a_fault():
    def net(factor):
        mask = weight("mask", np.triu(np.full((8, 8), np.finfo(np.float32).min), 1))
        scores = node("masked", given("x", (8, 8)) * factor + mask)
        return module(node("out", node("weights", ops.softmax(scores, axis=-1)) @ weight("v", sample(8, 3))))

    assert names(span.compare(net(1.0), net(1.5)).first_divergence) == ("masked", "masked")


def test_differences_that_a_softmax_undoes_are_no_fault():
    def net(depth, shift):
        scores = node("masked", given("x", (8, 8)) + weight("mask", np.triu(np.full((8, 8), depth), 1) + shift))
        return module(node("out", node("weights", ops.softmax(scores, axis=-1)) @ weight("v", sample(8, 3))))

    assert span.compare(net(-1e4, 0), net(-np.inf, 0)).coverage == (3, 3)
    assert span.compare(net(-1e4, 0), net(-np.inf, 2)).ok


def test_a_fault_behind_a_saturated_softmax_is_reported():
    def net(act):
        logits = node("shift", node("act", act(given("x", (1, 6)))) + weight("b", [40, 0, 0, 0, 0, 0]))
        return module(node("out", ops.softmax(logits, axis=-1)))

    assert names(span.compare(net(ops.tanh), net(ops.sigmoid)).first_divergence) == ("act", "act")


def test_a_loop_is_compared_with_its_unrolled_form():
    def cell(h, act, suffix=""):
        return node(f"act{suffix}", act(node(f"mix{suffix}", h @ weight("w", sample(6, 6)))))

    def looped(act):
        first = [span.const(0), given("x", (2, 6))]
        _, last = ops.while_loop(lambda i, h: ops.less(i, 3), lambda i, h: [i + 1, cell(h, act)], first)
        return module(node("loop", last))

    unrolled = given("x", (2, 6))
    for number in range(3):
        unrolled = cell(unrolled, ops.tanh, number)
    assert span.compare(module(unrolled), looped(ops.tanh)).ok
    assert names(span.compare(module(unrolled), looped(ops.sin)).first_divergence) == ("act0", "act")


def quantized_twins(scales):
    floats, stored = given("x", (4, 16)), given("q", (4, 16), "int8")
    for number, scale in enumerate(scales):
        steps = np.round(sample(16, 16, seed=number) * 127).astype(np.int8)
        floats = node(f"dense{number}", ops.linear(floats, weight(f"w{number}", steps / 400)))
        encodings = {"input": ([1 / 127, *scales][number], 0), "output": (scale, 0)}
        stored = node(f"op{number}", quantized_linear(stored, span.const(steps), span.const(1 / 400), **encodings))
    quantization = {"q": span.Quantization(1 / 127, 0), "output": span.Quantization(scales[-1], 0)}
    return module(floats), module(stored).replace(quantization=quantization)


@pytest.mark.parametrize("coarse", range(3))
def test_quantised_layers_are_ranked_by_the_error_that_each_adds(coarse):
    floats, stored = quantized_twins([0.08 if number == coarse else 0.012 for number in range(3)])
    report = span.compare(floats, stored)
    assert report.precision == "quantised" and report.first_divergence is None
    assert len(report.ranking) == 3 and names(report.ranking[0]) == (f"dense{coarse}", f"op{coarse}")
    assert names(span.compare(stored, floats).ranking[0]) == (f"op{coarse}", f"dense{coarse}")


def test_clipping_is_noted():
    worst = span.compare(*quantized_twins([0.012, 0.001, 0.012])).ranking[0]
    assert worst.span.source_name == "dense1" and worst.note.startswith("clips")


def test_half_precision_is_allowed_its_rounding_but_not_a_fault():
    def net(dtype, act):
        x = given("x", (4, 32), dtype)
        for number in range(4):
            x = node(f"mix{number}", x @ span.const(sample(32, 32, seed=number) / 3, dtype))
            x = node(f"act{number}", (act if number == 2 else ops.tanh)(x))
        return module(x)

    report = span.compare(net("float32", ops.tanh), net("float16", ops.tanh))
    assert report.ok and report.precision == "float16"
    assert names(span.compare(net("float32", ops.tanh), net("float16", ops.erf)).first_divergence) == ("act2", "act2")


def test_tolerance_sets_what_a_layer_may_add():
    assert span.compare(conv_net(), converted(conv2=nudged), tolerance=0.05).ok
    with pytest.raises(span.UsageError, match="tolerance"):
        span.compare(conv_net(), conv_net(), tolerance=-1)


def test_nan_on_one_side_is_a_fault():
    x = given("x", (3, 5))
    row = span.compare(module(node("f", ops.exp(x))), module(node("f", ops.log(x)))).first_divergence
    assert names(row) == ("f", "f") and "NaN" in row.note


def test_unrelated_models_are_never_ok():
    x = given("x", (3, 5))
    two = module(node("a", ops.reduce_sum(x, axes=[0])), node("b", ops.reduce_max(x, axes=[1])))
    report = span.compare(module(node("f", ops.exp(x))), two)
    assert not report.ok and not report.outputs
    assert "no counterpart: output_0, output_1" in report.notes[-1]


def test_modules_without_spans_are_compared_too():
    x = span.var("x", (3, 5))
    row = span.compare(*(span.Module.from_expr(ops.tanh(act(x))) for act in (ops.exp, ops.cos))).first_divergence
    assert (row.span, row.expr.label, row.other_expr.label) == (None, "exp", "cos")


@pytest.mark.parametrize("seed", range(12))
def test_optimising_raises_no_alarm(seed):
    mod = random_module(seed, 30, control_flow=True, dynamic=seed % 2 == 0, state=seed % 3 == 0)
    assert span.compare(mod, span.optimize(mod), random_inputs(mod, seed, 2)).ok
