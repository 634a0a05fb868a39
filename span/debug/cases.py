"""The calls that two models are compared on, and what those calls left untried."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from span.data.generation import other_inputs, sizes_of
from span.data.given import Given
from span.data.preprocessing import Preprocessing
from span.debug.pairing.inputs import Arrangement, Feeds
from span.debug.tracing.tracer import Tracer
from span.decoding.calls import Carrier
from span.errors import InputError
from span.ir.dims import symbols_in
from span.ir.dtypes import Array, is_float, is_integer
from span.ir.expr import Constant, Expr, If
from span.ir.types import TensorType
from span.ir.values import Value
from span.module import Module
from span.support.quoting import printable

# The first call starts from the initial state, the second from a state that the model made, and the third shows what
# was made from that.
CALLS_WITH_STATE = 3

_MOST_SIZES = 6
_MOST_VARIATIONS = 40
_MOST_LISTED = 5
_COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})


class Case(NamedTuple):
    """Calls in a row, from the initial state. `purpose` says how they differ from the first case."""

    calls: Sequence[Feeds]
    purpose: str = ""


class Inspect(Protocol):
    def __call__(self, case: Case) -> bool:
        """Compare the models on a case. False if neither runs on it, which is then no sample."""


class Exercise:
    """Keeps track of the sizes, arms and calls that were tried."""

    def __init__(self, mods: Sequence[Module]) -> None:
        self._mods = mods
        self.arms: set[tuple[Expr, bool]] = set()
        self._sizes: list[dict[str, set[object]]] = [defaultdict(set) for _ in mods]
        self._calls = 0

    def note(self, case: Case) -> None:
        self._calls = max(self._calls, len(case.calls))
        for mod, sizes, inputs in zip(self._mods, self._sizes, case.calls[0].both, strict=False):
            for symbol, size in sizes_of(mod, inputs).items():
                if len(sizes[symbol]) < 2:
                    sizes[symbol].add(size)

    def untaken_arms(self) -> list[tuple[Expr, bool]]:
        """Of the branches that were reached."""
        return sorted({(branch, not taken) for branch, taken in self.arms} - self.arms, key=lambda arm: arm[0].serial)

    def untried(self) -> list[str]:
        fixed = {
            symbol: next(iter(tried))
            for sizes in self._sizes[::-1]
            for symbol, tried in sizes.items()
            if len(tried) < 2
        }
        gaps = [f"sizes other than {described_sizes(fixed)}"] if fixed else []
        for branch, taken in self.untaken_arms():
            gaps.append(
                f"the {'then' if taken else 'else'} arm of {branch.span.describe() if branch.span else 'a branch'}"
            )
        if self._calls == 1 and any(mod.state for mod in self._mods):
            gaps.append("any call after the first, which would read the state that the model keeps")
        gaps = list(dict.fromkeys(gaps))
        rest = [f"{len(gaps) - _MOST_LISTED} more"] if gaps[_MOST_LISTED:] else []
        return [f"not exercised: {gap}" for gap in (*gaps[:_MOST_LISTED], *rest)]


def described_sizes(sizes: Mapping[str, object]) -> str:
    return ", ".join(f"{printable(symbol)} = {size}" for symbol, size in sorted(sizes.items()))


def try_made_up_cases(
    arrangement: Arrangement, feeds_for: Callable[[int], Feeds], seed: int, exercise: Exercise, inspect: Inspect
) -> None:
    """The first sizes, then other sizes, then inputs that take the arms which those did not."""
    count = CALLS_WITH_STATE if arrangement.a.state or arrangement.b.state else 1
    calls = [feeds_for(seed + call) for call in range(count)]
    inspect(Case(calls))
    for case in itertools.islice(_at_other_sizes(arrangement, calls[0], seed), _MOST_SIZES):
        if inspect(case._replace(calls=list(case.calls) * count)):
            break
    tracers = Tracer(arrangement.a), Tracer(arrangement.b)
    for case in itertools.islice(_variations(arrangement, calls[0], feeds_for, seed), _MOST_VARIATIONS):
        if not (untaken := set(exercise.untaken_arms())):
            return
        traces = (tracer.trace([inputs]) for tracer, inputs in zip(tracers, case.calls[0].both, strict=False))
        if any(not untaken.isdisjoint(trace.arms) for trace in traces):
            inspect(case)


def cases_in_a_row(
    arrangement: Arrangement, samples: Iterable[Given], preprocessing: Preprocessing | None, seed: int, steps: int
) -> Iterator[Case]:
    """For each sample, so many calls in which each model gets its own outputs back. What is not given varies."""
    ours, theirs = Carrier(arrangement.a), Carrier(arrangement.b)
    if not theirs.fed and not arrangement.b.state:
        ours.require_memory()
    for given in samples:
        made = [arrangement.feeds(given, preprocessing, seed + number) for number in range(steps)]
        calls_a = list(ours.calls([feeds.a for feeds in made]))
        # Where only the first model's names tell its state, the second is given that.
        carried = [arrangement.for_b({name: inputs[name] for name in ours.fed}) for inputs in calls_a]
        calls_b = theirs.calls([{**feeds.b, **held} for feeds, held in zip(made, carried, strict=True)])
        notes = (*made[0].notes, ours.note or theirs.note)
        yield Case([Feeds(a, b, notes) for a, b in zip(calls_a, calls_b, strict=True)])


def _at_other_sizes(arrangement: Arrangement, first: Feeds, seed: int) -> Iterator[Case]:
    """They are made for the model that has fewer dynamic sizes, so that the other can take them."""
    from_b = _dynamic_sizes(arrangement.b) < _dynamic_sizes(arrangement.a)
    maker = arrangement.b if from_b else arrangement.a
    for values in other_inputs(maker, first.b if from_b else first.a, seed=seed):
        try:
            both = (arrangement.for_a(values), values) if from_b else (values, arrangement.for_b(values))
            yield Case([arrangement.checked(*both)], described_sizes(sizes_of(maker, values)))
        except InputError:
            continue  # The other model fixes one of these sizes, and a later choice leaves it alone.


def _dynamic_sizes(mod: Module) -> int:
    tensors = (type_ for type_ in mod.inputs.values() if isinstance(type_, TensorType))
    return sum(bool(symbols_in(dim)) for type_ in tensors for dim in type_.shape)


def _variations(arrangement: Arrangement, first: Feeds, feeds_for: Callable[[int], Feeds], seed: int) -> Iterator[Case]:
    """One input changed at a time, the smallest first, as those are the switches. Then other random values."""
    thresholds = _thresholds(arrangement.a)
    tensors = [(name, value) for name, value in first.a.items() if isinstance(value, np.ndarray)]
    changes = [
        [(name, changed) for changed in _changed(value, thresholds)]
        for name, value in sorted(tensors, key=lambda entry: entry[1].size)
    ]
    for name, changed in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*changes))):
        values: dict[str, Value] = {**first.a, name: np.asarray(changed).astype(first.a[name].dtype)}
        yield Case([arrangement.checked(values, arrangement.for_b(values))], f"other values of {printable(name)}")
    for other in itertools.count(seed + CALLS_WITH_STATE):
        yield Case([feeds_for(other)], f"seed {other}")


def _changed(value: Array, thresholds: Sequence[float]) -> Iterator[Array]:
    """Each sign, then on and to each side of what the model compares with, then far larger and far smaller."""
    if value.dtype == bool:
        yield from (~value, np.zeros_like(value), np.ones_like(value))
    elif is_integer(value.dtype):
        yield from (np.full_like(value, level) for level in (0, 1))
        yield from (np.full(value.shape, int(level) + offset) for level in thresholds for offset in (0, 1, -1))
    elif is_float(value.dtype):
        size = np.abs(value.astype(np.float32))
        yield from (size, -size)
        yield from (level + side * size for level in thresholds for side in (1, -1) if level)
        yield from (size * factor for factor in (100, -100, 0.01, 0))


def _thresholds(mod: Module) -> list[float]:
    """The scalars that the conditions of the module's branches may depend on."""
    if not any(isinstance(expr, If) for expr in mod.exprs()):
        return []
    compared = (operand for expr in mod.exprs() if expr.label in _COMPARISONS for operand in expr.operands)
    scalars = (
        one.data for one in compared if isinstance(one, Constant) and one.data.size == 1 and one.dtype.kind in "iuf"
    )
    return list(dict.fromkeys(float(scalar.item()) for scalar in scalars if np.isfinite(scalar).all()))
