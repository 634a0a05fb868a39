"""A program: blocks, the statements that call them in order, and when each buffer is needed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from span.backends.c import scalars
from span.backends.c.blocks import Block
from span.backends.c.ranges import Ranges
from span.backends.c.text import INDENT, Line, identifier, span_comments
from span.backends.c.views import Buffer, View
from span.errors import ExecutionError
from span.ir.expr import Expr
from span.ir.spans import Span


@dataclass(eq=False)
class _Statement:
    """A call of a `block`, or else a line of `parts`, which may open a `body`."""

    span: Span | None
    parts: Sequence[str | Buffer] = ()
    block: Block | None = None
    body: list[_Statement] | None = None
    repeats: bool = False

    @property
    def buffers(self) -> list[Buffer]:
        """Without those of its body."""
        return list(self.block.parameters) if self.block else [part for part in self.parts if isinstance(part, Buffer)]

    def flattened(self) -> Iterator[_Statement]:
        yield self
        for statement in self.body or ():
            yield from statement.flattened()

    def must_precede(self, later: Block) -> bool:
        """Whether it can fail, reads or writes what `later` writes, or writes what that reads."""
        return any(
            not later.written.isdisjoint(each.buffers)
            or (each.block and (each.block.can_fail or not each.block.written.isdisjoint(later.parameters)))
            for each in self.flattened()
        )

    def lines(self, address: Callable[[Buffer], str], depth: int) -> Iterator[Line]:
        text = "".join(part if isinstance(part, str) else address(part) for part in self.parts)
        if self.block:
            call = f"{self.block.name}({', '.join(map(address, self.block.parameters))})"
            text = f"if ((status = {call}) != 0) return status;" if self.block.can_fail else f"{call};"
        location = self.span.location if self.span else None
        yield Line(INDENT * depth + text + " {" * (self.body is not None), location)
        if self.body is not None:
            for statement in self.body:
                yield from statement.lines(address, depth + 1)
            yield Line(INDENT * depth + "}", location)


class Program:
    """Status n, counted from 1, stands for `failures[n - 1]`."""

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self.failures: list[ExecutionError] = []
        self._blocks: list[Block] = []
        self._statements: list[_Statement] = []
        # For every buffer with memory of its own, the numbers of the first and the last statement that need it.
        self._lifetimes: dict[Buffer, tuple[int, int]] = {}
        # For each of the others, the buffer whose memory it takes over.
        self._hosts: dict[Buffer, Buffer] = {}

    @contextlib.contextmanager
    def block(self, *exprs: Expr, label: str | None = None) -> Iterator[Block]:
        """A new block for `exprs`, which is called next."""
        name = identifier(f"block{len(self._blocks)}", label or exprs[0].label)
        block = Block(name, exprs, self.ranges, self._status_for)
        self._blocks.append(block)
        yield block
        self._statements.append(_Statement(block.span, block=block))

    def remark(self, expr: Expr) -> None:
        """Mention an expression that needs no code."""
        self._statements += [_Statement(None, [text]) for text in span_comments([expr.span])]

    def branch(self, condition: View | None, span: Span | None) -> contextlib.AbstractContextManager[None]:
        """An `if`, or without a condition its `else`."""
        return self._within(_Statement(span, ["if (", *_element(condition), ")"] if condition else ["else"]))

    def loop(self, span: Span | None) -> contextlib.AbstractContextManager[None]:
        return self._within(_Statement(span, ["for (;;)"], repeats=True))

    def break_unless(self, condition: View, span: Span | None) -> None:
        self._statements.append(_Statement(span, ["if (!", *_element(condition), ") break;"]))

    @contextlib.contextmanager
    def early(self) -> Iterator[None]:
        """The blocks made within are called as soon as they can be, but after all that can fail."""
        with self._within(held := _Statement(None)):
            yield
        statements = self._statements
        statements.pop()
        for statement in held.body or ():
            at = len(statements)
            while statement.block and at and not statements[at - 1].must_precede(statement.block):
                at -= 1
            # An `else` stays with its `if`.
            statements.insert(at + (at < len(statements) and statements[at].parts == ["else"]), statement)

    def finish(self) -> None:
        """Finds the lifetimes, and lets a block write over an operand that nothing needs afterwards."""
        statements = [each for statement in self._statements for each in statement.flattened()]
        self._lifetimes = _lifetimes(statements)
        for number, statement in enumerate(statements):
            for destination, source in statement.block.in_place if statement.block else ():
                if statement.block and self._hands_over(source, destination, statement.block, number):
                    statement.block.overwrite(destination, source)
                    host = self._hosts[destination] = self._hosts.get(source, source)
                    self._lifetimes[host] = self._lifetimes[host][0], self._lifetimes.pop(destination)[1]

    def buffers(self, home: str) -> dict[Buffer, tuple[int, int]]:
        """Those that need memory, with their lifetimes."""
        return {buffer: lifetime for buffer, lifetime in self._lifetimes.items() if buffer.home == home}

    def definitions(self) -> list[Line]:
        """All that goes before the function that runs the model."""
        code = [line.text for block in self._blocks for line in block.body]
        has_complex_buffers = any(buffer.dtype.kind == "c" for buffer in self._lifetimes)
        paragraphs = [[Line(text)] for text in scalars.support_for(code, has_complex_buffers)]
        paragraphs += [block.definition() for block in self._blocks]
        return [line for paragraph in paragraphs for line in (*paragraph, Line(""))]

    def body(self, address: Callable[[Buffer], str]) -> list[Line]:
        """The statements of that function."""

        def place(buffer: Buffer) -> str:
            return address(self._hosts.get(buffer, buffer))

        lines = [line for statement in self._statements for line in statement.lines(place, 1)]
        return [Line(f"{INDENT}int status = 0;"), *lines, Line(f"{INDENT}return status;")]

    def _hands_over(self, source: Buffer, destination: Buffer, block: Block, number: int) -> bool:
        """Whether the life of one ends in the statement where that of the other begins."""
        if not (source.home == destination.home == "arena" and {source, destination} <= block.parameters.keys()):
            return False
        last, first = self._lifetimes[self._hosts.get(source, source)][1], self._lifetimes.get(destination, (-1,))[0]
        return source is not destination and last == first == number

    @contextlib.contextmanager
    def _within(self, statement: _Statement) -> Iterator[None]:
        outer = self._statements
        outer.append(statement)
        self._statements = statement.body = []
        yield
        self._statements = outer

    def _status_for(self, message: str, span: Span | None) -> int:
        self.failures.append(ExecutionError(message, span))
        return len(self.failures)


def _lifetimes(statements: Sequence[_Statement]) -> dict[Buffer, tuple[int, int]]:
    """`statements` are flattened. What a loop reads from before it, its next round reads again: that outlives it."""
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    for number, statement in enumerate(statements):
        inner = list(statement.flattened()) if statement.repeats else []
        for buffer in (buffer for each in inner for buffer in each.buffers if buffer in lifetimes):
            lifetimes[buffer] = lifetimes[buffer][0], max(lifetimes[buffer][1], number + len(inner))
        for buffer in statement.buffers:
            first, last = lifetimes.get(buffer, (number, number))
            lifetimes[buffer] = first, max(last, number)
    return lifetimes


def _element(scalar: View) -> list[str | Buffer]:
    return ["(", scalar.buffer, f")[{scalar.offset}]"]
