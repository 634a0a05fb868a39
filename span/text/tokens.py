"""Splitting a module's text into tokens, and errors that point at one."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from span.errors import InvalidModelError, SpanError
from span.support.quoting import printable
from span.text.syntax import BARE_NAME

_T = TypeVar("_T")

STRING = r'"(?:[^"\\\n]|\\.)*+"'
_TOKEN = re.compile(
    rf"""/\*[^\n]*?\*/
    | [%#!][0-9]+
    | [%$@]?(?:{BARE_NAME.pattern}|{STRING})
    | [0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?
    | ->|[-+*()\[\]{{}},:;=.?]
    | (\S)""",
    re.VERBOSE | re.ASCII,
)
END = ""
_WIDEST_EXCERPT = 100


class ParseError(InvalidModelError):
    """Text is not a module. `line` and `column` count from 1."""

    def __init__(self, message: str, line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


class Tokens:
    """A cursor over the tokens of a text. A token is its own text, and its first character tells its kind."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.all: list[str] = []
        self._offsets: list[int] = []
        self.position = 0
        for match in _TOKEN.finditer(text):
            self.all.append(match[0])
            self._offsets.append(match.start())
            if match[1]:
                unclosed = {'"': "this string never ends", "/": "a comment is /* ... */, on one line"}
                raise self.error(unclosed.get(match[1], f"unexpected character {match[1]!r}"), len(self.all) - 1)
        self.all.append(END)
        self._offsets.append(len(text.rstrip()))

    def peek(self, ahead: int = 0) -> str:
        return self.all[min(self.position + ahead, len(self.all) - 1)]

    def take(self) -> str:
        token = self.all[self.position]
        self.position += token != END
        return token

    def accept(self, token: str) -> bool:
        found = self.all[self.position] == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(repr(token))

    def separated(self, item: Callable[[], _T], closing: str) -> list[_T]:
        """Items with commas between them, up to and with the `closing` bracket."""
        items = []
        while not self.accept(closing):
            items.append(item())
            if not self.accept(",") and self.peek() != closing:
                raise self.expected(f"',' or {closing!r}")
        return items

    def name(self, sigil: str = "") -> str:
        """A bare or a quoted name, which must follow `sigil`."""
        token = self.peek()
        spelled = token[len(sigil) :]
        if not token.startswith(sigil) or not (spelled.startswith('"') or BARE_NAME.fullmatch(spelled)):
            raise self.expected(f"a {sigil}name")
        with self.blamed():
            name = unquote(spelled)
        self.position += 1
        return name

    def expected(self, what: str) -> ParseError:
        token = self.peek()
        return self.error(f"expected {what}, got {repr(token[:40]) if token else 'the end of the text'}")

    def error(self, message: str, position: int | None = None) -> ParseError:
        """An error that shows the line, with a caret under the token at `position`; by default the next."""
        offset = self._offsets[self.position if position is None else position]
        start = self._text.rfind("\n", 0, offset) + 1
        line, column = self._text.count("\n", 0, start) + 1, offset - start
        skipped = max(column - _WIDEST_EXCERPT, 0)
        excerpt = self._text[start + skipped : offset + _WIDEST_EXCERPT].partition("\n")[0].rstrip()
        shown = "".join(char if char.isprintable() else " " for char in excerpt)
        caret = " " * (column - skipped) + "^"
        return ParseError(
            f"line {line}, column {column + 1}: {printable(message)}\n  {shown}\n  {caret}", line, column + 1
        )

    @contextlib.contextmanager
    def blamed(self, position: int | None = None) -> Iterator[None]:
        """Reports what goes wrong inside against the token at `position`; by default the next."""
        start = self.position if position is None else position
        try:
            yield
        except ParseError:
            raise
        except RecursionError:
            raise self.error("this is nested too deeply", start) from None
        except (SpanError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise self.error(str(error), start) from error


def unquote(spelled: str) -> str:
    return str(json.loads(spelled, strict=False)) if spelled.startswith('"') else spelled
