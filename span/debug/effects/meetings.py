"""Where a twin and its float model hold the same values: a pairing, in a form that outlives its sample."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from span import ops
from span.analysis.quantization import Encoding
from span.debug.pairing.by_values import Pairing
from span.debug.pairing.layouts import Layout
from span.debug.pairing.pairs import Pair
from span.ir.dims import provably_different
from span.ir.dtypes import FLOAT32, convert, is_integer
from span.ir.expr import Constant, Expr
from span.module import Module


class Meeting(NamedTuple):
    """The expressions that hold one value in each model. `layout` arranges the float model's `shape` as the twin's.

    Meetings with one `root` hold the same elements. The twin `rounds` to its `encoding` here, rather than carrying
    integers that it made before. A value `differs` if it did so by more than the rounding that the pairing knew of.
    """

    twin: Sequence[Expr]
    source: Sequence[Expr]
    layout: Layout
    shape: tuple[int, ...]
    root: int
    encoding: Encoding | None
    rounds: bool
    differs: bool


class Meetings(NamedTuple):
    """`inputs` names the source's input for each of the twin's. The sets hold the twin's expressions that lose bits."""

    source: Module
    twin: Module
    inputs: Mapping[str, str]
    found: Sequence[Meeting]
    rounded_weights: Container[Expr]
    rounded_results: Container[Expr]


def meetings_of(pairing: Pairing, inputs: Mapping[str, str]) -> Meetings:
    steps = pairing.follower.trace.steps
    weights, results = {step.expr for step in steps if step.spacing}, {step.expr for step in steps if step.round}
    least = pairing.judge.slack if weights or results else 0.0
    # A corrected bias comes and goes with the rounding that it makes up for, so the two are not cut apart.
    inner = {step for pair in filter(None, pairing.pairs.values()) for step in pair.corrects}
    pairs = filter(
        None, (pairing.pairs.get(step) for step in steps if step.call == 0 and step.yields and step not in inner)
    )
    found = [_meeting(pairing, pair, pair.layout, least) for pair in pairs if pair.layout and _is_no_chance(pair)]
    return Meetings(pairing.reference.trace.mod, pairing.follower.trace.mod, inputs, found, weights, results)


def _is_no_chance(pair: Pair) -> bool:
    return pair.informative or pair.imposed or pair.step.is_input


def _meeting(pairing: Pairing, pair: Pair, layout: Layout, least: float) -> Meeting:
    step, partner = pair.step, pair.partner
    alike = [] if partner.yields else [one for one in pairing.reference.members(partner) if one.shape == partner.shape]
    return Meeting(
        step.yields,
        partner.yields or [expr for one in alike for expr in one.yields],
        layout,
        partner.shape,
        pairing.reference.root(partner).index,
        step.encoding,
        step.encoding is not None and (step.round is not None or step.is_input),
        pair.imposed or pair.errors.relative > least,
    )


class Crossing(NamedTuple):
    """How the value of `source` becomes that of `twin`, for inputs of any size: reshape, transpose, reshape."""

    source: Expr
    twin: Expr
    encoding: Encoding | None = None
    split: Sequence[int] | None = None
    perm: Sequence[int] | None = None

    def to_twin(self, value: Expr) -> Expr:
        value = _arranged(value, self.split, self.perm, self.twin)
        return encoded(value, self.encoding) if self.encoding else ops.cast(value, self.twin.dtype)

    def to_source(self, value: Expr) -> Expr:
        value = decoded(value, self.encoding) if self.encoding else value
        split = self.split if self.split is None or self.perm is None else [self.split[at] for at in self.perm]
        perm = None if self.perm is None else np.argsort(self.perm).tolist()
        return ops.cast(_arranged(value, split, perm, self.source), self.source.dtype)


def crossing_of(meeting: Meeting, source: Expr, twin: Expr) -> Crossing | None:
    """None where the layout was found for sizes that other inputs need not have."""
    layout, encoding = meeting.layout, meeting.encoding if is_integer(twin.dtype) else None
    if layout.keeps_order and meeting.shape == layout.shape:
        return Crossing(source, twin, encoding)
    if (perm := _as_transposition(layout, meeting.shape)) and not any(
        provably_different(source.shape[at], size) for at, size in zip(perm, twin.shape, strict=True)
    ):
        return Crossing(source, twin, encoding, None, perm)
    open_sizes = max(sum(not isinstance(size, int) for size in side.shape) for side in (source, twin))
    if layout.keeps_order and open_sizes <= 1:
        return Crossing(source, twin, encoding, [-1])
    return None if open_sizes else Crossing(source, twin, encoding, layout.split, layout.perm)


def encoded(value: Expr, encoding: Encoding) -> Expr:
    scale, zero_point = _parameters(encoding)
    return ops.quantize(ops.cast(value, FLOAT32), scale, zero_point, axis=encoding.axis, block_size=encoding.block_size)


def decoded(value: Expr, encoding: Encoding) -> Expr:
    return ops.dequantize(value, *_parameters(encoding), axis=encoding.axis, block_size=encoding.block_size)


def _parameters(encoding: Encoding) -> tuple[Constant, Constant]:
    scale, zero_point = (one.reshape(()) if one.size == 1 else one for one in (encoding.scale, encoding.zero_point))
    return Constant(scale), Constant(convert(zero_point, encoding.dtype))


def _as_transposition(layout: Layout, shape: tuple[int, ...]) -> list[int] | None:
    """A layout leaves out the axes of one element, which keep their order."""
    long, short = ([at for at, size in enumerate(shape) if (size > 1) == wanted] for wanted in (True, False))
    sizes = [shape[at] for at in long]
    if sorted(shape) != sorted(layout.shape):
        return None
    if list(layout.split) != sizes and not layout.keeps_order:
        return None
    moved, still = iter(long if layout.keeps_order else [long[at] for at in layout.perm]), iter(short)
    perm = [next(moved if size > 1 else still) for size in layout.shape]
    return perm if tuple(shape[at] for at in perm) == layout.shape else None


def _arranged(value: Expr, split: Sequence[int] | None, perm: Sequence[int] | None, like: Expr) -> Expr:
    if split is not None and perm is not None:
        value = ops.reshape(value, list(split))
    if perm is not None:
        value = ops.transpose(value, perm=perm)
    if split is not None:
        value = ops.reshape(value, [size if isinstance(size, int) else -1 for size in like.shape])
    return value
