"""Keeping a native library's own log off the terminal."""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterator

_STDERR = 2
_lock = threading.RLock()


@contextlib.contextmanager
def native_log_muted() -> Iterator[None]:
    """What is written to the process's standard error meanwhile is dropped, or added as a note to an exception."""
    with _lock, tempfile.TemporaryFile() as log:
        sys.stderr.flush()
        saved = os.dup(_STDERR)
        os.dup2(log.fileno(), _STDERR)
        try:
            yield
        except Exception as error:
            log.seek(0)
            if text := log.read().decode(errors="replace").strip():
                error.add_note(text)
            raise
        finally:
            os.dup2(saved, _STDERR)
            os.close(saved)
