"""A twin's roundings, as sites of its float model.

The twin is cut wherever it meets the float model. A piece that loses bits, as a layer with rounded weights does, stands
in for the float model's own nodes between the same two cuts. A tensor that the twin holds as integers is rounded where
the float model makes it. With every site the float model is the twin again, and with none it is itself.
"""

from collections import defaultdict
from collections.abc import Sequence

from span.analysis.nodes import fixed_exprs
from span.analysis.quantization import Encoding
from span.debug.effects.dataflow import passes_on, readers_of, reads_shape
from span.debug.effects.holders import Holders
from span.debug.effects.meetings import Crossing, Meeting, Meetings, crossing_of
from span.debug.effects.pieces import Piece, Rounding, TwinSite
from span.debug.effects.simulation import Cause
from span.debug.tracing.steps import CONVERSIONS
from span.debug.tracing.widening import is_narrow
from span.errors import TypeCheckError
from span.ir.dtypes import is_float
from span.ir.expr import Constant, Expr, Function, Var
from span.ir.types import TensorType
from span.ir.visit import local_exprs, walk


def twin_sites(meetings: Meetings, *, holds: bool = True) -> list[TwinSite]:
    cutter = _Cutter(meetings, holds)
    for meeting in meetings.found:
        cutter.cut(meeting)
    Holders(meetings.source, {crossing.source for crossing in cutter.cuts.values()}).assign(cutter.sites)
    return cutter.sites


