import wave

import numpy as np
import pytest

import span
from span.data.samples import fit_inputs
from tests.support.inputs import taking


def tone(count, rate=8000):
    return 0.5 * np.sin(2 * np.pi * 200 * np.arange(count) / rate)


@pytest.fixture
def fitted(tmp_path):
    def fit(shape, dtype="float32", channels=(1,), width=2, **options):
        whole = np.rint(np.outer(tone(400), channels) * 2 ** (8 * width - 1)).astype("<i4") + 128 * (width == 1)
        with wave.open(str(path := tmp_path / "yes.wav"), "wb") as file:
            file.setparams((len(channels), width, 8000, 0, "NONE", ""))
            file.writeframes(whole.view(np.uint8).reshape(-1, 4)[:, :width].tobytes())
        sample = fit_inputs(taking(x=(shape, dtype)), path, span.Preprocessing(**options))
        return sample.values["x"], sample.notes[0]

    return fit


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_every_depth_runs_from_minus_one_to_one(fitted, width):
    value, note = fitted(["n", "time"], width=width)
    np.testing.assert_allclose(value, tone(400)[None], atol=2.0 ** (-8 * width) + 1e-7)
    assert note == "x: a sound at 8000 Hz, from -1 to 1"


def test_channels_are_kept_or_mixed_as_the_shape_says(fitted):
    stereo = np.outer([1, 0.5], tone(400))
    np.testing.assert_allclose(fitted([1, 2, "time"], channels=(1, 0.5))[0][0], stereo, atol=1e-4)
    np.testing.assert_allclose(fitted(["time", 2], channels=(1, 0.5))[0], stereo.T, atol=1e-4)
    np.testing.assert_allclose(fitted(["n", "time", 1], channels=(1, 0.5))[0].ravel(), stereo.mean(0), atol=1e-4)


def test_a_fixed_length_cuts_or_pads(fitted):
    assert "cut to 100 samples" in fitted(["n", 100])[1]
    np.testing.assert_allclose(fitted([500, 1])[0].ravel(), np.pad(tone(400), (0, 100)), atol=1e-4)


def test_resampling_keeps_the_pitch(fitted):
    value, note = fitted(["time"], sample_rate=16000)
    np.testing.assert_allclose(value[50:-50], tone(800, 16000)[50:-50], atol=2e-3)
    assert "resampled to 16000 Hz" in note


def test_integers_get_pcm(fitted):
    assert (fitted([400], "int16")[0] == np.rint(tone(400) * 2**15)).all()


@pytest.mark.parametrize(("shape", "dtype"), [([1, 49, 40], "float32"), (["n", "t", 80], "float32"), ([400], "int8")])
def test_a_model_that_takes_features_is_refused(fitted, shape, dtype):
    with pytest.raises(span.InputError, match=r"spectrogram|cannot hold"):
        fitted(shape, dtype)
