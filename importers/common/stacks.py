"""Python call stacks as frameworks record them."""

import functools
import linecache
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence

from span.ir.spans import Frame, is_library_file

_TRACEBACK_LINE = re.compile(
    r'^[ \t]*File "(.+)", line (\d{1,9})(?:, in (.+?))?[ \t\r]*$(?:\n(?![ \t]*File ")(.*))?', re.MULTILINE
)
# One call, whose result is returned, named or dropped as it is, and whose arguments are all plain names.
_PLAIN_CALL = re.compile(
    r"""(?:return\s+|\w+\s*=\s*)?
    (?P<callee>(?:super\([\w, ]*\))?[\w.]+)
    \((?P<arguments>(?:\s*(?:\*{0,2}|\w+=)\w+\s*(?:,|(?=\))))*)\)
    \s*(?:\#.*)?""",
    re.VERBOSE,
)
_UNPACKED = re.compile(r"\*(\w*args|a)|\*\*(\w*kwargs|kwds|kw|k)")
_LONGEST_FORWARDER = 200


def parse_traceback(text: str) -> list[Frame]:
    """The frames of a stack in Python's traceback format, in the order written, less those that only forward."""
    frames = [(Frame(file, int(line), name), code.strip()) for file, line, name, code in _TRACEBACK_LINE.findall(text)]
    return [frame for frame, code in frames if not _forwards(frame, code)]


def without_forwarders(frames: Iterable[Frame]) -> tuple[Frame, ...]:
    """A stack that holds no text, less the frames that only forward. Where a file is absent, its frames stay."""
    return tuple([frame for frame in frames if not _forwards(frame, "")])


def only_forwards(code: str) -> bool:
    """Whether a line only passes its function's arguments on, as a decorator's `return func(*args, **kwargs)` does.

    Unpacking alone does not show that: `x.view(*shape)` and `x = layer(x, **kwargs)` do the model's work. So the
    call must pass both `*args` and `**kwargs`, or just one of them to a function that it holds by a plain name.
    If it passes anything else but `self`, it must pass both, and return the result.
    """
    call = _PLAIN_CALL.fullmatch(code) if "*" in code and len(code) <= _LONGEST_FORWARDER else None
    if call is None:
        return False
    arguments = [name.strip() for name in call["arguments"].split(",") if name.strip() not in ("", "self", "cls")]
    unpacked = [name for name in arguments if _UNPACKED.fullmatch(name)]
    if len(unpacked) < len(arguments):
        return len(unpacked) == 2 and code.startswith("return ")
    return len(unpacked) == 2 or (bool(unpacked) and call["callee"].isidentifier())


def _forwards(frame: Frame, code: str) -> bool:
    """A library's frames are never the location anyway, and mark where a trace begins."""
    return not is_library_file(frame.file) and only_forwards(code or _source_line(frame))


def _source_line(frame: Frame) -> str:
    try:
        return _cached_line(frame, os.stat(frame.file).st_mtime_ns)
    except (OSError, ValueError):
        # A notebook's cell has no file, but Python keeps its text.
        return linecache.getline(frame.file, frame.line).strip() if frame.file in linecache.cache else ""


@functools.lru_cache(maxsize=4096)
def _cached_line(frame: Frame, modified: int) -> str:
    return frame.text


def inside_model(frames: Sequence[Frame], is_tracer: Callable[[Frame], bool]) -> tuple[Frame, ...]:
    """A stack, outermost first, without the call that traced the model, its callers, and frames that only forward.

    `is_tracer` knows the framework's frames that begin a trace. The first of them is the boundary:
    a later one is the model calling back into the framework.
    """
    start = next((index for index, frame in enumerate(frames) if is_library_file(frame.file) and is_tracer(frame)), -1)
    return without_forwarders(frames[start + 1 :])


def warn_caller(message: str) -> None:
    """A warning that points at the user's own call, however deep inside Modelspan it is raised."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    warnings.warn(
        message, stacklevel=next((level for level, file in enumerate(files, 1) if not is_library_file(file)), 1)
    )
