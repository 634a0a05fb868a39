"""Saying what differs at a fault: the op, an attribute, a weight or an encoding."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from span.debug.compare.attention_parts import attention_part
from span.debug.measures import errors, is_numeric, widened
from span.debug.pairing.attribution import misread
from span.debug.pairing.by_values import Pairing
from span.debug.pairing.layouts import Probe
from span.debug.pairing.localization import is_reordering
from span.debug.pairing.pairs import Divergence, Pair
from span.debug.pairing.weights import spacing_of
from span.debug.tracing.lockstep import Lockstep
from span.debug.tracing.steps import Step
from span.ir.dims import format_shape
from span.ir.dtypes import Array
from span.ir.expr import Call, Constant
from span.support.quoting import printable
from span.text.syntax import format_attribute

# Attributes that differ between two right models, wherever their layouts do.
_OF_LAYOUT = frozenset({"channels_last", "axis", "axes", "perm"})
_LONGEST_SHOWN = 6
# A factor is shown to four digits.
_SHOWN = 5e-4


class _Side(NamedTuple):
    step: Step
    run: Lockstep


def cause(pairing: Pairing, found: Divergence, *, follower_first: bool) -> str:
    """Each difference is the first model's against the second's."""
    pair = found.pair
    sides = [_Side(found.reference_suspects[0], pairing.reference.run), _Side(found.suspects[0], pairing.follower)]
    a, b = sides[::-1] if follower_first else sides
    causes = list(_misread(pairing, pair.step))
    if not causes:
        causes = list(_differences(a.step, b.step))
        if not any(
            _is_folded(*both)
            for both in ((found.suspects, found.reference_suspects), (found.reference_suspects, found.suspects))
        ):
            causes += _weights(a, b)
        elif not causes:
            causes.append("the weights differ, even allowing for the scaling that one side folds into them")
    causes += _symptoms(pairing, pair, a.step, b.step, follower_first=follower_first)
    if part := attention_part(pairing, found):
        # The ops inside a fused node are our own way of spelling it, and no part of the file.
        causes = [part, *(one for one in causes if not one.startswith("op "))]
    return "; ".join(causes)


def _symptoms(pairing: Pairing, pair: Pair, a: Step, b: Step, *, follower_first: bool) -> Iterator[str]:
    if pair.layout is None and a.shape != b.shape:
        yield f"shape {format_shape(a.shape)} against {format_shape(b.shape)}"
    elif is_reordering(pairing, pair):
        yield "the same elements in another order"
    elif pair.layout is not None and not np.isfinite(pair.errors.max_abs):
        yield "only one side has NaN or Inf"
    elif pair.layout is not None and (factor := _factor(pairing.follower.real(pair.step), pairing.expected(pair))):
        yield f"the second model's result is {1 / factor if follower_first else factor:.4g} times the first's"


def _misread(pairing: Pairing, step: Step) -> Iterator[str]:
    """Integers that are written in one encoding and read in another."""
    for one in pairing.region(step, _LONGEST_SHOWN * 2):
        if encodings := misread(pairing, one):
            yield "integers with {} are read with {}".format(*encodings)


def _is_folded(suspects: Sequence[Step], others: Sequence[Step]) -> bool:
    """Whether one model scales the layer's result, where the other has no such step."""

    def scales(steps: Sequence[Step]) -> bool:
        later = (step for step in steps[1:] if step.index > steps[0].index and not step.code and not steps[0].code)
        return any(step.label in ("multiply", "batch_norm") for step in later)

    return suspects[0].label == others[0].label and scales(suspects) and not scales(others)


def _differences(a: Step, b: Step) -> Iterator[str]:
    whole_a, whole_b = a.expr, b.expr
    if isinstance(whole_a, Call) and isinstance(whole_b, Call) and whole_a.op is whole_b.op:
        yield from _attributes(whole_a, whole_b, a.shape == b.shape)
    elif a.label != b.label:
        yield f"op {whole_a.label} against {whole_b.label}"
    elif isinstance(a.operation, Call) and isinstance(b.operation, Call):
        yield from _attributes(a.operation, b.operation, a.shape == b.shape)


