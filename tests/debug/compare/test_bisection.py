import math

import numpy as np
import onnx
import pytest

import span
from benchmarks.runtime_faults.files import Spoiling, opened
from span.runtimes.table import RUNTIMES, Runtime
from tests.support import tflite_building as tfl
from tests.support.faulty_runtimes import INPUTS, faulty, residual_onnx, residual_tflite
from tests.support.onnx_models import parse, with_weights


def names(place):
    return [origin.node for origin in place.origins if not origin.recovered]


@pytest.mark.parametrize("kind", ["gain", "nan", "refusal"])
@pytest.mark.parametrize(
    ("results", "nodes"),
    [
        (["p0"], ["mm0"]),
        (["r5"], ["add5"]),
        (["p2", "q2"], ["mm2", "act2"]),
        (["p4", "q4", "r4"], ["mm4", "act4", "add4"]),
    ],
)
def test_the_fault_is_the_smallest_group_and_says_whether_it_needs_fusing(tmp_path, kind, results, nodes):
    path = residual_onnx(tmp_path)
    report = span.compare(path, inputs=INPUTS, on=faulty(path, kind, *results))
    (fault,) = report.faults
    assert (report.status, names(fault.span)) == ("mismatch", nodes)
    assert ("only when fused" in fault.note) == (len(nodes) > 1)
    assert ("no kernel was found" in str(report)) == (kind == "refusal")


def test_a_tflite_file_is_bisected_too(tmp_path):
    path = residual_tflite(tmp_path)
    (fault,) = span.compare(path, inputs=INPUTS, on=faulty(path, "edge", "p3", "q3")).faults
    assert names(fault.span) == ["location: 9, output_name: p3", "location: 10, output_name: q3"]


def test_the_untouched_file_runs_first_and_the_runs_are_logarithmic(tmp_path):
    path = residual_onnx(tmp_path, blocks=128)
    runtime, seen = faulty(path, "nan", "p77", "q77"), []

    def watched(file, inputs):
        seen.append((file, len(opened(file).outputs)))
        return runtime(file, inputs)

    assert names(span.compare(path, inputs=INPUTS, on=watched).faults[0].span) == ["mm77", "act77"]
    assert seen[0] == (str(path), 1)
    assert len(seen) <= math.log2(3 * 128) + 8
    assert max(outputs for _, outputs in seen) <= 3


def test_a_sound_runtime_runs_once(tmp_path):
    files = []
    assert span.compare(residual_onnx(tmp_path), inputs=INPUTS, on=lambda f, x: files.append(f) or opened(f).run(x)).ok
    assert len(files) == 1


def test_with_two_models_the_fault_is_in_the_second(tmp_path):
    path = residual_onnx(tmp_path)
    (fault,) = span.compare(path, path, INPUTS, on=faulty(path, "gain", "p1", "q1")).faults
    assert (fault.span, names(fault.other_span)) == (None, ["mm1", "act1"])


def test_two_faults_are_both_found_in_the_sample_that_shows_them(tmp_path):
    def runtime(path, inputs):
        file = opened(path)
        made = [name for name in ("q1", "q4") if any(name in node.outputs for node in file.nodes)]
        return file.run(inputs, Spoiling(made[0], "Min", np.float32(0.1)) if made else None)

    report = span.compare(residual_onnx(tmp_path), data=[{"x": INPUTS["x"] / 1000}, INPUTS], on=runtime)
    assert [(names(fault.span), fault.sample) for fault in report.faults] == [(["act1"], 1), (["act4"], 1)]


def test_a_small_error_is_traced_back_from_the_nodes_that_magnify_it(tmp_path):
    text = "[a] p = Exp(x) [b] q = Abs(p) [c] r = Neg(q) [d] s = Neg(r) [e] t = Mul(s, k) [f] y = Sin(t)"
    onnx.save(parse(f"g (float[4, 8] x) => (float[4, 8] y) <float k = {{30}}> {{ {text} }}"), tmp_path / "m.onnx")

    def runtime(path, inputs):
        file = opened(path)
        return file.run(inputs, Spoiling("p", "Mul", np.float32(1.002)) if file.nodes[0].name == "a" else None)

    assert names(span.compare(tmp_path / "m.onnx", inputs=INPUTS, on=runtime).faults[0].span) == ["a"]


def test_the_mildest_option_that_cures_the_fault_is_named(tmp_path, monkeypatch):
    path = residual_onnx(tmp_path)
    wrong = faulty(path, "gain", "p2", "q2")

    def start(source, *, timed, level=3):
        return lambda x: span.Recording("npu", wrong(source.path, x) if level > 1 else opened(source.path).run(x))

    monkeypatch.setitem(RUNTIMES._added, "npu", Runtime(start, ["onnx"], [{"level": 2}, {"level": 1}, {"level": 0}]))
    assert span.compare(path, inputs=INPUTS, on="npu").faults[0].note.endswith("goes away with --on-option level=1")


def test_a_device_that_refuses_everything_is_no_nodes_fault(tmp_path):
    def unplugged(path, inputs):
        raise OSError("no device found")

    report = span.compare(residual_onnx(tmp_path), inputs=INPUTS, on=unplugged)
    assert (report.status, report.faults) == ("mismatch", [])
    assert "no device found" in report.summary
    assert "every part that was tried fails in the same way" in str(report)


