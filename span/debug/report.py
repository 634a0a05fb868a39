"""What `compare` returns."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from span.ir.expr import Expr
from span.ir.spans import Span
from span.module import Module

# "affected" is a value that differs only because of a fault before it.
Verdict: TypeAlias = Literal["equal", "rounding", "fault", "affected"]


@dataclass(frozen=True)
class Row:
    """A tensor of the first model, and the one that stands for it in the second or in the framework.

    Where a fault may lie in any of several nodes, as when the other model fuses them, its span has the
    origins of them all, the likeliest first.

    The four errors compare the two runs, so they hold all that built up on the way. `added_error` is
    this layer's share: the root-mean-square error, relative to the tensor's, when its inputs are equal.
    """

    span: Span | None
    other_span: Span | None
    verdict: Verdict
    shape: tuple[int, ...]
    other_shape: tuple[int, ...]
    max_abs_error: float
    relative_error: float
    cosine: float
    sqnr_db: float
    added_error: float
    note: str = ""
    expr: Expr | None = field(default=None, repr=False)
    other_expr: Expr | None = field(default=None, repr=False)


@dataclass(frozen=True)
class OutputRow:
    """An output of each model. It `matches` if it is within the tolerance for a whole model."""

    name: str
    other_name: str
    size: int
    matches: bool
    max_abs_error: float
    relative_error: float
    cosine: float
    sqnr_db: float


class Coverage(NamedTuple):
    """Of the source nodes that ran on the inputs' values, how many were found on the other side."""

    paired: int
    nodes: int


@dataclass(frozen=True)
class Comparison:
    """`rows` are in the order in which `mod`, the first model, runs. `precision` names the coarsest arithmetic."""

    rows: list[Row]
    outputs: list[OutputRow]
    coverage: Coverage
    other_coverage: Coverage | None
    precision: str
    notes: list[str]
    mod: Module = field(repr=False)

    @property
    def ok(self) -> bool:
        """Whether something was compared, every output matches, and no inner tensor shows a fault."""
        compared = any(output.size for output in self.outputs)
        return compared and all(output.matches for output in self.outputs) and self.first_divergence is None

    @property
    def faults(self) -> list[Row]:
        return [row for row in self.rows if row.verdict == "fault"]

    @property
    def first_divergence(self) -> Row | None:
        """The first place where the inputs still agree and the result does not."""
        return next(iter(self.faults), None)

    @property
    def ranking(self) -> list[Row]:
        """The rows that add error, the one that adds most first."""
        adding = [row for row in self.rows if row.added_error and row.verdict != "affected"]
        return sorted(adding, key=lambda row: -row.added_error)


def decibels(relative_rms: float) -> float:
    """The ratio of signal to noise."""
    return -20 * math.log10(relative_rms) if relative_rms else math.inf
