"""A twin's roundings, as sites of its float model.

The twin is cut wherever it meets the float model. A piece that loses bits, as a layer with rounded weights does, stands
in for the float model's own nodes between the same two cuts. A tensor that the twin holds as integers is rounded where
the float model makes it. With every site the float model is the twin again, and with none it is itself.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from span import ops
from span.analysis.nodes import fixed_exprs, node_of
from span.analysis.quantization import Encoding, encodings
from span.debug.effects.gaps import gap, inner
from span.debug.effects.meetings import Crossing, Meeting, Meetings, crossing_of, decoded, encoded
from span.debug.effects.simulation import Cause, Nodes, Simulation, Site, operands_of
from span.debug.judge.layers import clipping
from span.debug.ranges import Range, range_of
from span.debug.tracing.lockstep import exact_run
from span.debug.tracing.tracer import ExactTracer
from span.debug.tracing.widening import is_narrow
from span.errors import TypeCheckError
from span.ir.dtypes import FLOAT32, convert, integer_range, is_float
from span.ir.expr import Call, Constant, Expr, Function, Tuple, TupleGetItem, Var
from span.ir.types import TensorType
from span.ir.values import Value
from span.ir.visit import local_exprs, walk
from span.module import Module

_CONVERSIONS = frozenset({"cast", "quantize", "dequantize"})
# A quantiser drops these where its range does their work, and then rounds in the name of the layer before.
_FOLDED_INTO_RANGES = frozenset({"relu", "clip"})


class TwinSite(Site):
    """`function` is what it computes. `parts` are the twin's expressions that it stands for, its result last."""

    function: Function
    parts: Sequence[Expr]


class Rounding(TwinSite):
    """A tensor that the twin holds as integers."""

    def __init__(self, at: Expr, encoding: Encoding, parts: Sequence[Expr]) -> None:
        self.at, self.reads, self.parts = at, [at], parts
        self.encoding = encoding
        self._step = float(encoding.step(()))
        self._ends = [float(limit) for limit in encoding.limits(())]
        self.limits = self._ends[0] - self._step / 2, self._ends[1] + self._step / 2
        param = Var("value", at.type)
        self.function = Function([param], ops.cast(decoded(encoded(param, encoding), encoding), at.dtype))

    def apply(self, values: Sequence[Value], active: Container[Site]) -> Value:
        scale, zero_point = self.encoding.scale.reshape(()), self.encoding.zero_point.item()
        low, high = (bound - zero_point for bound in integer_range(self.encoding.dtype))
        steps = np.clip(np.rint(convert(values[0], FLOAT32) / scale), low, high)
        return convert(np.asarray(steps * scale), self.at.dtype)

    def ranges(self, cause: Cause, values: Range | None) -> str:
        held = f"held from {self._ends[0]:.3g} to {self._ends[1]:.3g}"
        return f"{super().ranges(cause, values)}, {held}" + (
            "" if cause == "clipping" else f" in steps of {self._step:.2g}"
        )


