"""How two nodes that correspond differ in their attributes and their constants, in words."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from span.debug.diff.graph import Edge, Move, Node
from span.debug.diff.orders import Shape
from span.debug.diff.report import Kind, percent
from span.debug.diff.weights import MASKED, Distance, Weight, as_real, distance
from span.ir.dtypes import Array
from span.ir.expr import Expr
from span.ir.types import TensorType

# What a framework works out from its operand's sizes, and so changes when they do.
_FROM_SIZES = frozenset({"range", "scale"})
OTHER_ORDER = "reads its operands' elements in another order"
# Rounding to eight bits moves a weight by less than this, and folding a scale into it by more.
SLIGHT = 0.02
_FEW = 8
_LEAST_MASK = 6e4
_LAYERS = frozenset({"conv", "conv_transpose", "linear", "layer_norm", "rms_norm", "group_norm", "batch_norm"})
_STATISTICS = ("scale", "bias", "mean", "variance")


class Finding(NamedTuple):
    """A change, unless the region around it turns out to compute the same. That cannot undo one that `is_certain`."""

    kind: Kind
    exprs: Sequence[Expr]
    other_exprs: Sequence[Expr]
    message: str
    distance: float | None = None
    is_certain: bool = False


def finding(kind: Kind, x: Node, y: Node, message: str, *, is_certain: bool = False) -> Finding:
    return Finding(kind, x.exprs, y.exprs, message, is_certain=is_certain)


def shown(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(shown, value))}]"
    return f"{value:.7g}" if isinstance(value, float) else "none" if value in (None, "") else str(value)


def change(name: str, old: Any, new: Any) -> str:
    return f"{name} {shown(old)} -> {shown(new)}"


def changed(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    return [name for name in {**ours, **theirs} if not _same(ours.get(name), theirs.get(name))]


def _same(a: Any, b: Any) -> bool:
    """One format holds its numbers as float32, and another as float64."""
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=3e-7) or (a != a and b != b)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return type(a) is type(b) and a == b if None in (a, b) else bool(a == b)


def attributes(x: Node, y: Node, *, resized: bool) -> Iterator[Finding]:
    ours, theirs = x.signature.attrs, y.signature.attrs
    for name in changed(ours, theirs):
        if not (resized and _follows_sizes(name, x, y)):
            is_constant = name == "approximate" or (name != "scale" and isinstance(ours.get(name), float))
            message = change(name, ours.get(name), theirs.get(name))
            yield finding("type" if name == "channels" else "attribute", x, y, message, is_certain=is_constant)


def _follows_sizes(name: str, x: Node, y: Node) -> bool:
    if name in ("groups", "channels"):
        return all(node.signature.attrs.get("groups", 1) == node.signature.attrs["channels"] > 1 for node in (x, y))
    # A window or a factor that gives the same size from another one is adaptive.
    adapts = name in ("window", "strides", "factor") and not x.weights and x.shape == y.shape
    return adapts or name in _FROM_SIZES


def part_of_layer(node: Node) -> str:
    """What the node is called if it was set apart from a layer, or else nothing."""
    source = node.exprs[0].label.removeprefix("quantized_") if node.exprs else ""
    return {"add": "bias", "multiply": "scale"}.get(node.op, "") if source in _LAYERS else ""


def weight_name(node: Node, weight: Weight) -> str:
    at = node.weights.index(weight)
    if node.op in ("batch_norm", "group_norm"):
        return weight.name or _STATISTICS[at]
    return weight.name or part_of_layer(node) or ("weights" if node.op in _LAYERS else "constant")


def constants(
    x: Node, y: Node, ours: Weight, theirs: Weight, values: tuple[Array, Array], *, exactly: bool
) -> Finding | None:
    """`values` are those of the two operands, in one layout."""
    if not (ours.is_real and theirs.is_real):
        return _integers(x, y, *values)
    found = distance(*values)
    if found.largest > MASKED and not (exactly and ours.precision == theirs.precision):
        # Converters write the least float of their own type for minus infinity.
        found = distance(*(np.clip(as_real(side), -_LEAST_MASK, _LEAST_MASK) for side in values))
    if not found.differing or (found.is_noise and not exactly):
        return None
    old, new = ours.number, theirs.number
    if old is not None and new is not None and _is_setting(x, ours, theirs, found):
        return finding("attribute", x, y, change(f"{x.op} by" if x.op in ("multiply", "divide") else x.op, old, new))
    return moved(x, y, ours, theirs, found)


def moved(x: Node, y: Node, ours: Weight | None, theirs: Weight | None, found: Distance) -> Finding:
    name = weight_name(x, ours) if ours else "the bias"
    held = (
        ""
        if not ours or not theirs or ours.precision == theirs.precision
        else f", {ours.precision} -> {theirs.precision}"
    )
    few = f", in {found.differing} of {ours.size}" if ours and 0 < found.differing * _FEW <= ours.size else ""
    message = f"{name} moved {percent(found.relative)}, by at most {found.largest:.2g}{few}{held}"
    # Folding moves a weight far, and a table is only sampled by the values that are tried.
    return Finding(
        "weight", x.exprs, y.exprs, message, found.relative, found.relative < SLIGHT or x.op == "gather" or bool(held)
    )


def _is_setting(node: Node, ours: Weight, theirs: Weight, found: Distance) -> bool:
    """Whether one number was written in the source, rather than learned or rounded. Files do not say which."""
    if part_of_layer(node) or node.op in (*_LAYERS, "prelu"):
        return False
    if (ours.is_rounded or theirs.is_rounded) and (
        ours.precision == theirs.precision != "float16" or found.relative < SLIGHT
    ):
        return False
    is_round = [_is_round(weight.number or 0) for weight in (ours, theirs)]
    return not (ours.name and theirs.name) or (any(is_round) if not ours.shape else all(is_round))


def _is_round(number: float) -> bool:
    """Whether a person could have written it: a short decimal, or the inverse or a root of one."""
    if not number or not math.isfinite(number) or not 1e-30 < abs(number) < 1e30:
        return True
    powers = (number**power for power in (1, -1, 2, -2, -4))
    return any(math.isclose(value, float(f"{value:.3g}"), rel_tol=5e-7) for value in powers)


def _integers(x: Node, y: Node, ours: Array, theirs: Array) -> Finding | None:
    if not (count := int(np.count_nonzero(ours != theirs))):
        return None
    if max(ours.size, theirs.size) <= _FEW:
        return finding("attribute", x, y, change("constant", *(side.squeeze().tolist() for side in (ours, theirs))))
    return finding("attribute", x, y, f"{count} of {ours.size} elements of a constant differ")


def reshaped(x: Node, y: Node, ours: Weight, theirs: Weight, *, follows: bool) -> Finding:
    message = change(f"{weight_name(x, ours)} has another shape,", ours.shape, theirs.shape)
    return finding("weight" if follows else "type", x, y, message)


def is_tensor(weight: Weight) -> bool:
    return isinstance(weight.expr.type, TensorType)


def moves(ours: Edge, theirs: Edge) -> Finding | None:
    """The reshape or the transpose that sets two operands apart."""
    first, second = list(ours.moves), list(theirs.moves)
    for end in (0, -1):
        while first and second and _alike(first[end], second[end]):
            del first[end], second[end]
    if len(first) != len(second) and not (first and second and _transposes(first) == _transposes(second)):
        return _extra_move(first, second)
    if not first:
        return None
    old, new = first[0], second[0]
    if (old.perm is None) != (new.perm is None):
        return Finding("op", old.exprs, new.exprs, "transpose -> reshape" if old.perm else "reshape -> transpose")
    message = change("perm", old.perm, new.perm) if old.perm else change("shape", old.shape, new.shape)
    return Finding("attribute", old.exprs, new.exprs, message)


def _extra_move(first: Sequence[Move], second: Sequence[Move]) -> Finding:
    longer = max(first, second, key=len)
    extra = next((move for move in longer if move.perm), longer[0])
    what = f"transpose {shown(extra.perm)}" if extra.perm else f"reshape to {shown(extra.shape)}"
    return Finding("removed", extra.exprs, (), what) if longer is first else Finding("added", (), extra.exprs, what)


def _alike(a: Move, b: Move) -> bool:
    return a.perm == b.perm and (a.perm is not None or a.shape == b.shape)


def _transposes(moves: Sequence[Move]) -> list[Shape]:
    return [move.perm for move in moves if move.perm]
