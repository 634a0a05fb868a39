"""Choosing what stays in float32, in a model that is to be float16 or bfloat16."""

import json

import numpy as np
import onnx
import pytest

import span
from span import ops
from span.debug.precision.halves import to_nearest_float16
from span.debug.precision.search import Search
from tests.support.commands import span_command
from tests.support.debugging import given, module, node, weight
from tests.support.verdicts import normal

DATA = [[normal(4, 16, seed=seed)] for seed in range(6)]


def blocks(count=3, gain=600.0):
    """Each block makes large values, and then a norm of their squares."""
    h = given("x", (4, 16))
    for at in range(count):
        h = node(f"dense{at}", h @ weight(f"w{at}", normal(16, 16, seed=at) * gain / 2), 40, f"layers.{at}.dense")
        square = node(f"square{at}", h * h, 61, scope := f"layers.{at}.norm")
        root = node(
            f"root{at}",
            ops.sqrt(node(f"mean{at}", ops.reduce_mean(square, axes=[1], keepdims=True), 61, scope)),
            62,
            scope,
        )
        h = node(f"scale{at}", h / root, 62, scope)
    return module(h)


def cancelling(count=1):
    """`up` and `down` lose the signal between them, and the other layers are harmless."""
    h = given("x", (4, 16))
    for at in range(count):
        h = node(
            f"act{at}", ops.tanh(node(f"dense{at}", h @ weight(f"w{at}", np.linalg.qr(normal(16, 16, seed=at))[0])))
        )
    return module(node("last", node("down", node("up", h + 200.0) - 200.0) @ weight("v", normal(16, 16))))


def kept(choice):
    return [one.source_name for one in choice.keep]


def test_a_square_that_overflows_is_kept_and_told_once_for_all_blocks():
    mod = blocks()
    choice = span.choose_precision(mod, dtype="float16", data=DATA, require=["sqnr_db>=45"])
    assert choice.ok and kept(choice) == [f"{name}{at}" for at in range(3) for name in ("square", "mean", "root")]
    assert "keep layers.*.norm, at net.py:61, because its square overflows" in str(choice)
    assert not choice.tradeoff[0].meets and choice.tradeoff[0].nodes == 0
    assert span.compare(mod, choice.mod, data=DATA).metrics["output"] == pytest.approx(
        choice.metrics["output"], rel=1e-3
    )
    # A block has 2,048 FLOPs in its product, 64 each in its square, mean and quotient, and 4 in its root.
    assert choice.kept_share == pytest.approx(132 / 2244)


def test_the_quick_rounding_is_numpy_s_at_every_float16_and_around_every_tie():
    halves = np.arange(0x7C00, dtype="uint16").view("float16").astype("float32")
    ties = (halves[1:] + halves[:-1]) / 2
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    values = np.concatenate([values, -values])
    np.testing.assert_array_equal(to_nearest_float16(values), values.astype("float16").astype("float32"))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_search_sees_the_very_error_that_the_written_model_has(dtype):
    scale, bias = (weight(name, normal(16, seed=at)) for at, name in enumerate(["scale", "bias"]))
    normed = node("norm", ops.layer_norm(given("x", (4, 16)), scale, bias, axes=[1], epsilon=1e-5))
    mod = module(node("dense", node("gelu", ops.gelu(normed, approximate=True)) @ weight("w", normal(16, 16))))
    choice = span.choose_precision(mod, dtype=dtype, data=DATA[:1], require=["sqnr_db>=20"])
    [searched] = choice.tradeoff
    assert [searched.figures["sqnr_db"]] == [pytest.approx(one["sqnr_db"], abs=1e-6) for one in choice.metrics.values()]


def test_bfloat16_has_the_range_and_is_written_as_it_is():
    choice = span.choose_precision(blocks(), dtype="bfloat16", data=DATA)
    assert choice.ok and not choice.keep and choice.requirements == ["sqnr_db>=25"]
    assert [one.op_type for one in span.to_onnx(choice.mod).graph.node].count("Cast") == 2


def test_a_sum_that_could_overflow_in_its_kernel_is_kept_though_no_tensor_does():
    mod = module(node("y", ops.tanh(node("mean", ops.reduce_mean(given("x", (2, 1024)), axes=[1])) / 100.0)))
    choice = span.choose_precision(mod, dtype="float16", data=[[100 + normal(2, 1024, seed=at)] for at in range(4)])
    assert kept(choice) == ["mean"] and "its sum can overflow inside the kernel" in str(choice)
    assert "meets here, but may overflow" in str(choice)


