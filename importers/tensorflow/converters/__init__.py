"""Converters by family. Positional parameters are the op's inputs, and keyword-only ones its attributes.

An attribute that a node leaves out has the default of the op's definition by the time it gets here.
"""

from importers.tensorflow.converters import (  # noqa: F401
    activations,
    audio,
    colour,
    constants,
    control,
    convolution,
    cudnn,
    decoding,
    detection,
    elementwise,
    fourier,
    fused,
    indexing,
    linear_algebra,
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
    special,
    variables,
    xla,
)
from importers.tensorflow.converters.table import converter

__all__ = ["converter"]
