"""What `compare` returns for language models that decoded."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from span.debug.compare.report import Comparison, Row
from span.errors import counted
from span.support.quoting import printable
from span.support.rendering import Block, Table

_MOST_SHOWN = 3


@dataclass(frozen=True)
class StepRow:
    """The logits of the next token at one step, over all prompts. Step 0 is the prompt itself.

    `tokens` are the first model's choices, which both models are fed, and `other_tokens` are the second's. A step is
    `paired` if the layers were compared in it. It "differs" if its logits are not good enough and no layer is at fault.
    """

    step: int
    tokens: tuple[str, ...]
    other_tokens: tuple[str, ...]
    top1: float
    kl: float
    max_abs_error: float
    sqnr_db: float
    verdict: Literal["equal", "rounding", "fault", "affected", "differs"]
    paired: bool


@dataclass(frozen=True, kw_only=True)
class Generation(Comparison):
    """A sample is one of the `prompts`. `texts` and `other_texts` are what each model writes by itself after them."""

    steps: Sequence[StepRow]
    prompts: Sequence[str]
    texts: Sequence[str]
    other_texts: Sequence[str]

    def distinct_faults(self) -> list[Row]:
        """The layers of a language model share their code, and so their faults. The first at each line is enough."""
        first: dict[object, Row] = {}
        for fault in self.faults:
            first.setdefault((fault.span and fault.span.location) or id(fault), fault)
        return list(first.values())

    def when(self, fault: Row) -> str:
        sample, step = fault.sample, fault.step
        token = self.steps[step].tokens[sample] if step < len(self.steps) else None
        place = f"step {step}{'' if step else ' (the prompt)'}" + (f" of prompt {sample}" * (len(self.prompts) > 1))
        return f", in {place}" + ("" if token is None else f", where the next token is {_quoted(token)}")

    def course(self) -> Iterable[Block]:
        if repeated := len(self.faults) - len(self.distinct_faults()):
            yield from ("", f"the same lines diverge in {counted(repeated, 'more place')}, which --all lists")
        yield from ("", self._table(), "") if self.steps else ("",)
        yield from self._texts()

    def method(self) -> Iterable[Block]:
        """The notes say it, step by step."""
        return ()

    def _table(self) -> Table:
        rows = [
            [
                row.step,
                _listed(row.tokens),
                "" if row.top1 == 1 else _listed(row.other_tokens),
                f"{row.top1:.3g}",
                f"{row.kl:.2g}",
                f"{row.max_abs_error:.2g}",
                f"{row.sqnr_db:.1f}",
                "" if row.verdict in ("equal", "rounding") else row.verdict,
            ]
            for row in self.steps
        ]
        header = ["step ", "next token", "B chooses", "top1 ", "kl ", "max error ", "SQNR dB ", ""]
        return Table.without_empty_columns(header, rows)

    def _texts(self) -> Iterator[str]:
        for prompt, ours, theirs in zip(self.prompts, self.texts, self.other_texts, strict=True):
            yield f"after {_quoted(prompt)}"
            sides = [("both write", ours)] if ours == theirs else [("A writes", ours), ("B writes", theirs)]
            yield from (f"  {who} {_quoted(text)}" for who, text in sides)


def _listed(tokens: Sequence[str]) -> str:
    return " ".join([*map(_quoted, tokens[:_MOST_SHOWN]), *["..."] * (len(tokens) > _MOST_SHOWN)])


def _quoted(text: str) -> str:
    return printable(repr(text))
