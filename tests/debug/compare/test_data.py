"""Many samples, the metrics over them, and what may be required of those."""

import tracemalloc
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import span
from tests.support.commands import span_command
from tests.support.verdicts import ROWS, first_fault, graph, normal

W = normal(6, 6)
STEP = np.abs(W).max() / np.float32(127)
CODES = np.round(W / STEP).astype("int8")
SOURCE = graph(ROWS, "y = MatMul(x, w)", w=W)
TWIN = graph(ROWS, "w = DequantizeLinear(q, s)  y = MatMul(x, w)", q=CODES, s=STEP)
DATA = [[normal(24, 6, seed=seed)] for seed in range(5)]


def test_metrics_are_over_all_samples():
    x = np.concatenate([sample[0] for sample in DATA])
    exact, rounded = x @ W, x @ (CODES * STEP)
    report = span.compare(SOURCE, TWIN, data=iter(DATA))
    metrics = report.metrics["y"]
    assert report.ok and report.samples == 5
    assert metrics["max_abs_error"] == pytest.approx(abs(exact - rounded).max(), rel=1e-3)
    assert metrics["sqnr_db"] == pytest.approx(
        20 * np.log10(np.linalg.norm(exact) / np.linalg.norm(exact - rounded)), abs=0.01
    )
    assert metrics["top1"] == pytest.approx(np.mean(exact.argmax(1) == rounded.argmax(1)))


@pytest.mark.parametrize(
    ("requirement", "status"),
    [("sqnr_db>=30", "ok"), ("y:sqnr_db>=90", "mismatch"), ("top1>=50%", "ok")],
)
def test_requirements_decide_the_status(requirement, status):
    assert span.compare(SOURCE, TWIN, data=DATA, require=[requirement]).status == status


@pytest.mark.parametrize("requirement", ["top1", "accuracy>=1", "top1>=high", "other:top1>=0"])
def test_a_requirement_that_cannot_be_read_is_refused(requirement):
    with pytest.raises(span.UsageError):
        span.compare(SOURCE, TWIN, require=[requirement])


def test_no_requirement_excuses_a_fault():
    wrong = graph(ROWS, "y = MatMul(x, w)", w=W * np.float32(1.01))
    assert first_fault(span.compare(SOURCE, wrong, data=DATA, require=["top1>=0.5"])) == ("y", "y")


def test_a_fault_that_one_sample_alone_excites_is_found_with_its_number():
    a, b = (graph(ROWS, "c = Min(x, most)  y = MatMul(c, w)", w=W, most=most) for most in (6.0, 8.0))
    report = span.compare(a, b, data=[*DATA[:3], [DATA[3][0] * 9], DATA[4]])
    assert first_fault(report) == ("c", "c") and report.first_divergence.sample == 3


def test_padded_positions_are_left_out():
    signature = "(float[2,8,6] x, int64[2,8] attention_mask) => (float[2,8,6] y)"
    body = """h = MatMul(x, w)  m = Unsqueeze(attention_mask, last)  keep = Cast<to=9>(m)  y = Where(keep, h, fill)"""
    a, b = (graph(signature, body, w=W, last=np.array([2]), fill=fill) for fill in (0.0, 1.0))
    mask = (np.arange(8) < np.array([[8], [5]])).astype("int64")
    report = span.compare(a, b, [normal(2, 8, 6), mask])
    assert report.ok and report.metrics["y"]["max_abs_error"] == 0


def test_memory_does_not_grow_with_the_samples():
    model = graph("(float[256,256] x) => (float[256,256] y)", "y = Tanh(x)")

    def peak(count):
        tracemalloc.start()
        span.compare(model, model, data=([normal(256, 256, seed=seed)] for seed in range(count)), on="none")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(30) < 1.5 * peak(3)


@pytest.mark.parametrize(("bound", "failed"), [(30, []), (90, ["verdict", "output y"])])
def test_the_verdict_is_written_as_junit(tmp_path, monkeypatch, bound, failed):
    monkeypatch.chdir(tmp_path)
    onnx.save(SOURCE, "a.onnx")
    onnx.save(TWIN, "b.onnx")
    span_command("compare", "a.onnx", "b.onnx", f"--require=sqnr_db>={bound}", "--junit=r.xml", status=bool(failed))
    cases = ElementTree.parse("r.xml").iter("testcase")
    assert [case.get("name") for case in cases if case.find("failure") is not None] == failed
