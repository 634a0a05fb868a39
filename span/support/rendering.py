"""One description of a report, written as plain text for a terminal or a pipe, and as HTML for a notebook."""

import abc
import html
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

from span.support.quoting import printable


@dataclass(frozen=True)
class Verdict:
    """A report's first line, which is green or red where there is colour."""

    text: str
    ok: bool


@dataclass(frozen=True)
class Table:
    """Columns that are never cut or wrapped. Those numbered in `right` are aligned right."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    right: Collection[int] = ()

    @classmethod
    def without_empty_columns(cls, header: Sequence[str], rows: Sequence[Sequence[object]]) -> Self:
        """A header that ends in a space is that of a column of figures."""
        kept = [at for at in range(len(header)) if any(row[at] != "" for row in rows)]
        right = [place for place, at in enumerate(kept) if header[at].endswith(" ")]
        return cls([header[at].rstrip() for at in kept], [[row[at] for at in kept] for row in rows], right)

    @property
    def cells(self) -> list[list[str]]:
        return [list(self.header), *([printable(str(cell)) for cell in row] for row in self.rows)]

    def lines(self) -> Iterator[str]:
        cells = self.cells
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            padded = ((str.rjust if at in self.right else str.ljust)(cell, widths[at]) for at, cell in enumerate(row))
            yield "  ".join(padded).rstrip()


# A string is one or more lines, in which whatever came from a model is already `printable`.
Block: TypeAlias = str | Verdict | Table


class Report(abc.ABC):
    """A result whose `str` is what its command prints."""

    @abc.abstractmethod
    def blocks(self) -> Iterable[Block]: ...

    def __str__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())


def as_text(blocks: Iterable[Block], style: Callable[..., str] = lambda text, **_: text) -> str:
    """`style(text, bold=..., fg=...)` may add a terminal's colours."""
    lines = []
    for block in blocks:
        if isinstance(block, Table):
            header, *rows = block.lines()
            lines += [style(header, bold=True), *rows]
        elif isinstance(block, Verdict):
            lines.append(style(block.text, bold=True, fg="green" if block.ok else "red"))
        else:
            lines.append(block)
    return "\n".join(lines)


def as_html(blocks: Iterable[Block]) -> str:
    parts = []
    for is_text, group in itertools.groupby(blocks, lambda block: isinstance(block, str)):
        if not is_text:
            parts += [_html_block(block) for block in group if not isinstance(block, str)]
        elif text := as_text(group).strip("\n"):
            parts.append(f"<pre>{html.escape(text)}</pre>")
    # The classes keep a notebook from reading the text between two dollar signs as TeX.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_block(block: Verdict | Table) -> str:
    if isinstance(block, Verdict):
        return f'<p style="color: {"#1a7f37" if block.ok else "#cf222e"}"><b>{html.escape(block.text)}</b></p>'

    def row(cells: Sequence[str], tag: str) -> str:
        sides = ("right" if at in block.right else "left" for at in range(len(cells)))
        tagged = (
            f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=True)
        )
        return f"<tr>{''.join(tagged)}</tr>"

    header, *rows = block.cells
    return (
        f"<table><thead>{row(header, 'th')}</thead><tbody>{''.join(row(each, 'td') for each in rows)}</tbody></table>"
    )