def test_a_runtime_that_can_run_only_the_whole_file_blames_no_node(tmp_path):
    path = residual_onnx(tmp_path)
    runtime = faulty(path, "gain", "q2")
    report = span.compare(path, inputs=INPUTS, on=lambda _, inputs: runtime(path, inputs))
    assert (report.status, report.faults) == ("mismatch", [])


def test_a_part_that_is_refused_for_another_reason_is_passed_over(tmp_path):
    path = residual_onnx(tmp_path)
    runtime = faulty(path, "refusal", "q4")

    def choosy(file, inputs):
        if len(opened(file).outputs) > 1 and len(opened(file).nodes) > 8:
            raise ValueError("too many outputs")
        return runtime(file, inputs)

    assert names(span.compare(path, inputs=INPUTS, on=choosy).faults[0].span) == ["act4"]


def test_a_fault_in_carried_state_is_found(tmp_path, monkeypatch):
    x = tfl.apply("TANH", tfl.feed(INPUTS["x"], name="x"), out=tfl.Tensor(shape=(4, 8), name="before"))
    weights = tfl.constant(np.eye(8, dtype="f")), tfl.constant(np.eye(8, dtype="f")), tfl.constant(np.zeros(8, "f"))
    kept = tfl.apply("RNN", x, *weights, tfl.state((4, 8)), out=tfl.Tensor(shape=(4, 8), name="kept"))
    (tmp_path / "m.tflite").write_bytes(tfl.build([tfl.apply("NEG", kept, out=tfl.Tensor(shape=(4, 8), name="y"))]))

    def forgetful(source, *, timed):
        return lambda inputs: span.Recording("npu", opened(source.path).run(inputs))

    monkeypatch.setitem(RUNTIMES._added, "npu", Runtime(forgetful, ["tflite"]))
    (fault,) = span.compare(tmp_path / "m.tflite", on="npu").faults
    assert (fault.span.origins[0].op_type, fault.step > 0) == ("RNN", True)


def save_quantised_layers(path, output="float[4, 8] x4", tail="", **weights):
    random, lines = np.random.default_rng(0), []
    for i in range(4):
        lines += [
            f"q{i} = QuantizeLinear(x{i}, step, zero)",
            f"[mm{i}] c{i} = QLinearMatMul(q{i}, step, zero, w{i}, w_step, w_zero, step, zero)",
            f"x{i + 1} = DequantizeLinear(c{i}, step, zero)",
        ]
        weights[f"w{i}"] = random.integers(68, 188, (8, 8), "uint8")
    model = parse(f"g (float[4, 8] x0) => ({output}) {{ {' '.join(lines)} {tail} }}")
    encoding = {"step": np.float32(0.05), "w_step": np.float32(0.008), "zero": np.uint8(128), "w_zero": np.uint8(128)}
    onnx.save(with_weights(model, **encoding, **weights), path)


@pytest.mark.parametrize(("steps_off", "faults"), [(np.eye(4, 8), []), (3, [["mm2"]])])
def test_a_ranking_that_rounding_reorders_is_no_fault_and_hides_none(tmp_path, steps_off, faults):
    tail = "[rank] best, order = TopK(x4, k) y = Gather(table, order)"
    table = np.random.default_rng(0).normal(size=8).astype("f")
    save_quantised_layers(tmp_path / "m.onnx", "float[4, 8] y", tail, k=np.array([8]), table=table)

    def runtime(path, inputs):
        file = opened(path)
        spoilt = any(node.name == "mm2" for node in file.nodes)
        return file.run(inputs, Spoiling("c2", "Add", np.uint8(steps_off)) if spoilt else None)

    report = span.compare(tmp_path / "m.onnx", inputs=[INPUTS["x"] / 2], on=runtime)
    assert report.metrics["y"]["sqnr_db"] < 20
    assert (report.ok, [names(row.span) for row in report.faults]) == (not faults, faults)


def test_a_fault_that_the_rounding_of_many_quantised_layers_would_excuse_is_found(tmp_path, monkeypatch):
    save_quantised_layers(tmp_path / "m.onnx")

    def runtime(path, inputs):
        file = opened(path)
        spoilt = any(node.name == "mm2" for node in file.nodes)
        return file.run(inputs, Spoiling("c2", "Add", np.uint8(3)) if spoilt else None)

    inputs = [INPUTS["x"] / 2]
    assert span.compare(tmp_path / "m.onnx", inputs=inputs, on=lambda path, x: opened(path).run(x)).ok
    assert [names(row.span) for row in span.compare(tmp_path / "m.onnx", inputs=inputs, on=runtime).faults] == [["mm2"]]

    def start(on, source, options):
        return lambda feeds: span.Recording(on, runtime(source.path, feeds))

    monkeypatch.setattr("span.debug.compare.running.start_session", start)
    by_default = span.compare(tmp_path / "m.onnx", inputs=inputs)
    assert (by_default.status, by_default.faults) == ("mismatch", [])
    assert "other outputs on onnxruntime" in by_default.summary
