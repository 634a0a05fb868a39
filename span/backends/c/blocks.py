"""A block: one nest of loops, written as a C function of the buffers that it touches."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from span.backends.c import scalars
from span.backends.c.element_types import literal, storage_type, value_type
from span.backends.c.text import INDENT, Line, span_comments
from span.backends.c.views import Buffer, View
from span.ir.dtypes import DType
from span.ir.expr import Expr
from span.ir.spans import Span

# A C expression for the position on each axis.
Index: TypeAlias = Sequence[str]


class Block:
    """`exprs` are what it computes. Its name and its loops stand for the first of them."""

    def __init__(self, name: str, exprs: Sequence[Expr], status_for: Callable[[str, Span | None], int]) -> None:
        self.name = name
        self.span = exprs[0].span
        self.parameters: dict[Buffer, str] = {}
        self.body: list[Line] = []
        self.can_fail = False
        self._location = self.span.location if self.span else None
        self._spans = [expr.span for expr in exprs]
        self._status_for = status_for
        self._written: set[Buffer] = set()
        self._depth = 1
        self._numbers = itertools.count()

    def line(self, text: str, span: Span | None = None) -> None:
        self.body.append(Line(INDENT * self._depth + text, (span.location if span else None) or self._location))

    @contextlib.contextmanager
    def braces(self, opening: str) -> Iterator[None]:
        self.line(f"{opening} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextlib.contextmanager
    def loop(self, count: int, step: int = 1, *, lanes: bool = False) -> Iterator[str]:
        """Gives the counter. `lanes` marks a short loop that should become vector instructions."""
        if 0 < count <= step:
            yield "0"
            return
        name = f"i{self._depth - 1}"
        advance = f"++{name}" if step == 1 else f"{name} += {step}"
        with self.braces(f"{'LANES ' * lanes}for (ptrdiff_t {name} = 0; {name} < {count}; {advance})"):
            yield name

    @contextlib.contextmanager
    def loops(self, shape: Sequence[int]) -> Iterator[list[str]]:
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(self.loop(size)) for size in shape]

    def declare(self, type_: str, value: str, span: Span | None = None) -> str:
        """The name of a new variable."""
        name = f"t{next(self._numbers)}"
        self.line(f"{type_} {name} = {value};", span)
        return name

    def let(self, dtype: DType, value: str, span: Span | None = None) -> str:
        return self.declare(f"const {value_type(dtype)}", value, span)

    def element(self, view: View, index: Index, *, written: bool = False) -> str:
        name = self.parameters.setdefault(view.buffer, f"p{len(self.parameters)}")
        if written:
            self._written.add(view.buffer)
        terms, offset = [], view.offset
        for position, stride in zip(index, view.strides, strict=True):
            if position.isdigit():
                offset += int(position) * stride
            elif stride:
                grouped = f"({position})" if " " in position else position
                terms.append(position if stride == 1 else f"{grouped} * {stride}")
        return f"{name}[{' + '.join([*terms, str(offset)] if offset or not terms else terms)}]"

    def address(self, vector: View, *, written: bool = False) -> str:
        return f"&{self.element(vector, ['0'], written=written)}"

    def load(self, view: View, index: Index) -> str:
        if view.buffer.home == "weights" and view.dtype.kind != "c" and math.prod(view.distinct_shape) == 1:
            return literal(view.contents().reshape(-1)[0], view.dtype)
        return scalars.loaded(self.element(view, index), view.dtype)

    def store(self, view: View, index: Index, value: str, span: Span | None = None) -> None:
        self.line(f"{self.element(view, index, written=True)} = {scalars.stored(value, view.dtype)};", span)

    def fail_if(self, condition: str, message: str) -> None:
        self.can_fail = True
        self.line(f"if ({condition}) return {self._status_for(message, self.span)};")

    def definition(self) -> list[Line]:
        parameters = [
            f"{'const ' * (buffer not in self._written)}{storage_type(buffer.dtype)} *restrict {name}"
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


def plus(*terms: str) -> str:
    """The sum of positions."""
    return " + ".join(term for term in terms if term != "0") or "0"
