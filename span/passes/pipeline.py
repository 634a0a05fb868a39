"""Running the passes until none has anything left to do."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from span.ir.expr import Call, Control
from span.module import Module, require_module, verify_span
from span.passes.common_subexpressions import merge_common_subexpressions
from span.passes.composites import recognize_composites
from span.passes.constant_folding import fold_constants
from span.passes.dead_code import remove_dead_code
from span.passes.layer_folding import fold_into_layers
from span.passes.simplification import simplify
from span.passes.transposes import cancel_transposes
from span.support.collector import collector_paused

Pass: TypeAlias = Callable[[Module], Module]

# Merging comes before folding, so that a weight that is prepared twice is stored once.
PASSES: tuple[Pass, ...] = (
    remove_dead_code,
    merge_common_subexpressions,
    fold_constants,
    simplify,
    recognize_composites,
    cancel_transposes,
    fold_into_layers,
)
# Real models settle in two or three rounds; this stops passes that undo each other.
_MOST_ROUNDS = 20


@dataclass(frozen=True)
class Change:
    """What one run of a pass did: for each op, the number of calls after it less the number before."""

    name: str
    ops: dict[str, int]


@collector_paused()
def optimize(
    mod: Module, passes: Sequence[Pass] = PASSES, *, report: Callable[[Change], object] | None = None
) -> Module:
    """A simpler module with the same inputs and outputs, in which `find` still answers for every node.

    `passes` are repeated until none changes anything. `report` is called for each change.
    """
    require_module(mod)
    tagged = all(expr.span is not None for expr in mod.exprs())
    result, idle = mod.replace(), 0
    for apply in itertools.islice(itertools.cycle(passes), _MOST_ROUNDS * len(passes)):
        before, result = result, apply(result)
        idle = idle + 1 if result is before else 0
        if idle == len(passes):
            break
        if not idle and tagged:
            verify_span(result)
        if not idle and report:
            counts = count_ops(result)
            counts.subtract(count_ops(before))
            report(Change(getattr(apply, "__name__", repr(apply)), {op: n for op, n in sorted(counts.items()) if n}))
    return result


def count_ops(mod: Module) -> Counter[str]:
    """How many calls of each op, and how many branches and loops, the module holds."""
    return Counter(expr.label for expr in mod.exprs() if isinstance(expr, Call | Control))
