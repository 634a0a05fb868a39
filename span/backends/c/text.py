"""C as text. Whatever comes from a model passes through here, and stays a comment, a string or a name."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from span.ir.spans import Frame, Span
from span.support.quoting import quote

INDENT = "    "
_LONGEST_NAME = 48
_LAST_LINE = 2**31 - 1


class Line(NamedTuple):
    """`location` is the Python line that a debugger should show for it."""

    text: str
    location: Frame | None = None


def comment(text: str) -> str:
    """A comment of one line."""
    if not text.isprintable() or re.search(r"\*/|/\*|\?\?", text):
        text = quote(text).replace("??", "?\\u003f")
    return f"/* {text} */"


def span_comments(spans: Iterable[Span | None]) -> list[str]:
    """A comment for each name among `spans`, and for each further node that a pass fused into them."""
    present = [span for span in spans if span is not None]
    named: dict[str, Span] = {}
    for span in present:
        named.setdefault(span.source_name, span)
    shown = {span.origins[0] for span in named.values() if span.origins}
    fused = {origin: None for span in present for origin in span.origins if not origin.recovered}
    others = [Span(origin.node, [origin]) for origin in fused if origin not in shown]
    return [comment(span.describe()) for span in (*named.values(), *others)]


def string_literal(text: str) -> str:
    plain = {*range(0x20, 0x7F)} - {*b'"\\?'}
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode(errors="replace")) + '"'


def identifier(prefix: str, name: str) -> str:
    """The prefix keeps it clear of keywords and macros."""
    return "_".join([prefix, *re.findall("[A-Za-z0-9]+", name)])[:_LONGEST_NAME].rstrip("_")


def join_lines(lines: Iterable[Line | str], directives_in: str | None = None) -> str:
    """The text of a file. Given its name, each line with a location gets a `#line`."""
    texts: list[str] = []
    redirected = False
    for line in lines:
        text, location = line if isinstance(line, Line) else (line, None)
        if directives_in and location and 0 < location.line <= _LAST_LINE:
            texts.append(f"#line {location.line} {string_literal(location.file)}")
            redirected = True
        elif directives_in and redirected:
            texts.append(f"#line {len(texts) + 2} {string_literal(directives_in)}")
            redirected = False
        texts += text.split("\n")
    return "\n".join(texts) + "\n"
