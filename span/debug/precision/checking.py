"""Searching on some samples, and holding the mixed module itself to the others."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from span.analysis.costs import observed_cost
from span.analysis.nodes import fixed_exprs, node_of
from span.backends.numpy.target import compile_function
from span.debug.calls import run_whole_calls
from span.debug.precision.coarsening import Coarsening, Reason
from span.debug.precision.quality import Examiner, Quality
from span.debug.precision.search import OutOfTimeError, Search, Trial
from span.ir.expr import Control, Expr
from span.ir.values import Value
from span.ir.visit import local_exprs, walk
from span.module import Module

_MOST_SEARCHED = 32
# After a failed check, the search is given this many more samples, and has to leave this much less error,
# or as much less as the samples held out were harder than all together.
_MOST_ADDED = 16
_MORE_CAUTION = 1.15
_MOST_ROUNDS = 6


class CheckedSearch:
    """Half of the samples are searched on. If the answer fails on the rest, half of those join the search, and so on.

    After `run`, `trial` is the answer and `mod` its module. `overall` is its quality on every sample and `unseen` on
    those still `held_out`; neither is known if the search was `stopped`.
    """

    def __init__(
        self, coarsening: Coarsening, examiner: Examiner, time_limit: float | None, show: Callable[[str], None]
    ) -> None:
        self._coarsening, self._examiner, self._show = coarsening, examiner, show
        deadline = time.monotonic() + (math.inf if time_limit is None else time_limit)
        self.search = Search(coarsening, examiner, flop_shares(coarsening.source, examiner.inputs(0)), deadline, show)
        count = len(examiner)
        self.search.samples = list(range(0, count, max(2, math.ceil(count / _MOST_SEARCHED))))
        self.held_out = sorted(set(range(count)) - set(self.search.samples))
        self.hazards: dict[Hashable, Reason] = {}
        self.overall: Quality | None = None
        self.unseen: Quality | None = None
        self.stopped = False

    def run(self) -> None:
        try:
            self._rounds()
        except (KeyboardInterrupt, OutOfTimeError):
            if (best := self.search.best) is None:
                raise
            self.trial: Trial = best
            self.mod: Module = self._coarsening.mixed(best.kept)
            self.overall, self.unseen, self.stopped = None, None, True

    def _rounds(self) -> None:
        """Hazards are no matter of degree, and so are looked for in every sample."""
        search = self.search
        self.hazards = self._coarsening.hazards(self._surveyed())
        if self.hazards:
            # Only for the trade, which starts with nothing kept.
            search.trial(())
            search.trials.clear()
        search.required = frozenset(self.hazards)
        for left in reversed(range(_MOST_ROUNDS)):
            self.trial = search.run()
            overall = self._check()
            if not self.trial.passes or not left or (overall.meets and (self.unseen is None or self.unseen.meets)):
                return
            self._widen(overall)

    def _surveyed(self) -> Iterator[Mapping[str, Value]]:
        for sample in range(len(self._examiner)):
            self._show(f"looking for overflows, sample {sample + 1} of {len(self._examiner)}")
            self._examiner.runs += 1
            yield self._examiner.inputs(sample)

    def _check(self) -> Quality:
        self._show(f"checking the choice on all {len(self._examiner)} samples")
        self.mod = self._coarsening.mixed(self.trial.kept)
        sets = [range(len(self._examiner)), *([self.held_out] if self.held_out else [])]
        self.overall, *others = self._examiner.measure(compile_function(self.mod.main), *sets, in_full=True)
        self.unseen = others[0] if others else None
        return self.overall

    def _widen(self, overall: Quality) -> None:
        """Which samples stay held out does not depend on how they did, or passing on them would prove less."""
        search, harder = self.search, 1.0
        if self.unseen is not None and not self.unseen.meets:
            self.held_out = self.held_out[1::2]
            harder = self.unseen.excess / overall.excess if 0 < overall.excess < math.inf else 1.0
        spent = set(overall.by_sample).difference(self.held_out, search.samples)
        search.samples = search.samples + sorted(spent, key=lambda sample: -overall.by_sample[sample])[:_MOST_ADDED]
        search.caution = max(search.caution * _MORE_CAUTION, harder if math.isfinite(harder) else 1.0)


def flop_shares(mod: Module, inputs: Mapping[str, Value]) -> dict[Hashable, float]:
    """Each node's part of one run's arithmetic. A branch or a loop has that of all that is in it."""
    fixed = fixed_exprs(mod.exprs())
    flops: dict[Expr, int] = defaultdict(int)

    def observe(expr: Expr, operands: Sequence[Value], value: Value, seconds: float) -> None:
        flops[expr] += 0 if expr in fixed else observed_cost(expr, operands, value).flops

    run_whole_calls(mod, inputs, observe)
    shares: dict[Hashable, float] = defaultdict(float)
    total = sum(flops.values()) or 1
    for expr, count in flops.items():
        shares[node_of(expr)] += count / total
    for control in (expr for expr in local_exprs(mod.main) if isinstance(expr, Control)):
        inner = (expr for expr in walk(control.functions) if node_of(expr) != node_of(control))
        shares[node_of(control)] += sum(flops.get(expr, 0) for expr in inner) / total
    return shares
