"""`choose_precision`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from span.boundary.format import Source
from span.data.datasets import Data, DataSet
from span.data.given import Given, Inputs
from span.data.preprocessing import Preprocessing
from span.debug.cases import Exercise
from span.debug.compare.findings import Findings
from span.debug.compare.report import Status
from span.debug.compare.two_models import TwoModels
from span.debug.judge.outputs import LEAST_SQNR
from span.debug.judge.requirements import Requirement, parse_requirements
from span.debug.pairing.inputs import Arrangement, Feeds, arrangements, comparable
from span.debug.pairing.names import split_pairs
from span.debug.precision.checking import CheckedSearch
from span.debug.precision.coarsening import Coarsening
from span.debug.precision.exclusions import QUANTISERS
from span.debug.precision.explaining import kept_nodes, tradeoff
from span.debug.precision.halves import Halves
from span.debug.precision.quality import Examiner
from span.debug.precision.report import Choice, percent
from span.debug.precision.twins import Twin
from span.debug.sourcemap.originals import own_options, with_original
from span.debug.sources import open_sources, samples_for
from span.decoding.calls import Carrier
from span.decoding.prompts import Prompt
from span.decoding.samples import as_samples
from span.errors import TypeCheckError, UsageError, counted
from span.ir.dtypes import DType, DTypeLike, as_dtype
from span.ir.values import Value
from span.module import Module
from span.support.collector import collector_paused
from span.support.progress import progress


def choose_precision(
    model: Any,
    twin: Any = None,
    inputs: Inputs = None,
    *,
    dtype: DTypeLike | None = None,
    data: Data = None,
    require: Iterable[str] | None = None,
    preprocessing: Preprocessing | None = None,
    pairs: Mapping[str, str] | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    prompt: Prompt = None,
    steps: int | None = None,
    original: Any = None,
    input_dtypes: Mapping[str, DTypeLike] | None = None,
    **options: Any,
) -> Choice:
    """Find the cheapest nodes of a float32 model to keep as they are, so that the rest can be coarser.

    The rest is in `dtype`, "float16" or "bfloat16", or else as it is in `twin`, a quantised form of the model. The
    outputs must meet `require`, such as "top1>=0.99", on `data`. Half of the samples are searched on, and the others
    check the answer. After `time_limit` seconds, or at Ctrl-C, the best answer so far is given. The other arguments are
    those of `compare`, with `input_dtypes` in the place of the importers' `dtype`.
    """
    narrow, requirements = _narrow_dtype(dtype, twin), parse_requirements(require)
    if time_limit is not None and not (isinstance(time_limit, int | float) and time_limit >= 0):
        raise UsageError(f"time_limit is a number of seconds, not {time_limit!r}")
    samples = DataSet(*as_samples(model, inputs, data, prompt, steps, preprocessing, seed, options))
    if not samples.first:
        raise UsageError("precision depends on the values that a model sees, so give real samples with --data or data=")
    models, options = [model] if twin is None else [model, twin], {**options, "dtype": input_dtypes}
    named = samples.first.examples(preprocessing)
    examples = list(named.values()) if samples.first.positional else named
    sources = open_sources(models, own_options(models, original, options), examples or None)
    sources = with_original(sources, original, options)
    feeder = _Feeder(samples_for(sources, samples), preprocessing, seed)
    with np.errstate(all="ignore"), progress("searching") as show:
        coarsening: Coarsening
        if narrow is not None:
            mod = sources[0].mod
            coarsening, arrangement = Halves(mod, narrow), Arrangement(mod, mod, {name: name for name in mod.inputs})
        else:
            show("pairing the two models")
            coarsening, arrangement = _paired(sources, pairs or {}, feeder)
        outputs = _judged(coarsening.source, requirements, in_a_row=prompt is not None or steps is not None)
        feeds = feeder.all(arrangement)
        examiner = Examiner(coarsening.source, outputs, coarsening.simulation, feeds, may_clip=coarsening.is_calibrated)
        least = {str(name): bound for name, bound in LEAST_SQNR.items()}[coarsening.precision]
        requirements = requirements or [Requirement(None, "sqnr_db", True, least)]
        examiner.require(requirements)
        checked = CheckedSearch(coarsening, examiner, time_limit, show)
        checked.run()
    return _choice(coarsening, examiner, checked, requirements, list(feeder.notes))


class _Feeder:
    def __init__(self, samples: DataSet, preprocessing: Preprocessing | None, seed: int) -> None:
        self._samples, self._preprocessing, self._seed = samples, preprocessing, seed
        self.notes: dict[str, None] = {}

    def first(self, arrangement: Arrangement) -> Feeds:
        return self._feeds(arrangement, self._samples.first)

    def all(self, arrangement: Arrangement) -> Iterator[tuple[str, Mapping[str, Value]]]:
        return ((given.label, self._feeds(arrangement, given).a) for given in self._samples)

    def _feeds(self, arrangement: Arrangement, given: Given) -> Feeds:
        feeds = arrangement.feeds(given, self._preprocessing, self._seed)
        self.notes.update(dict.fromkeys(feeds.notes))
        return feeds


def _narrow_dtype(dtype: DTypeLike | None, twin: Any) -> DType | None:
    if (dtype is None) == (twin is None):
        raise UsageError("give either a precision, float16 or bfloat16, or a quantised twin as the second model")
    if dtype is None:
        return None
    refusal = UsageError(f"the precision is float16 or bfloat16, not {dtype!r}; for integers, give a quantised twin")
    try:
        narrow = as_dtype(dtype)
    except TypeCheckError as error:
        raise refusal from error
    if narrow.name not in ("float16", "bfloat16"):
        raise refusal
    return narrow


def _judged(mod: Module, requirements: Sequence[Requirement], *, in_a_row: bool) -> list[str]:
    """An output that only feeds the next step, as a cache does, is judged if a requirement names it."""
    named = {mod.aliases.get(one.output or "", one.output) for one in requirements}
    carried = set(Carrier(mod).fed.values()) - named if in_a_row else set()
    return [name for name in mod.output_names if name not in carried] or list(mod.output_names)


def _paired(sources: Sequence[Source], pairs: Mapping[str, str], feeder: _Feeder) -> tuple[Twin, Arrangement]:
    a, b = (comparable(source.mod, other.mod) for source, other in zip(sources, sources[::-1], strict=True))
    findings = Findings([a, b], ("the float model", "the twin"), [], None)
    input_pairs, output_pairs = split_pairs(a, b, pairs)
    conventions = {bool(source.format and source.format.channels_last) for source in sources}
    choices = list(arrangements(a, b, input_pairs, across_layouts=len(conventions) > 1))
    with collector_paused():
        models = TwoModels(choices, feeder.first, output_pairs, None, findings, Exercise([a, b]), None)
        return Twin(models, findings, feeder.first(models.arrangement)), models.arrangement


def _choice(
    coarsening: Coarsening,
    examiner: Examiner,
    checked: CheckedSearch,
    requirements: Sequence[Requirement],
    notes: Sequence[str],
) -> Choice:
    search, trial = checked.search, checked.trial
    texts = [f"{one.output}:{one}" if one.output else str(one) for one in requirements]
    kept, groups = kept_nodes(coarsening, search, trial, checked.hazards)
    status, summary = _verdict(coarsening, checked, " and ".join(texts))
    spans = [node.span for node in kept]
    if coarsening.twin is not None and not any(quantiser.reads(spans) for quantiser in QUANTISERS.values()):
        notes = [
            *notes,
            "a quantiser knows the nodes of its own input, so for a list of exclusions give that file first",
        ]
    return Choice(
        status=status,
        summary=summary,
        precision=coarsening.precision,
        requirements=texts,
        kept=kept,
        groups=groups,
        kept_share=search.share(trial.kept),
        metrics=(checked.overall or trial.quality).metrics,
        held_out_metrics=checked.unseen.metrics if checked.unseen else {},
        tradeoff=tradeoff(search, trial),
        bounds={label: requirement.bound for label, (_, requirement) in examiner.required.items()},
        samples=len(examiner),
        searched=len(search.samples),
        held_out=len(checked.held_out) if checked.unseen else 0,
        runs=examiner.runs,
        stopped=checked.stopped,
        notes=[*coarsening.notes, *notes],
        mod=checked.mod,
        source=coarsening.source,
        twin=coarsening.twin,
    )


def _verdict(coarsening: Coarsening, checked: CheckedSearch, required: str) -> tuple[Status, str]:
    trial, is_twin = checked.trial, coarsening.twin is not None
    model, coarse = ("the twin", "quantised") if is_twin else (coarsening.precision, f"in {coarsening.precision}")
    share = percent(checked.search.share(trial.kept))
    kept = (
        f"with {counted(len(trial.kept), 'node')} kept in float32, {share} of the FLOPs" if trial.kept else "as it is"
    )
    if checked.stopped:
        so_far = "meets" if trial.quality.meets else "does not yet meet"
        return "inconclusive", f"the search was stopped; {model} {so_far} {required} {kept}, on the samples searched on"
    if not coarsening.simulation.active(trial.kept):
        reason = f"no node was found that can be {coarse}" if trial.quality.meets else "float32 itself does not meet it"
        return "mismatch", f"{required} cannot be met: {reason}"
    if not all(quality is None or quality.meets for quality in (checked.overall, checked.unseen)):
        return (
            "mismatch",
            f"{required} was met on the samples searched on, but no choice was found that holds on the rest",
        )
    summary = f"{model} meets {required} {kept}"
    if coarsening.doubts:
        return "inconclusive", f"{summary}, but {coarsening.doubts[0]}"
    if checked.unseen is None:
        return "inconclusive", f"{summary}, but no sample was left to check that on; give more"
    return "ok", summary
