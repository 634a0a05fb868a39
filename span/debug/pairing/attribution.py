"""Integers that are written in one encoding and read in another: which of the two nodes has it wrong."""

import math
from collections.abc import Container, Sequence

import numpy as np

from span.analysis.quantization import Encoding
from span.debug.measures import errors, ordinary, widened
from span.debug.pairing.by_values import Pairing
from span.debug.pairing.pairs import Divergence, Pair
from span.debug.pairing.reference import REACH
from span.debug.tracing.quantized_steps import read_encoding
from span.debug.tracing.steps import Step, replayed
from span.ir.dtypes import Array

# Beyond its largest values, a tensor's tail falls off about exponentially. A range that was calibrated on some dozens
# of samples ends about two of the tail's scales past one sample's extreme, give or take as much.
_TAIL = 24
_TAIL_SCALES = 2


def misread(pairing: Pairing, step: Step) -> tuple[Encoding, Encoding] | None:
    """The encodings in which a dequantise's operand was written and is read, if they differ."""
    written = step.operands[0].encoding if step.label == "dequantize" and step.varies else None
    read = read_encoding(step, pairing.follower.value) if written else None
    return (written, read) if written and read and not written.same_as(read) else None


def blamed_on_writer(pairing: Pairing, found: Divergence, blamed: Container[Step]) -> Divergence:
    """The node that wrote the integers is a suspect too: the first if the evidence is against it or it was `blamed`."""
    pair, region = found.pair, pairing.region(found.pair.step, REACH)
    sources = dict.fromkeys(source for step in region for source in step.sources)
    writers: list[tuple[float, Step, Step]] = []
    for code in sources if pair.layout is not None else ():
        if code.encoding and (own := pairing.pairs.get(code)) and (read := _as_read(pairing, pair, region, code)):
            writer = code
            while writer.sources and writer.sources[0].encoding and not writer.saturates:
                writer = writer.sources[0]
            evidence = math.inf if writer in blamed else _evidence(pairing, pair, region, code, writer, read)
            writers.append((evidence, writer, (pairing.pairs.get(writer) or own).partner))
    if not writers:
        return found
    # Either operand of a product may have the wrong scale.
    evidence, writer, partner = max(writers, key=lambda entry: entry[0])
    if evidence > 0:
        return Divergence(pair, [writer, *found.suspects], [partner, *found.reference_suspects])
    return Divergence(pair, [*found.suspects, writer], [*found.reference_suspects, partner])


def _as_read(pairing: Pairing, pair: Pair, region: Sequence[Step], code: Step) -> Encoding | None:
    """The encoding in which the region must be reading `code`, if that alone accounts for the pair's error.

    An integer operator spreads its operands' scales among other factors, so they are found from what it gives, which
    is affine in its operand.
    """
    written, value = code.encoding, pairing.follower.value(code)
    if written is None or not written.is_per_tensor:
        return None
    if stated := next((both for step in region if code in step.operands and (both := misread(pairing, step))), None):
        return stated[1]

    def result(stored: Array) -> Array:
        return widened(pair.step.real(replayed(region, pairing.follower.value, {code: stored})[pair.step])).ravel()

    steps, base = value - written.zero_point, result(value)
    effects = np.stack([result(value + steps) - base, result(value + 1) - base], axis=1).astype(np.float64)
    wanted = widened(pairing.expected(pair)).ravel() - base
    if not (np.isfinite(effects).all() and np.isfinite(wanted).all()):
        return None
    (stretch, shift), *_ = np.linalg.lstsq(effects, wanted)
    mended = result((value + stretch * steps + shift).astype(np.float32))
    if stretch <= -1 or errors(mended, base + wanted).noise > pair.errors.noise / 10:
        return None
    return Encoding.of(written.scale / (1 + stretch), written.zero_point + shift, written.dtype)


def _evidence(pairing: Pairing, pair: Pair, region: Sequence[Step], code: Step, writer: Step, read: Encoding) -> float:
    """Against the writer, as a log of odds.

    Other readers have a vote. So has a bias, which a reader's own wrong scale would spoil too. Then the data has.
    """
    assert code.encoding is not None
    others = [user for user in code.users if user.varies and user not in region and user.size == code.size]
    if others:
        return -math.inf if any(_reads_rightly(pairing, user) for user in others) else math.inf
    scales_differ = not math.isclose(read.scale.item(), code.encoding.scale.item(), rel_tol=0.01)
    has_bias = any(step.label == "add" and step.code and len(step.sources) == 1 for step in region)
    if scales_differ and has_bias and abs(pair.errors.gain) < 0.999 * pair.errors.rms:
        return math.inf
    real = pairing.follower.real(writer)
    return _misfit(real, code.encoding) - _misfit(real, read)


def _reads_rightly(pairing: Pairing, reader: Step) -> bool:
    """Whether the first comparable value from this reader on is paired."""
    step = reader
    for _ in range(REACH):
        if pairing.pairs.get(step) and not (step.code and not step.saturates):
            return True
        if step.saturates or (step.is_result and not step.code) or not step.users:
            return False
        step = step.users[0]
    return False


def _misfit(real: Array, encoding: Encoding) -> float:
    """How unlike a calibrated range for these values the encoding's is: the negative log of a Cauchy likelihood."""
    values = np.sort(np.append(real[ordinary(real)], [0, 0]))
    low, high = (float(limit.item()) for limit in encoding.limits(()))
    misfit = 0.0
    for tail, limit in ((-values[: _TAIL + 1], -low), (values[::-1][: _TAIL + 1], high)):
        tail = np.maximum(tail, 0)
        reach = _TAIL_SCALES * float(np.mean(tail[:-1] - tail[-1]))
        misfit += math.log1p(((limit - tail[0] - reach) / (reach + encoding.scale.item())) ** 2)
    return misfit
