"""A live model is the truth, and its graph only what a tracer saw of it.

So on each case the model is really called, and its graph is held to those outputs. Where the graph departs from them,
the real call is recorded as a module of its own, and the comparison of two models says at which line.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from span.analysis.nodes import node_of
from span.boundary.format import Source
from span.boundary.live import LiveModel
from span.boundary.recording import Recording
from span.debug.cases import Case, Exercise, Inspect
from span.debug.compare.findings import Findings
from span.debug.compare.one_model import OneModel
from span.debug.compare.recorded import RecordedCase, Recorder
from span.debug.compare.report import Row
from span.debug.compare.shipping import Shipping
from span.debug.compare.two_models import TwoModels
from span.debug.pairing.inputs import Arrangement
from span.errors import SpanError, counted
from span.ir.values import Value
from span.module import Module
from span.runtimes.failures import reported

_RECORDED_AGAIN = "{} was recorded again for the samples on which its Python decides otherwise"

_Calls: TypeAlias = Sequence[Mapping[str, Value]]
# Makes the comparison of two models that the user asked for, but with this arrangement, findings and shipping.
Comparer: TypeAlias = Callable[[Arrangement, Findings, Shipping | None], TwoModels]


class _Live:
    """A live model and its graph `mod`, which `is_recorded` from one real call, or else exported."""

    def __init__(self, source: Source, model: LiveModel, mod: Module, title: str, findings: Findings) -> None:
        self.mod, self.title = mod, title
        self.is_recorded = source.options.get("capture") == "eager"
        self._model, self._findings = model, findings
        self._recorder = Recorder(mod, title, model.start)
        self.has_checks = any(expr.label == "check" for expr in mod.exprs())

    @classmethod
    def of(cls, source: Source, side: int, findings: Findings) -> "_Live | None":
        findings.note(*source.notes)
        model = source.format.live(source) if source.format else None
        return cls(source, model, findings.mods[side], findings.titles[side], findings) if model else None

    @property
    def draws(self) -> bool:
        return self._recorder.draws

    def departure(self, calls: _Calls, mod: Module | None = None) -> int | None:
        """The first call in which the graph, or `mod`, stops or does not give the real outputs."""
        if mod is None and self.is_recorded and not self.has_checks and self._findings.samples and len(calls) == 1:
            # Python looked at no value, so what held for the first sample holds for all.
            return None
        recorder = self._recorder if mod is None else Recorder(mod, self.title, self._model.start)
        case = RecordedCase(recorder, calls, self._real(calls), self._findings.tolerance)
        for call, recording in enumerate(case.recordings):
            if call >= len(case.trace.outputs) or len(recording.outputs) != len(recorder.mod.outputs):
                return call
            if not all(output[-1] for output in case.outputs(call, case.own_outputs(call))):
                return call
        return None

    def changes(self, inputs: Mapping[str, Value]) -> bool:
        """Whether a second call on the same inputs gives other outputs, although no graph has any state."""
        if self.draws or any(mod.state for mod in self._findings.mods):
            return False
        first, second = ([np.asarray(x).tobytes() for x in one.outputs.values()] for one in self._real([inputs] * 2))
        return first != second and self.departure([inputs] * 2) == 1

    def recorded(self, calls: _Calls, *, is_needed: bool = True) -> Module | None:
        try:
            return self._model.record(calls)
        except SpanError as error:
            reason = " ".join(error.message.split("\n")[:2])
            if is_needed:
                self._findings.doubts.append(f"{self.title} does not do what its graph does, and {reason}")
            else:
                self._findings.note(f"only the outputs of the real call were compared: {reason}")
            return None

    def _real(self, calls: _Calls) -> list[Recording]:
        return list(map(reported(self.title, self._model.start), calls))


class _WithItself:
    """Inspects a case of one model, whose reference gives the outputs of its real call."""

    def __init__(self, source: Source, live: _Live, inspect: Inspect, findings: Findings) -> None:
        self._source, self._live, self._inspect, self._findings = source, live, inspect, findings

    def __call__(self, case: Case) -> bool:
        live, calls, is_first = self._live, [feeds.a for feeds in case.calls], not self._findings.samples
        if live.is_recorded:
            leaves_its_path = live.has_checks and live.departure(calls) is not None
            ran = self._on_its_own_path(case) if leaves_its_path else self._inspect(case)
        else:
            departs = live.departure(calls) == 0
            # A fault of the export need not reach the outputs.
            if departs or (is_first and not live.draws):
                self._place(Case(case.calls[:1], case.purpose), live.recorded(calls[:1], is_needed=departs), 0)
            ran = self._inspect(case)
        if is_first and not self._findings.has_fault and live.changes(calls[0]):
            self._findings.problems.append(_keeps_state(live.title))
            self._place(Case(case.calls[:1]), live.recorded(calls[:1] * 2), 1)
        return ran

    def _on_its_own_path(self, case: Case) -> bool:
        source, findings = self._source, self._findings
        if (mod := self._live.recorded([case.calls[0].a])) is None:
            return True
        assert source.format is not None and source.format.reference is not None
        recorder = Recorder(
            mod, "the model's own framework", partial(source.format.reference, replace(source, mod=mod))
        )
        aside = _aside(findings, [mod], shares_outputs=True)
        OneModel(recorder, aside, Exercise([mod]), refusal_is_finding=False).inspect(_first_call(case, findings))
        _take_faults(findings, aside, lambda row: row)
        findings.note(_RECORDED_AGAIN.format(self._live.title))
        return True

    def _place(self, case: Case, real: Module | None, step: int) -> None:
        if real is None:
            return
        mod = self._live.mod
        aside = _aside(self._findings, [mod, real], shares_outputs=False)
        same = Arrangement(mod, real, {name: name for name in mod.inputs})
        TwoModels([same], lambda _: case.calls[0], {}, None, aside, Exercise([mod, real]), None).inspect(case)
        if len(real.outputs) != len(mod.outputs):
            counts = f"{counted(len(real.outputs), 'output')}, and its graph {len(mod.outputs)}"
            self._findings.problems.append(f"the real call of {self._live.title} gives {counts}")

        def explained(row: Row) -> Row:
            there = f", whose value here is that of {row.other_span.describe()}" if row.other_span else ""
            note = "; ".join(filter(None, [f"the graph departs from the real call{there}", row.note]))
            return replace(row, span=row.span or row.other_span, other_expr=None, note=note, step=step)

        _take_faults(self._findings, aside, explained)


class _WithAnother:
    """Inspects a case of two models. Where a graph departs from its real call, the record of that takes its place."""

    def __init__(
        self,
        sides: Sequence[_Live | None],
        models: TwoModels,
        comparer: Comparer,
        findings: Findings,
        shipping: Shipping | None,
    ) -> None:
        self._sides = {side: live for side, live in enumerate(sides) if live}
        self._models, self._comparer, self._findings, self._shipping = models, comparer, findings, shipping

    def __call__(self, case: Case) -> bool:
        findings = self._findings
        real = {side: self._true_module(live, [x.both[side] for x in case.calls]) for side, live in self._sides.items()}
        if None in real.values():
            return True
        if stand_ins := {side: mod for side, mod in real.items() if mod and mod is not findings.mods[side]}:
            ran = self._compare(_first_call(case, findings), stand_ins, 0)
        else:
            ran = self._models.inspect(case)
        for side, live in self._sides.items() if not findings.samples and not findings.has_fault else ():
            inputs = case.calls[0].both[side]
            if live.changes(inputs):
                findings.problems.append(_keeps_state(live.title))
                if mod := live.recorded([inputs] * 2):
                    self._compare(Case(case.calls[:1]), {**stand_ins, side: mod}, 1)
        return ran

    def _true_module(self, live: _Live, calls: _Calls) -> Module | None:
        """One that does what the model does on these calls. Without one there is a doubt, and nothing to compare."""
        departure = live.departure(calls)
        if departure is None:
            return live.mod
        mod = live.recorded(calls[:1])
        if mod is not None and live.departure(calls[:1], mod) is not None:
            self._findings.doubts.append(
                f"the import of {live.title} does not give its real outputs; compare it alone to see where"
            )
        elif live.is_recorded:
            self._findings.note(_RECORDED_AGAIN.format(live.title))
        else:
            self._findings.note(f"the export of {live.title} is not true to it, so its real call was compared instead")
        return mod

    def _compare(self, case: Case, stand_ins: Mapping[int, Module], step: int) -> bool:
        a, b = (stand_ins.get(side, mod) for side, mod in enumerate(self._findings.mods))
        aside = _aside(self._findings, [a, b], shares_outputs=not step)
        shipping = None if step or 1 in stand_ins else self._shipping
        models = self._comparer(replace(self._models.arrangement, a=a, b=b), aside, shipping)
        ran = models.inspect(case)
        models.conclude(inputs_are_real=False)
        _take_faults(self._findings, aside, partial(replace, step=step))
        return ran


def held_to_itself(source: Source, inspect: Inspect, findings: Findings) -> Inspect:
    live = _Live.of(source, 0, findings)
    return _WithItself(source, live, inspect, findings) if live else inspect


def held_to_themselves(
    sources: Sequence[Source], models: TwoModels, comparer: Comparer, findings: Findings, shipping: Shipping | None
) -> Inspect:
    sides = [_Live.of(source, side, findings) for side, source in enumerate(sources)]
    return _WithAnother(sides, models, comparer, findings, shipping) if any(sides) else models.inspect


def _keeps_state(title: str) -> str:
    return f"a second call of {title} gives other outputs, so it keeps state in Python that its graph does not"


def _first_call(case: Case, findings: Findings) -> Case:
    if case.calls[1:]:
        findings.doubts.append("the model leaves the path of its graph, so only its first call could be compared")
    return Case(case.calls[:1], case.purpose)


def _aside(findings: Findings, mods: Sequence[Module], *, shares_outputs: bool) -> Findings:
    """For other modules than the report's. If it `shares_outputs`, they count towards the report's metrics."""
    aside = Findings(mods, findings.titles, [], findings.tolerance)
    if shares_outputs:
        aside.tallies, aside.problems, aside.doubts = findings.tallies, findings.problems, findings.doubts
    return aside


def _take_faults(findings: Findings, aside: Findings, changed: Callable[[Row], Row]) -> None:
    """After a fault, further samples could only show it again."""
    findings.has_inner_evidence |= aside.has_inner_evidence
    if aside.tallies is findings.tallies and not any(findings.nodes):
        findings.nodes, findings.paired = aside.nodes, aside.paired
    if not findings.has_fault:
        faults = [(key, row) for key, row in aside.rows.items() if row.verdict == "fault"]
        findings.add_rows(
            (node_of(row.expr) if row.expr else key, aside.place_of(key), changed(row)) for key, row in faults
        )
