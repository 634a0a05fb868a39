"""The NaN and Inf that a runtime makes, where the file itself means numbers."""

from collections.abc import Hashable, Mapping
from typing import Any

from span.analysis.nodes import node_of
from span.debug.compare.comparison import compare
from span.debug.numerics.report import Finding, Trouble
from span.debug.ranges import Range, range_of
from span.errors import RefusalError, counted
from span.formats import source_of
from span.ir.expr import Expr, Tuple
from span.ir.values import Value
from span.module import Module
from span.runtimes.failures import reported
from span.runtimes.table import On, runtime_name, start_session
from span.support.quoting import printable


class RuntimeWatcher:
    """Runs a module's own file on one sample after another, and looks at its outputs. `notes` gather meanwhile."""

    def __init__(self, mod: Module, on: On, options: Mapping[str, Any]) -> None:
        self.notes: dict[str, None] = {}
        self.failure = ""
        self._mod, self._on, self._options = mod, on, options
        self._session: Any = None
        self._places: dict[tuple[str, Trouble], Expr] = {}

    def run(self, inputs: Mapping[str, Value], meant: Mapping[str, Value]) -> dict[Hashable, Finding]:
        """`meant` are the outputs by the file's meaning. After a `failure`, the runtime is not asked again."""
        if self.failure:
            return {}
        try:
            if self._session is None or self._mod.state:
                source = source_of(self._mod)
                self._session = reported(runtime_name(self._on), lambda: start_session(self._on, source, self._options))
            recording = self._session(inputs)
        except RefusalError as refusal:
            self.failure = refusal.message
            return {}
        self.notes |= dict.fromkeys([f"the file also ran on {recording.runner}", *recording.notes])
        findings: dict[Hashable, Finding] = {}
        for name, value in recording.outputs.items():
            theirs, ours = _counts(found := range_of(value)), _counts(range_of(meant[name]))
            if sum(theirs.values()) < sum(ours.values()):
                self.notes[
                    f"{recording.runner} hides a NaN or an Inf: it has numbers for them in {printable(name)}"
                ] = None
            for trouble in (one for one in theirs if theirs[one] > ours[one]):
                assert found is not None
                amount = counted(theirs[trouble], "NaN" if trouble == "nan" else "Inf")
                message = f"on {recording.runner}, {printable(name)} has {amount}, where the file means {ours[trouble]}"
                expr = self._place(name, trouble, inputs)
                findings.setdefault((node_of(expr), trouble), Finding(trouble, expr.span, message, found, (), expr))
        return findings

    def _place(self, output: str, trouble: Trouble, inputs: Mapping[str, Value]) -> Expr:
        """Where the runtime first departs from the file, or else the output itself."""
        if (output, trouble) not in self._places:
            row = compare(self._mod, inputs=inputs, on=self._on, on_options=self._options).first_divergence
            body = self._mod.main.body
            result = body.fields[list(self._mod.outputs).index(output)] if isinstance(body, Tuple) else body
            self._places[output, trouble] = row.expr if row and row.expr else result
        return self._places[output, trouble]


def _counts(found: Range | None) -> dict[Trouble, int]:
    return {"nan": found.nans if found else 0, "inf": found.infs if found else 0}
