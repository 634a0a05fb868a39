"""Branches and loops over a program's values, with its writes carried through them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from importers.common import control_flow
from importers.common.nodes import Unsupported
from importers.pytorch.evaluation.evaluator import Evaluator
from importers.pytorch.evaluation.merging import Merged, snapshot, snapshot_slot, store
from importers.pytorch.values import Dict, Heap, List, Slot, Storage, Symbolic, Tensor, number_expr
from span.ir.expr import Expr, next_serial

_MOST_WIDENINGS = 32


@dataclass
class _Outcome:
    """What a piece of the program gave and wrote, both as live values and as snapshots."""

    value: Any
    written: dict[Slot, Any]
    seen: Any = None
    seen_written: Any = None


def _attempt(heap: Heap, run: Callable[[], Any]) -> _Outcome:
    with heap.tentatively() as earlier:
        value = run()
        written = {slot: slot.value for slot in earlier}
        readable = [slot for slot in written if not _is_lost(slot, written[slot])]
        return _Outcome(value, written, snapshot(heap, value), {slot: snapshot_slot(heap, slot) for slot in readable})


def _is_lost(slot: Slot, value: Any) -> bool:
    return isinstance(slot, Storage) and value is None


def _condition_expr(heap: Heap, condition: Any) -> Expr:
    return heap.read(condition) if isinstance(condition, Tensor) else number_expr(condition)


def branch(evaluator: Evaluator, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """The value of one arm or the other. If the condition is known, the other is never looked at."""
    if not isinstance(condition, Symbolic | Tensor):
        return then() if condition else otherwise()
    heap, since = evaluator.heap, next_serial()

    def align(*arms: _Outcome) -> tuple[list[Expr], list[Expr], Callable[[list[Expr]], _Outcome]]:
        touched = {slot: None for arm in arms for slot in arm.written}
        slots = [slot for slot in touched if not any(_is_lost(slot, arm.written.get(slot, slot.value)) for arm in arms)]
        merged = Merged().add([arm.seen for arm in arms])
        for slot in slots:
            seen = [arm.seen_written[slot] if slot in arm.written else snapshot_slot(heap, slot) for arm in arms]
            merged.add(seen, by_identity=not isinstance(slot, Storage))

        def rebuild(exprs: list[Expr]) -> _Outcome:
            evaluator.builder.also_emitted(*exprs)
            value, *stored = merged.rebuild(exprs)
            _pin_chosen_containers(value, [arm.value for arm in arms], since)
            for slot, contents in zip(slots, stored, strict=True):
                store(heap, slot, contents)
                del touched[slot]
            return _Outcome(value, touched)

        return merged.columns[0], merged.columns[1], rebuild

    outcome = control_flow.branch(
        evaluator.builder,
        _condition_expr(heap, condition),
        lambda: _attempt(heap, then),
        lambda: _attempt(heap, otherwise),
        align,
    )
    for slot, value in outcome.written.items():
        heap.set(slot, value)
    return outcome.value


def _pin_chosen_containers(values: tuple[Any, ...], arms: list[tuple[Any, ...]], since: int) -> None:
    """A choice between two lists from before the branch is a third, and a change to one would not reach another."""
    for value, *choices in zip(values, *arms, strict=True):
        if all(isinstance(choice, List | Dict) and choice.serial < since and choice is not value for choice in choices):
            for container in (value, *choices):
                container.pinned = True


class _Widen(Exception):
    """The body changed something that the loop does not carry yet."""


def loop(
    evaluator: Evaluator,
    condition: Callable[..., Any],
    body: Callable[..., Sequence[Any]],
    initial: Sequence[Any],
) -> Sequence[Any]:
    """Repeats `values = body(*values)` while `condition(*values)`. Only what the body changes is carried."""
    heap = evaluator.heap
    # The first round is the state on entry. The others are examples of what the body makes of it.
    rounds = [_Outcome(None, {}, snapshot(heap, tuple(initial)), {})]

    def merge(rounds: list[_Outcome]) -> tuple[Merged, list[Slot]]:
        slots = list({slot: None for outcome in rounds for slot in outcome.seen_written})
        merged = Merged().add([outcome.seen for outcome in rounds])
        for slot in slots:
            seen = [outcome.seen_written.get(slot, rounds[0].seen_written[slot]) for outcome in rounds]
            merged.add(seen, by_identity=not isinstance(slot, Storage))
        return merged, slots

    def enter(exprs: Sequence[Expr]) -> Any:
        values, *stored = carried.rebuild(exprs)
        for slot, contents in zip(slots, stored, strict=True):
            store(heap, slot, contents)
        return values

    def test(*exprs: Expr) -> Expr:
        with heap.tentatively():
            return _condition_expr(heap, condition(*enter(exprs)))

    def step(*exprs: Expr) -> list[Expr]:
        outcome = _attempt(heap, lambda: tuple(body(*enter(exprs))))
        lost = [slot for slot, value in outcome.written.items() if slot.value is not None and _is_lost(slot, value)]
        for slot in lost:
            heap.set(slot, None)
        for slot in outcome.seen_written:
            if slot not in rounds[0].seen_written:
                rounds[0].seen_written[slot] = snapshot_slot(heap, slot)
        widened, _ = merge([*rounds, outcome])
        if lost or widened.layout != carried.layout:
            rounds.append(outcome)
            raise _Widen
        return widened.columns[-1]

    for _ in range(_MOST_WIDENINGS):
        carried, slots = merge(rounds)
        try:
            results = control_flow.loop(evaluator.builder, test, step, carried.columns[0])
        except _Widen:
            continue
        evaluator.builder.also_emitted(*results)
        values: Sequence[Any] = enter(results)
        return values
    raise Unsupported("the values that this loop carries do not settle on one type")
