"""Composites over plain integer tensors that compute what TFLite's reference kernels do, to the bit.

Each has two lowerings: its decomposition, which is exact, and `qdq_form`, which is within a step.
"""

from span.ops.quantized.activations import quantized_activation
from span.ops.quantized.arithmetic import (
    quantized_add,
    quantized_divide,
    quantized_multiply,
    quantized_prelu,
    quantized_squared_difference,
    quantized_subtract,
    requantize,
)
from span.ops.quantized.encoding import has_real_form, qdq_form, real_result
from span.ops.quantized.layers import quantized_conv, quantized_conv_transpose, quantized_linear, quantized_matmul
from span.ops.quantized.normalization import quantized_l2_normalize, quantized_log_softmax, quantized_softmax
from span.ops.quantized.pooling import quantized_avg_pool, quantized_mean, quantized_resize, quantized_sum
from span.ops.quantized.weight_only import dynamic_fake_quantize, unpack_bits

__all__ = [
    "dynamic_fake_quantize",
    "has_real_form",
    "qdq_form",
    "quantized_activation",
    "quantized_add",
    "quantized_avg_pool",
    "quantized_conv",
    "quantized_conv_transpose",
    "quantized_divide",
    "quantized_l2_normalize",
    "quantized_linear",
    "quantized_log_softmax",
    "quantized_matmul",
    "quantized_mean",
    "quantized_multiply",
    "quantized_prelu",
    "quantized_resize",
    "quantized_softmax",
    "quantized_squared_difference",
    "quantized_subtract",
    "quantized_sum",
    "real_result",
    "requantize",
    "unpack_bits",
]
