"""What a comparison has found so far, over any number of samples, and the verdict that follows from it."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from span.analysis.quantization import FINEST_FIRST, Arithmetic
from span.debug.compare.ranking import Ranking, WorstSamples
from span.debug.compare.report import Comparison, Coverage, OutputRow, Row, Status
from span.debug.judge.outputs import OutputTally
from span.debug.judge.requirements import Requirement
from span.debug.measures import decibels
from span.errors import UsageError, counted
from span.module import Module
from span.support.quoting import printable

_SEVERITY = {"equal": 0, "rounding": 0, "affected": 1, "fault": 2}


class Findings:
    """`problems` are mismatches that belong to no layer and no output, and `doubts` are reasons not to say "ok"."""

    def __init__(
        self,
        mods: Sequence[Module],
        titles: tuple[str, str],
        requirements: Sequence[Requirement],
        tolerance: float | None,
    ) -> None:
        self.mods = mods
        self.titles = titles
        self.tolerance = tolerance
        self.samples = 0
        self.tallies: dict[tuple[str, str], OutputTally] = {}
        self.problems: list[str] = []
        self.doubts: list[str] = []
        self.has_inner_evidence = False
        self.nodes: tuple[set[Hashable], set[Hashable]] = set(), set()
        self.paired: tuple[set[Hashable], set[Hashable]] = set(), set()
        self.rows: dict[Hashable, Row] = {}
        self.worst = WorstSamples()
        self._order: dict[Hashable, int] = {}
        self._notes: dict[str, None] = {}
        self._requirements = requirements
        for requirement in requirements:
            if requirement.output and not any(_output_name(mod, requirement.output) for mod in mods):
                names = ", ".join(map(repr, mods[0].outputs))
                raise UsageError(f"a requirement names the output {requirement.output!r}, but the outputs are {names}")

    @property
    def has_fault(self) -> bool:
        return any(row.verdict == "fault" for row in self.rows.values())

    def place_of(self, key: Hashable) -> int:
        """Where a row comes in the first model's run."""
        return self._order[key]

    def note(self, *notes: str) -> None:
        self._notes.update(dict.fromkeys(filter(None, notes)))

    def add_rows(self, rows: Iterable[tuple[Hashable, int, Row]]) -> None:
        """The rows of one sample, each with its key and its place in the first model's run.

        Of rows with one key, the first fault counts, or else the last: a node's result, in a loop's last iteration.
        """
        latest: dict[Hashable, tuple[int, Row]] = {}
        for key, place, row in rows:
            severity = _SEVERITY[latest[key][1].verdict] if key in latest else -1
            if severity < _SEVERITY["fault"] and _SEVERITY[row.verdict] >= severity:
                latest[key] = place, row
        for key, (place, row) in latest.items():
            earlier = self.rows.get(key)
            if earlier is None or (earlier.verdict != "fault" and _badness(row) > _badness(earlier)):
                self.rows[key], self._order[key] = replace(row, sample=self.samples), place

    def report(self) -> Comparison:
        outputs = [self._output_row(names, tally) for names, tally in self.tallies.items()]
        self._check_requirements_apply()
        rows = [self.rows[key] for key in sorted(self.rows, key=self._order.__getitem__)]
        required = {names: one for names, one in self.tallies.items() if self._requirements_of(names, one)}
        ranking = Ranking(self.mods[0], rows, self.worst, required or self.tallies)
        rows = [replace(row, _effect=ranking) for row in rows]
        precision: Arithmetic = max(
            (one.arithmetic for one in self.tallies.values()), key=FINEST_FIRST.index, default="float32"
        )
        status, summary = self._verdict(rows, outputs, precision)
        ours, theirs = (
            Coverage(len(paired & nodes), len(nodes)) for paired, nodes in zip(self.paired, self.nodes, strict=True)
        )
        metrics = {name: tally.metrics for (name, _), tally in self.tallies.items()}
        other = self.mods[1] if self.mods[1:] else None
        return Comparison(
            rows, outputs, ours, theirs if other else None, precision, list(self._notes), self.mods[0],
            status, summary, self.titles, self.samples, metrics, other,
        )  # fmt: skip

    def _requirements_of(self, names: tuple[str, str], tally: OutputTally) -> list[Requirement]:
        def applies(requirement: Requirement) -> bool:
            if requirement.output is None:
                return requirement.metric in tally.metrics
            return any(
                _output_name(mod, requirement.output) == name for mod, name in zip(self.mods, names, strict=False)
            )

        return list(filter(applies, self._requirements))

    def _check_requirements_apply(self) -> None:
        """One that nothing was held to would pass in silence."""
        measured = {names: tally for names, tally in self.tallies.items() if tally.shapes is None and tally.size}
        met = {
            one
            for names, tally in measured.items()
            for one in self._requirements_of(names, tally)
            if one.metric in tally.metrics
        }
        for requirement in self._requirements:
            if requirement not in met:
                subject = f"the output {printable(requirement.output)}" if requirement.output else "any output"
                self.doubts.append(f"the requirement {requirement} could not be checked on {subject}")

    def _output_row(self, names: tuple[str, str], tally: OutputTally) -> OutputRow:
        found, metrics = tally.errors, tally.metrics
        shortfall = tally.shortfall
        if (required := self._requirements_of(names, tally)) and tally.shapes is None:
            missed = [one for one in required if one.metric in metrics and not one.holds(metrics[one.metric])]
            shortfall = "; ".join(f"{one.metric} is {metrics[one.metric]:.4g}, not {one}" for one in missed) or None
        if math.isinf(found.max_abs) and tally.shapes is None and (required or shortfall is not None):
            shortfall = shortfall or "only one side has NaN or Inf"
        figures = found.max_abs, found.relative, found.cosine, decibels(found.rms)
        return OutputRow(*names, tally.size, shortfall is None, *figures, shortfall or "")

    def _verdict(self, rows: Sequence[Row], outputs: Sequence[OutputRow], precision: str) -> tuple[Status, str]:
        first, second = self.titles
        outputs_match = all(row.matches for row in outputs)
        if faults := sum(row.verdict == "fault" for row in rows):
            unseen = (
                ", though the outputs match on these inputs" if outputs_match and outputs and not self.problems else ""
            )
            return "mismatch", f"{first} and {second} diverge in {counted(faults, 'place')}{unseen}"
        if self.problems:
            return "mismatch", self.problems[0]
        if not outputs_match:
            return "mismatch", self._why_outputs_differ(rows, precision)
        if doubt := next(iter(self.doubts), None) or self._lack_of_evidence():
            return "inconclusive", doubt
        return "ok", f"{first} matches {second}" + (f", at {precision} precision" if precision != "float32" else "")

    def _why_outputs_differ(self, rows: Sequence[Row], precision: str) -> str:
        both = " and ".join(self.titles)
        if not rows:
            return f"the outputs of {both} differ, and no inner tensors could be paired"
        if self._requirements:
            return f"the outputs of {both} do not meet the requirements; no layer is at fault"
        cause = "quantisation error" if precision == "quantised" else "rounding"
        return f"{cause} builds up until the outputs of {both} differ; no layer is at fault"

    def _lack_of_evidence(self) -> str | None:
        tallies = {name: tally for (name, _), tally in self.tallies.items() if tally.size}
        if not tallies:
            return f"{' and '.join(self.titles)} have no output with elements to compare"
        if lost := [name for name, tally in tallies.items() if not tally.has_numbers]:
            return f"the output {printable(lost[0])} is all NaN on both sides, which proves nothing"
        if not self.has_inner_evidence and not any(tally.varies for tally in tallies.values()):
            return "the outputs are constant, and no inner tensor that varies was compared; give other inputs"
        return None


def _badness(row: Row) -> tuple[int, float, float]:
    return _SEVERITY[row.verdict], row.added_error, row.relative_error


def _output_name(mod: Module, name: str) -> str | None:
    return next((one for one in (name, mod.aliases.get(name)) if one in mod.output_names), None)
