import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.tensorflow_graphs import (
    check,
    check_both,
    tf,
)

raw = tf.raw_ops
X = sample(3, 5, 6, 7)
Z = (X + 1j * sample(3, 5, 6, 7, seed=1)).astype("complex64")
signal = tf.signal


def test_complex_transforms():
    check(
        lambda z: [op(z) for op in (signal.fft, signal.ifft, signal.fft2d, signal.ifft2d, signal.fft3d, signal.ifft3d)],
        Z,
    )


@pytest.mark.parametrize("lengths", [[4, 6, 7], [6, 5, 10]])
def test_real_transforms_cut_and_pad(lengths):
    check_both(lambda x: [signal.rfft(x, lengths[2:]), signal.rfft2d(x, lengths[1:]), signal.rfft3d(x, lengths)], X)
    spectrum = signal.rfft3d(X, lengths)
    check(
        lambda z: [signal.irfft(z, lengths[2:]), signal.irfft2d(z, lengths[1:]), signal.irfft3d(z, lengths)], spectrum
    )


def test_the_signal_library():
    def function(x):
        frames = signal.stft(x, 40, 15, 64, pad_end=True)
        mels = tf.abs(frames) @ signal.linear_to_mel_weight_matrix(8, 33, 8000)
        return signal.mfccs_from_log_mel_spectrograms(tf.math.log(mels + 1e-3)), signal.inverse_stft(frames, 40, 15, 64)

    check_both(function, sample(2, 203))


@pytest.mark.parametrize(("samples", "squared"), [(301, False), (301, True), (30, True)])
def test_audio_spectrogram(samples, squared):
    check_both(
        lambda x: raw.AudioSpectrogram(input=x, window_size=50, stride=17, magnitude_squared=squared),
        sample(samples, 2),
    )


@pytest.mark.parametrize(
    "options", [{}, {"lower_frequency_limit": 300, "upper_frequency_limit": 7600, "filterbank_channel_count": 17}]
)
def test_mfcc(options):
    spectrogram = sample(2, 5, 257, low=0, high=9)
    check(lambda x: raw.Mfcc(spectrogram=x, sample_rate=16000, **options), spectrogram)
    check(
        lambda x, rate: raw.Mfcc(spectrogram=x, sample_rate=rate, **options), spectrogram, np.int32(22050), dynamic=True
    )
