"""Converters by family. Positional parameters are the op's inputs, and keyword-only ones its attributes.

An attribute that a node leaves out has the default of the op's definition by the time it gets here.
"""

from importers.tensorflow.converters import (
    activations,
    audio,
    constants,
    control,
    convolution,
    detection,
    elementwise,
    fourier,
    indexing,
    lists,
    matrices,
    normalization,
    pooling,
    quantization,
    random,
    recurrent,
    reductions,
    resampling,
    segments,
    shapes,
    slicing,
    sorting,
    sparse,
    variables,
)
from importers.tensorflow.converters.table import converter

__all__ = [
    "activations", "audio", "constants", "control", "converter", "convolution", "detection", "elementwise", "fourier",
    "indexing", "lists", "matrices", "normalization", "pooling", "quantization", "random", "recurrent", "reductions",
    "resampling", "segments", "shapes", "slicing", "sorting", "sparse", "variables",
]  # fmt: skip
