"""Each built-in runtime, through the one way to start it."""

import sys

import numpy as np
import onnx
import pytest

import span
from span.formats import source_of
from span.runtimes.table import plainer_options, start_session
from tests.support.commands import span_command
from tests.support.matching import assert_matches, sample
from tests.support.onnx_models import parse
from tests.support.runtimes import IMAGE, all_tensors, conv_file, dense_file

pytest.importorskip("onnxruntime")
pytest.importorskip("ai_edge_litert")

RUNS = [
    ("onnxruntime", conv_file),
    ("onnxruntime:cpu", conv_file),
    ("litert", dense_file),
    pytest.param("openvino", conv_file, marks=pytest.mark.conformance),
    pytest.param("openvino:cpu", dense_file, marks=pytest.mark.conformance),
    pytest.param("tflite-micro", dense_file, marks=pytest.mark.conformance),
]


@pytest.mark.parametrize(("on", "write"), RUNS)
def test_a_sound_file_agrees_with_each_setting(on, write, tmp_path):
    mod = span.load(write(tmp_path))
    for options in [{}, {"arena": "100000"} if on == "tflite-micro" else {"threads": "2"}, *plainer_options(on, {})]:
        report = span.compare(mod, on=on, on_options=options)
        assert report.ok, f"{options}: {report}"


def test_a_file_in_place_of_the_model_gives_all_its_outputs(tmp_path):
    source = source_of(span.load(path := conv_file(tmp_path)))
    model = onnx.load(path)
    model.graph.output.append(onnx.ValueInfoProto(name="r"))
    onnx.save(model, tmp_path / "more.onnx")
    outputs = start_session("onnxruntime", source, {}, file=tmp_path / "more.onnx")({**IMAGE, "extra": 1}).outputs
    expected = all_tensors(path, IMAGE)
    assert_matches([outputs["y"], outputs["r"]], [expected["y"], expected["r"]])


def test_the_optimisation_level_reaches_the_session(tmp_path):
    source = source_of(span.load(conv_file(tmp_path)))

    def kernels(**options):
        return [kernel.name for kernel in start_session("onnxruntime", source, options, timed=True)(IMAGE).kernels]

    assert kernels(optimization="none") == ["Conv", "Relu", "Sin", "Conv", "Softmax"]
    assert kernels(optimization="extended") == ["FusedConv", "Sin", "Conv", "Softmax"]
    assert "Relu" in kernels(optimization="extended", disable="ConvActivationFusion")


def test_a_model_in_memory_and_a_fixed_input():
    model = parse("g (float[3] x, float[3] k) => (float[3] y) { y = Mul(x, k) }")
    assert span.compare(model, on="onnxruntime", constants={"k": 2}).ok


@pytest.mark.parametrize(
    ("on", "options", "message"),
    [
        ("onnxruntime:npu", {}, "no provider 'npu'; it has .*CPUExecutionProvider"),
        ("onnxruntime", {"thread": 1}, "no option 'thread'"),
        ("onnxruntime", {"threads": "many"}, "whole number"),
        ("onnxruntime", {"optimization": "max"}, "one of all, extended, basic, none"),
        ("onnxruntime", {"timeout": "0"}, "seconds above 0"),
        ("onnxruntime", {"arithmetic": "half"}, "one of float32, float16"),
        ("litert", {}, "runs tflite models"),
        ("tensorrt", {}, "choose from"),
        (3, {}, "name of a runtime or a function"),
    ],
)
def test_bad_choices(on, options, message, tmp_path):
    with pytest.raises(span.UsageError, match=message):
        span.compare(conv_file(tmp_path), on=on, on_options=options)


def test_a_missing_delegate_and_a_missing_runtime(tmp_path, monkeypatch):
    with pytest.raises(span.UsageError, match="cannot load the delegate"):
        span.compare(dense_file(tmp_path), on="litert", on_options={"delegate": tmp_path / "absent.so"})
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(span.MissingDependencyError, match=r"\.\[openvino\]"):
        span.compare(conv_file(tmp_path), on="openvino")


@pytest.mark.conformance
def test_micro_says_why_it_refuses(tmp_path):
    report = span.compare(dense_file(tmp_path), on="tflite-micro", on_options={"arena": 1200})
    assert report.status == "mismatch"
    assert "alloc" in str(report).lower()


@pytest.mark.conformance
def test_openvino_never_loads_its_telemetry(tmp_path, monkeypatch):
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(tmp_path / 'loaded')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    assert span.compare(conv_file(tmp_path), on="openvino").ok
    assert not (tmp_path / "loaded").exists()


@pytest.mark.conformance
def test_torch_compile_runs_a_module_and_its_file(tmp_path):
    torch = pytest.importorskip("torch")

    class Net(torch.nn.Module):
        def forward(self, x, pair):
            return {"sum": torch.sin(x) + pair[0], "product": x * pair[1]}

    examples = torch.tensor(sample(3)), [torch.ones(3), torch.full((3,), 2.0)]
    inputs = [sample(3, seed=seed) for seed in range(3)]
    assert span.compare(Net().eval(), inputs=inputs, example_inputs=examples, on="torch.compile:aot_eager").ok
    torch.export.save(torch.export.export(Net(), examples), tmp_path / "net.pt2")
    assert span.compare(tmp_path / "net.pt2", on="torch.compile:aot_eager", trust=True).ok
    with pytest.raises(span.UsageError, match="--trust"):
        span.compare(tmp_path / "net.pt2", on="torch.compile")


def test_the_run_command(tmp_path):
    np.savez(tmp_path / "in.npz", **IMAGE)
    path, out = conv_file(tmp_path), tmp_path / "out.npz"
    assert (
        "ran on onnxruntime"
        in span_command("run", path, "--input", tmp_path / "in.npz", "--on", "onnxruntime", "-o", out).output
    )
    assert_matches([np.load(out)["y"]], [all_tensors(path, IMAGE)["y"]])
    assert "only one" in span_command("run", path, "--on", "onnxruntime", "--target", "c", status=2).output
