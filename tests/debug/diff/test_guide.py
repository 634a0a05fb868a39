"""The commands of the pages on `diff` and on messages print what the pages show."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from tests.support.commands import span_command
from tests.support.tflite_building import build
from tests.support.tool_failures import gathers

DOCS = Path(__file__).parents[3] / "docs"


def check_sessions(page):
    sessions = re.findall(r"```console\n\$ span ([^\n]*)\n(.*?)```", page, re.DOTALL)
    assert sessions
    for command, shown in sessions:
        output = span_command(
            *shlex.split(command), status=int(bool(re.match(r"different|\S+ has nothing", shown)))
        ).stdout
        assert re.sub(r"[\d.]+", "#", output).split() == re.sub(r"[\d.]+", "#", shown).split()


@pytest.mark.filterwarnings("ignore")
def test_diff(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    page = (DOCS / "diff.md").read_text()
    monkeypatch.chdir(tmp_path)
    for code, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", page, re.DOTALL):
        Path(name).write_text(code)
        runpy.run_path(name)
    check_sessions(page)
    through_conversion = span_command("diff", "new.pt2", "old.onnx", status=1).stdout
    assert "1 op changed, 1 attribute changed, " in through_conversion.splitlines()[0]


def test_messages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.tflite").write_bytes(build(gathers()))
    check_sessions((DOCS / "messages.md").read_text())
