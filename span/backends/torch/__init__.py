"""The `torch` target: any module on torch's kernels, on the CPU or on a CUDA device."""
