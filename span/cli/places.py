"""How a report says where in the source model something is."""

from typing import Any

from span.ir.spans import Span
from span.support.quoting import printable

_LONGEST_NAME = 48


def name_of(span: Span | None, fallback: str = "") -> str:
    """For a table. TFLite's names can fill several lines, and their start is enough to tell them apart."""
    name = span.source_name if span else fallback
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def line_of(span: Span | None) -> str:
    return str(span.location) if span and span.location else ""


def described(span: Span | None, fallback: str, indent: str) -> str:
    """The node, its module and its line, with the line's text below where the file is at hand."""
    if span is None:
        return printable(fallback)
    text = span.location.text if span.location else ""
    return span.describe() + (f"\n{indent}{text}" if text else "")


def without_empty_columns(header: list[str], rows: list[list[Any]]) -> tuple[list[str], list[list[Any]], list[int]]:
    """The arguments of `echo_table`. A header that ends in a space is that of a column of figures."""
    kept = [at for at in range(len(header)) if any(row[at] != "" for row in rows)]
    right = [place for place, at in enumerate(kept) if header[at].endswith(" ")]
    return [header[at].rstrip() for at in kept], [[row[at] for at in kept] for row in rows], right
