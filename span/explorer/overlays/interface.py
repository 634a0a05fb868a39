"""What a report tells the page. The script knows these records, and no kind of report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from span.ir.expr import Expr
from span.ir.spans import Span
from span.module import Module

# With "heat", the colour follows the amount.
Tone: TypeAlias = Literal["good", "heat", "warn", "bad"]
# A string is the name of an output.
Place: TypeAlias = Expr | Span | str | None
# A label and a value, or a label and the value on each of the overlay's two sides.
Fact: TypeAlias = tuple[str, str] | tuple[str, str, str]


@dataclass(frozen=True, eq=False)
class Mark:
    """What a report says of a `place` in its first model, of the `other` place in its second, or of both.

    `badge` is a word that can follow a count, as in "10 of 30 refused"; heat shows its `amount` instead. `title` names
    the mark in the list of findings, where its box's name will not do or it has no box.
    """

    place: Place
    tone: Tone
    badge: str = ""
    note: str = ""
    amount: float = 0.0
    other: Place = None
    title: str = ""
    facts: Sequence[Fact] = ()


class Side(NamedTuple):
    """One of the two things that a report sets against each other. A run on a runtime has no `mod` of its own."""

    title: str
    mod: Module | None = None


class Point(NamedTuple):
    """A click on it selects its mark."""

    x: float
    y: float
    mark: Mark | None = None


@dataclass(frozen=True)
class Plot:
    """A curve, whose horizontal axis is labelled at its `ends`.

    `rule` is a point to draw attention to, with the words for it. `bound` is a level that the curve should keep to.
    """

    title: str
    points: Sequence[Point]
    ends: tuple[str, str]
    logarithmic: bool = False
    rule: tuple[Point, str] | None = None
    bound: float | None = None


@dataclass(frozen=True)
class Overlay:
    """`findings` are listed, and come worst first. `marks` only colour the panes, and show in the details.

    Amounts with a `unit` add up over a group, and others give their greatest. A group counts its marks by source node,
    unless the report `counts_ops`. `tone` is that of the `summary`. `links` are what corresponds on the two `sides`,
    besides what the marks pair.
    """

    name: str
    summary: str
    findings: Sequence[Mark]
    marks: Sequence[Mark] = ()
    tone: Tone | None = None
    unit: str = ""
    counts_ops: bool = False
    notes: Sequence[str] = ()
    plots: Sequence[Plot] = ()
    sides: tuple[Side, Side] | None = None
    links: Sequence[tuple[Place, Place]] = ()
