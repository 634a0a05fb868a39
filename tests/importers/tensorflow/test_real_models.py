import numpy as np
import pytest

import span
from tests.support.importing import check_calls, check_import
from tests.support.matching import sample
from tests.support.shared_models import ENTRIES, load_model, model_inputs, model_path, runnable
from tests.support.tensorflow_models import reference_calls

pytestmark = [pytest.mark.conformance, pytest.mark.filterwarnings("ignore:The structure of `inputs`")]


@pytest.mark.parametrize("file", runnable("tensorflow/"))
def test_a_public_model_matches_tensorflow_over_three_calls(file):
    calls = [model_inputs(file, seed) for seed in range(3)]
    expected = reference_calls(file, calls)
    mod = check_calls(lambda **options: load_model(file, **options), list(zip(calls, expected, strict=True)))
    assert bool(mod.state) == (file == "tensorflow/dtln")


@pytest.mark.parametrize("file", [file for file in runnable("tensorflow/") if not file.endswith((".h5", ".keras"))])
def test_a_public_models_outputs_are_inferred(file):
    path = model_path(file)
    mod = span.load(path, shape={spec["name"]: spec["shape"] for spec in ENTRIES[file]["inputs"]})
    assert sorted(mod.outputs) == sorted(ENTRIES[file]["outputs"])


def test_mtcnn_takes_any_image_size():
    file = "tensorflow/mtcnn.pb"
    inputs = model_inputs(file) | {"input": sample(61, 83, 3, low=0, high=255)}
    (expected,) = reference_calls(file, [inputs])
    assert len(expected[0])
    check_import(
        lambda **options: span.load(model_path(file), outputs=ENTRIES[file]["outputs"], **options), inputs, expected
    )


def test_a_keyword_spotter_from_its_samples_on():
    file = "tensorflow/kws_lstm.pb"
    inputs = {"decoded_sample_data": sample(16000, 1), "decoded_sample_data:1": np.int32(16000)}
    shape = {name: value.shape for name, value in inputs.items()}
    check_import(
        lambda **options: span.load(model_path(file), shape=shape, **options),
        inputs,
        reference_calls(file, [inputs])[0],
    )


def test_guesslang_is_refused_for_its_strings_with_a_hint():
    with pytest.raises(span.UnsupportedOpError, match="name a later tensor as an input"):
        span.load(model_path("tensorflow/guesslang"))
