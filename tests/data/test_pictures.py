import numpy as np
import pytest
from PIL import Image

import span
from span.data.given import read_inputs
from span.data.samples import fit_inputs
from tests.support.inputs import taking

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


@pytest.fixture
def fitted(tmp_path):
    def fit(shape, dtype="float32", image=None, saving=(), **options):
        (image or Image.fromarray(PIXELS)).save(path := tmp_path / "cat.png", **dict(saving))
        sample = fit_inputs(taking(x=(shape, dtype)), path, span.Preprocessing(**options))
        return sample.values["x"], sample.notes[0]

    return fit


def test_the_model_s_shape_decides_the_layout(fitted):
    np.testing.assert_allclose(fitted(["n", "h", "w", 3])[0], PIXELS[None] / 255, rtol=1e-6)
    np.testing.assert_allclose(fitted([1, 3, 5, 7])[0], PIXELS.transpose(2, 0, 1)[None] / 255, rtol=1e-6)
    np.testing.assert_allclose(fitted([3, "h", "w"])[0], PIXELS.transpose(2, 0, 1) / 255, rtol=1e-6)


def test_scale_mean_and_deviation_apply_in_the_model_s_order_of_channels(fitted):
    value, note = fitted([1, 5, 7, 3], scale=1, mean=[1, 2, 3], std=2, bgr=True)
    np.testing.assert_allclose(value[0], (PIXELS[..., ::-1] - np.array([1.0, 2, 3])) / 2)
    assert note == "x: a picture in BGR, less the mean 1/2/3, over the std 2"


def test_it_is_resized_to_a_fixed_shape(fitted):
    value, note = fitted([1, 3, 10, 6])
    expected = np.asarray(Image.fromarray(PIXELS).resize((6, 10), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(value[0].transpose(1, 2, 0), expected / 255, rtol=1e-6)
    assert note == "x: a picture in RGB, resized to 6x10, scaled by 1/255"


@pytest.mark.parametrize("shape", [[1, 1, 5, 7], [1, 5, 7, 1], ["n", 5, 7], [5, 7], ["n", 35], [35]])
def test_one_channel_is_grey(fitted, shape):
    np.testing.assert_allclose(fitted(shape, scale=1)[0].reshape(5, 7), PIXELS @ [0.299, 0.587, 0.114], atol=0.51)


def test_bytes_get_the_pixels_themselves(fitted):
    assert (fitted([5, 7, 3], "uint8")[0] == PIXELS).all()
    assert (fitted([5, 7, 3], "int8")[0] == PIXELS.astype(int) - 128).all()


def test_with_preprocessing_a_quantised_input_gets_its_own_encoding():
    mod = taking(x=([5, 7, 3], "int8")).replace(quantization={"x": span.Quantization(2 / 255, -128)})
    value = fit_inputs(mod, Image.fromarray(PIXELS), span.Preprocessing(scale=1 / 255)).values["x"]
    np.testing.assert_allclose(value, PIXELS / 2 - 128, atol=0.5)


def test_integers_without_an_encoding_cannot_hold_a_scaled_picture(fitted):
    with pytest.raises(span.InputError, match="cannot hold"):
        fitted([5, 7, 3], "uint8", scale=1 / 255)


def test_as_cameras_and_editors_save_them(fitted):
    def pixels(image, **saving):
        return fitted(["h", "w", 3], "uint8", image, saving)[0]

    exif = Image.Exif()
    exif[0x0112] = 6
    assert (pixels(Image.fromarray(PIXELS), exif=exif) == np.rot90(PIXELS, -1)).all()
    assert (pixels(Image.fromarray(PIXELS).convert("RGBA")) == PIXELS).all()
    assert (pixels(Image.fromarray(PIXELS).quantize(256)) == PIXELS).all()
    assert (pixels(Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257)) == PIXELS[..., :1]).all()


def test_a_model_that_decodes_gets_the_file(fitted, tmp_path):
    assert fitted(["n"], "uint8")[0].tobytes() == (tmp_path / "cat.png").read_bytes()


@pytest.mark.parametrize("shape", [["n", "c", "h", "w"], [1, 100], ["n", 100], []])
def test_a_shape_that_is_no_picture_s(fitted, shape):
    with pytest.raises(span.InputError, match="needs an axis of 1, 3 or 4 channels"):
        fitted(shape)


def test_an_example_for_a_model_without_shapes():
    assert read_inputs([Image.fromarray(PIXELS)]).examples()[0].shape == (1, 3, 5, 7)


@pytest.mark.parametrize("options", [{"std": 0}, {"scale": 0}, {"mean": "a"}, {"mean": np.nan}, {"sample_rate": 0.5}])
def test_preprocessing_that_makes_no_sense(options):
    with pytest.raises(span.UsageError, match=next(iter(options))):
        span.Preprocessing(**options)
