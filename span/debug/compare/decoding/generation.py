"""Two language models, decoded side by side on the first one's tokens, each with its own cache."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from span.analysis.quantization import FINEST_FIRST, Arithmetic, output_arithmetic
from span.debug.calls import run_whole_calls
from span.debug.compare.decoding.replays import Replay, Sides
from span.debug.compare.decoding.report import Generation, StepRow
from span.debug.compare.decoding.search import Run, StepSearch
from span.debug.compare.findings import Findings
from span.debug.compare.running import RuntimeRecorder
from span.debug.compare.shipping import Shipping
from span.debug.judge.outputs import OutputTally
from span.debug.judge.requirements import Requirement
from span.debug.measures import decibels
from span.decoding.decoder import collected
from span.decoding.graphs import GraphDecoder
from span.decoding.prompts import Prompts, Vocabulary
from span.decoding.sessions import INTERPRETER
from span.decoding.unrolling import GraphCall
from span.errors import ExecutionError, counted
from span.ir.dtypes import Array
from span.runtimes.table import On
from span.support.progress import progress

# Rounding's noise varies by less than this many decibels from step to step, so more is laid to the runtime.
_MOST_VARIATION = 12


class Settings(NamedTuple):
    """`compare`'s own. The second model runs `on` that runtime if one was chosen, and else on its own."""

    titles: tuple[str, str]
    requirements: Sequence[Requirement]
    tolerance: float | None
    on: On | None
    on_options: Mapping[str, Any]


class TwoDecoders:
    def __init__(self, sides: Sides, settings: Settings) -> None:
        self._sides = sides
        self._titles, self._requirements, self._tolerance, self._on, self._on_options = settings

    def compare(self, prompts: Prompts, vocabulary: Vocabulary, steps: int) -> Generation:
        a, b = self._sides
        with progress("decoding"):
            ours = Run(list(a.decode(prompts, steps)))
            tokens = _choices(ours.logits)
            theirs = Run(*collected(b.decode(prompts, steps, tokens)))
            own = _choices(theirs.logits)
            if len(own) and not np.array_equal(own, tokens[: len(own)]):
                own = _choices(collected(b.decode(prompts, steps))[0])
        with progress("comparing the layers"), np.errstate(all="ignore"):
            paired, findings = self._layers(prompts, tokens, (ours, theirs))
            opening = paired.get(0, findings)
            arithmetic, logits = self._arithmetic(opening), list(zip(theirs.logits, ours.logits, strict=False))
            tallies, whole = [self._tally(arithmetic, [both]) for both in logits], self._tally(arithmetic, logits)
            if not findings.has_fault and (step := _step_of_runtime(opening, tallies, theirs.failure)) is not None:
                self._check_runtime(findings, theirs.failure, Replay.of(prompts, tokens, step))
        findings.tallies, findings.samples = {(a.logits, b.logits): whole} if tallies else {}, len(prompts)
        report = findings.report()
        first = report.first_divergence.step if report.first_divergence else steps
        rows = [
            _step_row(step, tally, (tokens[step], logits.argmax(axis=-1)), vocabulary, first, step in paired)
            for step, (tally, logits) in enumerate(zip(tallies, theirs.logits, strict=True))
        ]
        return Generation(
            **{field.name: getattr(report, field.name) for field in dataclasses.fields(report)},
            steps=rows,
            prompts=prompts.labels,
            texts=[vocabulary.written(row) for row in tokens.T.tolist()],
            other_texts=[vocabulary.written(row) for row in own.reshape(-1, len(prompts)).T.tolist()],
        )

    def _layers(
        self, prompts: Prompts, tokens: Array, runs: tuple[Run, Run]
    ) -> tuple[Mapping[int, Findings], Findings]:
        """The findings of each step whose layers were compared, and those to report."""
        a, b = self._sides
        if isinstance(a, GraphDecoder) and isinstance(b, GraphDecoder) and a.sources is b.sources:
            findings = Findings([a.parts[-1].mod], self._titles, self._requirements, self._tolerance)
            findings.doubts += ["no runtime ran the model, so nothing was compared"] * (b.runner == INTERPRETER)
            findings.note(*prompts.notes, f"decoded {counted(len(tokens), 'step')}, on {a.runner} and on {b.runner}")
            return {}, findings
        layers = partial(
            Replay.compared, titles=self._titles, requirements=self._requirements, tolerance=self._tolerance
        )
        search = StepSearch(self._sides, prompts, tokens, runs, layers)
        findings = search.run()
        findings.note(*prompts.notes, *self._methods(search, len(tokens)))
        findings.doubts += [doubt for one in search.paired.values() if one is not findings for doubt in one.doubts]
        return search.paired, findings

    def _arithmetic(self, findings: Findings) -> Arithmetic:
        found = [level for mod in findings.mods for level in output_arithmetic(mod).values()]
        return max([*found, *(side.arithmetic for side in self._sides)], key=FINEST_FIRST.index)

    def _tally(self, arithmetic: Arithmetic, logits: Sequence[tuple[Array, Array]]) -> OutputTally:
        tally = OutputTally(arithmetic, self._tolerance or 0)
        for actual, expected in logits:
            tally.add(actual, expected)
            tally.hold(actual, expected)
        return tally

    def _methods(self, search: StepSearch, steps: int) -> list[str]:
        """What was compared how, and what was not."""
        runners = (
            f"{title} on {side.runner}" for title, side in zip(self._titles, self._sides, strict=True) if side.runner
        )
        notes = [f"decoded {counted(steps, 'step')}: {', and '.join(runners)}"]
        traced = sorted(search.paired)
        listed = f"step{'s' * (len(traced) > 1)} {', '.join(map(str, traced))}"
        notes.append(f"the layers were compared in {listed}, on {INTERPRETER}")
        if len(traced) < steps and not any(one.has_fault for one in search.paired.values()):
            exact = ", once the rounded weights are put back" * search.has_exact_weights
            notes.append(
                f"in the other steps the logits agree as closely as float32 allows{exact}"
                if search.is_screened
                else "in the other steps only the logits were compared, and rounding could hide a fault in those"
            )
        return notes + ["not exercised: any step after the prompt, which would read the cache"] * (steps == 1)

    def _check_runtime(self, findings: Findings, failure: ExecutionError | None, replay: Replay) -> None:
        """No layer of the file is at fault, so what went wrong in this step may be the runtime's doing."""
        b, known, findings.samples = self._sides.b, set(findings.rows), 0
        if isinstance(b, GraphDecoder) and b.runner != INTERPRETER:
            replay = replay if b.feeding.takes_batches else replay.alone()
            calls = b.calls(replay.prompts, replay.chunks(b, b))
            # The call before may have written the cache, and the first may be an encoder's.
            for at in dict.fromkeys([len(calls) - 1, max(len(calls) - 2, 0), 0]):
                if self._is_run_wrongly(findings, calls[at]):
                    break
        for key in findings.rows.keys() - known:
            findings.rows[key] = dataclasses.replace(findings.rows[key], step=replay.step)
        if failure is not None:
            findings.problems.append(f"{self._titles[1]} stops in step {replay.step}")
            findings.note(" ".join(failure.summary.split()))

    def _is_run_wrongly(self, findings: Findings, call: GraphCall) -> bool:
        mod, on, before = call.source.mod, self._on or call.source.own_runtime, len(findings.problems)
        if on is None or mod.state:
            return False
        try:
            results = run_whole_calls(mod, call.inputs, lambda *_: None)
        except ExecutionError:
            return False  # The file itself fails here, which is reported apart.
        meant = dict(zip(mod.outputs, results if isinstance(results, tuple) else [results], strict=True))
        recorder = RuntimeRecorder(call.source, mod, on, self._on_options)
        Shipping(recorder, self._titles[1], findings, chose=self._on is not None).check([call.inputs], [meant])
        return len(findings.problems) > before


