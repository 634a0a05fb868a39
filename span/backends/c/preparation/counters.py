"""Running a loop's counters ahead of time, to learn how many rounds it takes and what each of them indexes."""

from collections.abc import Mapping, Sequence

import numpy as np

from span.ir.dtypes import Array
from span.ir.expr import Call, Expr, Function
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
    counters, nexts = _counters(cond, body, watched), body.body.operands
    firsts = {at: concrete(args[at]) for at in counters}
    params: dict[Expr, int] = {function.params[at]: at for at in counters for function in (cond, body)}
    roots = [*watched, *(nexts[at] for at in counters)]
    is_runnable = all(step in params or _is_runnable(step) for step in _steps([cond.body, *roots]))
    if not is_runnable or any(first is None for first in firsts.values()):
        return None
    test, rest = _Program([cond.body], params), _Program(roots, params)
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


def _counters(cond: Function, body: Function, watched: Sequence[Expr]) -> list[int]:
    """The positions of the carried values on which the condition and `watched` depend, in this round or a later one."""
    nexts = body.body.operands
    counters: list[int] = []
    while True:
        steps = set(_steps([cond.body, *watched, *(nexts[at] for at in counters)]))
        needed = [at for at in range(len(nexts)) if {cond.params[at], body.params[at]} & steps]
        if needed == counters:
            return counters
        counters = needed


def _steps(roots: Sequence[Expr]) -> list[Expr]:
    """What has to be computed for `roots`, operands first."""
    return walk(roots, lambda expr: concrete(expr) is None)


def _is_runnable(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op.pure and expr.op.kernel is not None and is_small(expr.type)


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
