"""Branches and loops of a source model, with its state and checks threaded through them.

The functions given here convert the source's inner nodes. They may be called more than once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from importers.common.builder import AlwaysFails, Builder, Effects, InvalidOperands
from span import ops
from span.errors import ConversionError, InvalidModelError, SpanError, TypeCheckError
from span.ir.expr import Expr, Tuple, next_serial, pack, unpack
from span.ir.known import concrete
from span.ir.types import join
from span.ops.control import as_condition, make_if

_T = TypeVar("_T")
# Splits two arms' values into the expressions to choose between, and a function that rebuilds
# one value from the chosen ones.
Align: TypeAlias = Callable[[Any, Any], tuple[Sequence[Expr], Sequence[Expr], Callable[[list[Expr]], Any]]]

# Keeping the wrong one of two arms that differ in rank can make a later node fail in any of these ways.
RETRIED = (TypeCheckError, ConversionError)
# These say that an arm cannot run at the given shapes. Any other error is a fault, and is reported.
_REFUSALS = (TypeCheckError, AlwaysFails, InvalidOperands)
_MOST_RETRIES = 64
_DEEPEST = 64
# A loop whose types widen converts its body again, so the work can double with each level of nesting.
_SHALLOW = 8
_MOST_BODIES = 20_000


@dataclass
class _Arm(Generic[_T]):
    value: _T
    effects: Effects


def _as_lists(then: Sequence[Expr], otherwise: Sequence[Expr]) -> Any:
    if len(then) != len(otherwise):
        raise ConversionError(f"one branch has {len(then)} results, and the other {len(otherwise)}")
    return then, otherwise, list


def branch(
    builder: Builder, condition: Expr, then: Callable[[], _T], otherwise: Callable[[], _T], align: Align = _as_lists
) -> _T:
    """The value of one arm or the other; by default each gives a list of expressions.

    If the condition is known, only its arm is converted. An arm in which the model raises, or that
    cannot be typed, is left out behind a run-time check, and so is one of two arms whose results differ in rank.
    """
    condition = as_condition(condition)
    if (known := concrete(condition)) is not None:
        return then() if known else otherwise()
    since = next_serial()
    first, second = _try_arm(builder, then), _try_arm(builder, otherwise)
    if isinstance(first, SpanError):
        if isinstance(second, SpanError):
            raise first
        return _omit(builder, condition, "then", first.summary, kept=second)
    if isinstance(second, SpanError):
        return _omit(builder, condition, "else", second.summary, kept=first)

    then_values, else_values, rebuild = align(first.value, second.value)
    written = [n for n in builder.state if first.effects.state.get(n) is not second.effects.state.get(n)]
    then_values = [*then_values, *_state_after(builder, first, written)]
    else_values = [*else_values, *_state_after(builder, second, written)]
    try:
        join(Tuple(then_values).type, Tuple(else_values).type)
    except TypeCheckError as error:
        message = (
            f"only the other branch was imported, because {error}; import with this input's shape to take this one"
        )
        if _choose(builder):
            return _omit(builder, condition, "then", message, kept=second)
        return _omit(builder, condition, "else", message, kept=first)

    result = make_if(condition, first.effects.guard(pack(then_values)), second.effects.guard(pack(else_values)), since)
    if first.effects.checks or second.effects.checks:
        builder.effects.checks.append(result)
        builder.also_emitted(result)
    values: list[Expr] = [result] if len(then_values) == 1 else unpack(result)
    count = len(values) - len(written)
    builder.effects.state = dict(first.effects.state)
    for name, value in zip(written, values[count:], strict=True):
        builder.write_state(name, value)
    chosen: _T = rebuild(values[:count])
    return chosen


def switch(builder: Builder, index: Expr, arms: Sequence[Callable[[], _T]], align: Align = _as_lists) -> _T:
    """The value of the arm at `index`, or of the last if there is none. Halving keeps many arms shallow."""

    def choose(among: range) -> _T:
        if len(among) == 1:
            return arms[among[0]]()
        lower, upper = among[: len(among) // 2], among[len(among) // 2 :]
        takes_lower = ops.less(index, upper[0])
        if upper[-1] == len(arms) - 1:
            takes_lower = ops.logical_and(ops.greater_equal(index, 0), takes_lower)
        return branch(builder, takes_lower, lambda: choose(lower), lambda: choose(upper), align)

    return choose(range(len(arms)))


def _state_after(builder: Builder, arm: _Arm[Any], names: Sequence[str]) -> list[Expr]:
    return [arm.effects.state.get(name) or builder.state[name][0] for name in names]


def loop(
    builder: Builder, condition: Callable[..., Expr], body: Callable[..., Sequence[Expr]], initial: Sequence[Expr]
) -> list[Expr]:
    """As `ops.while_loop`; the state that the body writes is carried too."""
    count = len(initial)
    carried: list[str] = []
    checked = False

    def inside(convert: Callable[..., _T], values: Sequence[Expr]) -> _Arm[_T]:
        state = builder.effects.state | dict(zip(carried, values[count:], strict=True))
        arm = _isolated(builder, lambda: convert(*values[:count]), state)
        if written := [n for n, value in arm.effects.state.items() if n not in carried and value is not state.get(n)]:
            raise _WritesState(written)
        return arm

    def test(*values: Expr) -> Expr:
        arm = inside(condition, values)
        if any(arm.effects.state[name] is not value for name, value in zip(carried, values[count:], strict=True)):
            raise ConversionError("a loop's condition may not change the model's state")
        return arm.effects.guard(as_condition(arm.value))

    def step(*values: Expr) -> Expr:
        nonlocal checked
        arm = inside(body, values)
        checked = bool(arm.effects.checks)
        return arm.effects.guard(Tuple([*arm.value, *(arm.effects.state[name] for name in carried)]))

    while True:
        try:
            results = ops.while_loop(test, step, [*initial, *map(builder.read_state, carried)])
            break
        except _WritesState as found:
            carried += found.args[0]
    if checked and results:
        builder.effects.checks.append(results[0])
    for name, value in zip(carried, results[count:], strict=True):
        builder.write_state(name, value)
    return results[:count]


class _WritesState(Exception):
    """A loop's body wrote state that the loop does not carry yet."""


