"""The names and Python stacks that JAX leaves in MLIR's locations.

A location is a name around a chain of call sites. In a function that is called, both start at that function. JAX
leaves out its own frames, but keeps those of the call that traced the model; the function's `return` has just those.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

from importers.common.mlir.reading import bindings
from importers.common.stacks import without_forwarders
from span.ir.spans import Columns, Frame, is_own_file

_MOST_STEPS = 2000


class _Call(NamedTuple):
    """As a frame, but two calls on one line differ."""

    file: str
    line: int
    function: str
    columns: Columns | None


Stack: TypeAlias = tuple[_Call, ...]


class Place(NamedTuple):
    """`stack` runs from the outermost call inwards."""

    name: str = ""
    stack: Stack = ()

    def within(self, call: "Place") -> "Place":
        return Place("/".join(filter(None, [call.name, self.name])), call.stack + self.stack)

    def after(self, tracer: "Place") -> "Place":
        """Without the calls that traced it. JAX may have cut off the outermost of those.

        A composite's decomposition has the whole place of one of its uses, name and all, and so nothing of its own.
        """
        if self == tracer:
            return Place()
        callers, stack = tracer.stack, self.stack
        shared = (n for n in range(min(len(callers), len(stack)), 0, -1) if stack[:n] == callers[-n:])
        return Place(self.name, stack[next(shared, 0) :])


class Locations:
    def __init__(self) -> None:
        self._ir = bindings("ir")
        self._places: dict[Any, Place] = {}

    def place(self, location: Any) -> Place:
        if (key := location.attr) not in self._places:
            self._places[key] = self._read(location)
        return self._places[key]

    def _read(self, location: Any) -> Place:
        ir = self._ir
        while isinstance(location, ir.FusedLoc) and location.locations:
            location = location.locations[0]
        # The outermost name may be the primitive's own, as in `tanh:`.
        while isinstance(location, ir.NameLoc) and location.name_str.endswith(":"):
            location = location.child_loc
        if isinstance(location, ir.NameLoc):
            return Place(location.name_str, self._stack(location.child_loc))
        return Place("", self._stack(location))

    def _stack(self, location: Any) -> Stack:
        ir, pending = self._ir, [(location, "")]
        calls: list[_Call] = []
        for _ in range(_MOST_STEPS):
            if not pending:
                return tuple([call for call in calls if not is_own_file(call.file)])
            location, function = pending.pop()
            if isinstance(location, ir.CallSiteLoc):
                pending += [(location.callee, ""), (location.caller, "")]
            elif isinstance(location, ir.NameLoc):
                pending.append((location.child_loc, location.name_str))
            elif isinstance(location, ir.FileLineColLoc) and location.filename != "-":
                # That is what MLIR calls the text that it parsed, for an operation with no location of its own.
                calls.append(_Call(location.filename, location.start_line, function, _columns(location)))
        return ()


def _columns(location: Any) -> Columns | None:
    start, end = location.start_col, location.end_col
    if location.end_line > location.start_line:
        return (start, None) if start >= 0 else None
    return (start, end) if 0 <= start < end else None


def frames_of(stacks: Iterable[Stack]) -> dict[Stack, tuple[Frame, ...]]:
    """The frames for each of a module's stacks.

    JAX lowers some primitives to others, once for all equal uses. Each use then has its own calls, followed by those
    of the first use, which would give it the wrong line. The first use shows which those are: there they come twice.
    """
    single = {stack: _without_repeats(stack) for stack in dict.fromkeys(stacks)}
    borrowed = {repeat for _, repeats in single.values() for repeat in repeats}
    own = {stack for stack, repeats in single.values() if repeats}

    def mended(stack: Stack) -> Stack:
        while stack not in own and (end := next((n for n in range(1, len(stack)) if stack[n:] in borrowed), 0)):
            stack = stack[:end]
        return stack

    return {
        stack: without_forwarders(Frame(*call[:3], columns=call.columns) for call in mended(shorter))
        for stack, (shorter, _) in single.items()
    }


def _without_repeats(stack: Stack) -> tuple[Stack, list[Stack]]:
    """The stack without each run of calls that repeats the run before it, and those runs."""
    if len(set(stack)) == len(stack):
        return stack, []
    kept: Stack = ()
    repeats = []
    for call in stack:
        kept += (call,)
        lengths = (n for n in range(1, len(kept) // 2 + 1) if kept[-n - 1] == call and kept[-n:] == kept[-2 * n : -n])
        if length := next(lengths, 0):
            repeats.append(kept[-length:])
            kept = kept[:-length]
    return kept, repeats
