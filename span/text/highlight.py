"""Tells the kinds of word in printed IR apart, for a terminal, a notebook or a page to colour."""

import html
import re
from collections.abc import Iterator

from span.errors import counted
from span.text.syntax import BARE_NAME

_STRING = r'"(?:[^"\\]|\\.)*"'
_NAME = rf"(?:{BARE_NAME.pattern}|\d+|{_STRING})"
_KINDS = {
    "comment": r"/\*.*?\*/",
    "variable": f"%{_NAME}",
    "constant": rf"\${_NAME}",
    "function": f"@{_NAME}",
    "string": _STRING,
    "keyword": r"\b(?:def|state|if|then|else|while|do)\b",
    "type": r"\b(?:Tensor|Sequence|Optional)\b",
    "op": r"\b[A-Za-z_]\w*(?=\()",
}
# The explorer's script uses this too, so it keeps to what JavaScript's patterns also have.
WORD = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()), re.ASCII)

# Colours that read on a light and on a dark notebook.
_STYLES = {
    "comment": "color:#2e9149",
    "variable": "color:#1b8bb0",
    "function": "color:#1b8bb0",
    "constant": "color:#b97a19",
    "string": "color:#b97a19",
    "keyword": "color:#a05ce0",
    "type": "color:#a05ce0",
    "op": "font-weight:bold",
}
_MOST_NOTEBOOK_LINES = 2000


def words(text: str) -> Iterator[tuple[str, str]]:
    """Pairs of a kind and a piece of text, which join to `text` again. What lies between words has kind ""."""
    position = 0
    for word in WORD.finditer(text):
        yield "", text[position : word.start()]
        yield word.lastgroup or "", word[0]
        position = word.end()
    yield "", text[position:]


def as_html(text: str) -> str:
    lines = text.split("\n")
    if rest := lines[_MOST_NOTEBOOK_LINES:]:
        lines[_MOST_NOTEBOOK_LINES:] = [f"... and {counted(len(rest), 'more line')}; print(mod) shows all"]
    pieces = (
        f'<span style="{_STYLES[kind]}">{html.escape(word)}</span>' if kind else html.escape(word)
        for kind, word in words("\n".join(lines))
    )
    return f'<pre style="max-height:40em;overflow:auto;white-space:pre">{"".join(pieces)}</pre>'
