"""A program: blocks, the statements that call them in order, and when each buffer is needed."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from span.backends.c import scalars
from span.backends.c.blocks import Block
from span.backends.c.text import INDENT, Line, identifier, span_comments
from span.backends.c.views import Buffer, View
from span.errors import ExecutionError
from span.ir.expr import Expr
from span.ir.spans import Span


class _Statement(NamedTuple):
    parts: Sequence[str | Buffer]
    span: Span | None


class Program:
    """Status n, counted from 1, stands for `failures[n - 1]`."""

    def __init__(self) -> None:
        self.failures: list[ExecutionError] = []
        # For every buffer that is used, the numbers of the first and the last statement that need it.
        self._lifetimes: dict[Buffer, tuple[int, int]] = {}
        self._blocks: list[Block] = []
        self._statements: list[_Statement] = []
        self._depth = 1

    def buffers(self, home: str) -> dict[Buffer, tuple[int, int]]:
        """Those in use, with their lifetimes."""
        return {buffer: lifetime for buffer, lifetime in self._lifetimes.items() if buffer.home == home}

    @contextlib.contextmanager
    def block(self, *exprs: Expr, label: str | None = None) -> Iterator[Block]:
        """A new block for `exprs`, which is called next."""
        block = Block(identifier(f"block{len(self._blocks)}", label or exprs[0].label), exprs, self._status_for)
        self._blocks.append(block)
        yield block
        arguments = [part for buffer in block.parameters for part in (", ", buffer)][1:]
        opening, closing = ("if ((status = ", ")) != 0) return status;") if block.can_fail else ("", ");")
        self._statement([f"{opening}{block.name}(", *arguments, closing], block.span)

    def remark(self, expr: Expr) -> None:
        """Mention an expression that needs no code."""
        for text in span_comments([expr.span]):
            self._statement([text], None)

    @contextlib.contextmanager
    def branch(self, condition: View | None, span: Span | None) -> Iterator[None]:
        """An `if`, or without a condition its `else`."""
        with self._braces(["if (", *_element(condition), ")"] if condition else ["else"], span):
            yield

    @contextlib.contextmanager
    def loop(self, span: Span | None) -> Iterator[None]:
        start = len(self._statements)
        with self._braces(["for (;;)"], span):
            yield
        # What the loop reads from before it, its next round reads again.
        for statement in self._statements[start:]:
            self._use(
                [part for part in statement.parts if isinstance(part, Buffer) and self._lifetimes[part][0] < start]
            )

    def break_unless(self, condition: View, span: Span | None) -> None:
        self._statement(["if (!", *_element(condition), ") break;"], span)

    def definitions(self) -> list[Line]:
        """All that goes before the function that runs the model."""
        support = scalars.support_for(line.text for block in self._blocks for line in block.body)
        # The header takes the names `I` and `complex`, and small C libraries lack it.
        is_complex = any("_Complex" in line.text for block in self._blocks for line in block.body) or any(
            buffer.dtype.kind == "c" for buffer in self._lifetimes
        )
        prelude = "#include <complex.h>\n" * is_complex + scalars.support_file("prelude.h")
        paragraphs = [[Line(text)] for text in (prelude, *support)]
        paragraphs += [block.definition() for block in self._blocks]
        return [line for paragraph in paragraphs for line in (*paragraph, Line(""))]

    def body(self, address: Callable[[Buffer], str]) -> list[Line]:
        """The statements of that function."""
        lines = [Line(f"{INDENT}int status = 0;")]
        for parts, span in self._statements:
            text = "".join(part if isinstance(part, str) else address(part) for part in parts)
            lines.append(Line(text, span.location if span else None))
        return [*lines, Line(f"{INDENT}return status;")]

    @contextlib.contextmanager
    def _braces(self, opening: Sequence[str | Buffer], span: Span | None) -> Iterator[None]:
        self._statement([*opening, " {"], span)
        self._depth += 1
        yield
        self._depth -= 1
        self._statement(["}"], span)

    def _statement(self, parts: Sequence[str | Buffer], span: Span | None) -> None:
        self._statements.append(_Statement([INDENT * self._depth, *parts], span))
        self._use([part for part in parts if isinstance(part, Buffer)])

    def _use(self, buffers: Sequence[Buffer]) -> None:
        now = len(self._statements) - 1
        for buffer in buffers:
            self._lifetimes[buffer] = self._lifetimes.get(buffer, (now, now))[0], now

    def _status_for(self, message: str, span: Span | None) -> int:
        self.failures.append(ExecutionError(message, span))
        return len(self.failures)


def _element(scalar: View) -> list[str | Buffer]:
    return ["(", scalar.buffer, f")[{scalar.offset}]"]
