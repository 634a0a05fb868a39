"""A spinner during long work, on a terminal only."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from span.support.quoting import printable

# A terminal has one spinner, so work inside other work adds its words to that one.
_outer: ContextVar[Callable[[str], None] | None] = ContextVar("progress", default=None)


@contextlib.contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """Show `message` until the block ends. The function that it yields shows another in its place."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda _: None
    elif (add := _outer.get()) is not None:
        add(message)
        try:
            yield add
        finally:
            add("")
    else:
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(printable(message))) as status:
            _outer.set(lambda detail: status.update(Text(printable(f"{message}: {detail}" if detail else message))))
            try:
                yield lambda other: status.update(Text(printable(other)))
            finally:
                _outer.set(None)
