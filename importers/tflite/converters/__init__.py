"""The converters of TFLite's operators. Importing a family adds its converters to the table."""

from importers.tflite.converters import (
    activations,
    control,
    detection,
    elementwise,
    generative,
    indexing,
    layers,
    pooling,
    quantization,
    recurrent,
    reductions,
    shapes,
    stablehlo,
)
from importers.tflite.converters.table import CONVERTERS

__all__ = [
    "CONVERTERS",
    "activations",
    "control",
    "detection",
    "elementwise",
    "generative",
    "indexing",
    "layers",
    "pooling",
    "quantization",
    "recurrent",
    "reductions",
    "shapes",
    "stablehlo",
]
