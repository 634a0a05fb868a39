"""Finding the first step at which a layer is at fault, without tracing every step.

The layers are compared on the prompt. After that, the logits of two sound models in float32 stay within float32's own
error of each other, and only a step whose logits do not is traced. Rounded weights are first put back, which makes such
a model as exact. Where activations are rounded too the logits cannot tell, so the last step is traced, and if that
shows a fault, the earlier ones are.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from span.analysis.quantization import output_arithmetic
from span.debug.compare.decoding.exact_twin import with_weights
from span.debug.compare.decoding.replays import Layers, Replay, Sides
from span.debug.compare.findings import Findings
from span.debug.judge.layers import OWN_SLACK
from span.debug.judge.outputs import FLOAT32_TOLERANCE
from span.debug.measures import errors
from span.debug.pairing.unpacking import has_block_weights, unpacked
from span.decoding.decoder import collected
from span.decoding.graphs import GraphDecoder
from span.decoding.prompts import Prompts
from span.errors import ExecutionError
from span.ir.dtypes import Array
from span.module import Module

# Float32's error varies by less than this factor from step to step.
_MARGIN = 4
# A model that takes its prompt token by token has all its layers, and its cache, at work in so many calls.
_FEWEST_TOKENS = 2


class Run(NamedTuple):
    """The logits of each step that a model got through, and what stopped it in the next."""

    logits: Sequence[Array]
    failure: ExecutionError | None = None


class StepSearch:
    """`runs` are the models' own, on the `tokens` that the first chose. `compare` compares the layers in a replay.

    `paired` has the findings of each step that was traced. `is_screened` says whether the logits vouch for the others.
    """

    def __init__(
        self,
        sides: Sides,
        prompts: Prompts,
        tokens: Array,
        runs: tuple[Run, Run],
        compare: Callable[[Replay, Sides], Layers],
    ) -> None:
        self.paired: dict[int, Findings] = {}
        self.is_screened = False
        self.has_exact_weights = False
        self._given, self._prompts, self._tokens, self._runs, self._compare = sides, prompts, tokens, runs, compare
        graphs = [part.mod for side in sides if isinstance(side, GraphDecoder) for part in side.parts]
        self._sides = (
            Sides(*(side.rewritten(unpacked) for side in sides)) if any(map(has_block_weights, graphs)) else sides
        )

    def run(self) -> Findings:
        """Those of the first step with a fault, or else those of the prompt."""
        # A graph that only decodes has weights of its own, which the second step shows.
        for step in range(min(len(self._tokens), 2)):
            if (findings := self._inspect(self._opening(step))).has_fault:
                return findings
            if self._is_float32(findings.mods):
                return self._screened() or self.paired[0]
        return self._unscreened() or self.paired[0]

    def _opening(self, step: int) -> Replay:
        replay = Replay.of(self._prompts, self._tokens, step).alone()
        if step or not any(side.feeding.width == 1 for side in self._sides):
            return replay
        return replace(replay, prompts=replace(replay.prompts, rows=[replay.prompts.rows[0][:_FEWEST_TOKENS]]))

    def _inspect(self, replay: Replay) -> Findings:
        findings, weights = self._compare(replay, self._sides)
        if findings.has_fault or replay.step not in self.paired:
            self.paired[replay.step] = findings
        if weights and not findings.has_fault:
            self.has_exact_weights = True
            self._sides = Sides(*(side.rewritten(partial(with_weights, weights=weights)) for side in self._sides))
        return findings

    def _is_float32(self, unrolled: Sequence[Module]) -> bool:
        sides = zip(self._sides, unrolled, strict=True)
        mods = [[part.mod for part in side.parts] if isinstance(side, GraphDecoder) else [mod] for side, mod in sides]
        return all(set(output_arithmetic(mod).values()) <= {"float32"} for each in mods for mod in each)

    def _screened(self) -> Findings | None:
        gaps = self._gaps(*map(self._exact_run, range(2)))
        if not gaps[0, 0] <= FLOAT32_TOLERANCE:
            # The prompt's layers are sound, so a runtime or some rounding that could not be undone is the cause.
            self._sides = Sides(*(side.interpreted() for side in self._sides))
            gaps = self._gaps(*map(self._exact_run, range(2)))
        # A prompt that was traced only in part vouches for nothing.
        is_traced = len(self._opening(0).prompts.rows[0]) == len(self._prompts.rows[0])
        bar = max(OWN_SLACK, _MARGIN * gaps[0, 0] * is_traced) if np.isfinite(gaps[0, 0]) else OWN_SLACK
        if bar > _MARGIN * FLOAT32_TOLERANCE:
            return self._unscreened()
        self.is_screened = True
        for step, each in enumerate(gaps):
            if each.max() > bar:
                replay = Replay.of(self._prompts, self._tokens, step, int(each.argmax()))
                if (findings := self._inspect(self._simplest(replay, bar))).has_fault:
                    return findings
                self.is_screened &= bool(each.max() <= FLOAT32_TOLERANCE)
                if not np.isfinite(each.max()):
                    break
                bar = max(bar, min(_MARGIN * each.max(), FLOAT32_TOLERANCE), each.max())
        return None

    def _unscreened(self) -> Findings | None:
        last = min(len(self._tokens) - 1, len(self._runs[1].logits))
        if (last or len(self._prompts) > 1) and (latest := self._first_fault([last])):
            return self._first_fault(range(last)) or latest
        return None

    def _first_fault(self, steps: Sequence[int]) -> Findings | None:
        together = all(side.feeding.takes_batches for side in self._sides)
        for step in steps:
            if step in self.paired and len(self._prompts) == 1:
                continue
            # Padding is what a batch adds, and the shortest prompt has most of it.
            lengths = list(map(len, self._prompts.rows))
            for sample in [lengths.index(min(lengths))] if together else range(len(lengths)):
                replay = Replay.of(self._prompts, self._tokens, step, sample).shortened(self._sides)
                if (findings := self._inspect(replay if together else replay.alone())).has_fault:
                    return findings
        return None

    def _exact_run(self, at: int) -> Run:
        side = self._sides[at]
        if (side is self._given[at] or not isinstance(side, GraphDecoder)) and side.arithmetic == "float32":
            return self._runs[at]
        side = side.interpreted()
        return Run(*collected(side.decode(self._prompts, len(self._tokens), self._tokens)))

    def _gaps(self, a: Run, b: Run) -> Array:
        """For each step and prompt, the largest error as a share of the largest logit. A failed step's is endless."""
        gaps = np.full((min(len(self._tokens), min(len(a.logits), len(b.logits)) + 1), len(self._prompts)), np.inf)
        for step, (ours, theirs) in enumerate(zip(a.logits, b.logits, strict=False)):
            gaps[step] = (
                [_gap(*rows) for rows in zip(ours, theirs, strict=True)] if len(ours) == len(theirs) else np.inf
            )
        return gaps

    def _simplest(self, replay: Replay, bar: float) -> Replay:
        """The one with the fewest prompts and calls in which the logits are still wrong."""
        *simpler, whole = replay.simplest_first(self._sides)
        a, b = self._sides
        for one in simpler:
            with contextlib.suppress(ExecutionError):  # a simpler case may ask for sizes that the model does not take
                if _gap(one.logits(a, b), one.logits(b, a)) > bar:
                    return one
        return whole


def _gap(expected: Array, actual: Array) -> float:
    return errors(actual, expected).relative if actual.shape == expected.shape else np.inf
