"""The run that the other one is held to, indexed so that a value of it is found fast."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable

from span.debug.judge.noise import ROUNDOFF
from span.debug.measures import errors, is_informative, norm
from span.debug.tracing.lockstep import exact_run
from span.debug.tracing.steps import PERMUTATIONS, Step
from span.debug.tracing.trace import Trace
from span.ir.dtypes import Array

# How many steps a look-up visits at most, which keeps pairing linear. A fused layer spans far fewer.
REACH = 64
_NEIGHBOURS = 8
# What summing a tensor's squares in another order does to its norm.
_SAME_NORM = 1e-4


class Reference:
    """A trace's values in exact arithmetic. Steps that hold the same elements, in any order, have one `root`."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.run = exact_run(trace)
        self.norms: dict[Step, float] = {}
        self._roots: dict[Step, Step] = {}
        self._members: dict[Step, list[Step]] = defaultdict(list)
        self._computed: dict[tuple[object, ...], Step] = {}
        self._repeats: dict[Step, list[Step]] = defaultdict(list)
        self._informative: dict[Step, bool] = {}
        self._by_size: dict[int, list[tuple[float, int]]] = defaultdict(list)
        self._by_node: dict[str, list[Step]] = defaultdict(list)
        for step in trace.steps:
            if step.is_comparable:
                self._index(step)
        for entries in self._by_size.values():
            entries.sort()

    def value(self, step: Step) -> Array:
        value: Array = self.run.real(step)
        return value

    def root(self, step: Step) -> Step:
        return self._roots.get(step, step)

    def members(self, step: Step) -> list[Step]:
        """The steps that hold the same elements as this one."""
        return self._members[self.root(step)]

    def is_informative(self, step: Step) -> bool:
        if (root := self.root(step)) not in self._informative:
            self._informative[root] = is_informative(self.value(root))
        return self._informative[root]

    def onward(self, anchors: Iterable[Step], is_paired: Callable[[Step], bool]) -> list[Step]:
        """The anchors' own values, then the unpaired steps that follow from them, the nearest first."""
        roots = {self.root(anchor) for anchor in anchors}
        reached = sorted(roots, key=lambda root: -root.index)
        reached += [repeat for root in reached for repeat in self._repeats.get(root, [])[:_NEIGHBOURS]]
        seen = set(reached)
        for step in reached:
            for user in step.users[:REACH]:
                follows = user.varies and (self.root(user) in roots or not is_paired(user))
                if follows and user not in seen and len(reached) < REACH:
                    seen.add(user)
                    reached.append(user)
        return reached

    def near(self, size: int, wanted: float) -> list[Step]:
        """The roots of this size whose norms are nearest."""
        entries = self._by_size.get(size, [])
        middle = bisect.bisect_left(entries, (wanted, 0))
        return [self.trace.steps[index] for _, index in entries[max(middle - _NEIGHBOURS, 0) : middle + _NEIGHBOURS]]

    def namesakes(self, step: Step) -> list[Step]:
        """The results of the source nodes that a step of the other model remembers."""
        origins = step.expr.span.origins[:_NEIGHBOURS] if step.expr.span and step.is_result else ()
        return [found for origin in origins for found in self._by_node.get(origin.node, ())[:2]]

    def _index(self, step: Step) -> None:
        source = step.operands[0] if step.operands else None
        if source in self.norms and step.label in PERMUTATIONS:
            assert source is not None
            self.norms[step], self._roots[step] = self.norms[source], self.root(source)
        else:
            self.norms[step] = norm(value := self.value(step))
            # Converters merge equal computations, so one that is repeated holds the same value as the first.
            first = self._computed.setdefault((step.label, self.norms[step], *map(self.root, step.sources)), step)
            earlier = [*step.sources, first] if first is not step and step.sources and not step.moves else step.sources
            self._roots[step] = next((self.root(one) for one in earlier if self._holds(one, step, value)), step)
            if first is not step and self._roots[step] is self.root(first):
                self._repeats[self.root(first)].append(step)
        if len(members := self.members(step)) < REACH:
            members.append(step)
        if self.root(step) is step:
            self._by_size[step.size].append((self.norms[step], step.index))
        for origin in step.expr.span.origins[:_NEIGHBOURS] if step.expr.span and step.is_result else ():
            self._by_node[origin.node].append(step)

    def _holds(self, source: Step, step: Step, value: Array) -> bool:
        """Whether the step only passes the source's elements on, as a move, a conversion or adding zero does."""
        if source not in self.norms or source.size != step.size or not (self.norms[step] or step.rearranges):
            return False
        if abs(self.norms[source] - self.norms[step]) > _SAME_NORM * self.norms[step]:
            return False
        return step.rearranges or (
            source.shape == step.shape and errors(value, self.value(source)).relative <= 8 * ROUNDOFF
        )


def shared_provenance(a: Step, b: Step) -> int:
    """What two models' spans say of two steps: 2 for one node, 1 for one module and line, else 0."""
    ours, theirs = a.expr.span, b.expr.span
    if ours is None or theirs is None:
        return 0
    if not {origin.node for origin in ours.origins}.isdisjoint(origin.node for origin in theirs.origins):
        return 2
    place = ours.scope, ours.location
    return int(any(place) and place == (theirs.scope, theirs.location))
