"""How the command behaves as a process: when its reader leaves, and when it is interrupted."""

import io
import os
import signal
import socket
import sys
import threading
from types import FrameType
from typing import Any, TextIO

INTERRUPTED = 128 + signal.SIGINT

_GRACE_SECONDS = 1.0


class _OutlivesItsReader(io.FileIO):
    """Once the reader has left, as `head` does, the rest is dropped, so the command still reaches its exit status."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return memoryview(data).nbytes


def prepare_streams() -> None:
    sys.stdout, sys.stderr = _prepared(sys.stdout, sys.__stdout__), _prepared(sys.stderr, sys.__stderr__)
    if isinstance(sys.stdin, io.TextIOWrapper) and sys.stdin is sys.__stdin__:
        sys.stdin.reconfigure(errors="replace")


def _prepared(stream: TextIO | None, original: TextIO | None) -> TextIO:
    if stream is None:
        return open(os.devnull, "w", errors="backslashreplace")
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    stream.reconfigure(errors="backslashreplace")
    if stream is not original or stream.isatty():
        return stream
    buffer = io.BufferedWriter(_OutlivesItsReader(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=stream.line_buffering)


def stop_on_interrupt() -> None:
    """Make Ctrl-C end the process even inside a runtime's own loop.

    Python raises `KeyboardInterrupt` only between its own instructions. But it writes to the wake-up socket at once, so
    a second thread can see that the first does not come back, and end the process for it.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return
    raised = threading.Event()
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def interrupt(number: int, frame: FrameType | None) -> None:
        raised.set()
        raise KeyboardInterrupt

    def watch() -> None:
        with reader, writer:
            while numbers := reader.recv(64):
                if signal.SIGINT in numbers and not raised.wait(_GRACE_SECONDS):
                    os._exit(INTERRUPTED)
                raised.clear()

    signal.signal(signal.SIGINT, interrupt)
    signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    threading.Thread(target=watch, name="interrupts", daemon=True).start()
