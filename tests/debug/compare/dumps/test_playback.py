"""Dumps of a real onnxruntime run, of the file itself or of one with a planted fault."""

import base64
import io
import json
import pickle

import numpy as np
import onnx
import pytest

import span
from tests.support.commands import span_command
from tests.support.runtimes import IMAGE, ROWS, all_tensors, conv_file, dense_file

pytest.importorskip("onnxruntime")


@pytest.fixture
def path(tmp_path):
    return conv_file(tmp_path)


def dumped(path, fault=False):
    """With `fault`, the node `wave` is also 0.3 too high in its first two columns."""
    model = onnx.load(path)
    if fault:
        offset = np.float32([0.3, 0.3, 0, 0, 0, 0])
        model.graph.initializer.append(onnx.numpy_helper.from_array(offset, "offset"))
        model.graph.node[2].output[0] = "sound"
        model.graph.node.insert(3, onnx.helper.make_node("Add", ["sound", "offset"], ["s"]))
    onnx.save(model, path.with_name("device.onnx"))
    return {name: value for name, value in all_tensors(path.with_name("device.onnx"), IMAGE).items() if name != "sound"}


def to_int8(x):
    return np.rint((x - x.min()) / np.ptp(x) * 255 - 128).astype(np.int8)


FORMS = {
    "whole": lambda tensors: tensors,
    "by node": lambda tensors: dict(zip(["conv", "act", "0002_wave", "second:0", "y"], tensors.values(), strict=True)),
    "sparse": lambda tensors: {name: tensors[name] for name in "rsy"},
    "renamed": lambda tensors: {f"t{9 - at}": value for at, value in enumerate(tensors.values())},
    "channels last": lambda tensors: {name: x.transpose(0, 2, 3, 1) for name, x in tensors.items()},
    "flat": lambda tensors: {name: x.ravel() for name, x in tensors.items()},
    "half": lambda tensors: {name: x.astype(np.float16) for name, x in tensors.items()},
    "int8": lambda tensors: {name: to_int8(x) for name, x in tensors.items()},
    "all at once": lambda tensors: {f"t{ord(k)}": tensors[k].transpose(0, 2, 3, 1).astype(np.float16) for k in "csdy"},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_sound_dump_is_ok_and_a_fault_is_found_at_its_node(form, path):
    report = span.compare(path, inputs=IMAGE, recorded=FORMS[form](dumped(path)))
    assert report.ok, str(report)
    report = span.compare(path, inputs=IMAGE, recorded=FORMS[form](dumped(path, fault=True)))
    # A scale that is fitted to a wrong tensor is wrong too, and the next layer may inherit that.
    faults = report.faults[:1] if form == "int8" else report.faults
    assert [row.span.source_name for row in faults] == ["wave"], str(report)


def test_outputs_alone_blame_no_node(path):
    report = span.compare(path, inputs=IMAGE, recorded={"out": dumped(path, fault=True)["y"]})
    assert (report.status, report.faults) == ("mismatch", [])
    assert span.compare(path, inputs=IMAGE, recorded={"r": dumped(path)["r"]}).status == "inconclusive"


def test_a_stray_tensor_of_the_runtime_is_no_fault(path):
    tensors = dumped(path)
    report = span.compare(path, inputs=IMAGE, recorded={"y": tensors["y"], "scratch": tensors["s"] + 1})
    assert report.ok
    assert "no value of the model: scratch" in str(report)


def test_a_dump_is_the_last_models_run(path):
    assert span.compare(path, path, IMAGE, recorded=dumped(path)).ok
    report = span.compare(path, path, IMAGE, recorded=dumped(path, fault=True))
    assert report.first_divergence.other_span.source_name == "wave"


def test_files_and_folders_with_their_own_inputs(path, tmp_path):
    tensors = {**IMAGE, **dumped(path, fault=True)}
    np.savez(tmp_path / "dump.npz", **tensors)
    (tmp_path / "dump").mkdir()
    for name, value in tensors.items():
        np.save(tmp_path / "dump" / name, value)
    for dump in ("dump.npz", "dump"):
        assert "wave" in span_command("compare", path, "--recorded", tmp_path / dump, status=1).output


def test_a_quantised_files_tensors_may_be_integers_of_either_sign_or_real_numbers(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 18]> g (float[2, 6] x) => (float[2, 6] y)
        <float k = {0.02}, int8 z = {3}> { q = QuantizeLinear(x, k, z)  d = DequantizeLinear(q, k, z)  y = Sin(d) }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "q.onnx")
    found = all_tensors(path, ROWS)
    for q in (found["q"], (found["q"].astype(int) + 128).astype(np.uint8), found["d"]):
        assert span.compare(path, inputs=ROWS, recorded={"q": q, "y": found["y"]}).ok
    assert span.compare(path, inputs=ROWS, recorded={"q": found["q"] // 2, "y": found["y"]}).faults


def test_tflite_tensors_go_by_their_names(tmp_path):
    mod = span.load(dense_file(tmp_path))
    gates, y = span.run(span.load(tmp_path / "dense.tflite", outputs=["gates", "y"]), ROWS)
    report = span.compare(mod, inputs=ROWS, recorded={"gates": gates * 2, "y": y})
    assert "gates" in report.first_divergence.span.source_name


@pytest.mark.conformance
def test_polygraphys_own_files(path, tmp_path):
    comparator = pytest.importorskip("polygraphy.comparator")
    from polygraphy.json import save_json

    results = comparator.RunResults()
    results["device"] = [comparator.IterationResult(dumped(path, fault=True), runner_name="device")] * 2
    results.save(str(tmp_path / "out.json"))
    save_json([IMAGE] * 2, str(tmp_path / "in.json"))
    report = span.compare(path, recorded=[tmp_path / "in.json", tmp_path / "out.json"])
    assert (report.samples, report.first_divergence.span.source_name) == (2, "wave")


def polygraphy(values):
    iteration = {"outputs": {"y": {"values": values}}}
    return json.dumps({"lst": [["trt", [iteration]]], "polygraphy_class": "RunResults"}).encode()


def saved(array, save=np.save):
    save(content := io.BytesIO(), array)
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not a .npz file"),
        (pickle.dumps({"y": 1}), "pickles are never read"),
        (saved(np.ones(99), np.savez)[:200], "damaged .npz"),
        (saved(np.array([{}]), np.savez), "without pickle"),
        (saved(np.ones(7), np.savez), "no tensor of dump is a value of this model"),
        (b'{"lst": [["trt"', "cut short"),
        (b'[{"name": "conv", "dur": 3}]', "not what Polygraphy"),
        (polygraphy({"tensor": "gAQ="}), "pickled torch tensor"),
        (polygraphy({"array": base64.b64encode(saved(np.array([{}]))).decode()}), "without pickle"),
    ],
)
def test_a_cut_or_foreign_file(content, message, path, tmp_path):
    (tmp_path / "dump").write_bytes(content)
    with pytest.raises(span.InputError, match=message):
        span.compare(path, inputs=IMAGE, recorded=tmp_path / "dump")


def test_the_inputs_must_be_the_dumps(path):
    with pytest.raises(span.UsageError, match="give the inputs that it was recorded on"):
        span.compare(path, recorded=dumped(path))
    with pytest.raises(span.InputError, match="another value of the input 'x'"):
        span.compare(path, inputs={"x": -IMAGE["x"]}, recorded={**IMAGE, **dumped(path)})
    with pytest.raises(span.InputError, match="holds 1 sample, and more were given"):
        span.compare(path, data=[IMAGE, IMAGE], recorded=dumped(path))
    with pytest.raises(span.UsageError, match="only one"):
        span.compare(path, inputs=IMAGE, recorded=dumped(path), on="onnxruntime")
