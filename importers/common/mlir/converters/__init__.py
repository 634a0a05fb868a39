"""Converters by family. They only bring operands and attributes to the lowerings in `importers.common.stablehlo`.

The fields of a structured attribute, such as `dimension_numbers`, arrive as attributes of their own.
"""

from importers.common.mlir.converters import (  # noqa: F401
    arithmetic,
    control,
    extensions,
    movement,
    processes,
    reductions,
)
from importers.common.mlir.converters.table import converter

# The targets of `stablehlo.custom_call` that have a converter. XLA itself defines them, and none runs foreign code.
CUSTOM_CALLS = frozenset(
    {"AllocateBuffer", "Sharding", "annotate_device_placement", "shape_assertion", "mhlo.erf", "mhlo.tan", "mhlo.topk"}
    | {"stablehlo.dynamic_reduce_window", "stablehlo.dynamic_rng_bit_generator", "stablehlo.dynamic_top_k"}
)

__all__ = ["CUSTOM_CALLS", "converter"]
