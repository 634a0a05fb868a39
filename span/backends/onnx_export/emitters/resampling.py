"""Resize, wherever it is sure to read the same positions. Elsewhere the op's own gathers do."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from span import ops
from span.backends.numpy.target import compile_function
from span.backends.onnx_export.emitters.table import emitter
from span.backends.onnx_export.operators import Site
from span.ir.dims import Dim, provably_equal
from span.ir.dtypes import FLOAT32
from span.ir.expr import Expr, Function, const
from span.ir.known import concrete
from span.ops.shapes import index_vector, vector_sizes

# The ranks and axes that onnxruntime interpolates.
_LAYOUTS = {"linear": [(3, {1, 2}), (4, {2, 3}), (4, {1, 2}), (5, {2, 3, 4})], "cubic": [(4, {2, 3})]}


@emitter("resize")
def resize(
    site: Site, x: Expr, sizes: Expr, scales: Expr | None = None, *, axes: Sequence[int], antialias: bool, **how: Any
) -> Expr | None:
    factors = None if scales is None else concrete(scales)
    theirs = _in_their_terms(x.rank, axes, antialias, how)
    if theirs is None or (scales and factors is None):
        return None
    given = dict.fromkeys(axes) if factors is None else dict(zip(axes, factors.astype(FLOAT32).tolist(), strict=True))
    if not all(_agrees(x.shape[axis], site.result.shape[axis], given[axis], how, theirs) for axis in axes):
        return None
    if factors is None:
        resized = dict(zip(axes, vector_sizes(sizes), strict=True))
        target = [None, index_vector([resized.get(axis, size) for axis, size in enumerate(ops.sizes(x))])]
    else:
        target = [const([given.get(axis, 1.0) for axis in range(x.rank)], FLOAT32)]
    particular = {
        "nearest": {"nearest_mode": theirs["rounding"]},
        "cubic": {"cubic_coeff_a": how["cubic_coefficient"], "exclude_outside": how["exclude_outside"]},
    }.get(how["mode"], {})
    attrs = {"mode": how["mode"], "coordinate_transformation_mode": theirs["coordinates"], **particular}
    return site.node("Resize", x, None, *target, **attrs)


def _in_their_terms(rank: int, axes: Sequence[int], antialias: bool, how: dict[str, Any]) -> dict[str, Any] | None:
    """The op's attributes as Resize can have them: `how` itself, unless they must be said another way."""
    nearest = how["mode"] == "nearest"
    if how["coordinates"] == "half_pixel_symmetric":
        return None
    if not nearest and (
        antialias or not any(rank == n and set(axes) <= allowed for n, allowed in _LAYOUTS[how["mode"]])
    ):
        return None
    if how["coordinates"] != "tf_half_pixel_for_nn":
        return how
    if nearest and how["rounding"] == "floor":
        return {**how, "coordinates": "half_pixel", "rounding": "round_prefer_ceil"}
    return None


def _agrees(old: Dim, new: Dim, factor: float | None, ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """Whether Resize gives this length on one axis, and picks the same elements."""
    if not isinstance(old, int) or not isinstance(new, int):
        return _agrees_at_any_size(old, new, factor, ours, theirs)
    if not old or not new:
        return False
    # Resize takes its length from the scale, and copies an axis whose length stays.
    if factor is not None and not math.floor(old * factor) == int(np.float32(factor) * np.float32(old)) == new:
        return False
    if factor is not None and factor != 1 and old == new:
        return False
    if ours["mode"] != "nearest":
        return True
    scale = float(np.float32(new) / np.float32(old)) if factor is None else factor
    picked = _picks(old, new, factor, ours)
    return picked == (list(range(old)) if old == new else _picks(old, new, scale, theirs))


def _agrees_at_any_size(old: Dim, new: Dim, factor: float | None, ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    if factor is None and ours["mode"] != "nearest":
        return True
    if factor is not None and ours is theirs:
        return factor.is_integer() and provably_equal(old * int(factor), new)
    # A power of two leaves no rounding error for the two formulas to differ by.
    exact = any(factor in (None, ratio) and provably_equal(old * ratio, new) for ratio in (1, 2, 4, 8, 16))
    return exact and ours["coordinates"] != "align_corners"


def _picks(old: int, new: int, factor: float | None, how: dict[str, Any]) -> list[int]:
    picked = ops.resize(ops.iota(old), [new], None if factor is None else const([factor]), axes=[0], **how)
    return list(compile_function(Function([], picked))([]))