def _step_of_runtime(opening: Findings, tallies: Sequence[OutputTally], failure: ExecutionError | None) -> int | None:
    """The first step that failed, or whose logits are far worse than the file's own were on the prompt."""
    meant = min((decibels(tally.errors.rms) for tally in opening.tallies.values()), default=np.inf)
    poor = (tally.shortfall is not None and decibels(tally.errors.rms) < meant - _MOST_VARIATION for tally in tallies)
    return next((step for step, is_poor in enumerate(poor) if is_poor), len(tallies) if failure else None)


def _choices(logits: Sequence[Array]) -> Array:
    return np.array([step.argmax(axis=-1) for step in logits], np.int64)


def _step_row(
    step: int, tally: OutputTally, choices: tuple[Array, Array], vocabulary: Vocabulary, first_fault: int, paired: bool
) -> StepRow:
    ours, theirs = (tuple(vocabulary.decode([token]) for token in side.tolist()) for side in choices)
    metrics = {"top1": 0.0, "kl": np.inf} | tally.metrics
    verdict: Any = "differs" if tally.shortfall is not None else "rounding" if metrics["max_abs_error"] else "equal"
    if step >= first_fault:
        verdict = "fault" if step == first_fault else "affected"
    top1, kl, max_abs_error, sqnr_db = (metrics[name] for name in ("top1", "kl", "max_abs_error", "sqnr_db"))
    return StepRow(step, ours, theirs, top1, kl, max_abs_error, sqnr_db, verdict, paired)
