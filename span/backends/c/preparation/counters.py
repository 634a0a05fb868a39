"""Running a loop's counters ahead of time, to learn how many rounds it takes and what each of them indexes."""

from collections.abc import Mapping, Sequence

import numpy as np

from span.ir.dtypes import Array
from span.ir.expr import Call, Expr, Function, Tuple
from span.ir.known import concrete, is_small
from span.ir.visit import walk

# A round takes some microseconds, and the loop may never end.
_MOST_ROUNDS = 1 << 20


def run_counters(
    cond: Function, body: Function, args: Sequence[Expr], watched: Sequence[Expr] = ()
) -> list[list[Array]] | None:
    """For each round, the values of the `watched` expressions of the body.

    None unless they and the condition follow from constants, through small carried values alone.
    """
    assert isinstance(body.body, Tuple)
    nexts = dict(enumerate(body.body.fields))
    # The positions of the carried values on which all that depends, and those on which these do.
    counters: set[int] = set()
    while True:
        steps = _steps([cond.body, *watched, *(nexts[at] for at in counters)])
        needed = {at for at in nexts for function in (cond, body) if function.params[at] in steps}
        if needed == counters:
            break
        counters = needed
    firsts = {at: concrete(args[at]) for at in counters}
    params: dict[Expr, int] = {function.params[at]: at for at in counters for function in (cond, body)}
    if any(first is None for first in firsts.values()) or not all(s in params or _is_runnable(s) for s in steps):
        return None
    test, rest = _Program([cond.body], params), _Program([*watched, *(nexts[at] for at in firsts)], params)
    values = {at: np.asarray(first) for at, first in firsts.items()}
    rounds: list[list[Array]] = []
    try:
        while len(rounds) <= _MOST_ROUNDS and test.run(values)[0]:
            results = rest.run(values)
            rounds.append(results[: len(watched)])
            values = dict(zip(values, results[len(watched) :], strict=True))
    except (ArithmeticError, IndexError, ValueError):
        # It fails when it is run, and so has no number of rounds.
        return None
    return rounds if len(rounds) <= _MOST_ROUNDS else None


def _steps(roots: Sequence[Expr]) -> list[Expr]:
    """What has to be computed for `roots`, operands first."""
    return walk(roots, lambda expr: concrete(expr) is None)


def _is_runnable(expr: Expr) -> bool:
    if not isinstance(expr, Call) or not expr.op.pure or not is_small(expr.type):
        return False
    return expr.op.kernel is not None


class _Program:
    """`roots` as a function of the counters. `params` give the position of each parameter among those."""

    def __init__(self, roots: Sequence[Expr], params: Mapping[Expr, int]) -> None:
        steps = _steps(roots)
        self._roots = roots
        self._params = params
        self._calls = [(step, step.op.evaluator(step)) for step in steps if isinstance(step, Call)]
        leaves = [*roots, *(operand for step in steps for operand in step.operands)]
        self._values = {leaf: known for leaf in leaves if (known := concrete(leaf)) is not None}

    def run(self, counters: Mapping[int, Array]) -> list[Array]:
        values = self._values
        values.update({param: counters[at] for param, at in self._params.items()})
        with np.errstate(all="ignore"):
            for call, kernel in self._calls:
                values[call] = kernel(*(values[arg] for arg in call.args))
        return [values[root] for root in self._roots]
