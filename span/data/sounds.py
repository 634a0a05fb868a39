"""A sound as the tensor that an input takes."""

import io
import struct
import warnings
from dataclasses import dataclass

import numpy as np

from span.data.preprocessing import Preprocessing
from span.errors import InputError
from span.ir.dims import Shape, format_shape
from span.ir.dtypes import Array, is_integer
from span.ir.types import TensorType

_MOST_CHANNELS = 8


@dataclass(frozen=True)
class Sound:
    """`waves` is (time, channels), from -1 to 1."""

    waves: Array
    rate: int

    @staticmethod
    def decode(encoded: bytes) -> "Sound":
        from scipy.io import wavfile

        try:
            with warnings.catch_warnings():
                # They are about chunks that hold no sound, and the lengths that a streaming writer leaves open.
                warnings.simplefilter("ignore", wavfile.WavFileWarning)
                rate, stored = wavfile.read(io.BytesIO(encoded))
        except (ArithmeticError, EOFError, TypeError, UnboundLocalError, ValueError, struct.error) as error:
            raise InputError(f"it is not a whole WAV file of PCM or float samples: {error}") from error
        if not stored.size or not rate:
            raise InputError("the WAV file holds no sound")
        waves = stored.reshape(len(stored), -1).astype(np.float64)
        if stored.dtype.kind != "f":
            # 8-bit samples are unsigned, and SciPy puts 24 bits at the top of 32.
            waves = waves / 2.0 ** (8 * stored.itemsize - 1) - (stored.dtype.kind == "u")
        return Sound(waves, rate)

    @property
    def usual_type(self) -> TensorType:
        """For a model that does not say what it takes: a batch of one channel."""
        return TensorType((1, None))

    def as_array(self, type_: TensorType, preprocessing: Preprocessing) -> tuple[Array, list[str]]:
        """An array of the shape of `type_`, and the steps that made it."""
        time_axis, channel_axis = _axes(type_.shape)
        channels = 1 if channel_axis is None else type_.shape[channel_axis]
        assert isinstance(channels, int)
        waves, steps = self._resampled(preprocessing.sample_rate)
        if waves.shape[1] != channels:
            steps.append("mixed to one channel" if channels == 1 else f"mixed, on each of {channels} channels")
            waves = waves.mean(axis=1, keepdims=True).repeat(channels, axis=1)
        if isinstance(length := type_.shape[time_axis], int) and length != len(waves):
            steps.append(f"{'cut' if length < len(waves) else 'padded with silence'} to {length} samples")
            waves = np.pad(waves[:length], [(0, max(length - len(waves), 0)), (0, 0)])
        if is_integer(type_.dtype) and type_.dtype.itemsize > 1 and not preprocessing.changes_values:
            waves, scaling = np.clip(np.rint(waves * 2**15), -(2**15), 2**15 - 1).astype(np.int16), ["as 16-bit PCM"]
        else:
            waves, scaling = preprocessing.apply(waves, 1)
        sizes = {time_axis: len(waves), channel_axis: channels}
        ordered = waves.T if channel_axis is not None and channel_axis < time_axis else waves
        shape = [sizes.get(axis, 1) for axis in range(len(type_.shape))]
        return ordered.reshape(shape), steps + (scaling or ["from -1 to 1"])

    def _resampled(self, rate: int | None) -> tuple[Array, list[str]]:
        steps = [f"a sound at {self.rate} Hz"]
        if rate is None or rate == self.rate:
            return self.waves, steps
        from scipy.signal import resample_poly

        return resample_poly(self.waves, rate, self.rate, axis=0), [*steps, f"resampled to {rate} Hz"]


def _axes(shape: Shape) -> tuple[int, int | None]:
    """The axis of time, and that of the channels if there are several."""
    fixed = {axis: dim for axis, dim in enumerate(shape) if isinstance(dim, int)}
    long = [axis for axis, size in fixed.items() if size > _MOST_CHANNELS]
    short = [axis for axis, size in fixed.items() if 1 < size <= _MOST_CHANNELS]
    dynamic = sorted(set(range(len(shape))) - fixed.keys())
    # Frames of features, such as (batch, time, 80), must not be mistaken for 80 samples.
    if not long + dynamic or len(long) > 1 or len(short) > 1 or (long and any(dynamic)):
        raise InputError(
            f"a sound needs one axis of time, but the shape is {format_shape(shape)}; "
            "if the model takes features such as a spectrogram, give those as an array"
        )
    return (long or dynamic)[-1], short[0] if short else None
