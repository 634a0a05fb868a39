"""What `check_numerics` found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from span.debug.places import described, line_of, name_of
from span.debug.ranges import Range
from span.errors import counted
from span.ir.expr import Expr
from span.ir.spans import Span
from span.support.quoting import printable
from span.support.rendering import Block, Report, Table, Verdict

Trouble: TypeAlias = Literal["nan", "inf", "overflow", "underflow"]

_LISTED = 20
_DISCARDED_LISTED = 3


@dataclass(frozen=True)
class Finding:
    """A place where trouble starts. What only passes it on is not listed.

    `sample` is the first sample in which it shows, from 0, and `label` is that sample's file or number.
    """

    kind: Trouble
    span: Span | None
    message: str
    result: Range
    operands: tuple[Range, ...]
    expr: Expr = field(repr=False)
    sample: int = 0
    label: str = ""


@dataclass(frozen=True)
class Numerics(Report):
    """`findings` are in the order in which they showed. `checked` counts the float tensors of all `samples`.

    `discarded` are the places that computed a NaN or an Inf which never reached an output or the state.
    `failure` says why the runtime that was asked for did not run the file.
    """

    findings: list[Finding]
    checked: int
    dtype: str | None = None
    samples: int = 1
    discarded: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    failure: str = ""

    @property
    def first(self) -> Finding | None:
        return self.findings[0] if self.findings else None

    @property
    def ok(self) -> bool:
        return not self.findings and not self.failure

    def blocks(self) -> Iterator[Block]:
        if self.failure:
            yield Verdict(self.failure, ok=False)
        yield from self._findings(self.findings[0]) if self.findings else self._all_clear() if self.ok else ()
        if notes := [*self._discarded(), *self.notes]:
            yield from [""] * bool(self.findings) + notes
        if self.ok and not self.dtype:
            yield "To see what half precision would do, add --precision float16."

    def _all_clear(self) -> Iterator[Block]:
        where = "reaches an output, from" if self.discarded else "in"
        samples = f" of {self.samples} samples" if self.samples > 1 else ""
        narrow = f", and all fit {self.dtype}" if self.dtype else ""
        yield Verdict(f"ok: no NaN or Inf {where} {counted(self.checked, 'tensor')}{samples}{narrow}", ok=True)

    def _findings(self, first: Finding) -> Iterator[Block]:
        yield Verdict(f"{first.kind}: {first.message}", ok=False)
        yield f"  at       {described(first.span, first.expr.label, ' ' * 13)}"
        if self.samples > 1:
            yield f"  first in {_sample(first)}, of {counted(self.samples, 'sample')}"
        yield from (f"  operand  {operand.describe()}" for operand in first.operands)
        yield f"  result   {first.result.describe()}"
        if rest := self.findings[1:]:
            yield f"\nand later, in {counted(len(rest), 'place')}"
            rows = [
                [f.kind, name_of(f.span, f.expr.label), line_of(f.span), _sample(f) * (self.samples > 1), f.message]
                for f in rest[:_LISTED]
            ]
            yield Table.without_empty_columns(["", "node", "line", "first in", "finding"], rows)
            if rest[_LISTED:]:
                yield f"and {len(rest) - _LISTED} more; --json lists them all"

    def _discarded(self) -> Iterator[str]:
        names = list(dict.fromkeys(printable(name_of(f.span, f.expr.label)) for f in self.discarded))
        if names:
            more = f" and {len(names) - _DISCARDED_LISTED} more" if names[_DISCARDED_LISTED:] else ""
            yield f"the model itself discards the NaN or Inf of {', '.join(names[:_DISCARDED_LISTED])}{more}"


def _sample(finding: Finding) -> str:
    number = f"sample {finding.sample}"
    return number if finding.label in ("", number) else f"{number} ({finding.label})"
