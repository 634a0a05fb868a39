"""Each kind of report on the page."""

import json

import numpy as np
import pytest

import span
from span import ops
from tests.support.commands import span_command
from tests.support.explored_model import onnx_model, residual_model
from tests.support.explorer_page import box, boxes, facts, is_legible, lit_lines, search, texts
from tests.support.matching import sample

pytestmark = pytest.mark.conformance


def test_refusals_are_counted_in_the_summary_and_in_each_group(explore):
    def node(result, name):
        return span.set_span(result, span.Origin("toy", name, "Op", name.partition("/")[0]))

    value = node(ops.linear(span.var("x", (2, 12)), span.const(sample(12, 12))), "head/dense")
    for at in range(3):
        value = node(ops.relu(node(ops.linear(value, span.const(sample(12, 12))), f"body/dense{at}")), f"body/relu{at}")
        value = node(span.Call("opaque", [value], {"op_type": "Warp", "type": value.type}), f"body/warp{at}")
    mod = span.Module.from_expr(value)
    page = explore(mod, overlays=[span.partition_for_tensorrt(mod)])
    assert page.text_content("#overlay-summary").startswith("3 ops refused; ")
    assert texts(page, "#findings .label") == ["warp0", "warp1", "warp2"] and boxes(page, ".lit") == ["warp0"]
    assert page.locator("#tree .row", has_text="body").locator(".badge").text_content() == "3 of 9 refused"
    page.click("#fold")
    assert box(page, "body").locator(".figure").text_content() == "3 of 9 refused"


