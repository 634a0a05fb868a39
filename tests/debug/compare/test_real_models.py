import pytest

import span
from tests.support.shared_models import ENTRIES, model_inputs, model_path, runnable

pytestmark = [pytest.mark.conformance, pytest.mark.filterwarnings("ignore:the module is in training mode")]

_PACKAGES = {"onnx": "onnxruntime", "tflite": "ai_edge_litert", "tensorflow": "tensorflow", "pytorch": "torch"}


def path_of(file):
    path = model_path(file)
    pytest.importorskip(_PACKAGES[file.partition("/")[0]])
    return path


@pytest.mark.parametrize("file", runnable())
def test_each_import_matches_its_framework(file):
    path, entry = path_of(file), ENTRIES[file]
    options = {}
    if entry["format"] == "graphdef":
        options = {"shape": {spec["name"]: spec["shape"] for spec in entry["inputs"]}, "outputs": entry["outputs"]}
    assert span.compare(path, inputs=model_inputs(file), **options).ok


@pytest.mark.parametrize(
    ("a", "b", "options"),
    [
        ("onnx/basic_pitch.onnx", "tflite/basic_pitch.tflite", {}),
        ("tensorflow/basic_pitch", "onnx/basic_pitch.onnx", {}),
        ("tflite/basic_pitch.tflite", "tensorflow/basic_pitch", {}),
        ("tensorflow/resnet8.h5", "tflite/resnet8_float.tflite", {}),
        ("pytorch/steerable_nafx.pt", "onnx/steerable_nafx.onnx", {}),
        (
            "tensorflow/fsrcnn_x3.pb",
            "tensorflow/fsrcnn_x3_ckpt/fsrcnn_ckpt.meta",
            {"shape": {"IteratorGetNext": (1, 24, 32, 1)}, "outputs": ["NCHW_output"]},
        ),
    ],
)
def test_float_twins_are_equal(a, b, options):
    report = span.compare(path_of(a), path_of(b), **options)
    assert report.ok
    assert max(paired / nodes for paired, nodes in (report.coverage, report.other_coverage)) > 0.9


def test_two_quantised_forms_of_one_model_are_equal():
    assert span.compare(path_of("onnx/micro_kws_qdq.onnx"), path_of("onnx/micro_kws_qoperator.onnx")).ok


def test_twins_with_different_inputs_are_refused():
    with pytest.raises(span.InputError, match="take different inputs"):
        span.compare(path_of("pytorch/silero_vad.jit"), path_of("onnx/silero_vad.onnx"), shape={"x": (1, 512)})


@pytest.mark.parametrize("floats", ["tflite/resnet8_float.tflite", "tensorflow/resnet8.h5"])
def test_a_quantised_twin_s_layers_are_ranked(floats):
    report = span.compare(path_of(floats), path_of("tflite/resnet8_int8.tflite"))
    assert report.first_divergence is None and report.other_coverage == (16, 16)
    assert sum(row.other_span.origins[0].op_type == "CONV_2D" for row in report.ranking) == 9