def _attributes(a: Call, b: Call, same_shape: bool) -> Iterator[str]:
    same_layout = same_shape and a.attrs.get("channels_last") == b.attrs.get("channels_last")
    for name, value in a.attrs.items():
        other = b.attrs[name]
        ours, theirs = format_attribute(value), format_attribute(other)
        close = isinstance(value, float) and isinstance(other, float) and np.isclose(value, other, 1e-6, 0)
        # "same" may well come to the other side's numbers.
        spelled_otherwise = isinstance(value, str) != isinstance(other, str)
        if ours != theirs and not close and not spelled_otherwise and (same_layout or name not in _OF_LAYOUT):
            yield f"{name}={ours} against {name}={theirs}"


def _weights(a: _Side, b: _Side) -> Iterator[str]:
    """The operands of an integer product are in steps of a scale that comes later, so they cannot be compared."""
    if a.step.label != b.step.label or a.step.code or b.step.code or (a.step.moves and a.step.shape != b.step.shape):
        return
    ours, theirs = ([_Side(one, side.run) for one in side.step.operands if not one.varies] for side in (a, b))
    for one, other in zip(ours, theirs, strict=False):
        if text := _values(one, other):
            names = " against ".join(dict.fromkeys(filter(None, (_weight_name(one.step), _weight_name(other.step)))))
            yield f"weight {names}: {text}" if names else f"constant{':' * (one.step.size > 1)} {text}"


def _values(ours: _Side, theirs: _Side) -> str:
    a, b = (side.run.trace.value(side.step) for side in (ours, theirs))
    if not is_numeric(a) or not is_numeric(b):
        return ""
    if a.size != b.size:
        return f"shape {format_shape(a.shape)} against {format_shape(b.shape)}"
    layout = Probe(a).best(b, 0)[1]
    b = layout.apply(b)
    a, b = (np.abs(side) if side.dtype.kind == "c" else widened(side) for side in (a, b))
    step = np.maximum(_spacing(ours), layout.apply(_spacing(theirs)))
    gaps = b - a
    count = int(
        np.count_nonzero(np.abs(gaps) > np.maximum(step, 1e-6 * np.abs(a).max(where=np.isfinite(a), initial=0)))
    )
    if not count:
        return ""
    if a.size <= _LONGEST_SHOWN:
        return " against ".join(", ".join(f"{float(x):.7g}" for x in side.flat) for side in (a, b))
    if step.all() and (wrong := _wrong_parameter(a, b, step)):
        return wrong
    beyond = " beyond their rounding" if step.any() else ""
    return f"{count:,} of {a.size:,} values differ{beyond}, by up to {np.abs(gaps).max():.3g}"


def _wrong_parameter(a: Array, b: Array, step: Array) -> str:
    """What leaves no more than rounding once it is allowed for."""
    factor, shift = 1 + errors(b, a).gain, float(np.mean((b - a) / step))
    if np.all(np.abs(b - factor * a) <= max(abs(factor), 1) * 1.1 * step):
        return f"its values are {factor:.3g} times as large, as from a wrong scale"
    if np.all(np.abs(b - a - shift * step) <= 1.1 * step):
        return f"its values are {shift:+.1f} steps off, as from a wrong zero point"
    return ""


def _spacing(side: _Side) -> Array:
    return spacing_of(side.run, side.step)


def _factor(value: Array, expected: Array) -> float | None:
    """The multiple of `expected` that `value` is, if that accounts for nearly all of the difference."""
    found = errors(value, expected) if is_numeric(value) and value.size > _LONGEST_SHOWN else None
    return 1 + found.gain if found and found.gain != -1 and abs(found.gain) > max(0.95 * found.rms, _SHOWN) else None


def _weight_name(step: Step) -> str:
    """The name of the weight that a constant value is, or is rearranged from."""
    while step.operands and (step.moves or step.converts or isinstance(step.operation, Constant)):
        step = step.operands[0]
    return printable(step.operation.name or "") if isinstance(step.operation, Constant) else ""