def test_unsupported_ops_are_the_findings_that_a_page_opens_on(visit, tmp_path):
    text = "net (float[2] x) => (float[2] y) <float[2] warped> { a = Abs(x)  warped = my.Warp(a)  y = Neg(warped) }"
    span_command("explore", onnx_model(tmp_path / "net.onnx", text), "-o", tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert page.text_content("#overlay-summary") == "1 node without a converter"
    assert boxes(page, ".lit[data-tone=bad]") == ["warped"] and is_legible(box(page, "warped"))
    assert "my::Warp has no converter" in page.text_content("#details .verdict")


def test_a_choice_of_precision_lists_what_is_kept_and_plots_the_trade(explore):
    dense = span.set_span(span.set_span(span.var("x", (4, 16)), "x") @ span.const(sample(16, 16) * 300), "dense")
    square = span.set_span(dense * dense, "square")
    mod = span.Module.from_expr(span.set_span(ops.sqrt(square), "root"))
    choice = span.choose_precision(mod, dtype="float16", data=[[sample(4, 16)]] * 4, require=["sqnr_db>=45"])
    page = explore(choice.source, overlays=[choice])
    assert sorted(texts(page, "#findings .label")) == sorted(one.source_name for one in choice.keep)
    assert boxes(page, ".lit") == ["square"] and "overflows" in page.text_content("#details .verdict")
    assert page.locator("#plots .point, #plots .cross").count() == len(choice.tradeoff) > 1
    assert "sqnr_db, required 45" in page.text_content("#plots") and page.locator("#plots .bound").count() == 1


def test_the_steps_of_generation_open_on_the_first_wrong_one_and_its_layer(visit, tmp_path):
    pytest.importorskip("torch")
    from tests.support.decoders import Growing, export

    sound = export(Growing(), tmp_path / "sound.onnx")
    # The prompt has four tokens, so the sixth position is reached in step 2.
    shifted = export(Growing(shift=lambda positions: positions + (positions >= 5)), tmp_path / "shifted.onnx")
    options = ["--input", "input_ids=5,17,9,30", "--steps", 4, "--html", tmp_path / "page.html"]
    span_command("compare", sound, shifted, *options, status=1)
    page = visit(tmp_path / "page.html")
    assert facts(page, ".verdict")["step"] == "2"
    page.select_option("#overlay", label="Steps")
    assert texts(page, "#findings .label")[:2] == ["step 2", "step 3"] and page.locator("#plots .point").count() == 4
    assert texts(page, ".graph h3") == ["Asound.onnx", "Bshifted.onnx"]
    assert facts(page, ".source-node")["module"] == "net.positions"
    plot = page.locator("#plots .area").bounding_box()
    page.mouse.click(plot["x"] + 2, plot["y"] + 30)
    assert page.text_content("#details .verdict h3").startswith("step 0, the prompt")


def test_a_runtime_s_fault_is_shown_on_the_one_model_that_both_sides_run(explore, tmp_path):
    from tests.support.faulty_runtimes import INPUTS, faulty, residual_onnx

    path = residual_onnx(tmp_path)
    report = span.compare(path, inputs=INPUTS, on=faulty(path, "gain", "p3", "q3"))
    page = explore(report.mod, overlays=[report])
    assert page.text_content("#overlay-summary").startswith("mismatch: ")
    assert page.locator(".graph:visible").count() == 1
    assert boxes(page, ".lit") == ["mm3"] and is_legible(box(page, "mm3"))
    assert boxes(page, "[data-tone=bad]")[:2] == ["mm3", "act3"]
    assert "\n         with act3 (Tanh)" in str(report)
    assert page.text_content("#details .verdict h3") == "Error: at fault"
    assert report.first_divergence.note in page.text_content("#details .verdict")


def test_a_dump_s_first_wrong_tensor_is_the_finding(visit, tmp_path):
    from benchmarks.runtime_faults.planting import inner_values
    from tests.support.faulty_runtimes import INPUTS, residual_onnx

    path = residual_onnx(tmp_path)
    values = inner_values(path, INPUTS)
    np.savez(tmp_path / "dump.npz", **INPUTS, **{name: values[name] for name in ("p2", "r1")}, q2=1.5 * values["q2"])
    span_command("compare", path, "--recorded", tmp_path / "dump.npz", "--html", tmp_path / "page.html", status=1)
    page = visit(tmp_path / "page.html")
    assert boxes(page, ".lit[data-tone=bad]") == ["act2"] and is_legible(box(page, "act2"))
    assert "dump.npz" in page.text_content("#overlay-summary")


def recorded_profile(path, microseconds):
    """As trtexec's `--exportProfile` writes it."""
    layers = [{"name": name, "timeMs": time / 100, "averageMs": time / 1000} for name, time in microseconds.items()]
    path.write_text(json.dumps([{"count": 10}, *layers]))
    return path


def test_a_recorded_profile_opens_on_its_slowest_kernel_and_lists_what_fits_no_node(visit, tmp_path):
    from tests.support.faulty_runtimes import residual_onnx

    times = recorded_profile(tmp_path / "times.json", {"mm0": 100, "mm4 + act4": 700, "Reformat": 200})
    span_command("profile", residual_onnx(tmp_path), "--recorded", times, "--html", tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert "80.0% of it attributed" in page.text_content("#overlay-summary")
    assert texts(page, "#findings .label") == ["mm4", "Reformat", "mm0"]
    assert boxes(page, ".lit") == ["mm4"] and facts(page, ".verdict")["fused with"] == "act4"
    search(page, "act4")
    assert "fused into mm4" in page.text_content("#details .verdict")


def test_two_profiles_open_on_what_got_slower(visit, tmp_path):
    from tests.support.faulty_runtimes import residual_onnx

    old = recorded_profile(tmp_path / "old.json", {"mm0": 900, "mm1": 100, "mm2": 100})
    new = recorded_profile(tmp_path / "new.json", {"mm0": 100, "mm1": 400, "mm2": 100})
    options = ["--recorded", old, "--recorded", new, "--html", tmp_path / "page.html"]
    span_command("profile", residual_onnx(tmp_path), *options)
    page = visit(tmp_path / "page.html")
    assert texts(page, "#findings .label") == ["mm1", "mm0"] and boxes(page, ".lit[data-tone=bad]") == ["mm1"]
    assert page.locator("#details .verdict tr", has_text="time").locator("td").all_text_contents() == [
        "0.100 ms",
        "0.400 ms",
    ]
    assert texts(page, "#details .verdict tr:first-child th") == ["Afirst on TensorRT", "Bsecond on TensorRT"]


def test_an_accelerator_s_own_tool_has_its_refusals_listed_with_their_reason(visit, tmp_path):
    from tests.support import tflite_building as tfl

    def result(name):
        return tfl.Tensor(shape=(4, 8), name=name)

    x = tfl.apply("FULLY_CONNECTED", tfl.feed(sample(4, 8)), tfl.constant(sample(8, 8)), None, out=result("dense"))
    x = tfl.apply("CUMSUM", x, tfl.constant(np.int32(1)), out=result("total"))
    (tmp_path / "net.tflite").write_bytes(tfl.build([tfl.apply("TANH", x, out=result("squashed"))]))
    span_command("partition", tmp_path / "net.tflite", "--for", "xnnpack", "--html", tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert page.locator("#overlay option:checked").text_content() == "xnnpack"
    assert page.text_content("#overlay-summary").startswith("1 op refused")
    assert boxes(page, ".lit[data-tone=bad]") == ["total"] and "XNNPACK" in page.text_content("#details .verdict")
    assert "dense" in boxes(page, "[data-tone=good]")


def test_an_original_gives_a_bare_file_its_modules_and_source(visit, tmp_path, monkeypatch):
    import onnx

    from benchmarks.faults import strip_onnx

    monkeypatch.chdir(tmp_path)
    span.save(residual_model(tmp_path), "net.span")
    strip_onnx(bare := span.to_onnx(span.load("net.span")))
    onnx.save(bare, "bare.onnx")
    span_command("explore", "bare.onnx", "--original", "net.span", "--profile", "-o", "page.html")
    page = visit(tmp_path / "page.html")
    search(page, "blocks.1.conv")
    assert lit_lines(page) == ["2"] and "relu(conv(x))" in page.text_content("#source .lit")
    assert "Original node" in page.text_content("#details")
