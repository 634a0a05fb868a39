"""Profiles from the real tool where it runs here, and otherwise in the layout that its source code prints."""

import json
import subprocess
import sys

import pytest

import span
from span.formats import source_of
from span.runtimes.child import Child
from tests.support.commands import span_command
from tests.support.runtimes import IMAGE, ROWS, conv_file, dense_file
from tests.support.shared_models import model_path


def kernels_of(report):
    return [[expr.span.source_name for expr in (one.expr, *one.fused) if expr] for one in report.kernels]


def milliseconds(report):
    return {row.name.split(": ")[-1]: round(row.seconds * 1e3, 6) for row in report.rows if row.seconds}


def onnxruntime_profile(path, level="ORT_ENABLE_ALL"):
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(path.with_name(level))
    options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
    session = runtime.InferenceSession(path, options)
    for _ in range(3):
        session.run(None, IMAGE)
    return path.with_name(session.end_profiling().rpartition("/")[2])


@pytest.mark.parametrize("level", ["ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"])
def test_onnxruntime(level, tmp_path):
    report = span.profile(path := conv_file(tmp_path), recorded=onnxruntime_profile(path, level))
    assert list(filter(None, kernels_of(report))) == [["conv", "act"], ["wave"], ["second"], ["soft"]]
    assert all(name.startswith("Reorder") for name in report.unattributed)
    assert len(report.rows[0].times) == 2
    assert report.spread is not None


def trtexec(folder, layers, information=None):
    rows = [
        f', {{ "name" : "{name}", "timeMs" : {ms * 9}, "averageMs" : {ms}, "percentage" : 1 }}' for name, ms in layers
    ]
    (folder / "times.json").write_text("\n".join(["[", '  { "count" : 9 }', *rows, "]"]))
    (folder / "layers.json").write_text(json.dumps({"Layers": information, "Bindings": []}))
    return [folder / "times.json", folder / "layers.json"][: 2 if information else 1]


def test_trtexec_by_names_alone(tmp_path):
    copy = 'Reformatting CopyNode for Input Tensor 0 to conv + "act"'
    layers = [(copy, 1), ("conv + PWN(act)", 4), ("{ForeignNode[wave...soft]}", 3)]
    report = span.profile(conv_file(tmp_path), recorded=trtexec(tmp_path, layers))
    assert [sorted(names) for names in kernels_of(report)] == [[], ["act", "conv"], ["second", "soft", "wave"]]
    assert milliseconds(report) == {"conv": 4, "second": 3}
    assert (report.attributed, report.unattributed) == (pytest.approx(7 / 8), {copy: 0.001})
    assert "(not attributed)" in str(report)


def test_trtexec_with_its_layer_information(tmp_path):
    layers, path = [("__myl_ConRel_myl0_1", 2), ("__myl_Sin_myl0_2", 1)], conv_file(tmp_path)
    metadata = ["[ONNX Layer: act]\x1f[ONNX Layer: conv]", "[ONNX Layer: wave]"]
    files = trtexec(tmp_path, layers, [{"Name": x, "Metadata": m} for (x, _), m in zip(layers, metadata, strict=True)])
    assert kernels_of(span.profile(path, recorded=files[::-1])) == [["conv", "act"], ["wave"]]
    assert "fused with" in span_command("profile", path, "--recorded", files[0], "--recorded", files[1]).output
    with pytest.raises(span.InputError, match="--exportLayerInfo"):
        span.profile(path, recorded=files[0])
    with pytest.raises(span.UsageError, match="no times"):
        span.profile(path, recorded=files[1])


def benchmark(rows, csv=False, prefix=""):
    def table(title, rows):
        total, so_far, lines = sum(row[1] for row in rows), 0, [f"{'=' * 30} {title} {'=' * 30}"]
        lines.append(
            "node type, first, avg_ms, %, cdf%, mem KB, times called, name" if csv else "\t[node type]\t[first]"
        )
        for kind, ms, name in rows:
            so_far += ms
            cells = [kind, f"{ms + 1:.3f}", f"{ms:.3f}", f"{ms / total:.3%}", f"{so_far / total:.3%}", "0.000", "1"]
            lines.append(", ".join([*cells, name]) if csv else "".join(f"\t{cell:>24}" for cell in cells) + f"\t{name}")
        return [*lines, ""]

    lines = [
        "count=50 first=9000 curr=7000 min=6000 max=9000 avg=7000 std=250",
        "Profiling Info for Benchmark Initialization:",
        *table("Run Order", [("AllocateTensors", 9, "AllocateTensors/0")]),
        "Operator-wise Profiling Info for Regular Benchmark Runs:",
        *table("Run Order", rows),
        *table("Top by Computation Time", rows),
    ]
    return "".join(f"{prefix}{line}\n" for line in lines)


_PRODUCT = "Fully Connected (NC, F32) GEMM"
BUILTIN = [
    ("FULLY_CONNECTED", 3, "hidden"),
    ("LOGISTIC", 1, "gates"),
    ("FULLY_CONNECTED", 2, "scores"),
    ("SOFTMAX", 1, "y"),
]
BENCHMARKS = {
    "numbered": [(kind, ms, f"[renamed]:{at}") for at, (kind, ms, _) in enumerate(BUILTIN)],
    "named": [(kind, ms, f"[{name}]") for kind, ms, name in BUILTIN],
    "xnnpack": [
        (_PRODUCT, 3, f"Delegate/{_PRODUCT}:0"),
        ("Sigmoid (NC, F32)", 1, "Delegate/Sigmoid (NC, F32):1"),
        (_PRODUCT, 2, f"Delegate/{_PRODUCT}:2"),
        ("SOFTMAX", 1, "[y]:3"),
    ],
}


