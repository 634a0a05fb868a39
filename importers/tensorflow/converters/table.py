"""The table that every TensorFlow converter joins."""

from importers.common.converters import ConverterTable

# Hints for kernels, gradients and threads. None changes a result.
converter = ConverterTable(ignored=("use_cudnn_on_gpu", "grad_a", "grad_b", "grad_x", "grad_y", "use_locking"))
