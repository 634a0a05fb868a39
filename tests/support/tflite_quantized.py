"""Quantised operands for single TFLite operators. Scales that are powers of two make ties."""

import numpy as np

from tests.support.matching import sample
from tests.support.tflite_building import Tensor, constant


def encoding(dtype, extent, ties=False, offset=-9):
    """One whose values reach about as far as `extent`."""
    scale = extent / (32768 if dtype == "int16" else 128)
    return 2.0 ** round(np.log2(scale)) if ties else scale, {"uint8": 128 + offset, "int8": offset, "int16": 0}[dtype]


def noise(dtype, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def every(dtype, least=None):
    return np.arange(np.iinfo(dtype).min if least is None else least, np.iinfo(dtype).max + 1).astype(dtype)


def layer(dtype, shape, axis, ties, bias_dtype=None):
    """An input's encoding, weights, a bias and a result. `axis` is that of the weights' scales, if they have one."""
    channels, q = shape[axis or 0], encoding(dtype, 1.3, ties)
    scale = 0.0071 if axis is None or dtype == "uint8" else sample(channels, low=0.003, high=0.009)
    scale = 2.0 ** np.round(np.log2(scale)) if ties else scale
    values = noise("uint8", *shape) if dtype == "uint8" else np.maximum(noise("int8", *shape), -127)
    weights = constant(values, (scale, 121 if dtype == "uint8" else 0, axis or 0))
    bias_dtype = bias_dtype or ("int64" if dtype == "int16" else "int32")
    bias = constant(noise("int16", channels).astype(bias_dtype) // 8, (np.float32(scale) * np.float32(q[0]), 0))
    return q, weights, bias, Tensor(dtype, encoding(dtype, 3.1, ties, offset=5))
