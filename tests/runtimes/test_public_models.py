"""No sound public model has a fault on a runtime that runs it, but for the runtimes' own."""

import importlib.util
from functools import partial

import numpy as np
import onnx
import pytest

import span
from span.data.samples import completed, fit_inputs
from span.errors import RefusalError
from span.formats import source_of
from span.runtimes.failures import reported
from span.runtimes.table import start_session
from tests.support.known_failures import assert_known_failures
from tests.support.onnx_models import parse, run_in_onnxruntime, with_weights
from tests.support.shared_models import load_model, model_inputs, runnable
from tests.support.tflite_building import apply, build, feed

pytestmark = pytest.mark.conformance

RUNS = {
    "onnxruntime": ("onnxruntime", "onnx/"),
    "openvino": ("openvino", "onnx/", "tflite/"),
    "litert": ("ai_edge_litert", "tflite/"),
    "tflite-micro": ("tflite_micro", "tflite/"),
}
# On some processors OpenVINO computes in bfloat16 by default, and what it then gets wrong depends on the processor.
OPTIONS = {"openvino": {"INFERENCE_PRECISION_HINT": "f32"}}
# docs/runtimes.md repeats these.
FAULTS = {"openvino": {"onnx/micro_kws_qoperator.onnx": "StatefulPartitionedCall:0"}}
REFUSALS = {
    "openvino": {
        "onnx/silero_vad.onnx": "rank().is_static()",
        "onnx/tiny_gpt2_fp16.onnx": "rank().is_dynamic()",
        "tflite/keyword_svdf.tflite": "tensor->name() != nullptr",
        "tflite/micro_speech_lstm_int8.tflite": "This tensor should",
        "tflite/micro_wake_word_stream.tflite": "type_map",
        "tflite/mnist_lstm_float.tflite": "This tensor should",
        "tflite/qwen_fc_int4_blockwise.tflite": "element::Type::merge",
        "tflite/selfie_segmentation_fp16.tflite": "translate_map",
        "tflite/ssd_mobilenet_v1_uint8.tflite": "translate_map",
    },
    "tflite-micro": {
        "tflite/blazeface_full_sparse.tflite": "DENSIFY",
        "tflite/captcha_ocr_bilstm_while.tflite": "REDUCE_PROD",
        "tflite/deeplabv3_dm05_uint8.tflite": "Hybrid models",
        "tflite/kws_dscnn_hybrid.tflite": "Hybrid models",
        "tflite/qwen_fc_int4_blockwise.tflite": "INT4 not supported",
        "tflite/sdpa_composite.tflite": "STABLEHLO_COMPOSITE",
        "tflite/selfie_segmentation_fp16.tflite": "CUSTOM",
        "tflite/ssd_mobilenet_v1_uint8.tflite": "Hybrid models",
        "tflite/toy_llm_kv_cache.tflite": "SELECT",
        "tflite/yamnet.tflite": "RFFT2D",
    },
}


@pytest.mark.parametrize("on", RUNS)
def test_the_faults_are_exactly_the_known_ones(on):
    package, *folders = RUNS[on]
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"needs {package}")
    faults, refusals, options = {}, {}, OPTIONS.get(on, {})
    for file in (file for folder in folders for file in runnable(folder)):
        mod, inputs = load_model(file), model_inputs(file)
        try:
            # A comparison would go on to look for the node that is refused, which takes many runs.
            reported(on, partial(start_session, on, source_of(mod), options))(
                completed(mod, fit_inputs(mod, inputs)).values
            )
        except RefusalError as refusal:
            refusals[file] = refusal.message
            continue
        if (report := span.compare(mod, inputs=inputs, on=on, on_options=options)).status == "mismatch":
            faults[file] = str(report)
    assert_known_failures(faults, FAULTS.get(on, {}))
    assert_known_failures(refusals, REFUSALS.get(on, {}))


@pytest.mark.parametrize("file", ["onnx/basic_pitch.onnx", "onnx/openseeface_mnv3_det.onnx"])
def test_no_node_is_blamed_for_openvinos_bfloat16(file):
    if importlib.util.find_spec("openvino") is None:
        pytest.skip("needs openvino")
    report = span.compare(load_model(file), inputs=model_inputs(file), on="openvino")
    is_narrowed = report.precision == "bfloat16"
    assert not report.faults and report.ok != is_narrowed
    assert ("INFERENCE_PRECISION_HINT=f32" in str(report)) == is_narrowed


def test_onnxruntime_saturates_uint8_by_int8_on_some_processors(tmp_path):
    pytest.importorskip("onnxruntime")
    text = """g (uint8[1, 16, 4, 4] x) => (uint8[1, 16, 4, 4] y)
        <float k = {0.01}, float out = {0.3}, uint8 z = {0}, int8 wz = {0}> {
        [conv] y = QLinearConv(x, k, z, w, k, wz, out, z)
    }"""
    model = with_weights(parse(text), w=np.full((16, 16, 1, 1), 127, np.int8))
    onnx.save(model, tmp_path / "m.onnx")
    inputs = {"x": np.random.default_rng(0).integers(200, 256, (1, 16, 4, 4), np.uint8)}
    exact = inputs["x"].sum(axis=1, keepdims=True) * 127 * 0.01 * 0.01 / 0.3
    saturates = np.abs(run_in_onnxruntime(model, inputs)[0] - exact).max() > 1
    assert span.compare(tmp_path / "m.onnx", inputs=inputs, on="onnxruntime").ok != saturates
    precise = {"session.x64quantprecision": 1}
    assert span.compare(tmp_path / "m.onnx", inputs=inputs, on="onnxruntime", on_options=precise).ok


def test_xnnpacks_exp_loses_a_nan(tmp_path):
    pytest.importorskip("ai_edge_litert")
    x = np.float32([0, 1, np.nan, 2])
    (tmp_path / "m.tflite").write_bytes(build(apply("EXP", feed(x, name="x"))))
    assert span.compare(tmp_path / "m.tflite", inputs=[x], on="litert").status == "mismatch"
    assert span.compare(tmp_path / "m.tflite", inputs=[x], on="litert", on_options={"delegate": "none"}).ok
