import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.tensorflow_graphs import (
    check,
    tf,
)

raw = tf.raw_ops
X = sample(7, 41, 3) * 4


@pytest.mark.parametrize(("bits", "narrow"), [(8, False), (4, True)])
def test_fake_quant_nudges_its_range(bits, narrow):
    quantization = tf.quantization
    low, high = np.float32([-1.3, 0.4, 0]), np.float32([2.9, 3.0, 0])

    def function(x):
        return [
            quantization.fake_quant_with_min_max_args(x, -3.1, -0.2, bits, narrow),
            *(
                quantization.fake_quant_with_min_max_vars(x, *ends, bits, narrow)
                for ends in zip(low, high, strict=True)
            ),
            quantization.fake_quant_with_min_max_vars_per_channel(x, low, high, bits, narrow),
        ]

    check(function, X, tolerance=1e-6)


def test_fake_quant_on_ties():
    check(lambda x: tf.quantization.fake_quant_with_min_max_args(x, -128, 127), np.arange(-4, 4, 0.5, "f"), tolerance=0)


@pytest.mark.parametrize("given_range", [False, True])
@pytest.mark.parametrize("signed", [False, True])
def test_quantize_and_dequantize(signed, given_range):
    def function(x):
        options = {"input": x, "signed_input": signed, "range_given": given_range, "num_bits": 5}
        return [
            raw.QuantizeAndDequantizeV2(input_min=-3.0, input_max=1.5, round_mode="HALF_UP", **options),
            raw.QuantizeAndDequantizeV3(input_min=-1.0, input_max=2.5, narrow_range=True, **options),
            raw.QuantizeAndDequantizeV3(input_min=[-1.0, -3, 0], input_max=[2.5, 1, 3], axis=2, **options),
            raw.QuantizeAndDequantizeV4(input_min=-1.0, input_max=2.5, **options),
        ]

    check(function, X, tolerance=1e-6)


@pytest.mark.parametrize("dtype", [tf.quint8, tf.qint8])
def test_weights_that_are_stored_quantised(dtype):
    stored = tf.quantization.quantize(X[0], -4.3, 3.9, dtype).output
    check(
        lambda: [
            tf.quantization.dequantize(stored, -4.3, 3.9, mode) for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
        ]
    )
