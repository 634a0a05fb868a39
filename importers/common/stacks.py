"""Python call stacks as frameworks record them."""

import re
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence

from span.ir.spans import Frame, is_library_file

_TRACEBACK_LINE = re.compile(r'^\s*File "(.+)", line (\d{1,9})(?:, in (.+?))?\s*$', re.MULTILINE)


def parse_traceback(text: str) -> list[Frame]:
    """The frames of a stack in Python's traceback format, in the order written."""
    return [Frame(file, int(line), function) for file, line, function in _TRACEBACK_LINE.findall(text)]


def inside_model(frames: Sequence[Frame], is_tracer: Callable[[Frame], bool]) -> tuple[Frame, ...]:
    """A stack, outermost first, without the call that traced the model and without that call's callers.

    `is_tracer` knows the framework's frames that begin a trace. The first of them is the boundary:
    a later one is the model calling back into the framework.
    """
    start = next((index for index, frame in enumerate(frames) if is_library_file(frame.file) and is_tracer(frame)), -1)
    return tuple(frames[start + 1 :])


def warn_caller(message: str) -> None:
    """A warning that points at the user's own call, however deep inside Modelspan it is raised."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    warnings.warn(
        message, stacklevel=next((level for level, file in enumerate(files, 1) if not is_library_file(file)), 1)
    )
