"""Turning whatever a framework or a runtime raises into an error that says who refused, and why."""

import contextlib
from collections.abc import Callable, Iterator, Mapping

from span.boundary.recording import Recording, Session
from span.errors import RefusalError, SpanError
from span.ir.values import Value
from span.support.quoting import printable

# Frameworks put a stack or the whole graph before the reason.
_LONGEST_REASON = 600


def reported(runner: str, start: Callable[[], Session]) -> Session:
    """The session that `start` gives. A failure to start it or to run it is raised as a `RefusalError`."""
    with _refusals(runner):
        session = start()

    def run(inputs: Mapping[str, Value]) -> Recording:
        with _refusals(runner):
            return session(inputs)

    return run


@contextlib.contextmanager
def _refusals(runner: str) -> Iterator[None]:
    try:
        yield
    except (SpanError, MemoryError):
        raise
    except Exception as error:  # they share no base class
        reason = printable(" ".join(str(error).split())[-_LONGEST_REASON:] or type(error).__name__)
        raise RefusalError(f"{runner} cannot run it on these inputs: {reason}") from error