class Piece(TwinSite):
    """A part of the twin. `stands_for` holds the float model's expressions that it replaces."""

    def __init__(
        self,
        at: Expr,
        reads: Sequence[Expr],
        function: Function,
        parts: Sequence[Expr],
        causes: set[Cause],
        holds: bool,
    ) -> None:
        self.at, self.reads, self.function, self.parts = at, reads, function, parts
        self.stands_for: Sequence[Expr] = ()
        self._causes, self._holds = causes, holds
        self._clipped = ""
        self._inputs: Range | None = None
        if is_narrow(dtype := parts[-1].dtype):
            from ml_dtypes import finfo

            self.limits = -float(finfo(dtype).max), float(finfo(dtype).max)

    def apply(self, values: Sequence[Value], active: Container[Site]) -> Value:
        return self._simulation.run(values)

    def causes(self, values: Sequence[Value], exact: Value, result: Value) -> Mapping[Cause, float]:
        """Where it rounds its activations, it runs again without that, which leaves what the weights do."""
        whole = gap(result, exact)
        if "activations" not in self._causes or not (total := inner(whole, whole)):
            return dict.fromkeys(self._causes or ["activations"], 1.0)
        inputs = {param.name: value for param, value in zip(self.function.params, values, strict=True)}
        trace = ExactTracer(Module(self.function), ()).trace([inputs])
        if trace.failure is not None:
            return {"activations": 1.0}
        run, self._inputs = exact_run(trace), range_of(list(values))
        left = gap(convert(run.real(*trace.outputs[0].values()), exact.dtype), exact)
        weights = min(inner(left, left) / total, 1.0) if "weights" in self._causes else 0.0
        for step in (step for step in trace.steps if step.saturates and step.encoding):
            found = clipping(step, value := run.real(step))
            lost = gap(step.real(trace.value(step)), value)
            if found and 2 * found.rms**2 * inner(value, value) > inner(lost, lost):
                self._clipped = f"values from {value.min():.3g} to {value.max():.3g}, "
                self._clipped += f"held from {found.low:.3g} to {found.high:.3g}"
        return {"weights": weights, "clipping" if self._clipped else "activations": 1 - weights}

    def ranges(self, cause: Cause, values: Range | None) -> str:
        if cause == "clipping" and (self._clipped or self.limits):
            return self._clipped or f"{super().ranges(cause, values)}, beyond {self.parts[-1].dtype}"
        if cause == "activations" and self._inputs and not self.limits:
            return f"inputs from {self._inputs.low:.3g} to {self._inputs.high:.3g}"
        return self._weight_ranges() if cause == "weights" else super().ranges(cause, values)

    @cached_property
    def _simulation(self) -> Simulation:
        return Simulation(self.function, holds=self._holds)

    def _weight_ranges(self) -> str:
        own = set(self.stands_for)
        read = [operand for expr in own for operand in operands_of(expr) if operand not in own]
        below = walk(read, lambda expr: isinstance(expr, Constant) or _moves(expr))
        weights = [expr for expr in below if isinstance(expr, Constant) and is_float(expr.dtype)]
        found = range_of(max(weights, key=lambda weight: weight.data.size).data) if weights else None
        coded = encodings(Module(self.function))
        stored = [expr for expr in self._simulation.fixed if expr in coded and expr.dtype.itemsize <= 2]
        step = max((float(np.abs(coded[expr].scale).max()) for expr in stored), default=0.0)
        words = [f"weights from {found.low:.3g} to {found.high:.3g}" if found else "weights"]
        return ", ".join([*words, *([f"in steps of up to {step:.2g}"] if step else [])]) if found or step else ""


