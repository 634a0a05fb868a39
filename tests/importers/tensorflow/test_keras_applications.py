import numpy as np
import pytest

import span
from importers import from_tensorflow
from tests.support.importing import op_names
from tests.support.matching import MODEL, assert_matches, sample

keras = pytest.importorskip("keras")
layers = keras.layers

pytestmark = pytest.mark.conformance

FAMILIES = [
    "ResNet50",
    "DenseNet121",
    "MobileNetV3Small",
    "EfficientNetB0",
    "VGG16",
    "Xception",
    "InceptionV3",
    "ConvNeXtTiny",
]


def check_live_and_saved(model, x, folder, tolerance):
    """Each is imported once, and run at two batch sizes."""
    expected = np.asarray(model(x, training=False))
    assert np.abs(expected[0] - expected[1]).max() > 10 * MODEL * np.abs(expected).max()
    model.export(folder, verbose=False)
    for source in (model, folder):
        mod, _ = from_tensorflow(source)
        span.verify_span(mod)
        assert not isinstance(next(iter(mod.outputs.values())).shape[0], int)
        for batch in (1, len(x)):
            assert_matches(span.run(mod, [x[:batch]]), [expected[:batch]], tolerance)
        for layer in [layer for layer in model.layers if layer.weights][:: len(model.layers) // 10 + 1]:
            scopes = {expr.span.scope for expr in mod.find(layer.name) if op_names([expr])}
            assert any(layer.name in scope.split("/") for scope in scopes)


def calibrate(model, x):
    """Gives batch normalisation this batch's statistics, and positive offsets.

    With the initial statistics a deep network's signal dies out. With no offsets it is chaotic instead:
    TensorFlow's own result then moves by more than the tolerance when the input's last bit changes.
    """
    normalisations = [layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)]
    for layer in normalisations:
        layer.momentum = 0.0
        layer.beta.assign(sample(*layer.beta.shape, low=0.5, high=1.5))
    if normalisations:
        model(x, training=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_application(family, tmp_path):
    keras.utils.set_random_seed(0)
    # On a smaller image, Inception's last layers have one pixel each to take their statistics from.
    image = (139, 147, 3) if family == "InceptionV3" else (75, 81, 3)
    model = getattr(keras.applications, family)(weights=None, include_top=False, input_shape=image)
    x = sample(3, *image, low=0, high=255)
    calibrate(model, x)
    check_live_and_saved(model, x, tmp_path, MODEL)


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
def test_recurrent_layers(tmp_path):
    model = keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            layers.Embedding(9, 5, "normal", mask_zero=True),
            layers.LSTM(7, return_sequences=True),
            layers.Bidirectional(layers.GRU(3, return_sequences=True, bias_initializer="normal")),
            layers.GRU(4),
            layers.Dense(3),
        ]
    )
    check_live_and_saved(model, np.int32([[3, 1, 4, 1, 5], [8, 2, 6, 0, 0], [5, 3, 5, 8, 0]]), tmp_path, 1e-4)


def test_attention(tmp_path):
    x = keras.Input((None, 6))
    attended = layers.MultiHeadAttention(2, 5, bias_initializer="normal")(x, x, use_causal_mask=True)
    model = keras.Model(x, layers.Dense(3, "gelu")(layers.LayerNormalization()(x + attended)))
    check_live_and_saved(model, sample(3, 7, 6), tmp_path, 1e-4)
