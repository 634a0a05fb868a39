import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import span
from tests.support.importing import op_names
from tests.support.matching import MODEL, assert_matches, bound_for, sample
from tests.support.onnx_models import (
    check_model,
    floats,
    integers,
    ints,
    run_in_onnxruntime,
)
from tests.support.shared_models import load_model, model_inputs, model_path, runnable

pytestmark = pytest.mark.conformance


def check_file(path, inputs, tolerance=MODEL):
    return check_model(path, inputs, tolerance=tolerance)


def downloaded(repository, file):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(repository, file)
    except OSError as error:
        pytest.skip(f"cannot download {repository}: {error}")


@pytest.mark.parametrize("file", [file for file in runnable("onnx/") if "ppocr" not in file])
def test_matches_onnxruntime(file):
    check_file(model_path(file), model_inputs(file), bound_for(load_model(file)))


def test_the_text_detector_matches_before_its_last_sigmoid():
    """On noise its output is 0 in onnxruntime, whose sigmoid has no values between 0 and 1e-8."""
    file = "onnx/ppocrv3_det.onnx"
    model, inputs = onnx.load(model_path(file)), model_inputs(file)
    logits = [node.input[0] for node in model.graph.node if node.op_type == "Sigmoid"][-1]
    model.graph.output.add(name=logits)
    probabilities, expected = run_in_onnxruntime(model, inputs)
    check_model(model_path(file), inputs, [expected], MODEL, outputs=[logits])
    np.testing.assert_allclose(span.run(span.load(model_path(file)), inputs)[0], probabilities, atol=1e-7)


def test_one_import_of_the_face_detector_serves_two_sizes():
    path = model_path("onnx/yunet_dynamic.onnx")
    detect = span.create_executor("vm", span.load(path)).evaluate()
    for shape in [(1, 3, 96, 128), (2, 3, 160, 64)]:
        image = sample(*shape, low=0, high=255)
        assert_matches(detect(image), run_in_onnxruntime(path, {"input": image}), MODEL)


@pytest.mark.parametrize(("rate", "samples"), [(16000, 576), (8000, 288)])
def test_both_branches_of_the_voice_detector(rate, samples):
    inputs = {"input": sample(3, samples), "state": sample(2, 3, 128), "sr": np.array(rate)}
    check_file(model_path("onnx/silero_vad.onnx"), inputs)


def test_qonnx_is_refused_with_its_nodes_listed():
    path = model_path("onnx/espcn_qonnx.onnx")
    with pytest.raises(span.UnsupportedOpError) as caught:
        span.load(path)
    count = sum(node.op_type == "Quant" for node in onnx.load(path).graph.node)
    assert [origin.op_type for origin in caught.value.nodes] == ["onnx.brevitas::Quant"] * count


def test_qonnx_imports_with_the_examples_converter():
    file = "onnx/espcn_qonnx.onnx"
    converters = runpy.run_path(Path(__file__).parents[3] / "examples" / "custom_converter.py")["custom_convert_map"]
    mod = span.load(model_path(file), custom_convert_map=converters)
    span.verify_span(mod)
    [image] = span.run(mod, model_inputs(file))
    assert image.shape == (1, 3, 256, 256) and image.std() > 0


@pytest.mark.parametrize("file", ["model", "model_quantized"])
def test_minilm_at_two_lengths(file):
    path = downloaded("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")
    mod = span.load(path)
    span.verify_span(mod)
    embed = span.create_executor("vm", mod).evaluate()
    for length in (7, 19):
        tokens = integers(2, length, dtype="int64", low=1000, high=20000)
        mask = (np.arange(length) < ints([length], [length - 3])).astype("int64")
        inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
        assert_matches([embed(**inputs)], run_in_onnxruntime(path, inputs), bound_for(mod))
    assert "softmax" in op_names(mod.find("encoder.layer.3.attention"))


def test_a_piper_voice_without_noise():
    path = downloaded("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    phonemes = integers(1, 15, dtype="int64", low=1, high=100)
    check_file(path, {"input": phonemes, "input_lengths": ints(15), "scales": floats(0, 1, 0)})


def test_kokoro_runs():
    """Its vocoder takes the phase of near-silence, which rounding decides, so values are compared before it."""
    path = downloaded("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    inputs = {"input_ids": ints([0, 50, 83, 54, 156, 57, 135, 0]), "style": sample(1, 256) / 10, "speed": floats(1)}
    model = onnx.load(path)
    model.graph.output.add(name=next(node.input[0] for node in model.graph.node if "generator/ups.0" in node.name))
    mod = span.load(path, outputs=[output.name for output in model.graph.output])
    span.verify_span(mod)
    (audio, features), expected = span.run(mod, inputs), run_in_onnxruntime(model, inputs)
    assert audio.shape == expected[0].shape and np.isfinite(audio).all()
    assert_matches(features, expected[1], MODEL)
