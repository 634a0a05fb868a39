"""ONNX's node cases and the public models. Each matches or is refused by span; a wrong number fails."""

import importlib.util

import pytest

import span
from span.backends.executor import name_inputs
from tests.backends.c.known_failures import LAST_PLACE, NODE_CASES
from tests.support.c_target import WARNINGS, run_exported
from tests.support.known_failures import assert_known_failures
from tests.support.matching import MODEL, assert_matches
from tests.support.onnx_cases import node_cases
from tests.support.random_graphs import random_inputs, random_module
from tests.support.shared_models import load_model, model_inputs, model_path, runnable

pytestmark = pytest.mark.conformance

REFUSED = {
    "pytorch/silero_vad.jit": "static shapes",  # Its state starts out empty, and has another shape after a call.
    "tensorflow/mtcnn.pb": "static shapes",  # The data decides how many boxes each stage keeps.
    "tensorflow/tf2onnx_lstm.pb": "random_uniform",  # It was saved with its dropout.
    "tflite/ssd_mobilenet_v1_uint8.tflite": "non_max_suppression",  # The data decides how many boxes it keeps.
}
SANITIZED = [
    *("onnx/silero_vad.onnx", "onnx/tiny_gpt2_fp16.onnx", "pytorch/unitree_g1_lstm.pt", "tensorflow/kws_lstm.pb"),
    *("tflite/kws_dscnn_hybrid.tflite", "tflite/micro_wake_word_stream.tflite", "tflite/resnet8_int8.tflite"),
]


def failure_of(backend, case):
    """Why C does not match the case, if it does not. A wrong number raises."""
    try:
        outputs = backend.run(case.imported(), case.inputs)
    except span.TargetError as error:
        assert error.span is not None, error
        return error.message
    try:
        case.check(outputs)
    except AssertionError:
        assert_matches(outputs, case.expected, 2e-3 if any(x.itemsize == 2 for x in case.expected) else 1e-6)
        return LAST_PLACE
    return None


def matches_on_numpy(case):
    """The ONNX importer's own list holds the other cases."""
    try:
        case.run_on("numpy")
    except (span.SpanError, AssertionError):
        return False
    return not case.random


def test_node_cases(on_c):
    tried, failures = {name: case for name, case in node_cases().items() if matches_on_numpy(case)}, {}
    for name, case in tried.items():
        try:
            failures[name] = failure_of(on_c, case)
        except (span.SpanError, AssertionError) as error:
            failures[name] = f"wrong: {error}"
    failures = {name: message for name, message in failures.items() if message}
    print(f"{len(tried) - len(failures)} of {len(node_cases())} cases match; {len(tried)} were tried")
    assert_known_failures(failures, NODE_CASES, tried)


def static_model(file):
    if file.startswith("tensorflow") and not importlib.util.find_spec("tensorflow"):
        pytest.skip("needs TensorFlow")
    return load_model(file, static=True)


def check_model(file, run_calls):
    """The importers' own tests hold the numpy target to each model's framework."""
    mod = static_model(file)
    named = [name_inputs(mod, (), model_inputs(file, seed)) for seed in range(1 + bool(mod.state))]
    calls = [[inputs[name] for name in mod.inputs] for inputs in named]
    reference = span.create_executor("vm", mod).evaluate()
    for inputs, outputs in zip(calls, run_calls(mod, calls), strict=True):
        assert_matches(outputs, reference.outputs_for(inputs, {}), MODEL)


@pytest.mark.parametrize("file", [file for file in runnable() if file not in REFUSED])
def test_public_models(on_c, file, monkeypatch):
    def run_calls(mod, calls):
        function = on_c.evaluate(mod)
        return [function.outputs_for(inputs, {}) for inputs in calls]

    monkeypatch.setenv("CFLAGS", " ".join([*WARNINGS, "-O1"]))
    check_model(file, run_calls)


@pytest.mark.parametrize("file", SANITIZED)
def test_exported_models_run_clean_under_the_sanitizers(on_c, file, tmp_path):
    check_model(file, lambda mod, calls: run_exported(mod, tmp_path, calls))


@pytest.mark.parametrize("file", REFUSED)
def test_other_models_are_refused_by_span(file, tmp_path):
    with pytest.raises(span.TargetError, match=REFUSED[file]) as refusal:
        span.to_c(static_model(file), tmp_path)
    assert refusal.value.span is not None


@pytest.mark.parametrize("file", ["tflite/resnet8_int8.tflite", "tflite/micro_wake_word_stream.tflite"])
def test_integer_models_equal_litert_to_the_bit(on_c, file, monkeypatch):
    from tests.support.tflite_reference import Reference

    monkeypatch.setenv("CFLAGS", "-Wall -Wextra -Werror")
    function, reference = on_c.evaluate(load_model(file, static=True)), Reference(model_path(file).read_bytes())
    for seed in range(40):
        inputs = list(model_inputs(file, seed).values())
        assert_matches(function.outputs_for(inputs, {}), reference(inputs))


@pytest.mark.parametrize("seed", range(100, 130))
def test_random_graphs(on_c, seed):
    mod = random_module(seed, 40, state=True)
    inputs = random_inputs(mod, seed)
    assert_matches(on_c.run(mod, inputs), span.run(mod, inputs), MODEL)
