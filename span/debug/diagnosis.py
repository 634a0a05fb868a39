"""Saying which nodes a fault lies in, and what differs there: the op, an attribute or a weight."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from span.debug.layouts import Probe
from span.debug.measures import fingerprint, is_numeric
from span.debug.pairing import Pair, Pairing
from span.debug.trace import Step, Trace
from span.ir.dims import format_shape
from span.ir.dtypes import Array
from span.ir.expr import Call, Constant
from span.support.quoting import printable
from span.text.syntax import format_attribute

# Attributes that differ between two right models, wherever their layouts do.
_OF_LAYOUT = frozenset({"channels_last", "axis", "axes", "perm"})
_AFFINE = frozenset({"add", "subtract", "multiply", "divide"})
_RESHAPES = frozenset({"reshape", "squeeze", "expand_dims"})
_LONGEST_SHOWN = 6
_MOST_SUSPECTS = 12


class Fault(NamedTuple):
    """The suspects in the first and the second model are the steps since the two last agreed, the likeliest first."""

    pair: Pair
    suspects: Sequence[Step]
    other_suspects: Sequence[Step]


def diagnose(pairing: Pairing, pair: Pair) -> Fault:
    """Also sets the pair's note, in which each difference is the first model's against the second's."""
    leading, following = _suspects(pairing, pair.partner), _suspects(pairing, pair.step)
    reordered = pairing.is_paired(pair.step) and pairing.leader_root(pair.step) is pair.partner.root
    if reordered and pair.layout is not None:
        leading, following = _reorderers(pair.partner), _reorderers(pair.step)
    folded = _is_affine(pair.step) != _is_affine(pair.partner) and _unfolded(pairing, pair, leading, following)
    sides = [(leading, pairing.leader), (following, pairing.follower)]
    (a, trace_a), (b, trace_b) = sides[::-1] if pairing.swapped else sides
    found = list(_differences(a[0], b[0]))
    if not folded:
        found += _weights(a[0], trace_a, b[0], trace_b)
    elif not found:
        found.append("the weights differ, even allowing for the scaling that one side folds into them")
    if pair.layout is None and a[0].shape != b[0].shape:
        found.append(f"shape {format_shape(a[0].shape)} against {format_shape(b[0].shape)}")
    elif reordered:
        found.append("the same elements in another order")
    elif pair.layout is not None and not np.isfinite(pair.added.max_abs):
        found.append("only one side has NaN or Inf")
    pair.note = "; ".join(found)
    return Fault(pair, a, b)


def _suspects(pairing: Pairing, step: Step) -> list[Step]:
    region = [step] if pairing.is_paired(step) else pairing.region(step, _MOST_SUSPECTS)
    earlier = [other for other in reversed(region[:-1]) if not other.moves and other.operands]
    return [step, *earlier] if len(region) <= _MOST_SUSPECTS else [step]


def _reorderers(step: Step) -> list[Step]:
    """A reshape keeps the order of the elements, so the step before it that changed the order comes first."""
    source = step
    while source.label in _RESHAPES:
        source = source.operands[0]
    return [source, step] if source.moves and source is not step else [step]


def _is_affine(step: Step) -> bool:
    return step.label in _AFFINE and sum(operand.varies for operand in step.operands) == 1


def _unfolded(pairing: Pairing, pair: Pair, leading: list[Step], following: list[Step]) -> bool:
    """Where one side scales a layer's result and the other has folded that in, put the layer first if it is to blame.

    A wrong scaling could only make each channel a multiple of the other side's.
    """
    scaled, whole = (following, pair.partner) if _is_affine(pair.step) else (leading, pair.step)
    layer = next((step for step in scaled if not _is_affine(step)), None)
    if layer is None or layer.label != whole.label or pair.layout is None:
        return False
    if _proportional(pairing.value(pair.step), pair.layout.apply(pairing.leader.values[pair.partner])):
        return False
    scaled.insert(0, scaled.pop(scaled.index(layer)))
    return True


def _proportional(a: Array, b: Array) -> bool:
    """Whether, along some axis, each slice of `a` is a multiple of that of `b`, plus a constant."""
    for axis in range(a.ndim):
        x, y = (np.moveaxis(side, axis, 0).reshape(a.shape[axis], -1).astype(np.float64) for side in (a, b))
        x, y = x - x.mean(1, keepdims=True), y - y.mean(1, keepdims=True)
        if x.shape[1] > 2 and np.allclose((x * y).sum(1) ** 2, (x * x).sum(1) * (y * y).sum(1), 1e-9, 0):
            return True
    return False


def _differences(a: Step, b: Step) -> Iterator[str]:
    whole_a, whole_b = a.expr, b.expr
    if isinstance(whole_a, Call) and isinstance(whole_b, Call) and whole_a.op is whole_b.op:
        yield from _attributes(whole_a, whole_b, a.shape == b.shape)
    elif a.label != b.label:
        yield f"op {whole_a.label} against {whole_b.label}"
    elif isinstance(a.operation, Call) and isinstance(b.operation, Call):
        yield from _attributes(a.operation, b.operation, a.shape == b.shape)


def _weights(a: Step, trace_a: Trace, b: Step, trace_b: Trace) -> Iterator[str]:
    weights_a, weights_b = ([operand for operand in step.operands if not operand.varies] for step in (a, b))
    for one, other in zip(weights_a, weights_b, strict=False) if a.label == b.label else ():
        if text := _values(trace_a.values[one], trace_b.values[other], of_layout=a.moves and a.shape != b.shape):
            names = " against ".join(dict.fromkeys(filter(None, map(_weight_name, (one, other)))))
            yield f"weight {names}: {text}" if names else f"constant {text}"


def _attributes(a: Call, b: Call, same_shape: bool) -> Iterator[str]:
    same_layout = same_shape and a.attrs.get("channels_last") == b.attrs.get("channels_last")
    for name, value in a.attrs.items():
        ours, theirs = format_attribute(value), format_attribute(b.attrs[name])
        close = (
            isinstance(value, float) and isinstance(b.attrs[name], float) and np.isclose(value, b.attrs[name], 1e-6, 0)
        )
        # "same" may well come to the other side's numbers.
        spelled_otherwise = isinstance(value, str) != isinstance(b.attrs[name], str)
        if ours != theirs and not close and not spelled_otherwise and (same_layout or name not in _OF_LAYOUT):
            yield f"{name}={ours} against {name}={theirs}"


def _values(a: Array, b: Array, *, of_layout: bool) -> str:
    if not is_numeric(a) or not is_numeric(b) or of_layout:
        return ""
    if a.size != b.size:
        return f"shape {format_shape(a.shape)} against {format_shape(b.shape)}"
    arranged = Probe(a).best(b, 0)[1].apply(b)
    gaps = np.abs(np.subtract(a, arranged, dtype=np.complex128 if a.dtype.kind == "c" else np.float64))
    count = int(np.count_nonzero(gaps > 1e-6 * fingerprint(a).peak))
    if not count:
        return ""
    if a.size <= _LONGEST_SHOWN:
        return " against ".join(
            ", ".join(f"{float(abs(x) if a.dtype.kind == 'c' else x):.7g}" for x in side.flat) for side in (a, arranged)
        )
    return f"{count:,} of {a.size:,} values differ, by up to {gaps.max():.3g}"


def _weight_name(step: Step) -> str:
    """The name of the weight that a constant value is, or is rearranged from."""
    while step.operands and (step.moves or step.label in ("cast", "dequantize")):
        step = step.operands[0]
    return printable(step.operation.name or "") if isinstance(step.operation, Constant) else ""
