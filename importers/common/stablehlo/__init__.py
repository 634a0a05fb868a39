"""StableHLO's operations as expressions, for every importer that meets them.

Each function has the name and the attributes that the specification gives its operation. What the
specification reads from the result's type is one more attribute, `shape` or `dtype`. An operation
that is just one of our ops, such as `transpose`, has no function here.
"""

from importers.common.stablehlo.bodies import Body
from importers.common.stablehlo.elementwise import ELEMENTWISE, compare
from importers.common.stablehlo.indexing import gather, scatter
from importers.common.stablehlo.products import convolution, dot_general
from importers.common.stablehlo.random_bits import rng_bit_generator
from importers.common.stablehlo.reductions import reduce, reduce_window
from importers.common.stablehlo.shapes import broadcast_in_dim, dynamic_slice, dynamic_update_slice, iota, pad
from importers.common.stablehlo.sorting import sort

__all__ = [
    "ELEMENTWISE",
    "Body",
    "broadcast_in_dim",
    "compare",
    "convolution",
    "dot_general",
    "dynamic_slice",
    "dynamic_update_slice",
    "gather",
    "iota",
    "pad",
    "reduce",
    "reduce_window",
    "rng_bit_generator",
    "scatter",
    "sort",
]
