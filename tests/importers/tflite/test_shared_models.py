"""Published models, against LiteRT."""

import pytest

import span
from tests.support.importing import check_calls, import_checked
from tests.support.matching import MODEL, assert_matches, bound_for, sample
from tests.support.shared_models import load_model, model_inputs, model_path, runnable
from tests.support.tflite_reference import Reference, assert_inner_tensors_equal, litert

pytestmark = pytest.mark.conformance

# The reference kernels refuse these two.
ON_THE_DEFAULT_INTERPRETER = ["tflite/qwen_fc_int4_blockwise.tflite", "tflite/selfie_segmentation_fp16.tflite"]
# They round their activations at run time, so one last bit of a float can move a whole step.
HYBRID = ["tflite/qwen_fc_int4_blockwise.tflite", "tflite/captcha_ocr_bilstm_while.tflite"]
INTEGER = [
    "deeplabv3_dm05_uint8",
    "keyword_svdf",
    "micro_speech_lstm_int8",
    "micro_wake_word_stream",
    "resnet8_int8",
    "seanet_conv_int16",
    "ssd_mobilenet_v1_uint8",
]


def three_calls(file):
    return [list(model_inputs(file, seed).values()) for seed in range(3)]


@pytest.mark.parametrize("file", runnable("tflite/"))
def test_three_calls_match(file):
    reference = Reference(
        model_path(file).read_bytes(), "default" if file in ON_THE_DEFAULT_INTERPRETER else "reference"
    )
    calls = [(inputs, reference(inputs)) for inputs in three_calls(file)]
    mod = check_calls(
        lambda **options: load_model(file, **options), calls, bound_for(load_model(file)) if file in HYBRID else MODEL
    )
    assert list(mod.inputs) == [detail["name"] for detail in reference.interpreter.get_input_details()]
    assert list(mod.outputs) == [detail["name"] for detail in reference.interpreter.get_output_details()]


@pytest.mark.parametrize("name", INTEGER)
def test_every_inner_tensor_is_exact(name):
    file = f"tflite/{name}.tflite"
    assert_inner_tensors_equal(model_path(file).read_bytes(), three_calls(file))


def test_the_batch_is_symbolic():
    file, images = "tflite/resnet8_float.tflite", [sample(3, 32, 32, 3, low=0, high=255)]
    assert_matches(span.run(load_model(file), images), Reference(model_path(file).read_bytes())(images), MODEL)


def test_the_second_signature():
    file = "tflite/toy_llm_kv_cache.tflite"
    runner = litert.Interpreter(str(model_path(file))).get_signature_runner("signature_2")
    details = runner.get_input_details()
    inputs = {key: sample(*given["shape"], dtype=given["dtype"], low=0, high=9) for key, given in details.items()}
    mod = load_model(file, signature="signature_2")
    actual = dict(zip(mod.outputs, span.run(mod, inputs), strict=True))
    for key, expected in runner(**inputs).items():
        assert_matches(actual[mod.aliases[key]], expected, MODEL)


def test_a_layer_finds_only_its_own_operator():
    mod = load_model("tflite/resnet8_int8.tflite")
    for layer in ("conv2d", "conv2d_2", "conv2d_5", "dense"):
        assert len({expr.span.origins[0] for expr in mod.find(layer)}) == 1


def test_the_signal_operators_are_all_listed_and_may_stay_opaque():
    file = "tflite/audio_preprocessor_signal.tflite"
    with pytest.raises(span.UnsupportedOpError, match="9 operators") as raised:
        load_model(file)
    names = {origin.op_type for origin in raised.value.nodes}
    assert len(names) == 9 and all(name.startswith("Signal") for name in names)
    mod, _ = import_checked(lambda **options: load_model(file, unsupported="opaque", **options))
    assert all(name in str(mod) for name in names)


def test_an_edge_tpu_model_says_what_it_is():
    with pytest.raises(span.UnsupportedOpError, match="compiled for the Edge TPU"):
        load_model("tflite/lstm_mnist_edgetpu.tflite")
