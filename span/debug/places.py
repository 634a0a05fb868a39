"""How a report says where in the source model something is."""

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