def twin_sites(meetings: Meetings, *, holds: bool = True) -> list[TwinSite]:
    cutter = _Cutter(meetings, holds)
    for meeting in meetings.found:
        cutter.cut(meeting)
    _Holders(meetings.source, {crossing.source for crossing in cutter.cuts.values()}).assign(cutter.sites)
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
        self._readers = _readers(twins)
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
        operand = twin.operands[0] if twin.label in _CONVERSIONS else None
        if operand is None or operand not in self.cuts or self._roots.get(operand) != meeting.root:
            return None
        return self.cuts[operand]._replace(twin=twin, encoding=None if is_float(twin.dtype) else meeting.encoding)

    def _cut(self, meeting: Meeting, crossing: Crossing) -> None:
        source, twin, encoding = crossing.source, crossing.twin, crossing.encoding
        parts = [twin] if isinstance(twin, Var) else self._since_cuts(crossing, elements_only=True)
        rounding = {expr for expr in parts if expr in self._meetings.rounded_results}
        only_converts = all(_passes_on(expr) for expr in parts if expr not in self._fixed)
        if only_converts and rounding and self._is_also_read_unrounded(source):
            # This rounding serves some readers only, and is left to their pieces.
            return
        if meeting.rounds and encoding and encoding.is_per_tensor and is_float(source.dtype):
            rounding.discard(twin)
            if not (source in self._rounded and self._rounded[source].same_as(encoding)):
                self.sites.append(Rounding(source, encoding, [twin]))
            self._rounded[source] = encoding
        causes: set[Cause] = {"activations"} if rounding else set()
        if any(expr in self._meetings.rounded_weights for expr in parts):
            causes.add("weights")
        if (causes or meeting.differs) and not isinstance(twin, Var):
            self._add_piece(crossing, [expr for expr in parts if expr not in self._fixed], causes)
        self.cuts[twin] = crossing
        self._aliases[source].append(twin)

    def _is_also_read_unrounded(self, source: Expr) -> bool:
        return any(
            self._roots.get(reader) != self._roots.get(alias) or not _passes_on(reader)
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
                return not self._is_cut(expr, crossing) and not _reads_shape(expr)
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
        self.sites.append(Piece(crossing.source, list(params), function, parts, causes, self._holds))


class _Holders:
    """Which nodes a quantiser has to leave alone for a site to go.

    A layer's weights go with the layer. A tensor is quantised for the sake of any quantised node that writes or reads
    it, so it goes only with all of them, and with the moves between them, which share its encoding.
    """

    def __init__(self, mod: Module, cuts: Container[Expr]) -> None:
        exprs = local_exprs(mod.main)
        self._cuts = cuts
        self._fixed = fixed_exprs(exprs)
        self._readers = _readers(exprs)
        self._layers: dict[Expr, Nodes] = {}
        self._rounded: set[Expr] = set()

    def assign(self, sites: Sequence[TwinSite]) -> None:
        self._rounded = {site.at for site in sites if isinstance(site, Rounding)}
        for piece in (site for site in sites if isinstance(site, Piece) and site.at not in site.reads):
            piece.stands_for = walk([piece.at], lambda expr, at=piece.at: expr is at or self._is_inner(expr))  # type: ignore[misc]
            if not all(map(_passes_on, piece.stands_for)):
                piece.nodes = _nodes(piece.stands_for)
                self._layers.update(dict.fromkeys(piece.stands_for, piece.nodes))
        for site in sites:
            site.nodes = site.nodes or self._around(site.at) or frozenset([node_of(site.at)])

    def _is_inner(self, expr: Expr) -> bool:
        is_data = not isinstance(expr, Function) and (not isinstance(expr.type, TensorType) or is_float(expr.dtype))
        return is_data and expr not in self._cuts and expr not in self._fixed

    def _around(self, tensor: Expr) -> Nodes:
        tensors, nodes = [tensor], set[Expr]()
        seen = {tensor}
        for expr in tensors:
            readers = self._readers[expr]
            nodes.update([expr, *readers])
            onward = [reader for reader in readers if _shares_encoding(reader) and _is_data_of(expr, reader)]
            if _shares_encoding(expr) or (expr.label in _FOLDED_INTO_RANGES and expr.operands[0] not in self._rounded):
                onward += [operand for operand in expr.operands if _is_data_of(operand, expr)]
            tensors += (fresh := [one for one in dict.fromkeys(onward) if one not in seen and one not in self._fixed])
            seen.update(fresh)
        return _nodes(nodes).union(*(self._layers.get(expr, ()) for expr in nodes))


def _nodes(exprs: Iterable[Expr]) -> Nodes:
    return frozenset(node_of(x) for x in exprs if not isinstance(x, Var | Tuple) and x.label != "after")


def _readers(exprs: Iterable[Expr]) -> dict[Expr, list[Expr]]:
    """Those that read each expression's elements."""
    readers = defaultdict(list)
    for expr in (expr for expr in exprs if not _reads_shape(expr)):
        for operand in expr.operands:
            readers[operand].append(expr)
    return readers


def _are_alike(a: Expr, b: Expr) -> bool:
    if isinstance(a.type, TensorType) and isinstance(b.type, TensorType):
        return a.rank == b.rank and is_float(a.dtype) == is_float(b.dtype)
    return type(a.type) is type(b.type)


def _reads_shape(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op.shape_value is not None


def _moves(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op.moves is not None


def _passes_on(expr: Expr) -> bool:
    return _moves(expr) or expr.label in _CONVERSIONS


def _shares_encoding(expr: Expr) -> bool:
    if isinstance(expr, TupleGetItem):
        return _moves(expr.tuple_value)
    return expr.label == "max_pool" or (isinstance(expr, Call) and expr.op.moves == "first")


def _is_data_of(operand: Expr, reader: Expr) -> bool:
    return operand is reader.operands[0]
