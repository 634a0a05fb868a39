"""Running a tool in a process of its own, since it may abort, and may only print its causes."""

import json
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from span.errors import NotRunnableError
from span.support.quoting import printable

_SCRIPTS = Path(__file__).with_name("scripts")
_TRACEBACK = re.compile(r"\A(?s:.*)^Traceback .*\n(?: .*\n)*", re.MULTILINE)
_LINES_SHOWN = 8
_LONGEST_LINE = 300


@contextmanager
def tflite_files(contents: Iterable[bytes | memoryview]) -> Iterator[list[Path]]:
    """The models as files, in a folder that is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="modelspan-") as folder:
        paths = []
        for number, content in enumerate(contents):
            paths.append(Path(folder, f"model{number}.tflite"))
            paths[-1].write_bytes(content)
        yield paths


def run_python(tool: str, *arguments: str | Path, stdin: str = "") -> str:
    """What the child prints. With -P, nothing in the working folder or beside a script stands in for a library."""
    done = subprocess.run(
        [sys.executable, "-P", *arguments], input=stdin.encode(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    printed = done.stdout.decode(errors="replace")
    if done.returncode:
        ending = f"\nIt was stopped: {signal.strsignal(-done.returncode)}" if done.returncode < 0 else ""
        raise not_taken(tool, _TRACEBACK.sub("", printed) + ending)
    return printed


def run_script(tool: str, script: str, paths: Iterable[Path]) -> Any:
    """A script reads a JSON list of paths from its input, and writes its answer to the file that it is given."""
    with tempfile.TemporaryDirectory(prefix="modelspan-") as folder:
        answer = Path(folder, "answer.json")
        run_python(tool, _SCRIPTS / script, answer, stdin=json.dumps(list(map(str, paths))))
        return json.loads(answer.read_text())


def not_taken(tool: str, message: str) -> NotRunnableError:
    lines = [line.strip()[:_LONGEST_LINE] for line in message.splitlines() if line.strip()][-_LINES_SHOWN:]
    said = "".join(f"\n  {printable(line)}" for line in lines)
    return NotRunnableError(f"{tool} does not take this file at all, so it has no list of refusals:{said}")