class _Cutter:
    """`cuts` holds the twin's expressions whose values the float model can supply."""

    def __init__(self, meetings: Meetings, holds: bool) -> None:
        self.sites: list[TwinSite] = []
        self._meetings, self._holds = meetings, holds
        sources, twins = local_exprs(meetings.source.main), local_exprs(meetings.twin.main)
        self._places = {expr: place for place, expr in enumerate(sources) if isinstance(expr.type, TensorType)}
        self._twins = {expr for expr in twins if isinstance(expr.type, TensorType)}
        self._fixed = fixed_exprs(twins)
        self._readers = readers_of(twins)
        self._roots = {expr: meeting.root for meeting in meetings.found for expr in meeting.twin}
        self._aliases: dict[Expr, list[Expr]] = defaultdict(list)
        self._copies: dict[Expr, Expr] = {}
        self._rounded: dict[Expr, Encoding] = {}
        self.cuts = self._inputs()

    def cut(self, meeting: Meeting) -> None:
        source = next((expr for expr in meeting.source if expr in self._places), None)
        for twin in (expr for expr in meeting.twin if expr in self._twins):
            if source is None or not (is_float(source.dtype) or isinstance(twin, Var)):
                continue
            crossing = self._converted(meeting, twin) or crossing_of(meeting, source, twin)
            if crossing and (is_float(twin.dtype) or crossing.encoding or isinstance(twin, Var)):
                self._cut(meeting, crossing)
                # The rest only hand the same value on.
                meeting = meeting._replace(rounds=False, differs=False)

    def _inputs(self) -> dict[Expr, Crossing]:
        """Those with no elements, as an empty cache has, were not paired. State that only the twin has is fixed."""
        source, twin = self._meetings.source, self._meetings.twin
        params = {param.name: param for param in source.main.params}
        found: dict[Expr, Crossing] = {}
        for param in twin.main.params:
            other = params.get(self._meetings.inputs.get(param.name, param.name))
            if other is not None and _are_alike(other, param):
                found[param] = Crossing(other, param)
            elif param.name in twin.state and (initial := twin.state[param.name].initial) is not None:
                self._copies[param] = Constant(initial)
        return found

    def _converted(self, meeting: Meeting, twin: Expr) -> Crossing | None:
        """A conversion holds what its operand does. By values alone it might be taken for an equal tensor before."""
        operand = twin.operands[0] if twin.label in CONVERSIONS else None
        if operand is None or operand not in self.cuts or self._roots.get(operand) != meeting.root:
            return None
        return self.cuts[operand]._replace(twin=twin, encoding=None if is_float(twin.dtype) else meeting.encoding)

    def _cut(self, meeting: Meeting, crossing: Crossing) -> None:
        source, twin, encoding = crossing.source, crossing.twin, crossing.encoding
        parts = [twin] if isinstance(twin, Var) else self._since_cuts(crossing, elements_only=True)
        rounding = {expr for expr in parts if expr in self._meetings.rounded_results}
        varying = [expr for expr in parts if expr not in self._fixed]
        if rounding and self._serves_some_readers(source, varying):
            return
        if meeting.rounds and encoding and self._add_rounding(source, twin, encoding):
            rounding.discard(twin)
        causes = self._causes(parts, rounds=bool(rounding))
        if (causes or meeting.differs) and not isinstance(twin, Var):
            self._add_piece(crossing, varying, causes)
        self.cuts[twin] = crossing
        self._aliases[source].append(twin)

    def _causes(self, parts: Sequence[Expr], *, rounds: bool) -> set[Cause]:
        causes: set[Cause] = {"activations"} if rounds else set()
        if any(expr in self._meetings.rounded_weights for expr in parts):
            causes.add("weights")
        return causes

    def _add_rounding(self, source: Expr, twin: Expr, encoding: Encoding) -> bool:
        """Whether the twin's integers are now a site of their own. Quantisers repeat an encoding after each move."""
        if not encoding.is_per_tensor or not is_float(source.dtype):
            return False
        if not (source in self._rounded and self._rounded[source].same_as(encoding)):
            self.sites.append(Rounding(source, encoding, [twin]))
        self._rounded[source] = encoding
        return True

    def _serves_some_readers(self, source: Expr, parts: Sequence[Expr]) -> bool:
        """Whether these only round a tensor that is also read as it is. That is left to their readers' pieces."""
        if not all(map(passes_on, parts)):
            return False
        return any(expr.label == "dynamic_fake_quantize" for expr in parts) or any(
            self._roots.get(reader) != self._roots.get(alias) or not passes_on(reader)
            for alias in self._aliases[source]
            for reader in self._readers[alias]
            if source not in self._rounded and not is_narrow(alias.dtype)
        )

    def _is_cut(self, expr: Expr, before: Crossing) -> bool:
        if expr is before.twin or expr not in self.cuts:
            return False
        return self._places.get(self.cuts[expr].source, 0) <= self._places[before.source]

    def _since_cuts(self, crossing: Crossing, *, elements_only: bool) -> list[Expr]:
        def enter(expr: Expr) -> bool:
            if elements_only:
                return not self._is_cut(expr, crossing) and not reads_shape(expr)
            return not self._is_cut(expr, crossing) and not isinstance(expr, Function) and expr not in self._copies

        return walk([crossing.twin], enter)

    def _add_piece(self, crossing: Crossing, parts: Sequence[Expr], causes: set[Cause]) -> None:
        """Its expressions are copied without their spans, so that a mixed module can give them the float model's."""
        exprs = self._since_cuts(crossing, elements_only=False)
        if any(isinstance(expr, Var) for expr in exprs):
            return
        params: dict[Expr, Var] = {}
        made: dict[Expr, Expr] = {}

        def copy_of(expr: Expr) -> Expr:
            if expr not in made and self._is_cut(expr, crossing):
                cut = self.cuts[expr]
                param = params.setdefault(
                    cut.source, Var(f"value{len(params)}", cut.source.type, known=cut.source.known)
                )
                made[expr] = cut.to_twin(param) if isinstance(expr.type, TensorType) else param
            return made.get(expr) or self._copies.get(expr, expr)

        try:
            for expr in exprs:
                copies = self._copies if expr in self._fixed else made
                copies[expr] = expr.with_operands(list(map(copy_of, expr.operands)), None)
            body = crossing.to_source(made[crossing.twin])
        except TypeCheckError:
            # The two models' types disagree here. The piece is left out, as one that was never paired is.
            return
        function = Function(params.values(), body)
        piece = Piece(crossing.source, list(params), function, parts, causes, self._holds)
        piece.quantised_reads = self._quantised_reads(parts)
        self.sites.append(piece)

    def _quantised_reads(self, parts: Sequence[Expr]) -> list[Expr]:
        """Integers are no cut if they resemble nothing, as when a mask has stretched their range."""
        reads = (expr.operands[0] for expr in parts if expr.label == "quantize" and expr.operands[0] in self.cuts)
        return [self.cuts[x].source for x in reads if all(reader.label == "quantize" for reader in self._readers[x])]


def _are_alike(a: Expr, b: Expr) -> bool:
    if isinstance(a.type, TensorType) and isinstance(b.type, TensorType):
        return a.rank == b.rank and is_float(a.dtype) == is_float(b.dtype)
    return type(a.type) is type(b.type)
