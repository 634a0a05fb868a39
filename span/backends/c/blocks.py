"""A block: one nest of loops, written as a C function of the buffers that it touches."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from span.backends.c import scalars
from span.backends.c.element_types import literal, storage_type, value_type
from span.backends.c.ranges import Ranges
from span.backends.c.text import INDENT, Line, span_comments
from span.backends.c.views import Buffer, View
from span.ir.dtypes import DType
from span.ir.expr import Expr
from span.ir.spans import Span

# A C expression for the position on each axis.
Index: TypeAlias = Sequence[str]


class Block:
    """`exprs` are what it computes. Its name and its loops stand for the first of them."""

    def __init__(
        self, name: str, exprs: Sequence[Expr], ranges: Ranges, status_for: Callable[[str, Span | None], int]
    ) -> None:
        self.name = name
        self.span = exprs[0].span
        self.ranges = ranges
        self.parameters: dict[Buffer, str] = {}
        self.written: set[Buffer] = set()
        # Pairs of a buffer that it writes and one that it reads, which may be the same memory.
        self.in_place: list[tuple[Buffer, Buffer]] = []
        self.body: list[Line] = []
        self.can_fail = False
        self._location = self.span.location if self.span else None
        self._spans = [expr.span for expr in exprs]
        self._status_for = status_for
        self._types: dict[str, str] = {}
        self._depth = 1
        self._numbers = itertools.count()

    def line(self, text: str, span: Span | None = None) -> None:
        self.body.append(Line(INDENT * self._depth + text, (span.location if span else None) or self._location))

    def directive(self, text: str) -> None:
        self.body.append(Line(text))

    @contextlib.contextmanager
    def braces(self, opening: str) -> Iterator[None]:
        self.line(f"{opening} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextlib.contextmanager
    def loop(self, count: int, step: int = 1, *, hint: str = "") -> Iterator[str]:
        """Gives the counter. `hint` is one of the prelude's macros for loops."""
        if 0 < count <= step:
            yield "0"
            return
        name = f"i{self._depth - 1}"
        advance = f"++{name}" if step == 1 else f"{name} += {step}"
        with self.braces(f"{hint} for (ptrdiff_t {name} = 0; {name} < {count}; {advance})".lstrip()):
            yield name

    @contextlib.contextmanager
    def loops(self, shape: Sequence[int]) -> Iterator[list[str]]:
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(self.loop(size)) for size in shape]

    def declare(self, type_: str, value: str, span: Span | None = None, *, length: int | None = None) -> str:
        """The name of a new variable, or with a `length` of a new array."""
        name = f"t{next(self._numbers)}"
        self.line(f"{type_} {name}{f'[{length}]' if length else ''} = {value};", span)
        self._types[name] = type_.removeprefix("const ")
        return name

    def let(self, dtype: DType, value: str, span: Span | None = None) -> str:
        return self.declare(f"const {value_type(dtype)}", value, span)

    def converted(self, integer: str, dtype: DType) -> str:
        return integer if self._types.get(integer) == value_type(dtype) else f"({value_type(dtype)}){integer}"

    def pointer(self, dtype: DType, address: str) -> Buffer:
        """What lies at `address`, to be read through a new variable."""
        return Buffer(dtype, 0, "local", name=self.declare(f"const {storage_type(dtype)} *const", address))

    def pointer_to(self, view: View, index: Index) -> Buffer:
        """What lies from an element on. In a packed buffer, that must be the first of its word."""
        element = self.word(view, index)[0] if view.buffer.bits else self.element(view, index)
        return replace(self.pointer(view.buffer.unit, f"&{element}"), dtype=view.dtype, bits=view.buffer.bits)

    def element(self, view: View, index: Index, *, written: bool = False, beyond: Sequence[str] = ()) -> str:
        """`beyond` are further terms of its offset."""
        buffer = view.buffer
        name = buffer.name if buffer.home == "local" else self.parameters.setdefault(buffer, f"p{len(self.parameters)}")
        if written:
            self.written.add(buffer)
        return f"{name}[{plus(offset_of(view, index), *beyond)}]"

    def address(self, vector: View, *, written: bool = False) -> str:
        return f"&{self.element(vector, ['0'], written=written)}"

    def load(self, view: View, index: Index) -> str:
        if view.buffer.home == "weights" and view.dtype.kind != "c" and math.prod(view.distinct_shape) == 1:
            return literal(view.contents().reshape(-1)[0], view.dtype)
        if view.buffer.bits:
            return scalars.apply("field", view.dtype, *self.word(view, index), str(view.buffer.bits))
        return scalars.loaded(self.element(view, index), view.dtype)

    def word(self, view: View, index: Index) -> tuple[str, str]:
        """The word that holds an element of a packed buffer, and which of its fields the element is."""
        count = view.buffer.per_word
        words = replace(view, strides=tuple(stride // count for stride in view.strides), offset=view.offset // count)
        fields = replace(view, strides=tuple(stride % count for stride in view.strides), offset=view.offset % count)
        number = offset_of(fields, index)
        if fields.offset + fields.extent <= count:
            return self.element(words, index), number
        return self.element(words, index, beyond=[f"({number}) / {count}"]), f"({number}) % {count}"

    def store(self, view: View, index: Index, value: str, span: Span | None = None) -> None:
        self.line(f"{self.element(view, index, written=True)} = {scalars.stored(value, view.dtype)};", span)

    def fail_if(self, condition: str, message: str) -> None:
        self.can_fail = True
        self.line(f"if ({condition}) return {self._status_for(message, self.span)};")

    def allow_in_place(self, destination: View, sources: Sequence[View], others: Sequence[View] = ()) -> None:
        """Each element of `sources` is read only to make the same one of `destination`. `others` are read anyhow."""
        for source in sources:
            alike = all(view.lies_like(destination) for view in sources if view.buffer is source.buffer)
            if alike and all(view.buffer is not source.buffer for view in others):
                self.in_place.append((destination.buffer, source.buffer))

    def overwrite(self, destination: Buffer, source: Buffer) -> None:
        """Takes up one of the pairs `in_place`. Two `restrict` parameters must not be the same memory."""
        alias = f"{storage_type(source.dtype)} *const {self.parameters.pop(destination)} = {self.parameters[source]};"
        self.body.insert(0, Line(INDENT + alias, self._location))
        self.written.add(source)

    def definition(self) -> list[Line]:
        parameters = [
            f"{'const ' * (buffer not in self.written)}{storage_type(buffer.unit)} *restrict {name}"
            for buffer, name in self.parameters.items()
        ]
        signature = f"BLOCK {'int' if self.can_fail else 'void'} {self.name}({', '.join(parameters) or 'void'})"
        ending = [f"{INDENT}return 0;"] * self.can_fail + ["}"]
        return [
            *map(Line, span_comments(self._spans)),
            *(Line(text, self._location) for text in (signature, "{")),
            *self.body,
            *(Line(text, self._location) for text in ending),
        ]


def offset_of(view: View, index: Index) -> str:
    terms, offset = [], view.offset
    for position, stride in zip(index, view.strides, strict=True):
        if position.isdigit():
            offset += int(position) * stride
        elif stride:
            terms.append(times(position, stride))
    return plus(*terms, str(offset))


def plus(*terms: str) -> str:
    """The sum of positions."""
    return " + ".join(term for term in terms if term != "0").replace("+ -", "- ") or "0"


def times(position: str, stride: int) -> str:
    return position if stride == 1 else f"({position}) * {stride}" if " " in position else f"{position} * {stride}"
