"""A dump in the place of a runtime: it answers each sample with what was recorded for it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from span.analysis.quantization import FINEST_FIRST, Arithmetic
from span.boundary.format import Source
from span.boundary.recording import Recording
from span.data.datasets import DataSet
from span.debug.compare.dumps.fitting import fitted
from span.debug.compare.dumps.matching import Matcher, Names
from span.debug.compare.dumps.reading import Dump, Recorded, Tensors, read_dump
from span.debug.compare.recorded import Recorder
from span.debug.measures import is_numeric
from span.debug.tracing.trace import Trace
from span.debug.tracing.tracer import Tracer
from span.errors import InputError, UsageError, counted
from span.ir.values import Value
from span.module import Module
from span.runtimes import settings
from span.support.quoting import printable

_MOST_LISTED = 4
# An input that a device rounded to eight bits is still the same input.
_SAME_INPUT = 0.02


class Playback:
    """`mod` is the source's module as it is compared. `arithmetic` is what the user says that the run computed in."""

    def __init__(self, dump: Dump, source: Source, mod: Module, arithmetic: Arithmetic) -> None:
        self.title = dump.title
        self._dump, self._mod, self._arithmetic = dump, mod, arithmetic
        self._names = Names(source, mod)
        self._tracer = Tracer(mod)
        self._samples = iter(dump.samples)
        self.recorder = Recorder(mod, self.title, lambda: self._recording)

    def samples(self, given: DataSet) -> DataSet:
        """The dump's own inputs, for a comparison that was given none."""
        if given.is_many or given.first:
            return given
        samples = list(map(self._inputs_in, self._dump.samples))
        if missing := [name for name in self._mod.inputs if any(name not in sample for sample in samples)]:
            raise UsageError(
                f"{self.title} does not hold the input {missing[0]!r}; give the inputs that it was recorded on"
            )
        return DataSet(None, samples)

    def _inputs_in(self, tensors: Tensors) -> Tensors:
        meanings = ((self._names.meaning(name), value) for name, value in tensors.items())
        return {name: value for (role, name), value in meanings if role == "input"}

    def _check_inputs(self, tensors: Tensors, inputs: Mapping[str, Value]) -> None:
        for name, dumped in self._inputs_in(tensors).items():
            both = is_numeric(dumped) and is_numeric(inputs[name])
            if both and fitted(dumped, inputs[name], None).errors.relative > _SAME_INPUT:
                raise InputError(f"{self.title} was recorded with another value of the input {name!r} than this one")

    def _outputs(self, matcher: Matcher, trace: Trace) -> Tensors:
        """Those that are not numbers can only be told by their names."""
        matches = matcher.matches
        outputs = {name: matches[step].fit.value for name, step in trace.outputs[0].items() if step in matches}
        for name in list(matcher.left):
            if (meaning := self._names.meaning(name))[0] == "output" and meaning[1] not in outputs:
                tensor = matcher.left.pop(name)
                outputs[meaning[1]] = tensor.astype(object) if tensor.dtype.kind == "U" else tensor
        return outputs

    def _recording(self, inputs: Mapping[str, Value]) -> Recording:
        if (tensors := next(self._samples, None)) is None:
            raise InputError(f"{self.title} holds {counted(len(self._dump.samples), 'sample')}, and more were given")
        self._check_inputs(tensors, inputs)
        trace = self._tracer.trace([inputs])
        if trace.failure is not None:
            raise trace.failure
        matcher = Matcher(trace, self._names, tensors)
        matches = matcher.matches
        outputs = self._outputs(matcher, trace)
        if not matches and not outputs:
            raise InputError(
                f"no tensor of {self.title} is a value of this model, by its name or by its values: "
                f"it holds {_listed(tensors) or 'nothing'}"
            )
        # With outputs alone, the last node would be blamed for all that came before.
        inner = matcher.steps if matches.keys() - set(trace.outputs[0].values()) else {}
        return Recording(
            self.title,
            outputs,
            [(node, np.asarray(matches[step].fit.value)) for step, node in inner.items() if step in matches],
            notes=[*self._dump.notes, *_notes(matcher, is_sparse=bool(inner.keys() - matches.keys()))],
            arithmetic=max([self._arithmetic, *(x.fit.arithmetic for x in matches.values())], key=FINEST_FIRST.index),
        )


def playback_of(recorded: Recorded, source: Source, mod: Module, on: object, options: Mapping[str, Any]) -> Playback:
    if on not in (None, "none"):
        raise UsageError("a file runs on a runtime, or its run was recorded already, so give only one of the two")
    settings.refuse_unknown("recorded", options.keys() - {"arithmetic"}, "only arithmetic")
    arithmetic = settings.choice("arithmetic", options.get("arithmetic", "float32"), FINEST_FIRST)
    return Playback(read_dump(recorded), source, mod, cast(Arithmetic, arithmetic))


def _notes(matcher: Matcher, *, is_sparse: bool) -> Iterator[str]:
    matches = matcher.matches.values()
    groups = {
        "recognised by their values": [match.name for match in matches if match.how == "values"],
        "equal to no value, and paired with the one most like them": [
            x.name for x in matches if x.how == "resemblance"
        ],
        "read in another layout": [match.name for match in matches if match.fit.was_moved],
        "integers whose scale was fitted, so a wrong scale cannot show": [
            x.name for x in matches if x.fit.scale_was_fitted
        ],
        "left out, as they are no value of the model": list(matcher.left),
    }
    yield from (f"{what}: {_listed(names)}" for what, names in groups.items() if names)
    if is_sparse:
        yield "not every tensor was recorded, so a fault may lie in any node since the recorded tensors before it"


def _listed(names: Iterable[str]) -> str:
    listed = list(map(printable, names))
    return ", ".join(listed[:_MOST_LISTED]) + (
        f" and {len(listed) - _MOST_LISTED} more" if listed[_MOST_LISTED:] else ""
    )
