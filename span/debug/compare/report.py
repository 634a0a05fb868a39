"""What `compare` returns."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from span.debug.compare.text import comparison_blocks
from span.debug.pairing.pairs import Verdict
from span.errors import counted
from span.ir.expr import Expr
from span.ir.spans import Span
from span.module import Module
from span.support.rendering import Block, Report

Status: TypeAlias = Literal["ok", "mismatch", "inconclusive"]


class RowEffect(NamedTuple):
    output_error: float
    cause: str
    ranges: str


NO_EFFECT = RowEffect(0.0, "", "")


@dataclass(frozen=True)
class Row:
    """A tensor of the first model, and the one that stands for it in the second or in the framework.

    Where a fault may lie in any of several nodes, as when the other model fuses them, its span has the
    origins of them all, the likeliest first.

    The four errors compare the two runs, so they hold all that built up on the way. `added_error` is
    this layer's share: the root-mean-square error, relative to the tensor's, when its inputs are equal.
    All are from the `sample`, and the `step` among its calls, in which a fault first shows, or else from the worst.

    `output_error`, `cause` and `ranges` need more runs, which are made for all rows when one of them is first read.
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
    sample: int = 0
    step: int = 0
    # Whether it takes all of its span's nodes to go wrong, rather than one of them.
    _is_joint: bool = field(default=False, repr=False)
    _effect: Callable[["Row"], RowEffect] = field(default=lambda _: NO_EFFECT, repr=False, compare=False)

    @property
    def output_error(self) -> float:
        """The share of the outputs' squared error that goes if this layer alone is made exact.

        It is below zero where the layer's error happens to cancel that of others.
        """
        return self._effect(self).output_error

    @property
    def cause(self) -> str:
        """What does most of that harm: "weights", "activations" or "clipping". It is empty where nothing is rounded."""
        return self._effect(self).cause

    @property
    def ranges(self) -> str:
        """The figures behind the cause, in words."""
        return self._effect(self).ranges


@dataclass(frozen=True)
class OutputRow:
    """An output of each model, over all samples. It `matches` if it meets its requirements, and else has a `note`."""

    name: str
    other_name: str
    size: int
    matches: bool
    max_abs_error: float
    relative_error: float
    cosine: float
    sqnr_db: float
    note: str = ""


class Coverage(NamedTuple):
    """Of the source nodes that ran on the inputs' values, how many were found on the other side."""

    paired: int
    nodes: int


@dataclass(frozen=True)
class Comparison(Report):
    """`rows` are in the order in which `mod`, the first model, runs. `precision` names the coarsest arithmetic.

    `summary` gives the reason for the `status` in a sentence, and `titles` are what it calls the two sides.
    """

    rows: list[Row]
    outputs: list[OutputRow]
    coverage: Coverage
    other_coverage: Coverage | None
    precision: str
    notes: list[str]
    mod: Module = field(repr=False)
    status: Status
    summary: str
    titles: tuple[str, str]
    samples: int
    metrics: Mapping[str, Mapping[str, float]]
    other_mod: Module | None = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        """Whether no layer is at fault, the outputs are good enough, and there was evidence for both."""
        return self.status == "ok"

    @property
    def faults(self) -> list[Row]:
        """By the sample and the call in which each first shows, then in the model's order."""
        return sorted((row for row in self.rows if row.verdict == "fault"), key=lambda row: (row.sample, row.step))

    @property
    def first_divergence(self) -> Row | None:
        """The first place where the inputs still agree and the result does not."""
        return next(iter(self.faults), None)

    @property
    def ranking(self) -> list[Row]:
        """The rows that add error, the one that harms the outputs most first."""
        adding = [row for row in self.rows if row.added_error and row.verdict != "affected"]
        return sorted(adding, key=lambda row: (-row.output_error, -row.added_error))

    @property
    def shows_ranking(self) -> bool:
        """Whether rounding is what there is to explain, so that the ranking is worth its runs."""
        is_coarse = self.precision != "float32" or not all(row.matches for row in self.outputs)
        return is_coarse and not self.faults and any(row.added_error for row in self.rows)

    def distinct_faults(self) -> list[Row]:
        """Those that the text shows."""
        return self.faults

    def when(self, fault: Row) -> str:
        """The words after "divergence" that say when a fault first shows."""
        times = [f"sample {fault.sample}"] * (self.samples > 1) + [f"step {fault.step}"] * (fault.step > 0)
        return f", in {' and '.join(times)}" if times else ""

    def course(self) -> Iterable[Block]:
        """What happened from call to call, where there is more to say than the outputs' figures."""
        return ()

    def method(self) -> Iterable[Block]:
        ran = "both ran" if self.other_mod else "it ran"
        return [f"{ran} on Modelspan's interpreter, on {counted(self.samples, 'sample')}"]

    def blocks(self, every_row: bool = False) -> Iterable[Block]:
        return comparison_blocks(self, every_row)
