"""Whole StableHLO modules, as JAX writes them and as TensorFlow's `XlaCallModule` holds them.

jaxlib's bindings read the MLIR. What each operation means is in `importers.common.stablehlo`.
"""