@pytest.mark.parametrize(
    "form", [{}, {"csv": True}, {"prefix": "05-31 10:31:13.022 21767 21767 I tflite  : "}], ids=str
)
@pytest.mark.parametrize("rows", BENCHMARKS)
def test_the_benchmark_of_litert(rows, form, tmp_path):
    (tmp_path / "log").write_text(benchmark(BENCHMARKS[rows], **form))
    report = span.profile(dense_file(tmp_path), recorded=tmp_path / "log")
    assert milliseconds(report) == {"hidden": 3, "gates": 1, "scores": 2, "y": 1}
    assert report.spread == pytest.approx(250e-6)


def test_a_delegate_that_gives_one_time_is_one_kernel_with_all_its_nodes(tmp_path):
    (tmp_path / "log").write_text(benchmark([("TfLiteGpuDelegateV2", 5, "[scores]:4"), ("SOFTMAX", 1, "[y]:3")]))
    assert list(map(len, kernels_of(span.profile(dense_file(tmp_path), recorded=tmp_path / "log")))) == [3, 1]


def test_kernels_that_do_not_line_up_with_the_nodes_are_not_guessed_at(tmp_path):
    (tmp_path / "log").write_text(benchmark([(_PRODUCT, 3, f"Delegate/{_PRODUCT}:0"), ("SOFTMAX", 1, "[y]:3")]))
    assert span.profile(dense_file(tmp_path), recorded=tmp_path / "log").unattributed == {_PRODUCT: 0.003}


def test_litert_live_and_from_its_profilers_table(tmp_path):
    pytest.importorskip("ai_edge_litert")
    mod = span.load(path := dense_file(tmp_path))
    options = dict.fromkeys(["signature", "threads", "library"]) | {"resolver": "AUTO", "library_options": {}}
    child = Child("litert", "litert_profiler", source_of(mod).path, options, 60)
    child.call("run", {0: ROWS["x"]})
    (tmp_path / "table").write_text([child.call("summary", {0: ROWS["x"]}) for _ in range(2)][-1])
    for report in (span.profile(mod, on="litert"), span.profile(path, recorded=tmp_path / "table")):
        in_order = dict.fromkeys(names[0].split(": ")[-1] for names in kernels_of(report))
        assert list(in_order) == ["hidden", "gates", "scores", "y"]


@pytest.mark.conformance
def test_openvino_live(tmp_path):
    pytest.importorskip("openvino")
    kernels = kernels_of(span.profile(conv_file(tmp_path), on="openvino"))
    assert list(filter(None, kernels)) == [["conv", "act"], ["wave"], ["second"], ["soft"]]


@pytest.mark.conformance
@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u65-256"])
def test_vela(accelerator, tmp_path):
    pytest.importorskip("ethosu")
    path = model_path("tflite/resnet8_int8.tflite")
    options = ["--accelerator-config", accelerator, "--verbose-performance", "--output-dir", tmp_path]
    subprocess.run([sys.executable, "-m", "ethosu.vela", path, *options], check=True, capture_output=True)
    report = span.profile(path, recorded=tmp_path / "resnet8_int8_per-layer.csv")
    names, values = (line.split(",") for line in next(tmp_path.glob("*summary*")).read_text().splitlines())
    assert report.seconds == pytest.approx(float(values[names.index("inference_time")]))
    assert report.attributed == pytest.approx(1)
    assert {one.expr.span.origins[0].op_type for one in report.kernels if one.kernel == "Softmax"} == {"SOFTMAX"}


VELA = """TFLite_operator,NNG Operator,SRAM Usage,Peak%,Op Cycles,Network%,Name
FULLY_CONNECTED,FullyConnected,9,9,500,100,scores
"""


def test_vela_without_its_summary(tmp_path):
    (tmp_path / "m_per-layer.csv").write_text(VELA)
    report = span.profile(dense_file(tmp_path), recorded=tmp_path / "m_per-layer.csv")
    assert milliseconds(report) == {"scores": 0.001}
    assert "assumed 500 MHz" in str(report)


def test_a_cut_or_foreign_file(tmp_path):
    conv, dense = span.load(conv_file(tmp_path)), span.load(dense_file(tmp_path))
    log = benchmark(BENCHMARKS["numbered"]).partition(f"{'=' * 30} Top by")[0]
    whole = [
        (conv, dense, onnxruntime_profile(tmp_path / "conv.onnx").read_text()),
        (conv, dense, trtexec(tmp_path, [("conv", 1), ("wave", 2)])[0].read_text()),
        (dense, conv, log),
        (dense, conv, VELA),
    ]
    for mod, other, text in whole:
        for share in (0, 0.3, 0.6, 0.8):
            (tmp_path / "cut").write_text(text[: int(share * len(text))])
            with pytest.raises(span.InputError, match=r"cut short|is none of these"):
                span.profile(mod, recorded=tmp_path / "cut")
        (tmp_path / "whole").write_text(text)
        with pytest.raises(span.InputError, match="the profile of another"):
            span.profile(other, recorded=tmp_path / "whole")
    with pytest.raises(span.InputError, match="is none of these"):
        span.profile(conv, recorded=tmp_path / "conv.onnx")
    with pytest.raises(span.InputError, match="negative"):
        span.profile(conv, recorded=trtexec(tmp_path, [("conv", -1)]))
