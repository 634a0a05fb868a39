"""`compare`."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from span.boundary.format import Source
from span.data.datasets import Data, DataSet
from span.data.given import Given, Inputs
from span.data.preprocessing import Preprocessing
from span.debug.cases import Case, Exercise, Inspect, cases_in_a_row, try_made_up_cases
from span.debug.compare.decoding.generation import Settings, TwoDecoders
from span.debug.compare.decoding.replays import Sides
from span.debug.compare.decoding.request import decoders_for
from span.debug.compare.dumps.playback import Playback, playback_of
from span.debug.compare.dumps.reading import Recorded
from span.debug.compare.findings import Findings
from span.debug.compare.live import held_to_itself, held_to_themselves
from span.debug.compare.one_model import OneModel
from span.debug.compare.recorded import Recorder
from span.debug.compare.report import Comparison
from span.debug.compare.running import RuntimeRecorder
from span.debug.compare.shipping import Shipping
from span.debug.compare.two_models import TwoModels
from span.debug.judge.requirements import parse_requirements
from span.debug.pairing.inputs import Arrangement, Feeds, arrangements, comparable
from span.debug.pairing.names import split_pairs
from span.debug.pairing.unpacking import has_block_weights, unpacked
from span.debug.sourcemap.originals import mapped_module, own_options, with_original
from span.debug.sources import MADE_UP_EXAMPLES, exported_outputs, open_sources, samples_for, unwrapped
from span.debug.titles import title_of, titles_of
from span.decoding.decoder import Decoder, LiveDecoder, chunks_up_to
from span.decoding.graphs import GraphDecoder
from span.decoding.opening import DEFAULT_STEPS, Candidate, check_steps, read_request, with_prompt
from span.decoding.prompts import Prompt, Prompts, Vocabulary
from span.decoding.sessions import runtime
from span.errors import UsageError
from span.module import Module
from span.runtimes.child import start_ahead
from span.runtimes.table import On, check_runtime, runtime_name
from span.support.collector import collector_paused


def compare(
    a: Any,
    b: Any = None,
    inputs: Inputs = None,
    *,
    pairs: Mapping[str, str] | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    data: Data = None,
    require: Iterable[str] | None = None,
    preprocessing: Preprocessing | None = None,
    on: On | None = None,
    on_options: Mapping[str, Any] | None = None,
    recorded: Recorded | None = None,
    prompt: Prompt = None,
    steps: int | None = None,
    original: Any = None,
    **options: Any,
) -> Comparison:
    """Compare a model's import with its own framework, or two models with each other, tensor by tensor.

    A model is a path, a framework's object or a Module. `inputs` go by the first model's order, or by either's names,
    and `data` is many such samples. What neither gives is made up from `seed`. `pairs` maps inputs and outputs of `a`
    to those of `b`. `require` lists what the outputs must meet, such as "top1>=0.99". `tolerance` overrides the error
    that one layer may add, as a share of the tensor's largest magnitude.

    Language models decode a `prompt`, which is a text, a list of token ids or a list of either, for so many `steps`.
    Any other model is called `steps` times in a row, and carries its state or its cache from call to call.

    The last model's file runs `on` that runtime, or in that function of a path and a dict of inputs.
    Without it, the file runs once on its own; with "none", it does not. Or it ran elsewhere already, and
    `recorded` holds that run's tensors: a .npz file, a folder of .npy files, Polygraphy's JSON or a dict.
    The report has the modules and lines of `original`, for each model that was converted from it.
    `options` are the importers' keywords, and each goes to the models that it makes sense for.
    """
    _check_arguments(b, pairs, tolerance, on, None if recorded is not None else on_options)
    check_steps(steps)
    on_options = on_options or {}
    requirements = parse_requirements(require)
    samples = _samples(inputs, data, options.get("example_inputs") if prompt is None else None)
    models = [a] if b is None else [a, b]
    candidates = [Candidate(unwrapped(model), own_options(models, original, options)) for model in models]
    if decoders := decoders_for(candidates, samples, prompt, steps):
        _check_decoding(pairs, recorded, options)
        decoders = _with_original(decoders, original, options)
        settings = Settings(_titles(candidates, _run_title(on)), requirements, tolerance, on, on_options)
        return _decode(decoders, *read_request(decoders, samples, prompt, seed), steps or DEFAULT_STEPS, settings)
    samples = samples if prompt is None else with_prompt(candidates, samples, prompt)
    opened, examples = [candidate.model for candidate in candidates], _examples(samples.first, preprocessing)
    sources = open_sources(opened, own_options(models, original, options), examples, records=b is not None)
    sources = with_original(sources, original, options)
    mods = _comparable(sources)
    playback = None if recorded is None else playback_of(recorded, sources[-1], mods[-1], on, on_options)
    samples = playback.samples(samples) if playback else samples_for(sources, samples)
    titles = _titles(sources, playback.title if playback else _run_title(on))
    findings, exercise = Findings(mods, titles, requirements, tolerance), Exercise(mods)
    request = _Request(samples, preprocessing, seed, steps, findings, exercise)
    with np.errstate(all="ignore"):
        _compare_calls(sources, request, playback, on, on_options, pairs or {}, options.get("outputs"))
    return findings.report()


def _decode(
    decoders: Sequence[Decoder], prompts: Prompts, vocabulary: Vocabulary, steps: int, settings: Settings
) -> Comparison:
    """Each file decodes on its own runtime. With one model, the other side is what its files mean."""
    first, last = decoders[0], decoders[-1]
    if isinstance(last, GraphDecoder):
        last = last.on(runtime(settings.on, settings.on_options))
    elif len(decoders) == 1 and isinstance(last, LiveDecoder):
        chunks = chunks_up_to(prompts, last.feeding, last.choices(prompts, steps - 1))
        model, inputs = last.as_one_call(prompts, chunks, every=True)
        given: dict[str, Any] = {"tolerance": settings.tolerance, "on": settings.on, "on_options": settings.on_options}
        required = [f"{one.output}:{one}" if one.output else str(one) for one in settings.requirements]
        return compare(model, None, inputs, require=required, capture="eager", **given)
    elif settings.on not in (None, "none"):
        raise UsageError("`on` runs the last model's files, and a live language model decodes in its own framework")
    if len(decoders) > 1 and isinstance(first, GraphDecoder) and settings.on != "none":
        first = first.on(runtime(None, {}))
    return TwoDecoders(Sides(first, last), settings).compare(prompts, vocabulary, steps)


def _with_original(decoders: Sequence[Decoder], original: Any, options: Mapping[str, Any]) -> list[Decoder]:
    """A live model has its own lines already."""
    mapped = partial(mapped_module, original=original, options=options)
    return [decoder.rewritten(mapped) if isinstance(decoder, GraphDecoder) else decoder for decoder in decoders]


def _comparable(sources: Sequence[Source]) -> list[Module]:
    mods = [comparable(source.mod, other.mod) for source, other in zip(sources, sources[::-1], strict=True)]
    if len(mods) == 1 or not any(map(has_block_weights, mods)):
        return mods
    # Two models that pack their products alike are paired as they are.
    apart = list(map(unpacked, mods))
    return mods if all(map(operator.is_not, apart, mods)) and all(map(has_block_weights, mods)) else apart


class _Request:
    """The samples that are asked for, and where what they show is kept."""

    def __init__(
        self,
        samples: DataSet,
        preprocessing: Preprocessing | None,
        seed: int,
        steps: int | None,
        findings: Findings,
        exercise: Exercise,
    ) -> None:
        self.findings, self.exercise = findings, exercise
        self.is_made_up = not samples.is_many and not samples.first
        self.is_models_own = samples.first.label == MADE_UP_EXAMPLES
        self._samples, self._preprocessing, self._seed, self._steps = samples, preprocessing, seed, steps

    def first(self, arrangement: Arrangement) -> Feeds:
        return arrangement.feeds(self._samples.first, self._preprocessing, self._seed)

    def run(self, arrangement: Arrangement, inspect: Inspect) -> None:
        def counted(case: Case) -> bool:
            with collector_paused():
                ran = inspect(case)
            if ran:
                self.findings.samples += 1
                self.findings.note(*case.calls[0].notes)
                self.exercise.note(case)
            return ran

        if self._steps is not None:
            for case in cases_in_a_row(arrangement, self._samples, self._preprocessing, self._seed, self._steps):
                counted(case)
        elif self.is_made_up:
            try_made_up_cases(
                arrangement, partial(arrangement.feeds, Given(), None), self._seed, self.exercise, counted
            )
        else:
            for given in self._samples:
                counted(Case([arrangement.feeds(given, self._preprocessing, self._seed)]))
        self.findings.note(*self.exercise.untried())


def _compare_calls(
    sources: Sequence[Source],
    request: _Request,
    playback: Playback | None,
    on: On | None,
    on_options: Mapping[str, Any],
    pairs: Mapping[str, str],
    outputs: Any,
) -> None:
    findings = request.findings
    if playback is None:
        shipping = _shipping(sources, findings, on, on_options)
    else:
        shipping = Shipping(playback.recorder, findings.titles[-1], findings, chose=True)
    if len(sources) > 1:
        _compare_two(sources, request, shipping, pairs, outputs)
    elif playback is None:
        _compare_one(sources[0], request, shipping, on, on_options)
    else:
        mod, model = findings.mods[0], OneModel(playback.recorder, findings, request.exercise, refusal_is_finding=False)
        request.run(Arrangement(mod, mod, {name: name for name in mod.inputs}), model.inspect)


def _compare_one(
    source: Source,
    request: _Request,
    shipping: Shipping | None,
    on: On | None,
    options: Mapping[str, Any],
) -> None:
    mod = request.findings.mods[0]
    chose = on not in (None, "none")
    if on is not None and chose:
        recorder: Recorder = RuntimeRecorder(source, mod, on, options)
    elif source.format is None or source.format.reference is None:
        raise UsageError("this model has no framework of its own to be compared with; give a second model")
    elif mod.main.body.span is None:
        raise UsageError("a model's nodes are found in its framework by their spans, so spans=False cannot be used")
    else:
        recorder = Recorder(mod, "the model's own framework", partial(source.format.reference, source))
    model = OneModel(recorder, request.findings, request.exercise, refusal_is_finding=chose)

    def inspect(case: Case) -> bool:
        ran = model.inspect(case)
        if shipping is not None and model.outputs and not request.findings.has_fault:
            shipping.check([feeds.a for feeds in case.calls], model.outputs)
        return ran

    held = inspect if chose else held_to_itself(source, inspect, request.findings)
    request.run(Arrangement(mod, mod, {name: name for name in mod.inputs}), held)


def _compare_two(
    sources: Sequence[Source], request: _Request, shipping: Shipping | None, pairs: Mapping[str, str], outputs: Any
) -> None:
    a, b = request.findings.mods
    input_pairs, output_pairs = split_pairs(a, b, pairs)
    conventions = {bool(source.format and source.format.channels_last) for source in sources}
    choices = list(arrangements(a, b, input_pairs, across_layouts=len(conventions) > 1))
    wanted = [outputs] if isinstance(outputs, str) else outputs or exported_outputs(sources, request.findings.note)
    models = TwoModels(choices, request.first, output_pairs, wanted, request.findings, request.exercise, shipping)

    def comparer(arrangement: Arrangement, findings: Findings, shipping: Shipping | None) -> TwoModels:
        return TwoModels([arrangement], request.first, output_pairs, wanted, findings, request.exercise, shipping)

    request.run(models.arrangement, held_to_themselves(sources, models, comparer, request.findings, shipping))
    models.conclude(inputs_are_real=not request.is_made_up and not request.is_models_own)


def _shipping(
    sources: Sequence[Source], findings: Findings, on: On | None, options: Mapping[str, Any]
) -> Shipping | None:
    """With one model, a runtime that was chosen, or a framework that is its own runtime, is the other side already."""
    source, title, alone = sources[-1], findings.titles[len(sources) - 1], len(sources) == 1
    if on is None and source.own_runtime is not None:
        start_ahead()
    if on == "none" or (alone and on is not None) or (on is None and source.format is None):
        return None
    if on is not None:
        return Shipping(RuntimeRecorder(source, findings.mods[-1], on, options), title, findings, chose=True)
    assert source.format is not None
    if source.own_runtime is not None:
        recorder: Recorder = RuntimeRecorder(source, findings.mods[-1], source.own_runtime, {})
    elif source.format.reference is not None and source.path is not None and not alone:
        recorder = Recorder(findings.mods[-1], "its own framework", partial(source.format.reference, source))
    else:
        return None
    return Shipping(recorder, title, findings, chose=False)


def _check_arguments(b: Any, pairs: Any, tolerance: Any, on: Any, on_options: Any) -> None:
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < 1):
        raise UsageError(f"tolerance is a share of a tensor's magnitude, from 0 to below 1, not {tolerance!r}")
    if pairs and b is None:
        raise UsageError("pairs match one model's inputs and outputs with another's, but there is only one model")
    check_runtime(on, on_options)


def _check_decoding(pairs: Any, recorded: Any, options: Mapping[str, Any]) -> None:
    for name, value in {"pairs": pairs, "recorded": recorded, "outputs": options.get("outputs")}.items():
        if value is not None and value != {}:
            raise UsageError(f"language models that decode are compared by their logits, so {name} has no use")


def _samples(inputs: Inputs, data: Data, examples: Any) -> DataSet:
    if inputs is None and data is None and examples is not None:
        inputs = examples if isinstance(examples, Mapping | list | tuple) else [examples]
    return DataSet(inputs, data)


def _examples(first: Given, preprocessing: Preprocessing | None) -> Any:
    """The first sample, as a model that has no graph or no input shapes yet takes it."""
    examples = first.examples(preprocessing)
    return None if not examples else list(examples.values()) if first.positional else examples


def _titles(models: Sequence[Source | Candidate], run: str) -> tuple[str, str]:
    """One model is held to a `run`."""
    return titles_of(models) if models[1:] else (title_of(models[0].name) or "the model", run)


def _run_title(on: On | None) -> str:
    return "its framework" if on is None or on == "none" else f"its run on {runtime_name(on)}"
