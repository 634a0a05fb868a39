"""Prepares and runs each TFLite model on TFLite Micro, in a fork, because a kernel may abort."""

import json
import os
import resource
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tflite

# Pages that are never touched cost nothing.
_ARENA_BYTES = 2**30
_MOST_CPU_SECONDS = 300


def run(runtime: Any, content: bytes, fill: int) -> None:
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=_ARENA_BYTES)
    for index in range(tflite.Model.GetRootAs(content).Subgraphs(0).InputsLength()):
        details = interpreter.get_input_details(index)
        interpreter.set_input(np.full(details["shape"], fill, details["dtype"]), index)
    interpreter.invoke()
    interpreter.print_allocations()


def attempt(runtime: Any, content: bytes, fill: int) -> dict[str, Any]:
    with tempfile.TemporaryFile() as log:
        if (child := os.fork()) == 0:
            try:
                os.dup2(log.fileno(), 2)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
                run(runtime, content, fill)
                os._exit(0)
            except Exception as error:
                os.write(2, f"\nPython: {error}\n".encode())
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        printed = log.read().decode(errors="replace")
    return {"ok": status == 0, "printed": printed, "signal": signal.strsignal(-status) if status < 0 else None}


def outcome(runtime: Any, path: str) -> dict[str, Any]:
    """Zeros are no divisors and ones may be no indices, so a model fails only if it fails on both."""
    content = Path(path).read_bytes()
    on_zeros = attempt(runtime, content, 0)
    may_depend_on_values = on_zeros["signal"] or "failed to invoke" in on_zeros["printed"]
    return attempt(runtime, content, 1) if may_depend_on_values else on_zeros


if __name__ == "__main__":
    from tflite_micro.python.tflite_micro import runtime

    Path(sys.argv[1]).write_text(json.dumps([outcome(runtime, path) for path in json.load(sys.stdin)]))
