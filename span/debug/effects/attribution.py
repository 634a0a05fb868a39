"""Sharing the outputs' error among the sites that made it.

Taking each site away in turn would cost a run for each. Instead the model runs once exactly and once with its
roundings, noting the error that each site adds. The error of the outputs is then carried backwards, as in training,
which tells for every element of every tensor how far an error there moves the outputs the wrong way. The product of the
two is a site's share, and the shares add up to the whole. So one sample costs about five runs, however many sites
there are. A share is what goes with the site as long as errors are unrelated; for the largest, that can be measured.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from span.backends.timing import arguments_of
from span.debug.effects.gaps import Gap, gap, inner, is_real, real
from span.debug.effects.simulation import Cause, Simulation, Site, named_outputs
from span.debug.effects.tape import Tape
from span.debug.judge.padding import Padding
from span.debug.ranges import Range, range_of
from span.errors import ExecutionError
from span.ir.dtypes import Array
from span.ir.values import Value
from span.module import Module

# From an output's rounded and exact values: a weight for each element's error, whose weighted sum is the loss.
Loss: TypeAlias = Callable[[Array, Array], Array]

# Shares that add up to this many times the whole come of a mask's stand-in for infinity, and are scaled back.
_MOST_EXCESS = 4


@dataclass
class Effect:
    """What one site did, over the samples. `loss` holds `clipped`, and `parts` divide the rest."""

    loss: float = 0.0
    clipped: float = 0.0
    parts: Mapping[Cause, float] = field(default_factory=dict)
    values: Range | None = None

    @property
    def by_cause(self) -> dict[Cause, float]:
        losses = {cause: (self.loss - self.clipped) * part for cause, part in self.parts.items()}
        return {**losses, "clipping": losses.get("clipping", 0) + self.clipped}


def squared_error(weight: float) -> Loss:
    return lambda actual, expected: (actual - expected) * np.float32(weight)


class Attribution:
    """The `effects` of the `active` sites on the outputs that have `losses`, of which `total` is the sum.

    Without `explains`, no time is spent on telling a site's weights from its activations.
    """

    def __init__(
        self,
        mod: Module,
        simulation: Simulation,
        active: Collection[Site],
        losses: Mapping[str, Loss],
        *,
        explains: bool = True,
    ) -> None:
        self.total = 0.0
        self.effects: dict[Site, Effect] = defaultdict(Effect)
        self._mod, self._simulation, self._active, self._losses = mod, simulation, active, losses
        self._explains = explains
        self._corrections: dict[Hashable, float] = defaultdict(float)

    def add(
        self, inputs: Mapping[str, Value], groups: Mapping[Hashable, Sequence[Site]] = {}, measured: int = 0
    ) -> None:
        """Count a sample. So many of the `groups`, those with the largest shares, are also `measured` by a run."""
        tape, arguments = Tape(self._simulation, self._active), arguments_of(self._mod, inputs)
        tape.record(arguments, arguments, self._observe)
        padding = Padding(self._mod, inputs)
        exact, rounded = tape.results
        seed = self._seed(rounded, exact, padding)
        total = inner(seed, gap(rounded, exact))
        shares = self._shares(tape, seed, total)
        self.total += total
        estimates = {key: sum(shares.get(site, 0) for site in sites) for key, sites in groups.items()}
        for key in sorted(filter(estimates.get, estimates), key=lambda key: -abs(estimates[key]))[:measured]:
            try:
                result = tape.without(groups[key])
            except ExecutionError:
                # The other sites' errors do not fit the sizes of this run, so the estimate stands.
                continue
            self._corrections[key] += total - inner(self._seed(result, exact, padding), gap(result, exact))
            self._corrections[key] -= estimates[key]

    def share(self, key: Hashable, sites: Sequence[Site]) -> float:
        """The part of the total that goes with a group of sites."""
        loss = sum(self.effects[site].loss for site in sites) + self._corrections.get(key, 0)
        return loss / self.total if self.total and math.isfinite(loss / self.total) else 0.0

    def explanation(self, sites: Sequence[Site]) -> tuple[Cause, str]:
        """The main cause of what these sites did, and the ranges behind it."""
        losses: Counter[Cause] = Counter()
        for site in sites:
            losses.update(self.effects[site].by_cause)
        sign = -1 if sum(losses.values()) < 0 else 1
        cause = max(losses, key=lambda cause: sign * losses[cause])
        site = max(sites, key=lambda site: sign * self.effects[site].by_cause.get(cause, -sign * math.inf))
        return cause, site.ranges(cause, self.effects[site].values)

    def _seed(self, result: Value, exact: Value, padding: Padding) -> Gap:
        outputs, right = named_outputs(self._mod, result), named_outputs(self._mod, exact)
        seeds: dict[int, Gap] = {}
        for at, (name, expected) in enumerate(right.items()):
            actual = outputs[name]
            if name in self._losses and is_real(expected) and np.shape(actual) == expected.shape:
                weights = np.nan_to_num(self._losses[name](real(actual), real(expected)), nan=0, posinf=0, neginf=0)
                keeps = padding.of_output(self._mod.outputs[name], expected.shape)
                seeds[at] = np.asarray(weights if keeps is None else weights * keeps, real(expected).dtype)
            elif name in self._losses and isinstance(expected, list):
                seeds[at] = gap(actual, expected)
        return seeds if isinstance(exact, tuple) else seeds.get(0)

    def _shares(self, tape: Tape, seed: Gap, total: float) -> dict[Site, float]:
        shares, clipped = {}, {}
        for expr, cotangent in tape.backward(seed):
            for site in self._simulation.sites_at.get(expr, ()):
                if site in self._active:
                    shares[site] = inner(cotangent, tape.errors[site])
                    clipped[site] = inner(cotangent, self._cut_off(tape, site))
        found = abs(sum(shares.values()))
        factor = total / sum(map(abs, shares.values())) if found > _MOST_EXCESS * abs(total) else 1.0
        for site in shares:
            shares[site] *= factor
            self.effects[site].loss += shares[site]
            self.effects[site].clipped += clipped[site] * factor
        return shares

    def _cut_off(self, tape: Tape, site: Site) -> Gap:
        """A site's error at the elements that lay beyond its limits."""
        values, error = self.effects[site].values, tape.errors[site]
        if site.limits is None or values is None or not isinstance(error, np.ndarray):
            return None
        low, high = site.limits
        if low <= values.low and values.high <= high:
            return None
        before = real(tape.before(site))
        return error * ((before < low) | (before > high))

    def _observe(self, site: Site, reads: Sequence[Value], before: Value, after: Value) -> None:
        effect = self.effects[site]
        if not effect.parts:
            effect.parts = site.causes(reads, before, after) if self._explains else {"activations": 1.0}
        if (found := range_of(before)) is not None:
            known = effect.values or found
            effect.values = Range(min(known.low, found.low), max(known.high, found.high))
