"""Tells the kinds of word in printed IR apart, for a terminal or a page to colour."""

import re
from collections.abc import Iterator

from span.text.syntax import BARE_NAME

_STRING = r'"(?:[^"\\]|\\.)*"'
_NAME = rf"(?:{BARE_NAME.pattern}|\d+|{_STRING})"
_WORD = re.compile(
    rf"""
      (?P<comment>/\*.*?\*/)
    | (?P<variable>%{_NAME})
    | (?P<constant>\${_NAME})
    | (?P<function>@{_NAME})
    | (?P<string>{_STRING})
    | (?P<keyword>\b(?:def|state|if|then|else|while|do)\b)
    | (?P<type>\b(?:Tensor|Sequence|Optional)\b)
    | (?P<op>\b[A-Za-z_]\w*(?=\())
    | (?P<number>-?\b\d[\d.]*(?:e[-+]?\d+)?\b)
    """,
    re.VERBOSE | re.ASCII,
)


def words(text: str) -> Iterator[tuple[str, str]]:
    """Pairs of a kind and a piece of text, which join to `text` again. What lies between words has kind ""."""
    position = 0
    for word in _WORD.finditer(text):
        yield "", text[position : word.start()]
        yield word.lastgroup or "", word[0]
        position = word.end()
    yield "", text[position:]
