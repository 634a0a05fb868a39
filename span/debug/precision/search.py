"""The search for the cheapest nodes to keep.

One attribution gives every site's share of the outputs' error, for about five runs of each sample. The shares put the
sites in order of gain for cost, and predict how far along that order the requirements are met. A trial, which is one
run of each sample, tests the prediction, and a few more find the least that is enough. Small shares cannot be told
apart beneath a large one, so once nine tenths of the error are gone, what is left is attributed afresh. Last, moves
that later ones have made needless are dropped. So the runs grow with the logarithm of the number of layers, and with
the decibels to gain.
"""

import itertools
import math
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from span.debug.effects.attribution import Attribution
from span.debug.effects.simulation import Nodes, Site
from span.debug.precision.coarsening import Coarsening
from span.debug.precision.planning import Move, plan
from span.debug.precision.quality import Examiner, Quality
from span.errors import counted

_MOST_ATTRIBUTED = 6
_RUNS_PER_ATTRIBUTION = 5
# The part of an attribution's error below which its shares are not trusted.
_RESOLUTION = 0.1
# A prediction aims a little past the goal, as falling short costs another trial.
_OVERSHOOT = 0.9
# No trial is spent on saving less than this part of the cost.
_NEAR_ENOUGH = 0.02
_MOST_DROPS = 3
# A move is large if it has this part of the whole cost.
_LARGE = 1 / 3
# Each kept node brings casts and a line of the report, so all of them together weigh this share of the FLOPs.
_NODES_WEIGHT = 0.03


class Trial(NamedTuple):
    kept: Nodes
    moves: tuple[Move, ...]
    quality: Quality
    passes: bool


class OutOfTimeError(Exception):
    pass


