"""Values that a tensor's calibrated range, or its narrow float, cannot hold, and NaN that rounding makes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from span.debug.compare.findings import Findings
from span.debug.compare.layer_rows import LayerRows
from span.debug.judge.layers import Clipping, clipping
from span.debug.measures import errors, is_numeric
from span.debug.pairing.by_values import Pairing
from span.debug.pairing.pairs import Pair
from span.debug.tracing.steps import Step, descendants, in_order, replayed
from span.errors import ExecutionError

# Calibrating by percentile or by entropy cuts off a hundredth of the values at most, on purpose.
_MOST_CLIPPED = 0.01
_FEWEST_CLIPPED = 4
# Clipping is heavy from three times the noise of int8 on a bell curve, and it matters if the outputs lose as much as
# that noise alone would take.
_HEAVY = 0.03
_MATTERS = 0.01
# Each tensor whose effect is followed costs two runs.
_MOST_FOLLOWED = 8


@dataclass
class _Tally:
    last: Clipping
    narrow: str
    clipped: int = 0
    size: int = 0
    harmful: int = 0
    first_harmful: int = 0


class Saturation:
    """Notes clipping on its tensor's row. Where it is heavy in most samples and reaches the outputs, it is a fault."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._tallies: dict[Hashable, _Tally] = {}
        self._samples = 0
        # The row at which rounding first gave NaN, and the sample.
        self._spoilt: tuple[Hashable, int] | None = None

    def inspect(self, pairing: Pairing, rows: LayerRows, outputs: Sequence[Step]) -> None:
        self._samples += 1
        followed, seen = 0, set()
        for pair in pairing.pairs.values():
            if pair is None or not pair.step.saturates or (found := _clipping(pairing, pair)) is None:
                continue
            key, place, row = rows.row(pair)
            if key not in self._findings.rows:
                self._findings.add_rows([(key, place, row)])
            narrow = "" if pair.step.encoding else str(pair.step.stored_as)
            tally = self._tallies.setdefault(key, _Tally(found, narrow))
            tally.last, tally.clipped, tally.size = found, tally.clipped + found.clipped, tally.size + found.size
            if key not in seen and followed < _MOST_FOLLOWED and (narrow or _is_heavy(found)):
                seen.add(key)
                followed += 1
                if _effect(pairing, pair.step, outputs) >= _MATTERS:
                    tally.first_harmful = tally.first_harmful if tally.harmful else self._findings.samples
                    tally.harmful += 1
        if self._spoilt is None and (start := _start_of_nan(pairing, outputs)):
            key, place, row = rows.row(start)
            if key not in self._findings.rows:
                self._findings.add_rows([(key, place, row)])
            self._spoilt = key, self._findings.samples

    def conclude(self, *, inputs_are_real: bool) -> None:
        """Made-up inputs lie outside what a model was calibrated for, and so say nothing of its calibration."""
        rows, overflowed = self._findings.rows, False
        for key, tally in self._tallies.items():
            if rows[key].verdict == "fault":
                continue
            share, found = _percentage(tally.clipped / tally.size), tally.last
            if tally.narrow:
                note, is_fault = f"{share} of its values overflow {tally.narrow}", tally.harmful > 0 and not overflowed
                overflowed |= is_fault
            else:
                note = f"clips {share} of its values to [{found.low:.4g}, {found.high:.4g}]"
                is_fault = inputs_are_real and 2 * tally.harmful > self._samples
                note += ": its calibrated range is too narrow for these inputs" if is_fault else ""
                if tally.harmful and not inputs_are_real:
                    self._findings.note(
                        "made-up inputs lie outside the calibrated ranges; give real ones with --input or --data"
                    )
            changes = {"verdict": "fault", "sample": tally.first_harmful} if is_fault else {}
            rows[key] = replace(rows[key], note=note, **changes)  # type: ignore[arg-type]
        # An overflow or another fault may be what the NaN comes of.
        if self._spoilt and not any(row.verdict == "fault" for row in rows.values()):
            key, sample = self._spoilt
            note = "it gives NaN only on rounded operands, as when an epsilon has become zero"
            rows[key] = replace(rows[key], verdict="fault", note=note, sample=sample)


def _start_of_nan(pairing: Pairing, outputs: Sequence[Step]) -> Pair | None:
    """The first pair on the way to an output that has NaN in the file's arithmetic, and numbers without rounding."""
    run = pairing.follower

    def is_spoilt(step: Step) -> bool:
        if not step.is_real or not run.is_changed(step):
            return False
        own, exact = run.trace.value(step), run.value(step)
        return own.shape == np.shape(exact) and bool((np.isnan(own) & np.isfinite(exact)).any())

    step, first = next(filter(is_spoilt, outputs), None), None
    while step is not None:
        first = pairing.pairs.get(step) or first
        step = next(filter(is_spoilt, step.sources), None)
    return first


def _clipping(pairing: Pairing, pair: Pair) -> Clipping | None:
    """Against the reference's own value, which is clipped alike if the reference is quantised alike."""
    own = pair.partner.real(pairing.reference.trace.value(pair.partner))
    if pair.layout is None or pair.imposed or not is_numeric(own) or own.size != pair.step.size:
        return None
    if pair.partner.encoding is None and pairing.reference.run.is_changed(pair.partner):
        own = min(
            (
                member.real(pairing.reference.trace.value(member))
                for member in pairing.reference.members(pair.partner)
                if member.shape == own.shape
            ),
            key=lambda value: float(np.abs(value).max()),
        )
    return clipping(pair.step, pair.layout.apply(own))


def _percentage(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def _is_heavy(found: Clipping) -> bool:
    return found.clipped >= max(_FEWEST_CLIPPED, _MOST_CLIPPED * found.size) and found.rms >= _HEAVY


def _effect(pairing: Pairing, step: Step, outputs: Sequence[Step]) -> float:
    """The largest relative error of an output, were this step's saturation the only one."""
    run, later = pairing.follower, in_order(descendants([step]))
    assert step.round is not None
    exact = run.value(step)
    held = step.round(exact)
    saturated = np.where(np.abs(held - exact) > 1 if step.encoding else np.isinf(held), held, exact)
    try:
        with_it, without = (replayed(later, run.value, {step: value}) for value in (saturated, exact))
    except ExecutionError:
        return np.inf
    values = [(one.real(with_it[one]), one.real(without[one])) for one in outputs if one in without]
    return max((errors(a, b).rms if a.shape == b.shape else np.inf for a, b in values), default=0.0)
