"""The outputs of two models: which is which, and how good each is."""

import functools
from collections.abc import Collection, Mapping

from span.analysis.quantization import FINEST_FIRST, Arithmetic
from span.debug.compare.evidence import joined_parts
from span.debug.compare.findings import Findings
from span.debug.compare.model import Model
from span.debug.compare.ties import outputs_with_ties_alike
from span.debug.judge.outputs import OutputTally, is_good_enough
from span.debug.judge.padding import Padding
from span.debug.pairing.by_values import Pairing
from span.debug.pairing.layouts import Layout
from span.debug.pairing.outputs import may_regroup, output_layout, pair_outputs
from span.debug.pairing.search import OutputPair
from span.debug.tracing.trace import Trace
from span.errors import counted
from span.ir.dtypes import Array
from span.module import Module
from span.support.quoting import printable


class OutputPairs:
    """Paired once, on the first values that it sees. With names that are `wanted`, no other output is missed.

    With `any_order`, the models' inputs have their axes in different orders, and so may their outputs.
    """

    def __init__(
        self, a: Model, b: Model, by_hand: Mapping[str, str], wanted: Collection[str] | None, *, any_order: bool
    ) -> None:
        self._a, self._b = a, b
        self._by_hand = by_hand
        self._wanted = wanted
        self._any_order = any_order
        self._pairs: dict[str, str] | None = None

    def pair(self, values_a: Mapping[str, Array], values_b: Mapping[str, Array]) -> dict[str, str]:
        if self._pairs is None:
            ours = {name: values_a[name] for name in self._chosen(self._a.mod) if name in values_a}
            theirs = {name: values_b[name] for name in self._chosen(self._b.mod) if name in values_b}
            self._pairs = pair_outputs(self._a.mod, ours, self._b.mod, theirs, self._by_hand)
        return self._pairs

    def agree(self, values_a: Mapping[str, Array], values_b: Mapping[str, Array]) -> bool:
        return all(
            is_good_enough(
                self._arranged(*names, values_b[names[1]], values_a[names[0]]),
                values_a[names[0]],
                self._arithmetic(*names),
            )
            for names in self.pair(values_a, values_b).items()
        )

    def steps(self, pairing: Pairing) -> list[OutputPair]:
        follower, reference = pairing.follower.trace, pairing.reference.trace
        found = []
        for steps, partners in zip(follower.outputs, reference.outputs, strict=True):
            for names in (self._pairs or {}).items():
                ours, theirs = names if self._a_follows(pairing) else names[::-1]
                step, partner = steps.get(ours), partners.get(theirs)
                if step and partner and step.is_comparable and partner.is_comparable:
                    layout = self._layout(*names, pairing.reference.value(partner), pairing.follower.real(step))
                    found.append(OutputPair(step, partner, layout))
        return found

    def tally(
        self,
        findings: Findings,
        values: tuple[Mapping[str, Array], Mapping[str, Array]],
        padding: Padding,
        trace: Trace,
        call: int,
        pairing: Pairing | None,
    ) -> None:
        """Count one call. `trace` is the first model's, and without a `pairing` no tie is an excuse."""
        ties = functools.cache(lambda arithmetic: outputs_with_ties_alike(pairing, arithmetic) if pairing else {})
        a_follows = pairing is not None and self._a_follows(pairing)
        for name, other in self.pair(*values).items():
            arithmetic, type_ = self._arithmetic(name, other), self._a.mod.outputs[name]
            tally = findings.tallies.setdefault((name, other), OutputTally(arithmetic, findings.tolerance or 0))
            expected, theirs = values[0][name], values[1][other]
            actual, keeps = self._arranged(name, other, theirs, expected), padding.of_output(type_, expected.shape)
            tally.add(actual, expected, keeps)
            good = is_good_enough(actual, expected, arithmetic, keeps)
            if not good and (alike := ties(arithmetic).get((call, name if a_follows else other))) is not None:
                expected, theirs = (alike, theirs) if a_follows else (expected, alike)
                actual, keeps = self._arranged(name, other, theirs, expected), padding.of_output(type_, expected.shape)
                findings.note(f"{printable(name)} was judged with near ties falling alike in both models")
            step = trace.outputs[call].get(name)
            tally.hold(
                actual, expected, keeps, joined_parts(trace, step) if step and step.shape == expected.shape else None
            )

    def note_lost(self, findings: Findings) -> None:
        if self._pairs is None:
            return
        for which, mod, paired in (
            ("first", self._a.mod, set(self._pairs)),
            ("second", self._b.mod, set(self._pairs.values())),
        ):
            if lost := [name for name in self._chosen(mod) if name not in paired]:
                names = ", ".join(map(printable, lost))
                findings.note(f"these outputs of the {which} model have no counterpart: {names}")
                if self._wanted is None or not self._pairs:
                    title = findings.titles[which == "first"]
                    findings.problems.append(
                        f"{title} lacks {counted(len(lost), 'output')} of the other model: {names}"
                    )

    def _a_follows(self, pairing: Pairing) -> bool:
        return pairing.follower.trace.mod is self._a.mod and self._a.mod is not self._b.mod

    def _chosen(self, mod: Module) -> list[str]:
        """`outputs=` narrows a model that has those names. One that was imported with it has no others."""
        chosen = [name for one in self._wanted or () if (name := mod.aliases.get(one, one)) in mod.output_names]
        return chosen or list(mod.output_names)

    def _arithmetic(self, name: str, other: str) -> Arithmetic:
        return max(self._a.arithmetic[name], self._b.arithmetic[other], key=FINEST_FIRST.index)

    def _layout(self, name: str, other: str, source: Array, target: Array) -> Layout | None:
        regroups = source.shape == target.shape or may_regroup(self._a.mod, name, self._b.mod, other)
        return output_layout(source, target, any_order=self._any_order, regroups=regroups)

    def _arranged(self, name: str, other: str, actual: Array, expected: Array) -> Array:
        layout = self._layout(name, other, actual, expected)
        return actual if layout is None else layout.apply(actual)
