"""Where in a module the running code is."""

import itertools
import re
import sys
from types import CodeType, FrameType
from typing import Any

from importers.common.stacks import without_forwarders
from span.ir.spans import Frame

# What stands between the model's own frames, and between them and the recorder.
_PLUMBING = re.compile(
    r"/(torch/(nn/modules/module|_compile|_ops|overrides|_dynamo/eval_frame|utils/_(python_dispatch|device))"
    r"|importers/pytorch/eager/\w+)\.py$"
)


class CallStack:
    def __init__(self, module: Any) -> None:
        self._paths = {id(inner): path for path, inner in module.named_modules()}
        # Each place in the code is met many times. Its code is held, so that the id stays its own.
        self._places: dict[tuple[int, int], tuple[CodeType, Frame | None]] = {}
        self._boundary: FrameType | None = None

    def start_here(self) -> None:
        """The caller, and whatever called it, are no part of the model."""
        self._boundary = sys._getframe(1)

    def end(self) -> None:
        self._boundary = None

    def now(self) -> tuple[str, tuple[Frame, ...]]:
        """The innermost module that is being called, and the model's frames, outermost first."""
        scope, frames, frame = None, [], sys._getframe().f_back
        while frame is not None and frame is not self._boundary:
            code = frame.f_code
            if scope is None and code.co_name == "_call_impl":
                scope = self._paths.get(id(frame.f_locals.get("self")))
            if (key := (id(code), frame.f_lasti)) not in self._places:
                self._places[key] = code, _frame_of(frame)
            if (place := self._places[key][1]) is not None:
                frames.append(place)
            frame = frame.f_back
        return scope or "", tuple(frames[::-1])


def _frame_of(frame: FrameType) -> Frame | None:
    code = frame.f_code
    if _PLUMBING.search(code.co_filename.replace("\\", "/")):
        return None
    # There is a position for every two bytes of code.
    line, last_line, start, end = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None))
    columns = None if start is None or line != frame.f_lineno else (start, end if last_line == line else None)
    return next(
        iter(without_forwarders([Frame(code.co_filename, frame.f_lineno, code.co_name, columns=columns)])), None
    )
