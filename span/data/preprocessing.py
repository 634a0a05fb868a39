"""How the values of a picture or a sound become a model's numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from span.errors import InputError, UsageError
from span.ir.dtypes import Array


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Each value of a picture or a sound becomes `(value * scale - mean) / std`.

    Pixels run from 0 to 255, and their `scale` is 1/255 by default. Sound runs from -1 to 1, and its `scale` is 1.
    `mean` and `std` are one number, or one for each channel, in the order that the model takes them.
    `bgr` puts a picture's blue channel first. A sound is resampled to `sample_rate`.
    """

    scale: float | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    bgr: bool = False
    sample_rate: int | None = None

    def __post_init__(self) -> None:
        if self.scale is not None and (_numbers("scale", self.scale).size != 1 or self.scale == 0):
            raise UsageError(f"scale is one number other than 0, not {self.scale!r}")
        if self.mean is not None:
            _numbers("mean", self.mean)
        if self.std is not None and (_numbers("std", self.std) <= 0).any():
            raise UsageError(f"std divides the values, so it must be above 0, not {self.std!r}")
        if self.sample_rate is not None and not (isinstance(self.sample_rate, Integral) and self.sample_rate > 0):
            raise UsageError(f"sample_rate is a whole number of samples a second, not {self.sample_rate!r}")

    @property
    def changes_values(self) -> bool:
        return any(option is not None for option in (self.scale, self.mean, self.std))

    @property
    def is_default(self) -> bool:
        return not (self.changes_values or self.bgr or self.sample_rate)

    def apply(self, values: Array, default_scale: float) -> tuple[Array, list[str]]:
        """`values`, whose last axis is the channels, as real numbers; and the steps that were taken."""
        scale = default_scale if self.scale is None else self.scale
        real = values.astype(np.float64) * scale
        steps = [] if scale == 1 else [f"scaled by {_as_fraction(scale)}"]
        for name, operation, verb in (("mean", np.subtract, "less the"), ("std", np.divide, "over the")):
            if (given := getattr(self, name)) is not None:
                numbers = _numbers(name, given)
                if numbers.size not in (1, values.shape[-1]):
                    raise InputError(f"{name} has {numbers.size} values, but the channels are {values.shape[-1]}")
                real = operation(real, numbers)
                steps.append(f"{verb} {name} {'/'.join(f'{number:g}' for number in numbers)}")
        return real, steps


def _numbers(name: str, given: object) -> Array:
    try:
        numbers = np.asarray(given, np.float64).ravel()
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} takes numbers, not {given!r}") from error
    if not numbers.size or not np.isfinite(numbers).all():
        raise UsageError(f"{name} takes finite numbers, not {given!r}")
    return numbers


def _as_fraction(scale: float) -> str:
    return f"1/{1 / scale:g}" if 0 < scale < 0.1 else f"{scale:g}"
