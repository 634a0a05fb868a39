"""Look-up tables of real functions, filled and read as TFLite does."""

from collections.abc import Callable
from typing import Any

import numpy as np

from span.ir.dtypes import INT64, Array, DType, integer_range
from span.ir.expr import Expr, const
from span.ops import elementwise as el
from span.ops.indexing import gather
from span.ops.quantized.fixed_point import round_away, shift_ties_up

_SEGMENTS = 512


def all_values(dtype: DType) -> Array:
    low, high = integer_range(dtype)
    return np.arange(low, high + 1, dtype=np.int64)


def look_up(table: Array, x: Expr) -> Expr:
    """`table` has an entry for each of `all_values` of the dtype of `x`."""
    low = integer_range(x.dtype)[0]
    index = el.cast(x, np.int32)
    return gather(const(table), index - low if low else index, axis=0)


def sample_int16(function: Callable[[Array], Array], input: tuple[Any, int], output: tuple[Any, int]) -> Array:
    """The ends of 512 segments, each moved by half of its segment's error at the midpoint.

    The arithmetic is in the precision of the scales, which are NumPy scalars.
    """
    precision = type(input[0])
    (first, last), (least, most) = (
        (scale * (-32768 - zero_point), scale * (32767 - zero_point)) for scale, zero_point in (input, output)
    )
    step, per_unit = (last - first) / _SEGMENTS, 65536 / (most - least)
    positions = first + np.arange(_SEGMENTS + 1, dtype=precision) * step
    with np.errstate(all="ignore"):
        ends = function(positions) * per_unit
        middles = round_away(function(positions[:-1] + step / 2) * per_unit)
        starts = round_away(ends[:-1])
        errors = round_away((ends[1:] + starts) / 2) - middles
        table = np.append(starts - round_away(errors / 2), round_away(function(np.array(last)) * per_unit))
    return np.array(np.clip(np.nan_to_num(table, nan=32767), -32768, 32767), np.int16)


def interpolate_int16(table: Array, x: Expr) -> Expr:
    """Reads a table of `sample_int16` at int16 values held in int64."""
    index = el.shift_right(x, 7) + _SEGMENTS // 2
    start, slope = (el.cast(gather(const(part), index, axis=0), INT64) for part in (table[:-1], np.diff(table)))
    return start + shift_ties_up(slope * el.bitwise_and(x, 127), 7)