class Search:
    """`shares` are the nodes' parts of the FLOPs. `attributions` holds the one in which each site had its say.

    `trials` are those on the present samples, and `history` has the earlier ones too.
    The caller may add to the `samples` and to the `required` nodes, and raise the `caution`, between calls of `run`.
    """

    def __init__(
        self,
        coarsening: Coarsening,
        examiner: Examiner,
        shares: Mapping[Hashable, float],
        deadline: float,
        show: Callable[[str], None],
    ) -> None:
        self._coarsening, self._examiner, self._shares = coarsening, examiner, shares
        self._deadline, self._show = deadline, show
        self.samples: list[int] = []
        self.required: Nodes = frozenset()
        self.caution = 1.0
        self.trials: dict[Nodes, Trial] = {}
        self.history: dict[Nodes, Trial] = {}
        self.attributions: dict[Site, Attribution] = {}
        self._earlier: Trial | None = None

    @property
    def best(self) -> Trial | None:
        """The cheapest trial that passed, or else the one that came nearest."""

        def rank(trial: Trial) -> tuple[bool, float]:
            return not trial.passes, self._cost(trial.kept) if trial.passes else trial.quality.excess

        return min(self.trials.values(), key=rank, default=self._earlier)

    def run(self) -> Trial:
        """Go on from the last answer, if there was one. The result passes, unless nothing is left to keep."""
        self._earlier, self.trials = self.best, {}
        trial = self.trial(self._earlier.moves if self._earlier else ())
        while not trial.passes and (active := self._coarsening.simulation.active(trial.kept)):
            trial = self._advance(trial, self._planned(trial, active))
        return self._pruned(self._around_dearest(trial)) if trial.passes else trial

    def trial(self, moves: Sequence[Move]) -> Trial:
        kept = self.required.union(*(move.nodes for move in moves))
        if kept not in self.trials:
            self._step(f"trial {len(self.trials) + 1}, with {self.share(kept):.1%} of the FLOPs kept")
            simulation = self._coarsening.simulation
            active = simulation.active(kept)
            (quality,) = self._examiner.measure(lambda arguments: simulation.run(arguments, active), self.samples)
            # Nothing was fitted to the samples until a move is made, so no margin is needed.
            passes = quality.meets and quality.excess * (quality.margin if moves else 1) * self.caution <= 1
            self.history[kept] = self.trials[kept] = Trial(
                kept, tuple(moves), quality, passes or (quality.meets and not active)
            )
        return self.trials[kept]._replace(moves=tuple(moves))

    def share(self, nodes: Iterable[Hashable]) -> float:
        return min(math.fsum(self._shares.get(node, 0.0) for node in nodes), 1.0)

    def _cost(self, nodes: Iterable[Hashable]) -> float:
        return math.fsum(self._shares.get(node, 0.0) + _NODES_WEIGHT / len(self._shares) for node in nodes)

    def _step(self, doing: str) -> None:
        best = self.best
        if best is not None and time.monotonic() > self._deadline:
            raise OutOfTimeError
        self._show(doing + (f"; {self.share(best.kept):.1%} is enough so far" if best and best.passes else ""))

    def _left(self, trial: Trial) -> float:
        """The part of a trial's error that may stay."""
        return _OVERSHOOT / max(trial.quality.excess * trial.quality.margin * self.caution, 1.0)

    def _planned(self, trial: Trial, active: frozenset[Site]) -> list[Move]:
        coarsening, quality = self._coarsening, trial.quality
        attribution = Attribution(coarsening.source, coarsening.simulation, active, self._examiner.losses(quality))
        for site in active.intersection(self.attributions):
            # Whether a site's error is its weights' does not depend on the others, and costs runs of it to find.
            attribution.effects[site].parts = self.attributions[site].effects[site].parts
        worst = sorted(self.samples, key=lambda sample: -quality.by_sample[sample])[:_MOST_ATTRIBUTED]
        for number, sample in enumerate(worst):
            self._step(
                f"sharing the error among {counted(len(active), 'rounding')}, sample {number + 1} of {len(worst)}"
            )
            attribution.add(self._examiner.inputs(sample))
            self._examiner.runs += _RUNS_PER_ATTRIBUTION
        sites = [site for site in coarsening.simulation.sites if site in active]
        self.attributions.update(dict.fromkeys(sites, attribution))
        losses = [max(attribution.effects[site].loss, 0.0) for site in sites]
        total = sum(losses)
        # An output whose very shape is wrong gives no direction, and then the cheapest nodes go first.
        shares = [loss / total for loss in losses] if 0 < total < math.inf else [1 / len(sites)] * len(sites)
        return plan(dict(zip(sites, shares, strict=True)), trial.kept, self._cost, 1 - self._left(trial))

    def _advance(self, start: Trial, moves: Sequence[Move]) -> Trial:
        """Along the moves to the first trial that passes, or to where their order is no longer trusted."""
        left = [1 - gain for gain in itertools.accumulate((move.gain for move in moves), initial=0.0)]
        count, trial = 0, start
        while count < len(moves) and left[count] > _RESOLUTION:
            goal = max(left[count] * self._left(trial), _RESOLUTION)
            further = next((at for at in range(count + 1, len(moves)) if left[at] <= goal), len(moves))
            trial = self.trial([*start.moves, *moves[:further]])
            if trial.passes:
                return self._bisected(lambda at: [*start.moves, *moves[:at]], count, further)
            count = further
        return trial

    def _bisected(self, moves_to: Callable[[int], Sequence[Move]], failing: int, passing: int) -> Trial:
        """The first count between the two with which the moves pass."""

        def cost(count: int) -> float:
            return self._cost(self.required.union(*(move.nodes for move in moves_to(count))))

        while passing - failing > 1 and cost(passing) - cost(failing) > _NEAR_ENOUGH * cost(passing):
            middle = (failing + passing) // 2
            failing, passing = (failing, middle) if self.trial(moves_to(middle)).passes else (middle, passing)
        return self.trial(moves_to(passing))

    def _around_dearest(self, trial: Trial) -> Trial:
        """A large layer is put off until nothing else is enough. Once it is kept, much that came before is needless."""
        dearest = max(trial.moves, key=lambda move: self._cost(move.nodes), default=None)
        if dearest is None or self._cost(dearest.nodes) < _LARGE * self._cost(trial.kept):
            return trial
        others = [move for move in trial.moves if move is not dearest]
        return self._bisected(lambda at: [*others[:at], dearest], 0, len(others))

    def _pruned(self, trial: Trial) -> Trial:
        """Without the dearest moves that gained little, and then without as many of the slightest as can go."""
        moves = list(trial.moves)
        dear = [move for move in moves[:-1] if self._cost(move.nodes) > _NEAR_ENOUGH * self._cost(trial.kept)]
        for move in sorted(dear, key=lambda move: move.gain / self._cost(move.nodes))[:_MOST_DROPS]:
            if self.trial(fewer := [other for other in moves if other is not move]).passes:
                moves = fewer
        moves.sort(key=lambda move: -move.gain)
        slight = sum(move.gain < _NEAR_ENOUGH * moves[0].gain for move in moves)
        for count in dict.fromkeys([slight, slight // 2]) if slight else ():
            if (fewer_still := self.trial(moves[: len(moves) - count])).passes:
                return fewer_still
        return self.trial(moves)
