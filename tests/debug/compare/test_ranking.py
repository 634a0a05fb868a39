"""Layers are ranked by what reaches the outputs."""

import tracemalloc

import numpy as np
import pytest

import span
from span.debug.effects.attribution import Attribution
from tests.support.verdicts import ROWS, graph, normal

WEIGHTS = {name: normal(6, 6, seed=seed) for seed, name in enumerate("uvw")}
DATA = [[normal(24, 6, seed=10 + seed)] for seed in range(3)]
# `faint` has the coarsest weights, and a hundredth of a say in the output.
BODY = "faint = MatMul(x, u)  loud = MatMul(x, v)  f = Mul(faint, k)  s = Add(f, loud)  t = Tanh(s)  y = MatMul(t, w)"
STEPS = {"u": 0.3, "v": 0.03, "w": 0.01}
SOURCE = graph(ROWS, BODY, k=0.01, **WEIGHTS)


def rounding(*names):
    heads = "  ".join(f"{name} = DequantizeLinear({name}q, {name}s)" for name in names)
    stored = {f"{name}q": np.round(WEIGHTS[name] / STEPS[name]).astype("int8") for name in names}
    exact = {name: weight for name, weight in WEIGHTS.items() if name not in names}
    return graph(ROWS, f"{heads}  {BODY}", k=0.01, **stored, **exact, **{f"{name}s": STEPS[name] for name in names})


def holding_s(step):
    body = BODY.replace("t = Tanh(s)", "q = QuantizeLinear(s, step, z)  d = DequantizeLinear(q, step, z)  t = Tanh(d)")
    return graph(ROWS, body, k=0.01, step=step, z=np.int8(0), **WEIGHTS)


def noise(twin):
    return 10 ** (-span.compare(SOURCE, twin, data=DATA, on="none").metrics["y"]["sqnr_db"] / 10)


@pytest.mark.parametrize("twin_first", [False, True])
def test_a_layer_s_output_error_is_what_goes_when_it_is_made_exact(twin_first):
    models = [SOURCE, rounding("u", "v", "w")]
    ranking = span.compare(*models[:: -1 if twin_first else 1], data=DATA, on="none").ranking
    assert [row.span.source_name for row in ranking[:2]] == ["loud", "y"]
    assert max(ranking, key=lambda row: row.added_error).span.source_name == "faint"
    found = {row.span.source_name: row.output_error for row in ranking}
    for layer, weight in {"faint": "u", "loud": "v", "y": "w"}.items():
        left = noise(rounding(*(name for name in WEIGHTS if name != weight))) / noise(models[1])
        assert found[layer] == pytest.approx(1 - left, abs=0.01)


@pytest.mark.parametrize(
    ("twin", "cause", "ranges"),
    [
        (
            rounding("v"),
            "weights",
            f"from {WEIGHTS['v'].min():.3g} to {WEIGHTS['v'].max():.3g}, in steps of up to 0.03",
        ),
        (holding_s(0.05), "activations", "held from -6.4 to 6.35 in steps of 0.05"),
        (holding_s(0.008), "clipping", "held from -1.02 to 1.02"),
    ],
    ids=["weights", "activations", "clipping"],
)
def test_the_cause_is_told_with_its_ranges(twin, cause, ranges):
    worst = span.compare(SOURCE, twin, data=DATA, on="none").ranking[0]
    assert worst.cause == cause and worst.ranges.endswith(ranges) and worst.output_error == pytest.approx(1, abs=0.01)


def test_the_sample_that_does_the_harm_counts_wherever_it_comes():
    data = [[normal(24, 6, seed=seed) * (3 if seed == 19 else 0.3)] for seed in range(22)]
    assert span.compare(SOURCE, holding_s(0.008), data=data, on="none").ranking[0].cause == "clipping"


def test_nothing_is_run_for_the_ranking_until_it_is_read(monkeypatch):
    samples = []
    monkeypatch.setattr(Attribution, "add", lambda self, inputs, *_: samples.append(inputs))
    reordered = graph(ROWS, BODY.replace("f = Mul(faint, k)", "f = Div(faint, k)"), k=100.0, **WEIGHTS)
    assert str(span.compare(SOURCE, reordered, data=DATA, on="none")).startswith("ok")
    report = span.compare(SOURCE, rounding("v"), data=DATA, on="none")
    assert not samples
    assert "the layers that cause most error" in str(report) and report.ranking and len(samples) == len(DATA)


def test_the_samples_that_wait_for_the_ranking_take_no_memory():
    signature = "(float[256,256] x) => (float[256,256] y)"
    twin = graph(
        signature, "t = Tanh(x)  q = QuantizeLinear(t, s, z)  y = DequantizeLinear(q, s, z)", s=0.01, z=np.int8(0)
    )

    def peak(count):
        tracemalloc.start()
        data = ([normal(256, 256, seed=seed)] for seed in range(count))
        span.compare(graph(signature, "y = Tanh(x)"), twin, data=data, on="none")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(17) < 1.2 * peak(3)


def test_a_runtime_s_errors_are_ranked_by_their_effect_too():
    pytest.importorskip("onnxruntime")
    body = "a = Erf(x)  faint = Sin(a)  f = Mul(faint, k)  loud = Tanh(x)  y = Add(f, loud)"
    rows = {row.span.source_name: row for row in span.compare(graph(ROWS, body, k=0.001), data=DATA).ranking}
    assert rows["loud"].output_error > 20 * max(abs(rows[name].output_error) for name in rows.keys() & {"a", "faint"})