def test_what_underflows_to_a_division_by_zero_is_kept():
    x = node("small", given("x", (4, 16)) * 1e-4)
    mod = module(node("y", x / node("root", ops.sqrt(node("square", x * x)))) @ span.const(normal(16, 16)))
    choice = span.choose_precision(mod, dtype="float16", data=DATA, require=["sqnr_db>=40"])
    assert choice.ok and {"square", "root"} <= set(kept(choice)) and choice.kept_share < 0.2
    assert "its result underflows" in str(choice)


def test_only_the_nodes_that_lose_the_signal_are_kept_in_far_fewer_runs_than_layers():
    choice = span.choose_precision(cancelling(40), dtype="float16", data=DATA, require=["sqnr_db>=35"])
    assert choice.ok and kept(choice) == ["up", "down"] and choice.held_out_metrics["output"]["sqnr_db"] >= 35
    assert choice.runs < 83 * len(DATA) / 6


def test_a_choice_that_fails_on_other_samples_is_searched_for_again():
    data = [[x * (0.02 if at % 2 else 3)] for at, [x] in enumerate(DATA * 2)]
    choice = span.choose_precision(cancelling(), dtype="float16", data=data, require=["sqnr_db>=22"])
    assert choice.ok and kept(choice) == ["up", "down"] and choice.searched > 6 > choice.held_out > 0


@pytest.mark.parametrize(("require", "words"), [("sqnr_db>=200", "no node was found"), ("cosine>=2", "float32 itself")])
def test_a_requirement_that_cannot_be_met_is_said_to_be(require, words):
    choice = span.choose_precision(cancelling(), dtype="float16", data=DATA, require=[require])
    assert choice.status == "mismatch" and f"{require} cannot be met: {words}" in choice.summary


def test_one_sample_leaves_nothing_to_check_on():
    assert span.choose_precision(cancelling(), dtype="float16", inputs=DATA[0]).status == "inconclusive"


def test_an_interrupted_search_gives_its_best_answer_so_far(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Search, "_pruned", interrupt)
    choice = span.choose_precision(cancelling(), dtype="float16", data=DATA, require=["sqnr_db>=50"])
    assert choice.stopped and choice.status == "inconclusive" and {"up", "down"} <= set(kept(choice))
    assert span.compare(cancelling(), choice.mod, data=DATA, require=["sqnr_db>=50"]).ok


def test_a_search_that_has_no_time_says_that_it_is_not_done():
    choice = span.choose_precision(cancelling(), dtype="float16", data=DATA, require=["sqnr_db>=50"], time_limit=0)
    assert choice.stopped and "does not yet meet" in choice.summary


def test_a_hazard_inside_a_loop_is_kept_alone():
    def body(i, h):
        return [i + 1, node("act", ops.tanh(node("root", ops.sqrt(node("square", h * h))) / 500.0))]

    first = [span.const(0), node("large", given("x", (4, 16)) * 500.0)]
    mod = module(node("loop", ops.while_loop(lambda i, h: ops.less(i, 1), body, first)[1]))
    choice = span.choose_precision(mod, dtype="float16", data=DATA)
    assert choice.ok and kept(choice) == ["square", "root"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"data": DATA}, "give either a precision"),
        ({"dtype": "int8", "data": DATA}, "give a quantised twin"),
        ({"dtype": "float16"}, "give real samples"),
        ({"dtype": "float16", "data": DATA, "require": ["z:kl<=1"]}, "names the output 'z'"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(arguments, words):
    with pytest.raises(span.UsageError, match=words):
        span.choose_precision(cancelling(), **arguments)


def test_the_command_writes_the_mixed_model_with_its_spans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(span.to_onnx(blocks(2)), "m.onnx")
    (tmp_path / "data").mkdir()
    for at, [x] in enumerate(DATA):
        np.save(f"data/{at}.npy", x)
    words = ["precision", "m.onnx", "--precision", "fp16", "--data", "data"]
    report = json.loads(span_command(*words, "-o", "out.onnx", "--json", "--html", "page.html").stdout)
    assert "its square overflows" in (tmp_path / "page.html").read_text()
    assert report["ok"] and [group["pattern"] for group in report["groups"]] == ["layers.*.norm"]
    assert {expr.dtype.name for expr in span.load("out.onnx").find("net.py:40") if expr.label == "matmul"} == {
        "float16"
    }
    assert "would be lost" in span_command(*words, "-o", "m.onnx", status=2).output
    span_command(*words, "--require", "cosine>=2", "-o", "never.onnx", status=1)
    assert not (tmp_path / "never.onnx").exists()
