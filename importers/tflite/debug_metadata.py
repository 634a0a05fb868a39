"""The converter's `debug_metadata`: MLIR's locations, in the schema of TensorFlow's debug_metadata.fbs."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from importers.common.flatbuffer import Bytes, Table
from importers.common.stacks import inside_model
from span.errors import InvalidModelError
from span.ir.spans import Frame, is_library_file

_LOCATION = 1
_CALL_SITE, _FILE_LINE, _FUSED, _NAME = 1, 2, 3, 4
_TRACER = re.compile(r"/(polymorphic_function|saved_model|lite/python)/|/func_graph\.py$")
_JITTED = re.compile(r"p?jit\(([^)]*)\)")
_KERAS = re.compile(r"keras/")


class TracedNode(NamedTuple):
    name: str
    op_type: str
    frames: tuple[Frame, ...]


class _Location(NamedTuple):
    kind: int
    text: str = ""
    numbers: tuple[int, ...] = ()


class DebugMetadata:
    """The metadata is an aid: where it is damaged, an operator just has no nodes."""

    def __init__(self, data: bytes) -> None:
        self._locations: list[_Location] = []
        self._roots: list[list[tuple[int, ...]]] = []
        # Locations share their parts, and in a damaged file may form cycles.
        self._steps_left = 20 * len(data)
        try:
            for conversion in Bytes(memoryview(data), "").table(0).tables(1)[:1]:
                attributes = zip(conversion.numbers(1, "B"), conversion.tables(2), strict=False)
                self._locations = [_read(table) if kind == _LOCATION else _Location(0) for kind, table in attributes]
                self._roots = [[entry.numbers(0, "I") for entry in graph.tables(0)] for graph in conversion.tables(0)]
        except InvalidModelError:
            self._roots = []

    def nodes(self, subgraph: int, operator: int) -> list[TracedNode]:
        """By the indices that a subgraph and an operator give, which are not their positions."""
        if not (0 <= subgraph < len(self._roots) and 0 <= operator < len(self._roots[subgraph])):
            return []
        found, op_type = [], ""
        pending: list[tuple[int, int | None]] = [(root, None) for root in reversed(self._roots[subgraph][operator])]
        while pending:
            index, caller = pending.pop()
            location = self._at(index)
            head = self._at(location.numbers[0]) if location.kind == _CALL_SITE else location
            if head.kind == _NAME and head.text.endswith(":"):
                op_type = head.text[:-1]
            elif head.kind == _NAME:
                found.append(self._jax_node(index, caller) or self._tensorflow_node(head.text, op_type, index, caller))
                op_type = ""
            elif location.kind == _CALL_SITE:
                pending.append((location.numbers[0], location.numbers[1]))
            elif location.kind == _FUSED:
                pending += [(part, caller) for part in reversed(location.numbers)]
        return found

    def _tensorflow_node(self, text: str, op_type: str, index: int, caller: int | None) -> TracedNode:
        name, inlined, _ = text.partition("@")
        frames = self._stack(index)
        frames = _after_callers(frames, self._stack(caller)) if inlined else frames
        return TracedNode(name, op_type, inside_model(frames, _is_tracer))

    def _jax_node(self, index: int, caller: int | None) -> TracedNode | None:
        """JAX names an op within its jitted function. Its callers are the inlined calls, and then TensorFlow's own op.

        The ops of JAX's library functions have no lines, so they take those of the nearest call.
        """
        calls = [*self._named_calls(index), *self._named_calls(caller)]
        root = next((at for at, call in reversed(list(enumerate(calls))) if _JITTED.match(call.text)), None)
        if root is None:
            return None
        calls = calls[: root + 1]
        stacks = (self._stack(call.numbers[0], functions=True)[::-1] for call in calls)
        frames = _from_function(next(filter(None, stacks), []), calls[-1].text)
        name = "/".join(call.text for call in reversed(calls))
        return TracedNode(name, name.rpartition("/")[2], frames)

    def _named_calls(self, index: int | None) -> Iterator[_Location]:
        while index is not None:
            head = self._at(index)
            head, index = (self._at(head.numbers[0]), head.numbers[1]) if head.kind == _CALL_SITE else (head, None)
            if head.kind != _NAME:
                return
            yield head

    def _at(self, index: int) -> _Location:
        if index >= len(self._locations) or self._steps_left < 0:
            return _Location(0)
        self._steps_left -= len(self._locations[index].numbers)
        return self._locations[index]

    def _stack(self, index: int | None, functions: bool = False) -> list[Frame]:
        """In the order written. That is innermost first, as MLIR has it, but outermost first in TensorFlow's stacks."""
        frames, pending = [], [] if index is None else [(index, "")]
        while pending:
            index, function = pending.pop()
            location = self._at(index)
            if location.kind == _FILE_LINE:
                frames.append(Frame(location.text, location.numbers[0], function))
            else:
                pending += [(part, location.text if functions else "") for part in reversed(location.numbers)]
        return frames


def _read(table: Table) -> _Location:
    kind, fields = table.scalar(0, "B"), table.table(1)
    if fields is None or kind not in (_CALL_SITE, _FILE_LINE, _FUSED, _NAME):
        return _Location(0)
    if kind == _FUSED:
        return _Location(kind, "", fields.numbers(0, "I"))
    if kind == _CALL_SITE:
        return _Location(kind, "", (fields.scalar(0, "I"), fields.scalar(1, "I")))
    return _Location(kind, fields.text(0), (fields.scalar(1, "I"),))


def _is_tracer(frame: Frame) -> bool:
    return _TRACER.search(frame.file.replace("\\", "/")) is not None


def _from_function(frames: list[Frame], name: str) -> tuple[Frame, ...]:
    """JAX leaves out its own frames, so only the jitted function's name tells where the model begins."""
    function = _JITTED.findall(name)[0]
    return tuple(frames[next((at for at, f in enumerate(frames) if f.function.rpartition(".")[2] == function), 0) :])


def _after_callers(frames: list[Frame], wrapper: list[Frame]) -> list[Frame]:
    """A SavedModel's stacks lack TensorFlow's tracing frames, so nothing marks where the model begins.

    The stack of the signature that wraps the node shows the calls that saved the model. If the node
    was traced by an earlier call, the first frame that differs made that call, and all up to Keras may have.
    """
    callers = list(itertools.takewhile(lambda frame: not _is_tracer(frame), wrapper))
    shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(frames, callers, strict=False)))
    if shared == len(callers) > 0:
        return frames[shared:]
    in_keras = (at for at, frame in enumerate(frames) if is_library_file(frame.file) and _KERAS.search(frame.file))
    return frames[next(in_keras, shared + 1) :]
