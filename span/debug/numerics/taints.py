"""Following each NaN and Inf, element by element, from where it starts to where it ends.

A taint marks the elements of a tensor that one finding has spoiled. It ends where those elements are left behind, as by
a `where` or a slice, or give a proper number again, as `exp(-inf)` does. It becomes hidden where they give a number
that means nothing, as a NaN does that is cast to an integer, and then spoils whatever is computed from them.
"""

import enum
import functools
import operator
import weakref
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from span.debug.numerics.report import Finding
from span.debug.ranges import arrays_in, has_floats
from span.ir.dtypes import Array, is_integer
from span.ir.expr import Call
from span.ir.values import Value

_DIVIDING = ("divide", "rsqrt", "power")
_TESTS = ("is_nan", "is_inf")


class Nature(enum.Enum):
    # A NaN, or the Inf of a pole or an exponential, whose reciprocal is rightly zero.
    UNDEFINED = enum.auto()
    # A finite number that was too large. What is divided by it need not be near zero.
    OVERFLOWED = enum.auto()
    # An Inf that the model holds on purpose, as a mask. If it leads to a NaN, the fault lies there.
    STORED = enum.auto()
    HIDDEN = enum.auto()


@dataclass(frozen=True)
class Taint:
    """`key` is equal for one trouble of one node, and `order` grows as the model runs. No `mask` is every element."""

    finding: Finding
    key: Hashable
    order: int
    nature: Nature
    mask: Array | None

    def hidden(self, mask: Array | None) -> "Taint":
        return replace(self, nature=Nature.HIDDEN, mask=mask)


@dataclass
class _Held:
    """An array's taints. Those without a mask can be many and pass everywhere alike, so each is a bit of `whole`."""

    array: weakref.ref[Array]
    masked: dict[Hashable, Taint] = field(default_factory=dict)
    whole: int = 0


class Taints:
    """The taints of the arrays that are alive. An array keeps its own through tuples, branches and loops."""

    def __init__(self) -> None:
        self._held: dict[int, _Held] = {}
        self._bits: dict[Hashable, tuple[int, Taint]] = {}

    def is_tainted(self, value: Value) -> bool:
        return bool(self._entries(value))

    def of(self, value: Value) -> list[Taint]:
        whole = self._whole(value)
        return self._masked(value) + [taint for bit, taint in (self._bits.values() if whole else ()) if whole & bit]

    def add(self, array: Array, taints: Iterable[Taint], whole: int = 0) -> None:
        masked = []
        for taint in taints:
            if taint.mask is None:
                whole |= self._bits.setdefault(taint.key, (1 << len(self._bits), taint))[0]
            elif taint.mask.any():
                masked.append(taint)
        if not array.size or not (masked or whole):
            return
        if (key := id(array)) not in self._held:
            self._held[key] = _Held(weakref.ref(array, lambda _: self._held.pop(key, None)))
        held = self._held[key]
        held.whole |= whole
        for taint in masked:
            held.masked[taint.key, taint.nature] = _merged(held.masked.get((taint.key, taint.nature), taint), taint)

    def pass_on(self, call: Call, operands: Sequence[Value], value: Value) -> None:
        """Taint what is left of the operands' trouble in a call's result."""
        if not self.is_tainted(operands) or call.op.shape_value is not None or call.op.name in _TESTS:
            return
        tainted = [(at, taint) for at, operand in enumerate(operands) for taint in self._masked(operand)]
        whole = self._whole(operands)
        if call.op.name == "where":
            condition, chosen, other = operands
            used = [chosen] * bool(condition.any()) + [other] * (not condition.all())
            whole = self._whole(used) | self._whole(condition) & ~self._whole((chosen, other))
        given = {id(array) for array in arrays_in(operands)}
        for index, result in enumerate(arrays_in(value)):
            if id(result) not in given:
                step = _Step(call, operands, result, index, tainted)
                self.add(result, [passed for at, taint in tainted for passed in step.passed(at, taint)], whole)

    def _entries(self, value: Value) -> list[_Held]:
        return [self._held[id(array)] for array in arrays_in(value) if id(array) in self._held] if self._held else []

    def _masked(self, value: Value) -> list[Taint]:
        return [taint for held in self._entries(value) for taint in held.masked.values()]

    def _whole(self, value: Value) -> int:
        return functools.reduce(operator.or_, (held.whole for held in self._entries(value)), 0)


class _Step:
    """One result of one call."""

    def __init__(
        self, call: Call, operands: Sequence[Value], result: Array, index: int, tainted: Sequence[tuple[int, Taint]]
    ) -> None:
        self._call, self._operands, self._result, self._index = call, operands, result, index
        self._name = call.op.name
        self._in_choices = {taint.key for at, taint in tainted if at > 0}

    def passed(self, at: int, taint: Taint) -> Iterator[Taint]:
        if self._name == "where" and at == 0 and taint.key in self._in_choices:
            # `where(x > 0, x, 0)` asks about a value in order to discard it.
            return
        reach = self._reach(at, taint.mask)
        if taint.nature is Nature.HIDDEN:
            yield taint.hidden(reach)
        elif has_floats(self._result):
            shows = np.isinf(self._result) if taint.nature is Nature.STORED else ~np.isfinite(self._result)
            yield replace(taint, mask=_both(reach, shows))
            if taint.nature is Nature.OVERFLOWED and self._name in _DIVIDING:
                yield taint.hidden(_both(reach, self._result == 0))
        elif self._name == "cast" and is_integer(self._result.dtype):
            yield taint.hidden(reach)
        elif isinstance(operand := self._operands[at], np.ndarray) and self._name not in ("equal", "not_equal"):
            # An Inf has its place in an order, and a NaN has none.
            nans = _both(taint.mask, np.isnan(operand))
            if nans.any():
                yield taint.hidden(self._reach(at, nans))

    def _reach(self, at: int, mask: Array | None) -> Array | None:
        """The elements of the result that these elements of an operand can affect."""
        op, operands, shape = self._call.op, self._operands, self._result.shape
        if self._name == "where" and at > 0:
            return np.broadcast_to(_both(mask, operands[0] if at == 1 else ~operands[0]), shape)
        if self._name == "multiply" and mask is not None and not has_floats(self._result):
            return np.broadcast_to(mask & (operands[1 - at] != 0), shape)
        if mask is None or not isinstance(operands[at], np.ndarray):
            return None
        if op.elementwise:
            return np.broadcast_to(mask, shape)
        if self._name in ("argmax", "argmin"):
            return np.asarray(mask.any(self._call.attrs["axis"])).reshape(shape)
        return self._moved(at, mask)

    def _moved(self, at: int, mask: Array) -> Array | None:
        """An op that only rearranges elements does the same to their mask."""
        op, operands = self._call.op, self._operands
        moved = {"first": 1, "all": len(operands), None: 0}[op.moves]
        if at >= moved or op.kernel is None:
            return None
        masks = [mask if other == at else np.zeros(operands[other].shape, bool) for other in range(moved)]
        rest = [np.zeros((), bool) if self._name == "pad" and x.ndim == 0 else x for x in operands[moved:]]
        results = op.kernel(*masks, *rest, **self._call.attrs)
        return np.asarray(results[self._index] if isinstance(results, list | tuple) else results, bool)


def _both(mask: Array | None, other: Array) -> Array:
    return np.asarray(other if mask is None else mask & other)


def _merged(a: Taint, b: Taint) -> Taint:
    if a is b:
        return a
    mask = None if a.mask is None or b.mask is None else np.asarray(a.mask | b.mask)
    return replace(a if a.order <= b.order else b, mask=mask)
