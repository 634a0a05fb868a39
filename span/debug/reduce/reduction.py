"""`reduce`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from span.data.datasets import Data, DataSet
from span.data.given import Given, Inputs
from span.data.preprocessing import Preprocessing
from span.debug.cases import Case, Exercise, try_made_up_cases
from span.debug.compare.bisection import Bisection, RuntimeFault
from span.debug.compare.recorded import RecordedCase
from span.debug.compare.running import RuntimeRecorder
from span.debug.compare.trials import Severity, outputs_of, severity_of
from span.debug.cutting.graph import cuttable_format
from span.debug.pairing.inputs import Arrangement, comparable
from span.debug.reduce.report import Reduction
from span.debug.sourcemap.originals import own_options, with_original
from span.debug.sources import open_sources
from span.decoding.prompts import Prompt
from span.decoding.samples import as_samples
from span.errors import RefusalError, UsageError, counted
from span.runtimes.table import On, check_runtime

_WEIGHT_DRAWS = 4


def reduce(
    model: Any,
    on: On | None = None,
    inputs: Inputs = None,
    *,
    on_options: Mapping[str, Any] | None = None,
    data: Data = None,
    preprocessing: Preprocessing | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    random_weights: bool = False,
    prompt: Prompt = None,
    steps: int | None = None,
    original: Any = None,
    **options: Any,
) -> Reduction:
    """The smallest part of an ONNX or TFLite file that is still wrong, crashes, hangs or is refused `on` a runtime.

    That is by default the file's own. The samples are those that `compare` would try, up to the first that fails.
    Each of `steps`, after a `prompt` or not, is a sample too.
    With `random_weights`, the part's weights are replaced if the failure survives that. `options` are the importer's.
    """
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < 1):
        raise UsageError(f"tolerance is a share of a tensor's magnitude, from 0 to below 1, not {tolerance!r}")
    samples = DataSet(*as_samples(model, inputs, data, prompt, steps, preprocessing, seed, options))
    (source,) = with_original(open_sources([model], own_options([model], original, options), None), original, options)
    cuttable_format(source)
    runtime = source.own_runtime if on is None else on
    check_runtime(runtime, on_options)
    if runtime is None or runtime == "none":
        raise UsageError("a model is reduced on a runtime; name one with on= or --on")
    whole = RuntimeRecorder(source, comparable(source.mod, source.mod), runtime, on_options or {})
    with np.errstate(all="ignore"):
        return _reduction(*_FirstFault(whole, tolerance).find(samples, preprocessing, seed), random_weights)


class _FirstFault:
    def __init__(self, whole: RuntimeRecorder, tolerance: float | None) -> None:
        self._whole, self._tolerance = whole, tolerance
        self._exercise = Exercise([whole.mod])
        self._tried = 0
        self._found: tuple[Bisection, RuntimeFault] | None = None

    def find(self, samples: DataSet, preprocessing: Preprocessing | None, seed: int) -> tuple[Bisection, RuntimeFault]:
        mod = self._whole.mod
        arrangement = Arrangement(mod, mod, {name: name for name in mod.inputs})
        if samples.is_many or samples.first:
            for given in samples:
                self._inspect(Case([arrangement.feeds(given, preprocessing, seed)]))
                if self._found:
                    break
        else:
            try_made_up_cases(
                arrangement, partial(arrangement.feeds, Given(), None), seed, self._exercise, self._inspect
            )
        if self._found is None:
            raise UsageError(
                f"there is nothing to reduce: the model does not fail on {self._whole.runner}, on "
                f"{counted(self._tried, 'sample')}. Give the inputs on which it does"
            )
        return self._found

    def _inspect(self, case: Case) -> bool:
        if self._found:
            return True
        calls, refusal = [feeds.a for feeds in case.calls], None
        try:
            recordings = self._whole.record(calls)
        except RefusalError as error:
            recordings, refusal = [], error
        recorded = RecordedCase(self._whole, calls, recordings, self._tolerance)
        if recorded.trace.failure is not None:
            if case.purpose:
                return False
            raise recorded.trace.failure
        self._tried += 1
        self._exercise.arms |= recorded.trace.arms
        if symptom := refusal or severity_of(self._whole, outputs_of(recorded), self._tolerance):
            bisection = Bisection(self._whole, symptom, self._tolerance)
            if fault := next(bisection.faults(), None):
                self._found = bisection, fault
            elif symptom is not Severity.POOR:
                failure = refusal.message if refusal else f"the outputs are wrong on {self._whole.runner}"
                raise UsageError(f"{failure}. That cannot be reduced: {bisection.why_none()}")
        return True


def _reduction(bisection: Bisection, fault: RuntimeFault, random_weights: bool) -> Reduction:
    """A report is easier to read with fewer outputs and fixed sizes, so each is kept if the failure survives it."""
    trials, part = bisection.trials, fault.part
    fails = partial(trials.fails, least=fault.trial.severity or Severity.FAILURE)
    part = hidden if fails(hidden := bisection.parts.hiding(part)) else part
    part = static if fails(static := part._replace(static=True)) else part
    notes = []
    if random_weights:
        part = next(filter(fails, (part._replace(seed=seed) for seed in range(_WEIGHT_DRAWS))), part)
        kept = "the failure does not survive random weights, so THE FILE HOLDS THE MODEL'S OWN WEIGHTS"
        notes.append(kept if part.seed is None else "the weights are random")
    run = trials.run(part)
    if not run.expected or (run.trial.severity or Severity.SOUND) < Severity.EXCESS:
        raise UsageError(f"the failure on {trials.whole.runner} comes and goes, so it cannot be reduced")
    return Reduction(bisection, fault, part, run, notes)
