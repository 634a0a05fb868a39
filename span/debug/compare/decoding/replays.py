"""Comparing the layers of two language models, in the calls that lead to one step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from span.boundary.decoding import Chunk
from span.debug.cases import Case, Exercise
from span.debug.compare.decoding.exact_twin import exact_weights
from span.debug.compare.decoding.first_use import at_first_use
from span.debug.compare.findings import Findings
from span.debug.compare.two_models import TwoModels
from span.debug.judge.requirements import Requirement
from span.debug.pairing.inputs import Arrangement, Feeds
from span.decoding.decoder import Decoder, Unrolled, chunks_up_to
from span.decoding.prompts import Prompts
from span.ir.dtypes import Array, convert, is_float
from span.ir.expr import Expr
from span.support.collector import collector_paused

# A cache that one call writes wrongly is read in the next, so two calls after the prompt show nearly every fault.
_SHORT_HISTORY = 2
# The layers share their code, so that further faults mostly repeat the first, and each takes a search of its own.
_MOST_FAULTS = 2


class Sides(NamedTuple):
    a: Decoder
    b: Decoder


class Layers(NamedTuple):
    """What comparing them found, and what the rounded weights of either model stand for."""

    findings: Findings
    weights: Mapping[Expr, Expr]


@dataclass(frozen=True)
class Replay:
    """The `prompts`, and then a call for each of `tokens`, which are (steps, batch). It leads to `step` of `sample`.

    Both models start from an empty cache, which is then a value like any other. So no two caches have to be paired,
    and they may be laid out in any way.
    """

    prompts: Prompts
    tokens: Array
    step: int
    sample: int = 0

    @classmethod
    def of(cls, prompts: Prompts, tokens: Array, step: int, sample: int = 0) -> "Replay":
        return cls(prompts, tokens[:step], step, sample)

    def alone(self) -> "Replay":
        return replace(self, prompts=self.prompts.only(self.sample), tokens=self.tokens[:, [self.sample]])

    def shortened(self, sides: Sides) -> "Replay":
        """With the earlier steps as a part of the prompt, where that may have any length."""
        cut = 0 if any(side.feeding.width for side in sides) else max(len(self.tokens) - _SHORT_HISTORY, 0)
        return replace(self, prompts=self.prompts.extended(self.tokens[:cut]), tokens=self.tokens[cut:])

    def simplest_first(self, sides: Sides) -> Iterator["Replay"]:
        """Those that may show what this one does. The last is as the step really ran."""
        takes_batches = all(side.feeding.takes_batches for side in sides)
        wholes = [self.alone(), self] if len(self.prompts) > 1 and takes_batches else [self.alone()]
        for whole in wholes:
            if len((short := whole.shortened(sides)).tokens) < len(whole.tokens):
                yield short
            yield whole

    def chunks(self, side: Decoder, other: Decoder) -> list[Chunk]:
        return chunks_up_to(self.prompts, side.feeding.beside(other.feeding), self.tokens)

    def logits(self, side: Decoder, other: Decoder) -> Array:
        chunks = self.chunks(side, other)
        call = side.start(self.prompts, chunks[-1].mask.shape[1])
        return [call(chunk) for chunk in chunks][-1]

    def compared(
        self, sides: Sides, titles: tuple[str, str], requirements: Sequence[Requirement], tolerance: float | None
    ) -> Layers:
        """As any two models are. The rows are all counted to this replay's step."""
        chunks = self.chunks(*sides), self.chunks(*sides[::-1])
        is_alike = chunks[0][-1].tokens.shape == chunks[1][-1].tokens.shape
        every = is_alike and all(side.gives_every_position for side in sides)
        with collector_paused(), np.errstate(all="ignore"):
            a, b = (side.unrolled(self.prompts, own, every=every) for side, own in zip(sides, chunks, strict=True))
            findings, feeds = Findings([a.mod, b.mod], titles, requirements, tolerance), Feeds(a.inputs, b.inputs)
            findings.samples = self.sample
            arrangement = Arrangement(a.mod, b.mod, _same_inputs(a, b))
            outputs = {a.mod.output_names[0]: b.mod.output_names[0]}
            models = TwoModels([arrangement], lambda _: feeds, outputs, None, findings, Exercise(findings.mods), None)
            models.place, models.most_faults = at_first_use, _MOST_FAULTS
            models.inspect(Case([feeds]))
            models.conclude(inputs_are_real=True)
        findings.rows = {key: replace(row, step=self.step, sample=self.sample) for key, row in findings.rows.items()}
        return Layers(findings, exact_weights(models.unrounded))


def _same_inputs(a: Unrolled, b: Unrolled) -> dict[str, str]:
    """The encoder's features, which one model may take in a narrower float. Integers are paired by their values."""
    ours, theirs = ({name: x for name, x in side.inputs.items() if is_float(x.dtype)} for side in (a, b))
    return {
        name: other
        for name, value in ours.items()
        for other, its in theirs.items()
        if np.array_equal(convert(value, its.dtype), its) or np.array_equal(value, convert(its, value.dtype))
    }
