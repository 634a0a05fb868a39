"""How much of the outputs' error goes with each row. Nothing is run until that is asked."""

import copy
import math
from collections import defaultdict
from collections.abc import Container, Hashable, Mapping, Sequence
from functools import cached_property

import numpy as np

from span.analysis.nodes import node_of
from span.analysis.quantization import encodings
from span.boundary.store import Store
from span.debug.compare.report import NO_EFFECT, Row, RowEffect
from span.debug.effects.attribution import Attribution, squared_error
from span.debug.effects.gaps import is_real, real, shifted
from span.debug.effects.meetings import Meetings
from span.debug.effects.simulation import Simulation, Site, weight_bytes
from span.debug.effects.twin_sites import twin_sites
from span.debug.judge.outputs import OutputTally
from span.debug.measures import norm
from span.ir.expr import Call, Control, Expr
from span.ir.types import TensorType
from span.ir.values import Value
from span.module import Module
from span.support.collector import collector_paused
from span.support.progress import progress

_MOST_SAMPLES = 16
# A run's time follows the model's weights, and the runs for a ranking may read this many bytes of them, once each.
_BUDGET = 2 << 30
_MEASURED = 4
_SAMPLES_IN_MEMORY = 1 << 18
# Stand-in noise is scaled to this share of a tensor: well above float32's own, and small enough to act linearly.
_LOUDEST_NOISE = 1e-3


class WorstSamples:
    """The samples in which the outputs erred most, as they hold most of the error. `meetings` are the latest."""

    def __init__(self) -> None:
        self.meetings: Meetings | None = None
        self._errors: list[float] = []
        self._names: list[list[str]] = []
        self._values = Store(_SAMPLES_IN_MEMORY)
        self._so_far = 0.0

    def offer(self, inputs: Mapping[str, Value], tallies: Sequence[OutputTally]) -> None:
        """`inputs` are those of the finer model, in the call that the tallies have just counted."""
        total = sum(tally.errors.noise**2 for tally in tallies)
        error, self._so_far = (0.0 if total == self._so_far else total - self._so_far), total
        most = _MOST_SAMPLES if any(tally.arithmetic != "float32" for tally in tallies) else 1
        if len(self._errors) < most:
            self._errors.append(-math.inf)
            self._names.append([])
        slot = self._errors.index(min(self._errors))
        if error > self._errors[slot]:
            self._errors[slot], self._names[slot] = error, list(inputs)
            for name, value in inputs.items():
                self._values[slot, name] = copy.copy(value)

    def worst(self, count: int) -> list[dict[str, Value]]:
        slots = sorted(range(len(self._errors)), key=lambda slot: -self._errors[slot])[:count]
        return [{name: self._values[slot, name] for name in self._names[slot]} for slot in slots]


