"""What a message says of nodes, read with each format's patterns."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from span.boundary.format import Format
from span.ir.spans import Frame, is_library_file

_MOST_MENTIONS = 64
# Some patterns take quadratic time on a line that never ends.
_LONGEST_LINE = 4000
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_LINE = re.compile(r'File "(.+?)", line (\d{1,9})|(?<![^\s\'"(\[,])([^\s\'"()\[\],]+\.py)(?:"?:|\()(\d{1,9})')


class Mention(NamedTuple):
    """One sentence about a node, with what `Spelling` says of each part. Any of them may be missing."""

    format: Format
    names: tuple[str, ...] = ()
    number: int | None = None
    op: str = ""
    kernel: str = ""
    place: str = ""

    @property
    def is_specific(self) -> bool:
        """Whether it means one node, rather than any of a type."""
        return bool(self.names) or self.number is not None


def cleaned(message: str) -> str:
    """Without a terminal's colours, and with only the two ends of a very long line."""
    lines = _COLOUR.sub("", message).strip().splitlines()
    half = _LONGEST_LINE // 2
    return "\n".join(line if len(line) <= _LONGEST_LINE else f"{line[:half]}\n{line[-half:]}" for line in lines)


def mentions(message: str, format_: Format) -> Iterator[list[Mention]]:
    """For each of the format's patterns that matches, what it found."""
    for pattern in format_.spelling.quotes:
        found = (one for match in re.finditer(pattern, message, re.MULTILINE) for one in _read(match, format_))
        if distinct := list(dict.fromkeys(found))[:_MOST_MENTIONS]:
            yield distinct


def _read(match: re.Match[str], format_: Format) -> Iterator[Mention]:
    parts = {name: value for name, value in match.groupdict().items() if value}
    labelled = set(match.re.groupindex.values())
    names = tuple(value for at, value in enumerate(match.groups(), 1) if value and at not in labelled)
    number = int(parts["number"][:18]) if "number" in parts else None
    for op in parts.get("ops", parts.get("op", "")).split(","):
        mention = Mention(format_, names, number, op.strip(), parts.get("kernel", ""), parts.get("place", ""))
        if mention.is_specific or mention.op:
            yield mention


def lines_in(message: str) -> list[str]:
    """The lines of a user's own files that a traceback or a location has, the last one first."""
    frames = (Frame(first or second, int(line or other)) for first, line, second, other in _LINE.findall(message))
    own = [f"{frame.basename}:{frame.line}" for frame in frames if not is_library_file(frame.file)]
    return list(dict.fromkeys(reversed(own)))[:_MOST_MENTIONS]
