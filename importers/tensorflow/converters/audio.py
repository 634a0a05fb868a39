"""The spectrogram and its mel-frequency cepstrum."""

import math

import numpy as np

from importers.common.static import try_static
from importers.tensorflow.converters.table import converter
from span import ops
from span.ir.dtypes import FLOAT32, FLOAT64
from span.ir.expr import Expr, const
from span.ops.fourier import fit_length
from span.ops.shapes import Size, index_scalar

_LEAST_ENERGY = 1e-12


@converter("AudioSpectrogram")
def audio_spectrogram(audio: Expr, *, window_size: int, stride: int, magnitude_squared: bool) -> Expr:
    """(samples, channels) to (channels, frames, bins), under a periodic Hann window padded to a power of two."""
    starts = ops.iota((ops.size(audio, 0) - window_size) // stride + 1) * stride
    frames = ops.gather(audio.mT, ops.expand_dims(starts, axes=[1]) + ops.iota(window_size), axis=1)
    window = const(np.hanning(window_size + 1)[:-1], audio.dtype)
    magnitudes = ops.abs(ops.rfft(fit_length(frames * window, -1, 1 << (window_size - 1).bit_length())))
    return magnitudes * magnitudes if magnitude_squared else magnitudes


@converter("Mfcc")
def mfcc(
    spectrogram: Expr,
    sample_rate: Expr,
    *,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Expr:
    count = filterbank_channel_count
    bank = _mel_filters(ops.size(spectrogram, -1), sample_rate, lower_frequency_limit, upper_frequency_limit, count)
    known = try_static(bank)
    energies = ops.sqrt(spectrogram) @ (bank if known is None else const(known))
    angles = np.outer(np.arange(count) + 0.5, np.arange(dct_coefficient_count)) * (math.pi / count)
    return ops.log(ops.maximum(energies, _LEAST_ENERGY)) @ const(np.cos(angles) * math.sqrt(2 / count), FLOAT32)


def _mel_filters(bins: Size, sample_rate: Expr, lowest: float, highest: float, count: int) -> Expr:
    """A column for each triangular filter. They are evenly spaced in mels, whose scale factor cancels."""
    hertz_per_bin = ops.cast(sample_rate, FLOAT64) * 0.5 / ops.cast(index_scalar(bins - 1), FLOAT64)
    at = ops.expand_dims(ops.cast(ops.iota(bins), FLOAT64), axes=[1])
    low, high = math.log1p(lowest / 700), math.log1p(highest / 700)
    places = (ops.log1p(at * hertz_per_bin / 700) - low) * ((count + 1) / (high - low))
    triangles = ops.maximum(1 - ops.abs(places - const(np.arange(1, count + 1), FLOAT64)), 0)
    # As in HTK, the bin nearest to the lower limit is left out too.
    used = ops.greater_equal(at, ops.floor(1.5 + lowest / hertz_per_bin))
    return ops.cast(ops.where(used, triangles, 0), FLOAT32)
