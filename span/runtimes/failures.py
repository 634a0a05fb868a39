"""Turning whatever a framework or a runtime raises into an error that says who refused, and why."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from typing import IO

from span.boundary.recording import Recording, Session
from span.errors import RefusalError, SpanError
from span.ir.values import Value
from span.support.quoting import printable

# Frameworks put a stack or the whole graph before the reason.
_LONGEST_REASON = 600
_LAST_LINES = 4


class CrashError(RefusalError):
    """A runtime's process died."""


class HangError(RefusalError):
    """A runtime was stopped at its time limit."""


def crash(runner: str, status: int | None, words: str) -> CrashError:
    """`status` is the process's, which is negative for a signal."""
    how = "" if status is None else f" ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})"
    return CrashError(f"{runner} crashed{how}" + (f": {printable(words)}" if words else ""))


def hang(runner: str, seconds: float) -> HangError:
    return HangError(f"{runner} hangs: it was stopped after {seconds:g} s, which its option timeout sets")


def last_words(log: IO[bytes]) -> str:
    """The end of what a process printed, on one line, without a runtime's routine announcements."""
    log.seek(max(log.seek(0, os.SEEK_END) - _LONGEST_REASON, 0))
    lines = [line for line in log.read().decode(errors="replace").splitlines() if not line.startswith("INFO:")]
    return " ".join(" ".join(lines[-_LAST_LINES:]).split())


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
    except (Exception, SystemExit) as error:  # they share no base class
        reason = printable(" ".join(str(error).split())[-_LONGEST_REASON:] or type(error).__name__)
        raise RefusalError(f"{runner} cannot run it on these inputs: {reason}") from error
