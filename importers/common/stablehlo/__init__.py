"""StableHLO's operations as expressions, for every importer that meets them.

Each function has the name and the attributes that the specification gives its operation. What the
specification reads from the result's type is one more attribute, `shape` or `dtype`. A size may be an
expression, so an operation's `dynamic_` twin needs no function of its own. Nor does an operation that is
just one of our ops, such as `transpose`.
"""

from importers.common.stablehlo.batch_norms import batch_norm_grad, batch_norm_inference, batch_norm_training
from importers.common.stablehlo.bits import bitcast_convert, reduce_precision
from importers.common.stablehlo.bodies import Body, map_
from importers.common.stablehlo.elementwise import ELEMENTWISE, compare, convert
from importers.common.stablehlo.indexing import gather, scatter
from importers.common.stablehlo.linear_algebra import cholesky, fft, triangular_solve
from importers.common.stablehlo.products import convolution, dot_general
from importers.common.stablehlo.random_bits import rng, rng_bit_generator
from importers.common.stablehlo.reductions import reduce
from importers.common.stablehlo.shapes import (
    broadcast_in_dim,
    dynamic_slice,
    dynamic_update_slice,
    iota,
    pad,
    reshape,
    slice_,
)
from importers.common.stablehlo.sorting import sort
from importers.common.stablehlo.windows import reduce_window, select_and_scatter

__all__ = [
    "ELEMENTWISE", "Body", "batch_norm_grad", "batch_norm_inference", "batch_norm_training", "bitcast_convert",
    "broadcast_in_dim", "cholesky", "compare", "convert", "convolution", "dot_general", "dynamic_slice",
    "dynamic_update_slice", "fft", "gather", "iota", "map_", "pad", "reduce", "reduce_precision", "reduce_window",
    "reshape", "rng", "rng_bit_generator", "scatter", "select_and_scatter", "slice_", "sort", "triangular_solve",
]  # fmt: skip
