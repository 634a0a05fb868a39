"""Saying what differs at a fault: the op, an attribute or a weight."""

from collections.abc import Iterator

import numpy as np

from span.debug.layouts import Probe
from span.debug.measures import fingerprint, is_numeric
from span.debug.pairing import Pair, Pairing
from span.debug.trace import Step, Trace
from span.ir.dims import format_shape
from span.ir.dtypes import Array
from span.ir.expr import Call, Constant
from span.quoting import printable
from span.text.syntax import format_attribute

# Attributes that differ between two right models, wherever their layouts do.
_OF_LAYOUT = frozenset({"channels_last", "axis", "axes", "perm"})
_LONGEST_SHOWN = 6


def explanation(pairing: Pairing, fault: Pair) -> str:
    """Each difference is given as "the first model's against the second's"."""
    sides = [(fault.partner, pairing.leader), (fault.step, pairing.follower)]
    (a, trace_a), (b, trace_b) = sides[::-1] if pairing.swapped else sides
    found = list(_differences(a, trace_a, b, trace_b))
    if fault.layout is None and a.shape != b.shape:
        found.append(f"shape {format_shape(a.shape)} against {format_shape(b.shape)}")
    elif pairing.is_paired(fault.step) and pairing.leader_root(fault.step) is fault.partner.root:
        found.append("the same elements in another order")
    elif a.fingerprint and b.fingerprint and not np.isfinite(fault.added.max_abs):
        found.append("only one side has NaN or Inf")
    return "; ".join(found)


def _differences(a: Step, trace_a: Trace, b: Step, trace_b: Trace) -> Iterator[str]:
    whole_a, whole_b = a.expr, b.expr
    if isinstance(whole_a, Call) and isinstance(whole_b, Call) and whole_a.op is whole_b.op:
        yield from _attributes(whole_a, whole_b, a.shape == b.shape)
    elif a.label != b.label:
        yield f"op {whole_a.label} against {whole_b.label}"
    elif isinstance(a.operation, Call) and isinstance(b.operation, Call):
        yield from _attributes(a.operation, b.operation, a.shape == b.shape)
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