def retry_other_choice(builder: Builder, first_choice: int) -> bool:
    """After a failure, switch the latest choice of arm since `first_choice` that has an untried side."""
    restart_state = builder.restart_state
    untried = [index for index in range(first_choice, builder.choices_made) if not restart_state.choices[index]]
    if not untried or restart_state.retries >= _MOST_RETRIES:
        return False
    restart_state.retries += 1
    restart_state.choices[untried[-1] :] = [True]
    builder.choices_made = first_choice
    return True


def _choose(builder: Builder) -> bool:
    if builder.choices_made == len(builder.restart_state.choices):
        builder.restart_state.choices.append(False)
    builder.choices_made += 1
    return builder.restart_state.choices[builder.choices_made - 1]


def _isolated(builder: Builder, convert: Callable[[], _T], state: dict[str, Expr]) -> _Arm[_T]:
    """Convert with effects of its own, which the caller decides what to do with."""
    outer = builder.effects
    builder.restart_state.bodies_converted += 1
    if outer.depth >= _DEEPEST or (outer.depth > _SHALLOW and builder.restart_state.bodies_converted > _MOST_BODIES):
        raise InvalidModelError(f"the model nests branches and loops too deeply, {outer.depth + 1} levels or more")
    builder.effects = Effects(dict(state), depth=outer.depth + 1)
    try:
        return _Arm(convert(), builder.effects)
    finally:
        builder.effects = outer


def _try_arm(builder: Builder, convert: Callable[[], _T]) -> _Arm[_T] | SpanError:
    first_choice = builder.choices_made
    while True:
        try:
            return _isolated(builder, convert, builder.effects.state)
        except RETRIED as error:
            if retry_other_choice(builder, first_choice):
                continue
            if isinstance(error, _REFUSALS):
                return error
            raise


def _omit(builder: Builder, condition: Expr, arm: Literal["then", "else"], reason: str, *, kept: _Arm[_T]) -> _T:
    """Go on with the `kept` arm alone, behind a check that the other is not taken."""
    builder.require(ops.logical_not(condition) if arm == "then" else condition, reason, omitted_arm=arm)
    builder.effects.state = kept.effects.state
    builder.effects.checks += kept.effects.checks
    return kept.value