class Ranking:
    """Gives the effect of each of `rows`. `tallies` go by the pairs of names of the outputs that count."""

    def __init__(
        self, mod: Module, rows: Sequence[Row], samples: WorstSamples, tallies: Mapping[tuple[str, str], OutputTally]
    ) -> None:
        self._rows = [row for row in rows if row.added_error and row.verdict != "affected"]
        self._samples, self._tallies = samples, tallies
        self._mod = samples.meetings.source if samples.meetings else mod
        self._twin_first = self._mod is not mod

    def __call__(self, row: Row) -> RowEffect:
        return self._effects.get((row.expr, row.other_expr), NO_EFFECT)

    @cached_property
    def _effects(self) -> dict[Hashable, RowEffect]:
        if not self._rows:
            return {}
        with progress("ranking the layers"), np.errstate(all="ignore"), collector_paused():
            samples = self._samples.worst(max(_BUDGET // (weight_bytes(self._mod) + 1), 1))
            holds = len(samples) > 1
            sites, groups = self._twin_sites(holds) if self._samples.meetings else self._noise_sites()
            losses = {names[self._twin_first]: squared_error(_weight(one)) for names, one in self._tallies.items()}
            attribution = Attribution(self._mod, Simulation(self._mod.main, sites, holds=holds), set(sites), losses)
            for inputs in samples:
                attribution.add(inputs, groups, _MEASURED)
            found: dict[Hashable, RowEffect] = {}
            is_coarse = self._samples.meetings and any(one.arithmetic != "float32" for one in self._tallies.values())
            for rows, its in groups.items():
                assert isinstance(rows, tuple)
                words = attribution.explanation(its) if is_coarse else ("", "")
                for row, part in self._parts(rows):
                    found[row.expr, row.other_expr] = RowEffect(attribution.share(rows, its) * part, *words)
            return found

    def _parts(self, numbers: Sequence[int]) -> list[tuple[Row, float]]:
        """The layers inside one branch or loop share its effect by the error that each adds."""
        sizes = [min(self._rows[number].added_error, 1.0) ** 2 for number in numbers]
        return [(self._rows[number], size / sum(sizes)) for number, size in zip(numbers, sizes, strict=True)]

    def _twin_sites(self, holds: bool) -> tuple[Sequence[Site], dict[Hashable, list[Site]]]:
        """All the sites, and those of each group of rows, which go by their numbers."""
        assert self._samples.meetings is not None
        by_node: dict[Hashable, list[int]] = defaultdict(list)
        by_source: dict[Hashable, list[int]] = defaultdict(list)
        for number, row in enumerate(self._rows):
            source, twin = (row.other_expr, row.expr) if self._twin_first else (row.expr, row.other_expr)
            if source is not None and twin is not None:
                by_node[node_of(twin)].append(number)
                by_source[node_of(source)].append(number)
        sites = twin_sites(self._samples.meetings, holds=holds)
        groups: dict[Hashable, list[Site]] = defaultdict(list)
        for site in sites:
            nodes = [node for node in dict.fromkeys(map(node_of, site.parts)) if node in by_node]
            nodes = nodes if any(isinstance(part, Control) for part in site.parts) else nodes[-1:]
            numbers = [number for node in nodes for number in by_node[node]] or by_source.get(node_of(site.at))
            if len(nodes) == 1 and numbers:
                # A packed product has a row for each of the layers that it stands for.
                numbers = [number for number in numbers if number in by_source.get(node_of(site.at), ())] or numbers
            if numbers:
                groups[tuple(numbers)].append(site)
        return sites, groups

    def _noise_sites(self) -> tuple[Sequence[Site], dict[Hashable, list[Site]]]:
        """A runtime's own errors are not kept, so random ones of the same sizes stand in for them."""
        steady = set(Simulation(self._mod.main).exprs)
        levels = [min(row.added_error, 1.0) for row in self._rows]
        factor = 1.0 if encodings(self._mod) else max(_LOUDEST_NOISE / max(levels), 1.0)
        groups: dict[Hashable, list[Site]] = {
            (number,): [_Noise(row.expr, level * factor, number)]
            for number, (row, level) in enumerate(zip(self._rows, levels, strict=True))
            if isinstance(row.expr, Call) and row.expr in steady and isinstance(row.expr.type, TensorType)
        }
        return [site for sites in groups.values() for site in sites], groups


class _Noise(Site):
    def __init__(self, at: Expr, level: float, seed: int) -> None:
        self.at, self.reads = at, [at]
        self._level = level
        self._generator = np.random.default_rng(seed)

    def apply(self, values: Sequence[Value], active: Container[Site]) -> Value:
        (value,) = values
        if not is_real(value):
            return value
        size = self._level * norm(real(value)) / math.sqrt(value.size)
        return shifted(value, np.asarray(self._generator.standard_normal(value.shape, np.float32) * size))


def _weight(tally: OutputTally) -> float:
    """Makes an output's error a share of its own size, so that a small output counts as much as a large one."""
    found = tally.errors
    return (found.rms / found.noise) ** 2 if 0 < found.rms < math.inf else 1.0
